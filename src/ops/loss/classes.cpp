#include "ops/loss/classes.h"

#include "skeleton/row_into.h"

namespace eaves {
namespace {

struct Replaced {
  static constexpr bool kIntegers = true;
  static constexpr bool kDifferentiable = false;
  std::int64_t from;
  std::int64_t to;

  template <class V>
  EAVES_FN V operator()(V target) const {
    return select(target == V(from), V(to), target);
  }
};

struct Counted {
  double classes;

  EAVES_FN auto operator()(auto index, auto weight) const {
    return select(index >= 0 && index < classes, weight, 0);
  }
};

struct OneHot {
  static constexpr bool kDifferentiable = false;

  EAVES_FN auto operator()(auto value, auto position, auto index) const {
    return select(position == index, value, 0);
  }
};

Tensor zero_for(const Tensor& x) {
  const Aside aside;
  return filled(0, {}, x.dtype(), x.device());
}

void require_device(const Tensor& y, const Tensor& x, std::string_view argument, Site site) {
  require(y.device() == x.device(), argument, "a tensor on " + text(x.device()), y.device(), site);
}

LossAndWeight nll(const Tensor& x, const Tensor& target, const Tensor& weight,
                  const NllOptions& options, bool gives_total, Site site = EAVES_CALLER) {
  const Reduce reduce = reduce_of(options.reduction, site);
  const Classes classes(x, target, options.ignore_index, site);
  const DType compute = compute_type(x.dtype());
  const Tensor weights = classes.weights_at(class_weights(x, weight, compute, site));
  const bool is_mean = reduce == Reduce::mean;
  const Tensor total = is_mean || gives_total ? classes.total(weights, compute) : Tensor();
  LossAndWeight result;
  if (gives_total) result.total_weight = as_dtype(total, x.dtype());
  result.loss =
      reduced(classes.picked(x), -1, weights, is_mean ? total : 1, reduce, x.dtype(), site);
  if (reduce == Reduce::none) result.loss = result.loss.view(target.shape());
  return result;
}

}  // namespace

int class_axis(const Tensor& x, Site site) {
  require_array(x, "x", site);
  require_floating(x, "x", site);
  require(x.rank() > 0, "x", "an axis of classes", x.shape(), site);
  return x.rank() > 1 ? 1 : 0;
}

Tensor class_weights(const Tensor& x, const Tensor& weight, DType compute, Site site) {
  if (!weight.defined()) return {};
  require_floating(weight, "weight", site);
  require_shape(weight, x.size(class_axis(x, site)), "weight", "one for each class", site);
  require_device(weight, x, "weight", site);
  return as_dtype(weight, compute);
}

Classes::Classes(const Tensor& x, const Tensor& target, std::optional<std::int64_t> ignored,
                 Site site)
    : site_(site), axis_(class_axis(x, site)), count_(x.size(axis_)) {
  require_integers(target, "target", site);
  require_shape(target, reduced_shape(x.shape(), 1U << axis_, false), "target",
                "x's without the classes", site);
  require_device(target, x, "target", site);
  const Aside aside;
  // The check must see an ignored target in range, and the kernels out of it.
  Tensor checked = index_ = unsqueezed(target, axis_);
  if (ignored) {
    const bool is_class = *ignored >= 0 && *ignored < count_;
    (is_class ? index_ : checked) = map(Replaced{*ignored, is_class ? -1 : 0}, {{index_, "target"}},
                                        {.dtype = DType::int64}, site);
  }
  if (const auto found = first_outside(checked, 0, count_ - 1, "target", site)) {
    fail(Error::Kind::index, site, "target",
         "values from 0 to " + text(count_ - 1) + (ignored ? ", or ignore_index" : ""),
         text(*found));
  }
}

Tensor Classes::picked(const Tensor& x) const {
  const auto forward = [*this](const Tensors& in) {
    return gather_along(in[0], index_, {axis_}, zero_for(in[0]), site_);
  };
  if (!is_variable(x)) return forward({x});
  // With one source for each line, a map is much faster than the scatter that a gather would use.
  const auto transpose = [*this](const Tensors& in, const Tensor& grad, unsigned /*wanted*/) {
    const Tensor out = empty_like(in[0], in[0].dtype(), in[0].device());
    const DType compute = counting_type(compute_type(out.dtype()), count_);
    return Tensors{map(OneHot{}, {grad, positions_along(out, axis_, compute), index_},
                       {.compute = compute, .out = &out}, site_)};
  };
  const Input inputs[] = {x};
  return Launch(site_, inputs).trace_linear(forward, transpose);
}

Tensor Classes::weights_at(const Tensor& weights) const {
  if (!weights.defined()) return 1;
  return gather_along(weights, reshape(index_, index_.numel()), {0}, zero_for(weights), site_)
      .view(index_.shape());
}

Tensor Classes::total(const Tensor& target_weights, DType compute) const {
  const MapOptions options = {.dtype = compute,
                              .compute = counting_type(compute, count_),
                              .sum_to = reduced_shape(index_.shape(), ~0U)};
  return map(Counted{static_cast<double>(count_)}, {{index_, "target"}, target_weights}, options,
             site_)
      .view({});
}

Tensor nll_loss(const Tensor& x, const Tensor& target, const Tensor& weight,
                const NllOptions& options) {
  return nll(x, target, weight, options, false).loss;
}
EAVES_OP(nll_loss);

LossAndWeight nll_loss_with_total_weight(const Tensor& x, const Tensor& target,
                                         const Tensor& weight, const NllOptions& options) {
  return nll(x, target, weight, options, true);
}
EAVES_OP(nll_loss_with_total_weight);

}  // namespace eaves
