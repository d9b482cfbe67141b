// The fold of magnitudes: the general fold, behind a map.
#include "platform/algebra_jobs.h"
#include "platform/cpu/fold.h"
#include "platform/module.h"

namespace eaves::cpu {
namespace {

struct Magnitude {
  EAVES_FN auto operator()(auto x) const { return abs(x); }
};

void fold_magnitudes(const Plan& plan, const void* /*functor*/) {
  static constexpr MapLoops kLoops = map_loops<Magnitude, 1>();
  const Magnitude f;
  run_fold(plan, &kLoops, &f);
}

const Registration registered("", typeid(MagnitudeFoldKernel), fold_magnitudes);

}  // namespace
}  // namespace eaves::cpu
