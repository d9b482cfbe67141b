#include "platform/cpu/scatter.h"

#include "platform/register.h"

namespace eaves::cpu {
namespace {

constexpr std::int64_t kShortestRow = 8;

void scatter(const Plan& plan, const CombineKernel& job) {
  const Scattering s = {plan, job};
  const bool has_rows = s.index.stride[1] == 0 && s.columns >= kShortestRow && !s.lines_are_inner;
  has_rows || job.rows != nullptr || job.weights != nullptr ? scatter_rows(s) : scatter_elements(s);
}

const Register<CombineKernel, scatter> registered;

}  // namespace
}  // namespace eaves::cpu
