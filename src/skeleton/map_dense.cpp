#include "skeleton/map_dense.h"

#include "core/promotion.h"
#include "core/variable.h"
#include "skeleton/run_kernel.h"
#include "skeleton/tape.h"

namespace eaves {
namespace {

// How many elements `x` has, if it has data on the CPU and exactly a new tensor's strides; else 0.
std::int64_t dense_count(const Tensor& x) {
  std::int64_t count = 1;
  for (int i = x.rank() - 1; i >= 0; count *= x.shape()[i--]) {
    if (x.strides()[i] != count) return 0;
  }
  return x.data() != nullptr && x.device().kind == Device::cpu ? count : 0;
}

[[gnu::always_inline]] inline bool lies_like(const Tensor& x, const Tensor& model) {
  if (x.dtype() != model.dtype() || x.rank() != model.rank()) return false;
  for (int i = 0; i < x.rank(); ++i) {
    if (x.shape()[i] != model.shape()[i] || x.strides()[i] != model.strides()[i]) return false;
  }
  return x.data() != nullptr && x.device() == model.device();
}

void set(Operand& operand, void* data, DType dtype, std::int64_t stride) {
  operand.data = static_cast<char*>(data);
  operand.dtype = dtype;
  operand.on_host = true;
  operand.stride[0] = stride;
  operand.stride[1] = 0;
}

// Whether into() could copy the draft to its output. An overlap is the real run's to report.
bool serves(const Draft& draft, const Plan& plan, const Tensor& model, std::int64_t bytes) {
  const Tensor& out = *draft.out;
  if (bytes > Draft::kBytes || out.is_number() || is_variable(out) || !lies_like(out, model)) {
    return false;
  }
  const auto target = reinterpret_cast<std::intptr_t>(out.data());
  for (int i = 0; i < plan.inputs; ++i) {
    const std::int64_t distance = reinterpret_cast<std::intptr_t>(plan.in[i].data) - target;
    if (std::abs(distance) < bytes && distance != 0 && plan.in[i].stride[0] != 0) return false;
  }
  return true;
}

}  // namespace

bool run_dense_map(const MapCall& call, Inputs inputs, Tensor& result) {
  Plan plan;
  plan.inputs = 0;
  const Tensor* model = nullptr;
  for (const Input& x : inputs) {
    if (is_variable(*x)) return false;
    if (!x->is_number()) {
      if (model != nullptr && !lies_like(*x, *model)) return false;
      model = x.tensor;
    }
    set(plan.in[plan.inputs++], x->data(), x->dtype(), x->is_number() ? 0 : size_of(x->dtype()));
  }
  const std::int64_t count = model != nullptr ? dense_count(*model) : 0;
  if (count < 2 || !is_floating(model->dtype())) return false;

  const DType dtype = model->dtype();
  const auto& [now, transform] = thread_state();
  if (transform != nullptr) {
    Draft* draft = transform->launches == 0 ? transform->draft : nullptr;
    const std::int64_t bytes = count * size_of(dtype);
    if (draft == nullptr || !serves(*draft, plan, *model, bytes)) return false;
    ++transform->launches;
    draft->bytes = bytes;
    std::destroy_at(&result);  // Assigning would copy both Dims once more.
    std::construct_at(&result, draft->memory, dtype, model->shape(), model->strides());
  } else {
    if (now.shape_only) return false;
    result = allocate(model->shape(), model->strides(), dtype, model->device());
  }
  set(plan.out[0], result.data(), dtype, size_of(dtype));
  plan.outputs = plan.inner = 1;
  plan.rank = 2;
  plan.folded = 0;
  plan.shape[0] = count;
  plan.shape[1] = 1;
  plan.compute = compute_type(dtype);
  run_kernel(*call.forward.kernel, plan, call.functor.data, call.site, {}, now);
  return true;
}

}  // namespace eaves
