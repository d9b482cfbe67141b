#include "skeleton/map_batch.h"

#include <algorithm>
#include <cstring>

#include "core/layout.h"
#include "core/promotion.h"
#include "core/variable.h"
#include "skeleton/run_kernel.h"

namespace eaves {
namespace {

// A map this large keeps all threads busy by itself, and may then use a table.
constexpr std::int64_t kLargest = 1 << 21;

bool lies_like(const Tensor& x, const Tensor& model) {
  return x.dtype() == model.dtype() && x.device() == model.device() && x.shape() == model.shape() &&
         x.strides() == model.strides();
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

MapBatch::MapBatch(std::size_t capacity, bool eager) : capacity_(capacity) {
  if (eager || Launch::computes()) plans_ = std::make_unique_for_overwrite<Plan[]>(capacity);
}

bool MapBatch::add(const MapCall& call, Inputs inputs, const MapOptions& options, const Tensor* out,
                   Tensor& result) {
  const auto first = std::ranges::find_if(inputs, [](const Input& x) { return x->rank() > 0; });
  if (!call.listed || first == inputs.end() || size_ == capacity_) return false;
  const Tensor& model = **first;
  const std::int64_t count = model.numel();
  const auto is_like = [&](const Tensor& x) {
    return (&x == &model || lies_like(x, model)) && (x.data() != nullptr || plans_ == nullptr);
  };
  const auto suits = [&](const Input& x) {
    return !is_variable(*x) && (is_like(*x) || is_single(*x, model));
  };
  if (!is_floating(model.dtype()) || count == 0 || count >= kLargest || !is_dense(model) ||
      options.dtype.value_or(model.dtype()) != model.dtype() || options.compute || options.sum_to ||
      options.contiguous || options.out != nullptr || !std::ranges::all_of(inputs, suits) ||
      (out != nullptr && !is_like(*out))) {
    return false;
  }
  if (out != nullptr) {
    result = *out;
  } else {
    result = allocate(model.shape(), model.strides(), model.dtype(), model.device());
  }
  if (plans_ == nullptr) return true;

  Plan& plan = next_plan(call, model.device());
  plan.inputs = plan.folded = 0;
  for (const Input& x : inputs) {
    void* data = x->data();
    if (x->is_number()) data = std::memcpy(&numbers_.emplace_back(), data, sizeof(std::int64_t));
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

Plan& MapBatch::next_plan(const MapCall& call, Device device) {
  Plan* const plan = &plans_[size_++];
  const Chain* const last = chains_.empty() ? nullptr : &chains_.back();
  // The one byte of a functor without members holds anything.
  if (last != nullptr && call.forward.kernel == last->kernel && device == last->device &&
      (call.stateless ||
       std::memcmp(call.functor.data, last->functor.data(), call.functor.size) == 0)) {
    (plan - 1)->next = plan;
  } else {
    chains_.push_back({call.forward.kernel, call.functor.copy(), device, plan});
  }
  return *plan;
}

void MapBatch::run(Site site) const {
  for (const Chain& chain : chains_) {
    run_kernel(*chain.kernel, *chain.first, chain.functor.data(), site, chain.device, context());
  }
}

}  // namespace eaves
