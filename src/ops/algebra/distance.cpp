#include <cmath>

#include "eaves/ops/algebra.h"
#include "eaves/ops/math.h"
#include "math/single.h"
#include "ops/operator.h"
#include "platform/element_line.h"
#include "platform/metrics.h"
#include "skeleton/algebra_kernels.h"
#include "skeleton/each_index.h"
#include "skeleton/host.h"

namespace eaves {
namespace {

// The inputs are [..., P, depth] and [..., depth, R].
struct Distance {
  double p;
  std::int64_t depth;

  EAVES_FN double operator()(const std::int64_t* index, const Elements* in) const {
    using Real = math::Single<double>;
    const ElementLine a(in[0], index, in[0].rank - 1);
    const ElementLine b(in[1], index, in[1].rank - 2);
    return visit_metric(p, [&](auto metric) {
      Real total = 0;
      for (std::int64_t k = 0; k < depth;) {
        Real sum = 0;
        for (const std::int64_t end = k + metric.kBlock; k < end && k < depth; ++k)
          sum = metric.add(sum, Real(a.at<double>(k) - b.at<double>(k)));
        total = metric.merge(total, sum);
      }
      return metric.finish(total).raw;
    });
  }
};

// The slope of a distance along a coordinate of `a`, times `seed - less`. Points that coincide have
// none. With `counts_ties`, 1 where the coordinate gives the whole distance.
struct Slope {
  static constexpr bool kDifferentiable = false;
  double p;
  bool counts_ties = false;

  template <class V>
  EAVES_FN V operator()(V a, V b, V distance, V seed, V less) const {
    const V gap = a - b;
    if (p == 2) return select(distance == 0, 0, gap / distance) * (seed - less);
    V size = p == 0 ? 0 : 1;
    if (p == math::kInfinity) {
      size = select(abs(gap) == distance, size, 0);
    } else if (p != 0 && p != 1) {
      size = pow(abs(gap) / distance, V(p - 1));
    }
    return counts_ties ? size : select(gap == 0, 0, copysign(size, gap)) * (seed - less);
  }
};

struct PerDistance {
  static constexpr bool kDifferentiable = false;
  EAVES_FN auto operator()(auto grad, auto distance) const {
    return select(distance == 0, 0, grad / distance);
  }
};

Tensor distances(const Tensor& x1, const Tensor& x2, double p, const Dims& shape, DType dtype);

// For the orders 1 and 2, whose slopes need no more than a weight for each pair of points. Empty if
// the platform has no kernel for them.
Tensors quick_gradients(const Tensors& in, const Tensor& grad, unsigned wanted, double p) {
  const bool suits = (p == 1 || p == 2) && is_host(grad.device()) &&
                     grad.dtype() != DType::float64 && grad.numel() > 0 && in[0].numel() > 0;
  if (!suits || !Launch::computes()) return {};
  const std::vector<Input> inputs = as_inputs(in);
  const Launch launch("cdist", inputs);
  const Tensor weights =
      p == 1 ? grad
             : map(PerDistance{}, {grad, distances(in[0], in[1], p, grad.shape(), DType::float32)});
  Tensors gradients(2);
  for (int k = 0; k < 2; ++k) {
    if (!has(wanted, k)) continue;
    const Tensor& x = in[k];
    const Tensor own = k == 0 ? weights : transposed(weights);
    const Dims shape = with_item(own.shape(), own.rank() - 1, x.size(-1));
    const Tensor sums = Tensor::empty(shape, DType::float32, x.device());
    if (!try_distance_gradient(launch, sums, x, in[1 - k], own, p == 1)) return {};
    gradients[k] = sum_to(sums, x.shape(), x.dtype());
  }
  return gradients;
}

// The derivatives at one point. They work over [..., P, R, depth] without storing it.
class Slopes {
 public:
  Slopes(const Tensors& in, double p, const Dims& shape, DType dtype)
      : p_(p), wide_(compute_type(dtype)), points_{spread(in[0], 0), spread(in[1], 1)} {
    distances_ = unsqueezed(distances(in[0], in[1], p, shape, wide_), shape.size());
    if (std::isinf(p) && in[0].size(-1) > 0) ties_ = over_depth({p, true}, 0, 0, wide_);
  }

  const Tensor& values() const { return distances_; }

  Tensor tangent(const Tensors& tangents, DType dtype) const {
    const auto seed = [&](int k) { return tangents[k].defined() ? spread(tangents[k], k) : 0; };
    const Tensor sum = over_depth({p_}, seed(0), seed(1), ties_.defined() ? wide_ : dtype);
    return as_dtype(shared(sum), dtype);
  }

  Tensor gradient(int k, const Tensor& grad) const {
    const Tensor& x = points_[k];
    return map(Slope{p_},
               {x, points_[1 - k], distances_, shared(unsqueezed(grad, grad.rank())), Tensor(0)},
               {.dtype = x.dtype(), .compute = wide_, .sum_to = x.shape()}, "cdist");
  }

 private:
  static Tensor spread(const Tensor& x, int k) { return unsqueezed(x, x.rank() - 1 - k); }

  Tensor shared(const Tensor& x) const { return ties_.defined() ? div(x, ties_) : x; }

  Tensor over_depth(Slope f, const Tensor& seed, const Tensor& less, DType dtype) const {
    return map(f, {points_[0], points_[1], distances_, seed, less},
               {.dtype = dtype, .compute = wide_, .sum_to = distances_.shape()}, "cdist");
  }

  double p_;
  DType wide_;
  Tensor points_[2];
  Tensor distances_;
  Tensor ties_;
};

Tensor distances(const Tensor& x1, const Tensor& x2, double p, const Dims& shape, DType dtype) {
  const Input inputs[] = {x1, x2};
  Launch launch("cdist", inputs);
  if (launch.traced()) {
    const auto jvp = [=](const Tensors& in, const Tensors& tangents, bool values) {
      const Slopes slopes(in, p, shape, dtype);
      return Jvp{{values ? as_dtype(slopes.values(), dtype).view(shape) : Tensor()},
                 {slopes.tangent(tangents, dtype).view(shape)}};
    };
    const auto vjp = [=](const Tensors& in, const Tensors& grads, unsigned wanted) {
      Tensors gradients = quick_gradients(in, grads[0], wanted, p);
      if (!gradients.empty()) return gradients;
      const Slopes slopes(in, p, shape, dtype);
      gradients.resize(2);
      for (int k = 0; k < 2; ++k) {
        if (has(wanted, k)) gradients[k] = slopes.gradient(k, grads[0]).view(in[k].shape());
      }
      return gradients;
    };
    return launch.trace(
        [=](const Tensors& in) { return Tensors{distances(in[0], in[1], p, shape, dtype)}; },
        {jvp, vjp})[0];
  }
  Tensor result = launch.exact_output(0, shape, contiguous_order(shape.size()), dtype);
  if (!Launch::computes() || result.numel() == 0 || try_distances(launch, result, x1, x2, p))
    return result;
  result = {};
  // A device's neighbouring threads take neighbouring columns.
  const Tensor columns = is_host(x2.device()) ? transposed(x2) : arranged(transposed(x2));
  const std::int64_t depth = x1.size(-1);
  return for_each_index(Distance{p, depth}, shape, dtype,
                        {x1.expand(with_item(shape, shape.size() - 1, depth)),
                         columns.expand(with_item(shape, shape.size() - 2, depth))},
                        "cdist");
}

}  // namespace

Tensor cdist(const Tensor& x1, const Tensor& x2, double p) {
  require_floating(x1, "x1");
  require_floating(x2, "x2");
  require(x1.rank() >= 2, "x1", "at least two axes", x1.shape());
  require(x2.rank() >= 2 && x2.size(-1) == x1.size(-1), "x2",
          "at least two axes, the last of size " + text(x1.size(-1)), x2.shape());
  require(p >= 0, "p", "0 or more", p);
  Dims shape = batch_shape(x1, 2);
  require(broadcast(shape, batch_shape(x2, 2)), "x2",
          "batch axes that broadcast with " + text(batch_shape(x1, 2)), x2.shape());
  shape.push_back(x1.size(-2));
  shape.push_back(x2.size(-2));
  return distances(x1, x2, p, shape, promote(x1.dtype(), x2.dtype()));
}
EAVES_OP(cdist);

}  // namespace eaves
