// The CPU module's entry point, and its kernels that take no functor.
#include "platform/module.h"

#include <numeric>

#include "platform/cpu/fold.h"

namespace eaves {
namespace {

void fold(const Plan& plan, const void* /*functor*/) { cpu::run_fold(plan, nullptr, nullptr); }

void iota(const Plan& plan, const void* /*functor*/) {
  const auto fill = [&](auto* out) { std::iota(out, out + plan.shape[0], std::int64_t{0}); };
  char* out = plan.out[0].data;
  plan.compute == DType::float32 ? fill(reinterpret_cast<float*>(out))
                                 : fill(reinterpret_cast<double*>(out));
}

const Registration fold_kernel(__FILE__, typeid(FoldKernel), fold);
const Registration iota_kernel(__FILE__, typeid(IotaKernel), iota);

}  // namespace
}  // namespace eaves

const eaves::Module* eaves_module() { return &eaves::this_module; }
