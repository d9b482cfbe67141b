// The CPU module's entry point, and its plain fold.
#include "platform/module.h"

#include "platform/cpu/fold.h"

namespace eaves {
namespace {

void fold(const Plan& plan, const void* /*functor*/) { cpu::run_fold(plan, nullptr, nullptr); }

const Registration fold_kernel(__FILE__, typeid(FoldKernel), fold);

}  // namespace
}  // namespace eaves

const eaves::Module* eaves_module() { return &eaves::this_module; }
