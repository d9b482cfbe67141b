#include "skeleton/map_batch.h"

#include <algorithm>
#include <cstring>

#include "core/layout.h"
#include "core/promotion.h"
#include "core/thread_state.h"
#include "core/variable.h"
#include "skeleton/run_kernel.h"

namespace eaves {
namespace {

// A map this large keeps all threads busy by itself, and may then use a table.
constexpr std::int64_t kLargest = 1 << 21;

bool lies_like(const Tensor& x, const Tensor& model) {
  return x.dtype() == model.dtype() && x.device() == model.device() && x.shape() == model.shape() &&
         x.strides() == model.strides() && (x.data() != nullptr || !Launch::computes());
}

bool is_single(const Tensor& x, const Tensor& model) {
  return x.is_number() || (x.rank() == 0 && x.data() != nullptr && is_floating(x.dtype()) &&
                           x.device() == model.device());
}

bool is_dense(const Tensor& x) {
  return x.is_contiguous() || x.strides() == dense_strides(x.shape(), memory_order(x));
}

void set(Operand& operand, const Tensor& x, void* data) {
  operand.data = static_cast<char*>(data);
  operand.dtype = x.dtype();
  operand.on_host = x.device().kind == Device::cpu;
  operand.stride[0] = x.rank() == 0 ? 0 : size_of(x.dtype());
  operand.stride[1] = 0;
}

}  // namespace

bool MapBatch::add(const MapCall& call, Inputs inputs, const MapOptions& options, const Tensor* out,
                   Tensor& result) {
  const auto first = std::ranges::find_if(inputs, [](const Input& x) { return x->rank() > 0; });
  if (!call.listed || first == inputs.end()) return false;
  const Tensor& model = **first;
  const std::int64_t count = model.numel();
  const auto suits = [&](const Input& x) {
    return !is_variable(*x) && (lies_like(*x, model) || is_single(*x, model));
  };
  if (!is_floating(model.dtype()) || count == 0 || count >= kLargest || !is_dense(model) ||
      options.dtype.value_or(model.dtype()) != model.dtype() || options.compute || options.sum_to ||
      options.contiguous || options.out != nullptr || !std::ranges::all_of(inputs, suits) ||
      (out != nullptr && !lies_like(*out, model))) {
    return false;
  }
  result = out != nullptr ? *out
                          : allocate(model.shape(), model.strides(), model.dtype(), model.device());
  if (!Launch::computes()) return true;

  // The one byte of a functor without members holds anything.
  const bool is_same =
      call.forward.kernel == kernel_ && model.device() == device_ &&
      (call.stateless || std::memcmp(call.functor.data, functor_.data(), functor_.size()) == 0);
  if (!is_same) {
    run();
    kernel_ = call.forward.kernel;
    functor_ = call.functor.copy();
    device_ = model.device();
  }
  Plan* const previous = plans_.empty() ? nullptr : &plans_.back();
  Plan& plan = plans_.emplace_back();
  if (previous != nullptr) previous->next = &plan;
  for (const Input& x : inputs) {
    void* data = x->data();
    if (x->is_number()) data = std::memcpy(&numbers_.emplace_back(), data, size_of(x->dtype()));
    set(plan.in[plan.inputs++], *x, data);
  }
  set(plan.out[0], result, result.data());
  plan.outputs = plan.inner = 1;
  plan.rank = 2;
  plan.shape[0] = count;
  plan.shape[1] = 1;
  plan.compute = compute_type(model.dtype());
  plan.cache_bytes = INT64_MAX;
  return true;
}

void MapBatch::run() {
  if (plans_.empty()) return;
  run_kernel(*kernel_, plans_.front(), functor_.data(), site_, device_, context());
  plans_.clear();
  numbers_.clear();
}

}  // namespace eaves
