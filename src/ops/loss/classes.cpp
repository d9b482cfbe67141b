#include "ops/loss/classes.h"

#include "eaves/ops/math.h"
#include "eaves/ops/reduction.h"
#include "skeleton/planning.h"

namespace eaves {
namespace {

void require_device(const Tensor& y, const Tensor& x, std::string_view argument, Site site) {
  require(y.device() == x.device(), argument, "a tensor on " + text(x.device()), y.device(), site);
}

// Of a tensor in folded_shape(). The kernel's inner axis is the last, unless that has size 1.
Operand by_rows(const Tensor& folded) {
  return operand_of(folded.permute(folded.size(2) == 1 ? Dims{2, 0, 1} : Dims{0, 2, 1}));
}

Classes classes_of(const Tensor& x, const Tensor& target, const Tensor& weight,
                   std::int64_t ignored, Site site = EAVES_CALLER) {
  class_axis(x, site);
  return {x, target, class_weights(x, weight, compute_type(x.dtype()), site), ignored, false, site};
}

}  // namespace

int class_axis(const Tensor& x, Site site) {
  require_array(x, "x", site);
  require_floating(x, "x", site);
  require(x.rank() > 0, "x", "an axis of classes", x.shape(), site);
  return x.rank() > 1 ? 1 : 0;
}

Tensor class_weights(const Tensor& x, const Tensor& weight, DType compute, Site site) {
  if (!weight.defined()) return 1;
  const int axis = class_axis(x, site);
  require_floating(weight, "weight", site);
  require_shape(weight, x.size(axis), "weight", "one for each class", site);
  require_device(weight, x, "weight", site);
  return as_dtype(weight, compute).view(reduced_shape(x.shape(), ~(1U << axis)));
}

Classes::Classes(const Tensor& x, const Tensor& target, const Tensor& weights,
                 std::optional<std::int64_t> ignored, bool per_row, Site site)
    : site_(site),
      axis_(class_axis(x, site)),
      shape_(x.shape()),
      compute_(compute_type(x.dtype())),
      ignored_(ignored),
      weights_(weights) {
  require_integers(target, "target", site);
  require_shape(target, reduced_shape(shape_, 1U << axis_, false), "target",
                "x's without the classes", site);
  require_device(target, x, "target", site);
  require_dtype(target, target.dtype() != DType::uint64, "target", "a dtype that int64 holds",
                site);
  {
    const Aside aside;
    const Device device = x.device();
    target_ = reshape(as_dtype(target, DType::int64), folded_shape(false))
                  .view(with_item(shape_, axis_, 1));
    const Tensor sums = Tensor::empty(tasks(), DType::float64, device);
    const Tensor suspects = Tensor::empty(tasks(), DType::int64, device);
    // Without classes, only the ignored target is in range.
    const std::int64_t last = shape_[axis_] - 1;
    const bool only_ignored = last < 0 && ignored;
    const std::int64_t low = only_ignored ? *ignored : 0;
    assign(suspects, low);
    PickKernel job = {.sums = sums.data<double>(), .suspects = suspects.data<std::int64_t>()};
    if (per_row && !weights.is_number()) {
      target_weights_ = Tensor::empty(target_.shape(), compute_, device);
      job.terms = by_rows(target_weights_.view(folded_shape(false)));
    }
    run(job, detach(weights));
    Tensor checked = suspects;
    if (only_ignored) {  // That is most likely a wrong shape, which should not bring a device down.
      checked = Tensor::empty(tasks(), DType::int64);
      copy_into(checked, suspects, site);
    }
    if (const auto found = first_outside(checked, low, only_ignored ? low : last, "target", site)) {
      fail(Error::Kind::index, site, "target",
           "values from 0 to " + text(last) + (ignored ? ", or ignore_index" : ""), text(*found));
    }
    total_ = reduce(sums, {Fold::sum, 1, false, compute_}, site).values;
  }
  if (is_variable(weights)) total_ = neg(sum(plain_terms(weights.expand(shape_))));
}

Tensor Classes::loss(const Tensor& x, Reduce reduce, DType dtype) const {
  const Tensor divisor = reduce == Reduce::mean ? total_ : 1;
  if (!is_variable(weights_)) return weighted_loss(x, weights_, divisor, reduce, dtype);
  return reduced(plain_terms(mul(as_dtype(x, compute_), weights_)), divisor, reduce, dtype, site_);
}

Tensor Classes::plain_terms(const Tensor& x) const {
  return weighted_loss(x, 1, 1, Reduce::none, compute_);
}

Tensor Classes::weighted_loss(const Tensor& x, const Tensor& weights, const Tensor& divisor,
                              Reduce reduce, DType dtype) const {
  const Dims rows = reduced_shape(shape_, 1U << axis_, false);
  // What is to be summed comes as one term for each task.
  const auto values = [=, *this](const Tensor& at) {
    const Input inputs[] = {at};
    const Launch launch(site_, inputs);
    const Tensor folded = reshape(at, folded_shape(true));
    const bool sums = reduce != Reduce::none;
    Tensor terms = sums ? Tensor::empty(tasks(), DType::float64, at.device())
                        : Tensor::empty(rows, compute_, at.device());
    run({.x = by_rows(folded),
         .terms = sums ? Operand{} : by_rows(terms.view(folded_shape(false))),
         .sums = sums ? terms.data<double>() : nullptr},
        weights);
    return terms;
  };
  const auto jvp = [=](const Tensor& at, const Tensor& tangent) {
    return Jvp{{values(at)}, {values(tangent)}};
  };
  const auto gradient = [=, *this](const Tensor& at, const Tensor& grad) {
    Tensor result = empty_like(at, at.dtype(), at.device());
    if (!view_strides(result, folded_shape(true)))
      result = Tensor::empty(shape_, at.dtype(), at.device());
    assign(result, 0);
    const Tensor grads = reshape(grad.expand(rows), folded_shape(false));
    run({.grad = by_rows(grads), .gradient = by_rows(result.view(folded_shape(true)))}, weights);
    return result;
  };
  return reduced(LossTerms{values, jvp, gradient}, x, divisor, reduce, dtype, site_);
}

std::int64_t Classes::tasks() const {
  return (target_.numel() + PickKernel::kRows - 1) / PickKernel::kRows;
}

// The axes before the classes and those after them, each as one.
Dims Classes::folded_shape(bool with_classes) const {
  std::int64_t after = 1;
  for (int i = axis_ + 1; i < shape_.size(); ++i) after *= shape_[i];
  return {axis_ == 0 ? 1 : shape_[0], with_classes ? shape_[axis_] : 1, after};
}

void Classes::run(PickKernel job, const Tensor& weights) const {
  const Input inputs[] = {{target_, "target"}, {weights, "weight"}};
  const Launch launch(site_, inputs);
  if (!Launch::computes() || target_.numel() == 0) return;
  // A row of x is most likely a cache miss, on a page of its own.
  const std::int64_t cost = job.x.data != nullptr || job.gradient.data != nullptr ? 32 : 1;
  const Dims shape = folded_shape(false);
  job.rows = target_.numel();
  job.work = {tasks(), cost * job.rows, 0};
  job.inner = shape[2] == 1 ? shape[0] : shape[2];
  job.classes = shape_[axis_];
  job.ignores = ignored_.has_value();
  job.ignored = ignored_.value_or(0);
  job.target = by_rows(target_.view(shape));
  if (!weights.is_number()) job.weights = operand_of(weights.view(job.classes));
  Plan plan = {};
  launch.run(plan, job);
}

Tensor nll_loss(const Tensor& x, const Tensor& target, const Tensor& weight,
                const NllOptions& options) {
  const Reduce reduce = reduce_of(options.reduction);
  return classes_of(x, target, weight, options.ignore_index).loss(x, reduce, x.dtype());
}
EAVES_OP(nll_loss);

LossAndWeight nll_loss_with_total_weight(const Tensor& x, const Tensor& target,
                                         const Tensor& weight, const NllOptions& options) {
  const Reduce reduce = reduce_of(options.reduction);
  const Classes classes = classes_of(x, target, weight, options.ignore_index);
  const Tensor total = converted(classes.total(), x.dtype());
  return {classes.loss(x, reduce, x.dtype()), total};
}
EAVES_OP(nll_loss_with_total_weight);

}  // namespace eaves
