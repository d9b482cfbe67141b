#include "platform/ctc.h"

#include "ops/loss/terms.h"
#include "skeleton/each_index.h"
#include "skeleton/row_into.h"
#include "skeleton/sequence.h"

namespace eaves {
namespace {

// A sample's label, or 0 past its length. Inputs: the targets, the lengths and their running sums.
struct Label {
  bool is_joined;

  EAVES_FN std::int64_t operator()(const std::int64_t* index, const Elements* in) const {
    const std::int64_t sample[kMaxAxes] = {index[0], 0};
    const auto length = in[1].at<std::int64_t>(sample);
    if (index[1] >= length) return 0;
    if (!is_joined) return in[0].at<std::int64_t>(index);
    const std::int64_t from[kMaxAxes] = {0, in[2].at<std::int64_t>(sample) - length + index[1]};
    return in[0].at<std::int64_t>(from);
  }
};

struct MeanDivisor {
  static constexpr bool kDifferentiable = false;
  double batch;
  EAVES_FN auto operator()(auto length) const { return at_least(length, 1) * batch; }
};

struct Softmax {
  static constexpr bool kDifferentiable = false;

  EAVES_FN auto operator()(auto x, auto grad, auto frame, auto frames) const {
    return select(frame < frames, exp(x) * grad, 0);
  }
};

// One call's checked arguments. Its methods take tensors with or without a batch axis, as it did.
class Ctc {
 public:
  Ctc(const Tensor& x, const Tensor& targets, const Tensor& input_lengths,
      const Tensor& target_lengths, std::int64_t blank, bool zero_infinity,
      Site site = EAVES_CALLER)
      : site_(site), device_(x.device()), blank_(blank), zero_infinity_(zero_infinity) {
    require_array(x, "x", site);
    require_floating(x, "x", site);
    require((x.rank() == 2 || x.rank() == 3) && x.numel() > 0, "x",
            "[frames, batch, classes] or [frames, classes], not empty", x.shape(), site);
    require(blank >= 0 && blank < x.size(-1), "blank", "one of " + text(x.size(-1)) + " classes",
            blank, site);
    if (x.rank() == 3) shape_ = x.size(1);
    batch_ = x.rank() == 3 ? x.size(1) : 1;
    require_integers(targets, "targets", site);
    require(targets.rank() == 1 || (targets.rank() == 2 && targets.size(0) == batch_), "targets",
            "one axis, or two with " + text(batch_) + " rows", targets.shape(), site);
    const Aside aside;
    frames_ = lengths_of(input_lengths, x.size(0), "input_lengths");
    lengths_ = lengths_of(target_lengths, targets.size(-1), "target_lengths");
    labels_ = padded(resident(targets), targets.rank() == 1 && x.rank() == 3);
    require_within(labels_, 0, x.size(-1) - 1, "targets", Error::Kind::index);
  }

  /// Of the losses.
  const Dims& shape() const { return shape_; }
  std::int64_t states() const { return 2 * labels_.size(1) + 1; }

  Tensor mean_divisors(DType compute) const {
    const Aside aside;
    return map(MeanDivisor{static_cast<double>(batch_)}, {lengths_}, {.dtype = compute}, site_)
        .view(shape_);
  }

  /// `exp(x) * grad`, and zero past a sample's frames.
  void write_softmax(const Tensor& x, const Tensor& grad, const Tensor& out) const {
    const Tensor whole = batched(out);
    const DType compute = counting_type(compute_type(x.dtype()), x.size(0));
    map(Softmax{},
        {batched(x), column(grad), positions_on(whole, 1U << 0, compute), column(frames_)},
        {.compute = compute, .out = &whole}, site_);
  }

  /// Undefined ones are left out. The kernel writes only the parts that the labels reach.
  struct Outputs {
    Tensor losses = {};
    Tensor table = {};
    Tensor gradient = {};
  };

  void run(const Tensor& x, const Outputs& out, const Tensor& grad = {},
           bool adds_softmax = false) const {
    const Input inputs[] = {x};
    const Launch launch(site_, inputs);
    if (!Launch::computes()) return;
    const bool backward = out.gradient.defined();
    CtcKernel job = {};
    job.work = {batch_, CtcKernel::kCost * batch_ * x.size(0) * states(),
                checked_product(CtcKernel::scratch_rows(x.size(0), backward),
                                CtcKernel::pitch(states()), "targets", site_)};
    job.x = operand_of(batched(x));
    job.classes = x.size(-1);
    job.labels = labels_.data<std::int64_t>();
    job.longest = labels_.size(1);
    job.frames = frames_.data<std::int64_t>();
    job.lengths = lengths_.data<std::int64_t>();
    job.blank = blank_;
    job.zero_infinity = zero_infinity_;
    job.adds_softmax = adds_softmax;
    if (out.losses.defined()) job.losses = operand_of(out.losses.view(batch_));
    if (out.table.defined()) job.table = operand_of(out.table.view({batch_, x.size(0), states()}));
    if (backward) {
      job.grad = operand_of(column(grad));
      job.gradient = operand_of(batched(out.gradient));
    }
    Plan plan = {};
    launch.run(plan, job);
  }

  LossTerms terms(DType compute) const {
    const auto values = [*this, compute](const Tensor& x) {
      Tensor losses = Tensor::empty(shape_, compute, device_);
      run(x, {.losses = losses});
      return losses;
    };
    const auto jvp = [*this, compute](const Tensor& x, const Tensor& tangent) {
      const Outputs out = {.losses = Tensor::empty(shape_, compute, device_),
                           .gradient = empty_like(x, compute, device_)};
      assign(out.gradient, 0);
      run(x, out, filled(1, {}, compute, device_));
      const Tensor change = multiplied(batched(out.gradient), batched(tangent),
                                       {.dtype = compute, .sum_to = Dims{1, batch_, 1}}, site_);
      return Jvp{{out.losses}, {change.view(shape_)}};
    };
    const auto gradient = [*this](const Tensor& x, const Tensor& grad) {
      Tensor result = zeros_like(x);
      run(x, {.gradient = result}, grad);
      return result;
    };
    return {values, jvp, gradient};
  }

 private:
  static Tensor batched(const Tensor& x) { return x.rank() == 3 ? x : unsqueezed(x, 1); }
  Tensor column(const Tensor& x) const { return unsqueezed(x.expand(batch_), 1); }

  Tensor resident(const Tensor& x) const {
    Tensor copy = Tensor::empty(x.shape(), DType::int64, device_);
    copy_into(copy, x, site_);
    return copy;
  }

  void require_within(const Tensor& x, std::int64_t low, std::int64_t high, const char* argument,
                      Error::Kind kind = Error::Kind::value) const {
    if (const auto found = first_outside(x, low, high, argument, site_))
      fail(kind, site_, argument, "values from " + text(low) + " to " + text(high), text(*found));
  }

  Tensor lengths_of(const Tensor& given, std::int64_t most, const char* argument) const {
    require_integers(given, argument, site_);
    require(given.rank() <= 1 && given.numel() == batch_, argument,
            "one for each of " + text(batch_) + " samples", given.shape(), site_);
    require_within(given, 0, most, argument);
    return resident(given).view(batch_);
  }

  // As [batch, labels].
  Tensor padded(const Tensor& targets, bool is_joined) const {
    const Tensor lengths = unsqueezed(lengths_, 1);
    Tensor ends = lengths;
    std::int64_t longest = targets.size(-1);
    if (is_joined && Launch::computes()) {
      ends = scan(lengths, 0, DType::int64);
      const std::int64_t total = read_integer(ends.narrow(0, batch_ - 1, 1), site_);
      require(total == targets.numel(), "targets", "the " + text(total) + " of target_lengths",
              targets.numel(), site_);
      longest = read_integer(reduce(lengths_, {Fold::max, 1, false, DType::int64}).values, site_);
    }
    const Tensor rows = targets.rank() == 1 ? unsqueezed(targets, 0) : targets;
    return for_each_index(Label{is_joined}, {batch_, longest}, DType::int64, {rows, lengths, ends},
                          site_);
  }

  Site site_;
  Device device_;
  std::int64_t blank_;
  bool zero_infinity_;
  Dims shape_;
  std::int64_t batch_;
  Tensor frames_;
  Tensor lengths_;
  Tensor labels_;
};

}  // namespace

Tensor ctc_loss(const Tensor& x, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, std::int64_t blank, const std::string& reduction,
                bool zero_infinity) {
  const Reduce reduce = reduce_of(reduction);
  const Ctc call(x, targets, input_lengths, target_lengths, blank, zero_infinity);
  const DType compute = compute_type(x.dtype());
  const Tensor divisors = reduce == Reduce::mean ? call.mean_divisors(compute) : 1;
  return reduced(call.terms(compute), x, divisors, reduce, x.dtype(), __func__);
}
EAVES_OP(ctc_loss);

LossAndTable ctc_loss_with_table(const Tensor& x, const Tensor& targets,
                                 const Tensor& input_lengths, const Tensor& target_lengths,
                                 std::int64_t blank, bool zero_infinity) {
  const Ctc call(x, targets, input_lengths, target_lengths, blank, zero_infinity);
  require(targets.rank() == x.rank() - 1, "targets", "a row for each sample", targets.shape());
  Dims shape = call.shape();
  shape.push_back(x.size(0));
  shape.push_back(call.states());
  const Input inputs[] = {x};
  Launch launch(__func__, inputs);
  LossAndTable result = {
      launch.output(0, call.shape(), contiguous_order(x.rank() - 2), x.dtype(), false),
      launch.output(1, shape, contiguous_order(x.rank()), x.dtype(), false)};
  assign(result.log_alpha, -math::kInfinity);
  call.run(x, {.losses = result.loss, .table = result.log_alpha});
  return result;
}
EAVES_OP(ctc_loss_with_table);

Tensor ctc_loss_backward(const Tensor& grad, const Tensor& x, const Tensor& targets,
                         const Tensor& input_lengths, const Tensor& target_lengths,
                         std::int64_t blank, bool zero_infinity) {
  const Ctc call(x, targets, input_lengths, target_lengths, blank, zero_infinity);
  require_array(grad, "grad");
  require_floating(grad, "grad");
  require_shape(grad, call.shape(), "grad", "one for each sample");
  require(grad.device() == x.device(), "grad", "a tensor on " + text(x.device()), grad.device());
  const Input inputs[] = {grad, x};
  Launch launch(__func__, inputs);
  Tensor result = launch.output(0, x.shape(), contiguous_order(x.rank()), x.dtype(), false);
  call.write_softmax(x, grad, result);
  call.run(x, {.gradient = result}, grad, true);
  return result;
}
EAVES_OP(ctc_loss_backward);

}  // namespace eaves
