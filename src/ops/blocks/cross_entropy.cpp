// A linear layer and its cross-entropy. Classes come a block at a time, with all rows, so that each
// block of the weight is read once and its gradient is rounded once.
#include "eaves/ops/blocks.h"
#include "eaves/ops/math.h"
#include "ops/matmul/feed_forward.h"
#include "skeleton/planning.h"
#include "skeleton/scatter.h"
#include "skeleton/sequence.h"
#include "skeleton/tiled.h"

namespace eaves {
namespace {

using std::int64_t;
using tiles::Range;

struct Constant {
  static constexpr bool kDifferentiable = false;
};

EAVES_FN auto weight_under(auto z, auto top) {
  return exp(z - select(top == -math::kInfinity, 0, top));
}

struct Weight : Constant {
  EAVES_FN auto operator()(auto z, auto top) const { return weight_under(z, top); }
};

struct Rebase : Constant {
  EAVES_FN auto operator()(auto total, auto before, auto top, auto more) const {
    return total * weight_under(before, top) + more;
  }
};

// The two shares of the wanted distribution: the target's own, and that of every class.
struct Shares : Constant {
  double own;
  double each;
};

struct Loss : Shares {
  EAVES_FN auto operator()(auto top, auto total, auto picked, auto mean) const {
    const auto loss = log(total) + own * (top - picked);
    return own == 1 ? loss : loss + (1 - own) * (top - mean);
  }
};

// The gradient of a logit. Without `raw`, z is a probability already.
struct Slope : Shares {
  bool raw;
  EAVES_FN auto operator()(auto z, auto top, auto total, auto place, auto target, auto grad) const {
    const auto p = raw ? weight_under(z, top) / total : z;
    return select(grad == 0, 0, (p - each - select(place == target, own, decltype(p)(0))) * grad);
  }
};

// Each has one value for each row, as a column.
struct Statistics {
  Tensor top;
  Tensor total;
  Tensor picked;
  Tensor mean;
};

class Head {
 public:
  /// `target` counts from the weight's first class.
  Head(Tensor x, Tensor weight, Tensor target, Site site)
      : x_(std::move(x)),
        weight_(std::move(weight)),
        target_(std::move(target)),
        site_(site),
        wide_(compute_type(x_.dtype())),
        step_(std::clamp<int64_t>(4 * working_set(x_.device()) / (x_.size(0) + 1), 256, 1 << 20) /
              64 * 64) {}

  Statistics measure(bool with_mean, const Tensor& logits = {}) const {
    const Tensor zeros = filled(0, column(), wide_, x_.device());
    Statistics s = {filled_like(-math::kInfinity, zeros), zeros, zeros, zeros};
    for_each_block([&](Range classes) {
      const Tensor z = logits_of(x_, weight_, classes);
      if (logits.defined()) assign(logits.narrow(1, classes.first, classes.count), z);
      if (classes.count == 0) return;
      const Tensor top = maximum(s.top, reduce(z, {Fold::max, 2, true, wide_}).values);
      s.total = map(Rebase{}, {s.total, s.top, top, map(Weight{}, {z, top}, {.sum_to = column()})});
      s.top = top;
      s.picked = gather_along(z, sub(target_, classes.first), {1}, s.picked, site_);
      const auto divisor = static_cast<double>(weight_.size(0));
      if (with_mean) s.mean = plus(s.mean, reduce(z, {Fold::sum, 2, true, wide_, divisor}).values);
    });
    return s;
  }

  /// Calls f(classes, the gradient of their logits).
  template <class F>
  void for_each_slope(const Statistics& s, const Tensor& probabilities, const Tensor& grad,
                      Shares shares, F f) const {
    const Tensor places = counting(std::min(step_, weight_.size(0)), wide_, x_.device());
    const bool raw = !probabilities.defined();
    for_each_block([&](Range classes) {
      const Tensor z = raw ? logits_of(x_, weight_, classes)
                           : probabilities.narrow(1, classes.first, classes.count);
      f(classes, map(Slope{shares, raw},
                     {z, value_or(s.top, 0), value_or(s.total, 1),
                      places.narrow(0, 0, classes.count), sub(target_, classes.first), grad},
                     {.dtype = wide_, .contiguous = true}, site_));
    });
  }

  void pull(const Statistics& s, const Tensor& probabilities, const Tensor& grad, Shares shares,
            const Tensor& dx, const Tensor& dweight) const {
    Total sum(dx);
    for_each_slope(s, probabilities, grad, shares, [&](Range classes, const Tensor& slopes) {
      sum.add(slopes, weight_.narrow(0, classes.first, classes.count),
              classes.end() == weight_.size(0));
      if (dweight.defined())
        gemm_into(dweight.narrow(0, classes.first, classes.count), transposed(slopes), x_);
    });
  }

  Tensor push(const Statistics& s, Shares shares, const Tensor& dx, const Tensor& dweight) const {
    Tensor sum = filled(0, column(), wide_, x_.device());
    for_each_slope(s, {}, 1, shares, [&](Range classes, const Tensor& slopes) {
      Tensor moves = dx.defined() ? logits_of(dx, weight_, classes) : Tensor();
      if (dweight.defined()) moves = logits_of(x_, dweight, classes, moves);
      sum = plus(sum, multiplied(slopes, moves, {.sum_to = column()}));
    });
    return sum;
  }

 private:
  Dims column() const { return {x_.size(0), 1}; }

  // There is always one.
  template <class F>
  void for_each_block(F f) const {
    const Range all = {0, weight_.size(0)};
    for (int64_t i = 0; i == 0 || (i * step_ < all.count && Launch::computes()); ++i)
      f(all.piece(i, step_));
  }

  Tensor logits_of(const Tensor& x, const Tensor& weight, Range classes,
                   const Tensor& addend = {}) const {
    return gemm(x, transposed(weight.narrow(0, classes.first, classes.count)), wide_, addend,
                site_);
  }

  Tensor x_;
  Tensor weight_;
  Tensor target_;
  Site site_;
  DType wide_;
  int64_t step_;
};

// Gives `x` as a matrix.
Tensor require_head(const Tensor& x, const Tensor& weight, const Tensor& target, Site site) {
  Tensor rows = as_rows(x, site);
  require_floating(weight, "weight", site);
  require(weight.rank() == 2 && weight.size(1) == x.size(-1), "weight",
          "shape [classes, " + text(x.size(-1)) + "]", weight.shape(), site);
  require_integers(target, "target", site);
  require_shape(target, batch_shape(x, 1), "target", "x's, without its last axis", site);
  return rows;
}

Tensor as_column(const Tensor& x, Device device) {
  return reshape(resident(x, device), {x.numel(), 1});
}

Tensor targets_from(const Tensor& target, int64_t first, Device device) {
  return sub(as_dtype(as_column(target, device), DType::int64), first);
}

Shares shares_of(double smoothing, int64_t classes, Site site) {
  require(smoothing >= 0 && smoothing <= 1, "label_smoothing", "a number from 0 to 1", smoothing,
          site);
  return {{}, 1 - smoothing, smoothing / static_cast<double>(std::max<int64_t>(classes, 1))};
}

// The loss of each row, as a column. Those that are not `live` are zero, and pass no gradient.
Tensor row_losses(const Tensor& x, const Tensor& weight, const Tensor& target, const Tensor& live,
                  Shares shares, Site site) {
  const auto check = [=, classes = weight.size(0)] {
    const Tensor given = classes == 0 ? where(live, -1, 0) : where(live, target, 0);
    check_index(given, {std::max<int64_t>(classes, 1)}, "target", site);
  };
  const auto losses = [=](const Statistics& s) {
    return map(Loss{shares}, {s.top, s.total, s.picked, s.mean});
  };
  const auto forward = [&](Launch&, const Tensors& in) {
    const Tensor found = [&] {
      const Aside aside;
      check();
      return losses(Head(in[0], in[1], target, site).measure(shares.own != 1));
    }();
    return Tensors{where(live, found, 0)};
  };
  const auto along = [=](const Tensors& in, const Tensors& moves, bool) {
    check();
    const Head head(in[0], in[1], target, site);
    const Statistics s = head.measure(shares.own != 1);
    return Jvp{{where(live, losses(s), 0)},
               {where(live, head.push(s, shares, moves[0], moves[1]), 0)}};
  };
  const auto back = [=](const Tensors& in, const Tensors& grads, unsigned wanted) {
    Tensors out(2);
    for (int i = 0; i < 2; ++i) {
      if (has(wanted, i)) out[i] = Tensor::empty(in[i].shape(), in[i].dtype(), in[i].device());
    }
    const Aside aside;
    check();
    const Head head(in[0], in[1], target, site);
    head.pull(head.measure(false), {}, where(live, grads[0], 0), shares, out[0], out[1]);
    return out;
  };
  return launch_named(site, {{x, "x"}, {weight, "weight"}, {target, "target"}}, forward,
                      {{along, back}, 3})[0];
}

}  // namespace

Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& target,
                            const LinearCrossEntropyOptions& options) {
  const Site site = "linear_cross_entropy";
  const Tensor rows = require_head(x, weight, target, site);
  const std::string& reduction = options.reduction;
  require(reduction == "none" || reduction == "sum" || reduction == "mean", "reduction",
          "none, sum or mean", reduction);
  const Shares shares = shares_of(options.label_smoothing, weight.size(0), site);
  const Tensor classes = as_dtype(as_column(target, x.device()), DType::int64);
  const Tensor live = ne(classes, options.ignore_index);
  const Tensor count =
      reduction == "mean" ? reduce(live, {Fold::sum, 3, false, DType::int64}).values : Tensor();
  const Tensor losses = row_losses(rows, weight, classes, live, shares, site);
  if (reduction == "none") return reshape(losses, target.shape());
  const Tensor total = reduce(losses, {Fold::sum, 3, false, losses.dtype()}).values;
  return count.defined() ? div(total, count) : total;
}
EAVES_OP(linear_cross_entropy);

Tensors linear_max_sum(const Tensor& x, const Tensor& weight, const Tensor& target,
                       const LinearMaxSumOptions& options) {
  const Site site = "linear_max_sum";
  const Tensor rows = require_head(x, weight, target, site);
  require(options.first_class >= 0, "first_class", "zero or more", options.first_class);
  return launch_named(
      site, {{rows, "x"}, {weight, "weight"}, {target, "target"}},
      [&](Launch& launch, const Tensors&) {
        const DType wide = compute_type(x.dtype());
        const int64_t classes = weight.size(0);
        Tensors out;
        for (const DType dtype : {wide, wide, wide, DType::boolean})
          out.push_back(Tensor::empty(target.shape(), dtype, launch.device()));
        if (options.with_logits)
          out.push_back(Tensor::empty(with_item(x.shape(), x.rank() - 1, classes), x.dtype(),
                                      launch.device()));
        const Aside aside;
        const Tensor own = targets_from(target, options.first_class, launch.device());
        const Statistics s =
            Head(rows, weight, own, site)
                .measure(false,
                         options.with_logits ? out[4].view({rows.size(0), classes}) : Tensor());
        const Tensor outside = logical_or(lt(own, 0), ge(own, classes));
        const Tensors found = {s.top, s.total, where(outside, 0, sub(s.picked, s.top)), outside};
        for (std::size_t k = 0; k < found.size(); ++k) assign(out[k].view(own.shape()), found[k]);
        return out;
      });
}
EAVES_OP(linear_max_sum);

LinearGradients linear_cross_entropy_backward(const Tensor& grad, const Tensor& x,
                                              const Tensor& weight, const Tensor& target,
                                              const LinearCrossEntropyBackwardOptions& options) {
  const Site site = "linear_cross_entropy_backward";
  const Tensor rows = require_head(x, weight, target, site);
  const Tensor& probabilities = options.probabilities;
  Arguments arguments = {{grad, "grad"}, {options.max, "max"}, {options.sum, "sum"}};
  if (probabilities.defined()) {
    require(!options.max.defined() && !options.sum.defined(), "probabilities",
            "none, beside max and sum", "some");
    require_floating(probabilities, "probabilities");
    require_shape(probabilities, with_item(x.shape(), x.rank() - 1, weight.size(0)),
                  "probabilities", "the logits'");
    arguments.resize(1);
  }
  for (const auto& [each, name] : arguments) {
    require_floating(each, name);
    require_shape(each, target.shape(), name, "target's");
  }
  require(options.first_class >= 0, "first_class", "zero or more", options.first_class);
  const int64_t classes = options.classes.value_or(weight.size(0));
  require(classes >= weight.size(0), "classes", "at least weight's", classes);
  const Shares shares = shares_of(options.label_smoothing, classes, site);
  arguments.insert(
      arguments.end(),
      {{rows, "x"}, {weight, "weight"}, {target, "target"}, {probabilities, "probabilities"}});
  const Tensors out = launch_named(site, arguments, [&](Launch& launch, const Tensors&) {
    const Device device = launch.device();
    Tensors both = {launch.exact_output(0, rows.shape(), contiguous_order(2), x.dtype()),
                    launch.exact_output(1, weight.shape(), contiguous_order(2), weight.dtype())};
    const Aside aside;
    const Head head(rows, weight, targets_from(target, options.first_class, device), site);
    if (probabilities.defined()) {
      head.pull({}, reshape(probabilities, {rows.size(0), weight.size(0)}), as_column(grad, device),
                shares, both[0], both[1]);
    } else {
      head.pull({as_column(options.max, device), as_column(options.sum, device)}, {},
                as_column(grad, device), shares, both[0], both[1]);
    }
    return both;
  });
  return {reshape(out[0], x.shape()), out[1]};
}
EAVES_OP(linear_cross_entropy_backward);

}  // namespace eaves
