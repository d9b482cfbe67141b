// Folds of magnitudes and of squares. Unless rows are long, they are the general fold behind a map.
#include "platform/cpu/fold.h"
#include "platform/cpu/run_sums.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

struct Magnitude {
  bool squared = false;
  EAVES_FN auto operator()(auto x) const { return squared ? x * x : abs(x); }
};

constexpr MapLoops kLoops = map_loops<Magnitude, 1>();

void fold_magnitudes(const Plan& plan, const void* /*functor*/) {
  const Magnitude f;
  run_fold(plan, &kLoops, &f);
}

void sum_powers(const Plan& plan, const PowerSumKernel& job) {
  const Magnitude f = {job.squares};
  if (!try_sum_rows(plan, job.squares ? Summand::square : Summand::magnitude)) {
    run_fold(plan, &kLoops, &f);
  }
}

const Registration registered("", typeid(MagnitudeFoldKernel), fold_magnitudes);
const Register<PowerSumKernel, sum_powers> registered_powers;

}  // namespace
}  // namespace eaves::cpu
