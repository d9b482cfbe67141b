#include "skeleton/planning.h"

#include <algorithm>

#include "core/layout.h"

namespace eaves {
namespace {

class Builder {
 public:
  // Operands have `own` more axes after those of `shape`.
  Builder(Plan& plan, const Dims& shape, Inputs inputs, std::span<const Tensor> outputs,
          int own = 0)
      : plan_(plan), shape_(shape), rank_(shape.size() + own) {
    plan.rank = 0;
    plan.inputs = 0;
    plan.outputs = 0;
    for (const Input& x : inputs) add(*x, plan.in[plan.inputs++]);
    for (const Tensor& y : outputs) add(y, plan.out[plan.outputs++]);
  }

  void add_axis(int axis) {
    for (int k = 0; k < count_; ++k) operands_[k]->stride[plan_.rank] = stride(k, axis);
    plan_.shape[plan_.rank++] = shape_[axis];
  }

  // An axis of size 1 in the plan, along the operands' `axis`, or with -1 along none.
  void add_unit_axis(int axis = -1) {
    for (int k = 0; k < count_; ++k)
      operands_[k]->stride[plan_.rank] = axis < 0 ? 0 : stride(k, axis);
    plan_.shape[plan_.rank++] = 1;
  }

  // Returns how many axes the group came to.
  int add_group(const Dims& axes, int at_least) {
    const int first = plan_.rank;
    for (const std::int64_t axis : axes) {
      const int i = static_cast<int>(axis);
      if (shape_[i] == 1) continue;
      if (plan_.rank > first && continues_last(i)) {
        plan_.shape[plan_.rank - 1] *= shape_[i];
        continue;
      }
      add_axis(i);
    }
    while (plan_.rank - first < at_least) add_unit_axis();
    return plan_.rank - first;
  }

 private:
  void add(const Tensor& x, Operand& operand) {
    operand.data = static_cast<char*>(x.data());
    operand.dtype = x.dtype();
    operand.on_host = x.device().kind == Device::cpu;
    tensors_[count_] = &x;
    operands_[count_++] = &operand;
  }

  std::int64_t stride(int k, int axis) const {
    return broadcast_stride(*tensors_[k], axis, rank_) * size_of(operands_[k]->dtype);
  }

  bool continues_last(int axis) const {
    const int last = plan_.rank - 1;
    for (int k = 0; k < count_; ++k) {
      if (stride(k, axis) != operands_[k]->stride[last] * plan_.shape[last]) return false;
    }
    return true;
  }

  Plan& plan_;
  const Dims& shape_;
  int rank_;
  const Tensor* tensors_[kMaxInputs + kMaxOutputs];
  Operand* operands_[kMaxInputs + kMaxOutputs];
  int count_ = 0;
};

}  // namespace

void lay_out(Plan& plan, const Dims& shape, Inputs inputs, std::span<const Tensor> outputs,
             const Dims& inner, const Dims& folded, const Dims& outer, bool rows) {
  Builder builder(plan, shape, inputs, outputs);
  plan.inner = builder.add_group(inner, rows ? 1 : 0);
  plan.folded = builder.add_group(folded, rows ? 1 : 0);
  builder.add_group(outer, 2 - plan.rank);
}

void lay_out_lines(Plan& plan, const Dims& shape, Inputs inputs, std::span<const Tensor> outputs,
                   const Dims& order, int axis) {
  Dims others;
  for (const std::int64_t i : order) {
    if (i != axis) others.push_back(i);
  }
  Builder builder(plan, shape, inputs, outputs);
  shape.empty() ? static_cast<void>(builder.add_group({}, 1)) : builder.add_axis(axis);
  plan.inner = 1;
  plan.folded = builder.add_group(others, 2);
}

void lay_out_batch(Plan& plan, const Dims& batch, std::span<const Tensor> inputs,
                   std::span<const Tensor> outputs, int own, int first) {
  Input sources[kMaxInputs];
  std::ranges::copy(inputs, sources);
  Builder builder(plan, batch, {sources, inputs.size()}, outputs, own);
  for (int i = 0; i < first; ++i) builder.add_unit_axis(i < own ? batch.size() + own - 1 - i : -1);
  builder.add_group(contiguous_order(batch.size()), 1);
}

Dims batch_shape(const Tensor& x, int own) {
  return Dims(std::span(x.shape().begin(), std::max(x.rank() - own, 0)));
}

Operand operand_of(const Tensor& x) {
  Operand operand = {static_cast<char*>(x.data()), x.dtype(), x.device().kind == Device::cpu, {}};
  for (int i = 0; i < x.rank(); ++i) operand.stride[i] = x.strides()[i] * size_of(x.dtype());
  return operand;
}

void lay_out_fold(Plan& plan, const Dims& shape, Inputs inputs, std::span<const Tensor> outputs,
                  const Dims& order, Axes folded) {
  Dims groups[3];
  for (const std::int64_t axis : order) {
    const int i = static_cast<int>(axis);
    if (shape[i] == 1) continue;
    groups[has(folded, i) ? 1 : (groups[1].empty() ? 0 : 2)].push_back(i);
  }
  if (plan.fold == Fold::argmax || plan.fold == Fold::argmin) {
    groups[1] = {};
    for (int i = shape.size() - 1; i >= 0; --i) {
      if (has(folded, i)) groups[1].push_back(i);
    }
  }
  lay_out(plan, shape, inputs, outputs, groups[0], groups[1], groups[2]);
}

}  // namespace eaves
