#include "eaves/ops/activation.h"
#include "eaves/ops/math.h"
#include "eaves/ops/reduction.h"
#include "ops/loss/classes.h"
#include "ops/loss/entropy_rows.h"
#include "skeleton/sequence.h"

namespace eaves {
namespace {

struct LogLess {
  EAVES_FN auto operator()(auto total, auto logit) const { return log(total) - logit; }
};

struct Normalized {
  EAVES_FN auto operator()(auto x, auto top, auto total) const { return exp(x - top) / total; }
};

// One call's checked arguments, and its kernels.
class CrossEntropy {
 public:
  CrossEntropy(const Tensor& x, const Tensor& target, const Tensor& weight,
               const CrossEntropyOptions& options, bool ignores, Site site = EAVES_CALLER)
      : site_(site),
        axis_(class_axis(x, site)),
        count_(x.size(axis_)),
        reduce_(reduce_of(options.reduction, site)),
        smoothing_(options.label_smoothing),
        dtype_(x.dtype()),
        shape_(reduced_shape(x.shape(), 1U << axis_, false)),
        ignored_(ignores ? std::optional(options.ignore_index) : std::nullopt),
        target_(target) {
    require(smoothing_ >= 0 && smoothing_ <= 1, "label_smoothing", "0 to 1", smoothing_, site);
    require_array(target, "target", site);
    if (is_floating(target.dtype())) {
      require_shape(target, x.shape(), "target", "x's, for probabilities", site);
      require(options.ignore_index < 0, "ignore_index", "a negative one, for probabilities",
              options.ignore_index, site);
      dtype_ = promote(dtype_, target.dtype());
    }
    weights_ = class_weights(x, weight, compute_type(dtype_), site);
    if (!is_floating(target.dtype())) classes_.emplace(x, target, weights_, ignored_, true, site);
    if (reduce_ != Reduce::mean) return;
    divisor_ = classes_ ? classes_->total() : Tensor(count_ == 0 ? 0 : x.numel() / count_);
  }

  DType dtype() const { return dtype_; }
  const Dims& shape() const { return shape_; }
  int axis() const { return axis_; }

  Tensor loss(const Tensor& x) const {
    if (is_variable(target_) || is_variable(weights_)) return by_steps(x);
    const auto values = [*this](const Tensor& at) {
      Tensor losses = room_for_losses(at);
      run<entropy::Loss>({unsqueezed(losses, axis_)}, at);
      return losses;
    };
    const auto jvp = [*this](const Tensor& at, const Tensor& tangent) {
      Jvp both = {{room_for_losses(at)}, {room_for_losses(at)}};
      run<entropy::Tangent>(
          {unsqueezed(both.values[0], axis_), unsqueezed(both.tangents[0], axis_)}, at, tangent);
      return both;
    };
    const auto gradient = [*this](const Tensor& at, const Tensor& grad) {
      Tensor result = empty_like(at, at.dtype(), at.device());
      write_gradient(at, unsqueezed(grad.expand(shape_), axis_), result, {});
      return result;
    };
    return reduced(LossTerms{values, jvp, gradient}, x, divisor_, reduce_, dtype_, site_);
  }

  /// With `losses`, probabilities are taken to add up to one.
  void write_gradient(const Tensor& x, const Tensor& grad, const Tensor& gradient,
                      const Tensor& losses) const {
    const bool both = losses.defined();
    const Tensors outputs = {gradient, both ? unsqueezed(losses, axis_) : losses};
    with_targets(x, both, [&](auto targets, DType compute, const auto&... inputs) {
      row_into(entropy::Gradient<decltype(targets)>{targets, both}, axis_, compute,
               {x, inputs..., grad}, outputs, site_);
    });
  }

  /// Gives the reduced loss.
  Tensor write_log_probs(const Tensor& x, const Tensor& log_probs) const {
    const Tensor losses = room_for_losses(x);
    with_classes(x, [&](auto targets, DType compute, const auto&... inputs) {
      row_into(entropy::LogProbs{targets}, axis_, compute, {x, inputs...},
               {log_probs, unsqueezed(losses, axis_)}, site_);
    });
    return reduced(losses, divisor_, reduce_, dtype_, site_);
  }

 private:
  double spread() const {
    return smoothing_ / static_cast<double>(std::max<std::int64_t>(count_, 1));
  }

  Tensor room_for_losses(const Tensor& x) const {
    return Tensor::empty(shape_, compute_type(dtype_), x.device());
  }

  // These call f(the targets' functor, the compute type, its inputs...).
  template <class F>
  void with_classes(const Tensor& x, F f) const {
    const DType compute = counting_type(compute_type(dtype_), count_);
    const entropy::OfClasses targets = {1 - smoothing_, spread(), static_cast<double>(count_),
                                        static_cast<double>(ignored_.value_or(-1)),
                                        smoothing_ > 0 && !weights_.is_number()};
    f(targets, compute, classes_->target(), classes_->target_weights(),
      positions_on(x, 1U << axis_, compute), weights_);
  }

  template <class F>
  void with_targets(const Tensor& x, bool adds_to_one, F f) const {
    if (classes_) return with_classes(x, f);
    f(entropy::OfProbabilities{1 - smoothing_, spread(), adds_to_one}, compute_type(dtype_),
      Input(target_, "target"), weights_);
  }

  template <template <class> class Functor, class... More>
  void run(const Tensors& outputs, const Tensor& x, const More&... more) const {
    with_targets(x, false, [&](auto targets, DType compute, const auto&... inputs) {
      row_into(Functor<decltype(targets)>{targets}, axis_, compute, {x, more..., inputs...},
               outputs, site_);
    });
  }

  // From operators that have derivatives along everything.
  Tensor by_steps(const Tensor& x) const {
    const DType compute = compute_type(dtype_);
    const Tensor logs = mul(log_softmax(as_dtype(x, compute), axis_), weights_);
    Tensor terms;
    if (classes_) {
      terms = mul(classes_->plain_terms(logs), 1 - smoothing_);
      if (smoothing_ > 0) {
        const Tensor all = sum(logs, axis_, true).expand(x.shape());
        terms = add(terms, classes_->plain_terms(all), {spread()});
      }
    } else {
      const Tensor aim = sub(mul(as_dtype(target_, compute), smoothing_ - 1), spread());
      terms = sum(mul(logs, aim), axis_);
    }
    return reduced(terms, divisor_, reduce_, dtype_, site_);
  }

  Site site_;
  int axis_;
  std::int64_t count_;
  Reduce reduce_;
  double smoothing_;
  DType dtype_;
  Dims shape_;  // Of the losses before their reduction.
  std::optional<std::int64_t> ignored_;
  Tensor target_;
  std::optional<Classes> classes_;
  Tensor weights_;
  Tensor divisor_ = 1;
};

}  // namespace

Tensor cross_entropy(const Tensor& x, const Tensor& target, const Tensor& weight,
                     const CrossEntropyOptions& options) {
  return CrossEntropy(x, target, weight, options, true).loss(x);
}
EAVES_OP(cross_entropy);

LossAndLogProbs cross_entropy_with_log_probs(const Tensor& x, const Tensor& target,
                                             const Tensor& weight,
                                             const CrossEntropyOptions& options) {
  require_integers(target, "target");
  const CrossEntropy call(x, target, weight, options, true);
  if (is_variable(x) || is_variable(weight)) {
    const Tensor wide = as_dtype(x, compute_type(x.dtype()));  // Its gradient is rounded once.
    const Tensor log_probs = as_dtype(log_softmax(wide, call.axis()), x.dtype());
    return {call.loss(wide), log_probs};
  }
  const Input inputs[] = {x, target, value_or(weight, x)};
  Launch launch(__func__, inputs);
  const Tensor log_probs =
      launch.output(1, x.shape(), contiguous_order(x.rank()), x.dtype(), false);
  return {call.write_log_probs(x, log_probs), log_probs};
}
EAVES_OP(cross_entropy_with_log_probs);

LossAndGrad cross_entropy_with_grad(const Tensor& x, const Tensor& target) {
  const CrossEntropy call(x, target, {}, {.reduction = "none"}, false);
  const Input inputs[] = {x, target};
  Launch launch(__func__, inputs);
  LossAndGrad result = {
      launch.output(0, call.shape(), contiguous_order(x.rank() - 1), call.dtype(), false),
      launch.output(1, x.shape(), contiguous_order(x.rank()), call.dtype(), false)};
  call.write_gradient(x, 1, result.grad, result.loss);
  return result;
}
EAVES_OP(cross_entropy_with_grad);

LossAndSoftmax cross_entropy_from_max_sum(const Tensor& x, const Tensor& row_max,
                                          const Tensor& sum_exp, const Tensor& target_logit) {
  class_axis(x, __func__);
  const int last = x.rank() - 1;
  for (const Input& y :
       {Input(row_max, "row_max"), {sum_exp, "sum_exp"}, {target_logit, "target_logit"}}) {
    require_array(*y, y.name);
    require_floating(*y, y.name);
    require_shape(*y, reduced_shape(x.shape(), 1U << last, false), y.name, "x's rows");
  }
  // Both results depend on sum_exp, whose gradient must be rounded only once.
  const DType dtype = result_type(sum_exp, target_logit);
  const DType compute = compute_type(promote(dtype, promote(x.dtype(), row_max.dtype())));
  const Tensor total = as_dtype(sum_exp, compute);
  const Tensor softmax = map(Normalized{}, {x, unsqueezed(row_max, last), unsqueezed(total, last)},
                             {.dtype = x.dtype(), .compute = compute});
  return {map(LogLess{}, {{total, "sum_exp"}, {target_logit, "target_logit"}}, {.dtype = dtype}),
          softmax};
}
EAVES_OP(cross_entropy_from_max_sum);

}  // namespace eaves
