// Gated linear units: an activation of one half, times the other half.
#include "eaves/ops/activation.h"
#include "eaves/ops/reduction.h"
#include "ops/activation/gates.h"
#include "ops/operator.h"
#include "skeleton/each_index.h"

namespace eaves {
namespace {

struct Glu {
  EAVES_FN auto operator()(auto up, auto gate) const { return sigmoid(gate) * up; }
};

struct SwiGlu {
  EAVES_FN auto operator()(auto gate, auto up) const { return silu(gate) * up; }
};

struct ClippedSwiGlu {
  SlopedSilu swish;
  double limit;
  double bias;

  EAVES_FN auto operator()(auto gate, auto up, auto live) const {
    const auto y = swish(at_most(gate, limit)) * (at_most(at_least(up, -limit), limit) + bias);
    return select(live != 0, y, 0);
  }
};

struct GeGlu {
  EitherGelu activation;
  EAVES_FN auto operator()(auto gate, auto up) const { return activation(gate) * up; }
};

struct FatReluMul {
  double threshold;
  EAVES_FN auto operator()(auto gate, auto up) const {
    return select(gate <= threshold, 0, gate) * up;
  }
};

struct IsBefore {
  EAVES_FN double operator()(const std::int64_t* index, const Elements* in) const {
    const std::int64_t first = 0;
    return index[0] < in[0].at<std::int64_t>(&first) ? 1 : 0;
  }
};

struct Halves {
  Tensor first;
  Tensor second;
};

Halves halves(const Tensor& x, std::int64_t dim, bool interleaved, const char* argument,
              Site site = EAVES_CALLER) {
  require_array(x, argument, site);
  require_floating(x, argument, site);
  require(x.rank() > 0, argument, "at least one axis", x.shape(), site);
  const int along = axis(dim, x.rank(), site);
  const std::int64_t half = x.shape()[along] / 2;
  require(2 * half == x.shape()[along], argument, "an even size along dim", x.shape(), site);
  if (!interleaved) return {x.narrow(along, 0, half), x.narrow(along, half, half)};
  const Dims shape = with_item(x.shape(), along, half);
  const Tensor pairs = x.view(inserted(shape, along + 1, 2));
  return {pairs.narrow(along + 1, 0, 1).view(shape), pairs.narrow(along + 1, 1, 1).view(shape)};
}

// Whether each row, the last axis aside, is among the first sum(counts).
Tensor live_rows(const Tensor& x, const Tensor& counts, Site site = EAVES_CALLER) {
  require_integers(counts, "group_counts", site);
  require(x.rank() > 0, "gate", "at least one axis", x.shape(), site);
  const Dims shape = with_item(x.shape(), x.rank() - 1, 1);
  const Tensor total = sum(counts).view(1);
  const std::int64_t rows = Tensor(nullptr, DType::boolean, shape).numel();
  return for_each_index(IsBefore{}, rows, DType::boolean, {total}, site).view(shape);
}

// The gate first.
Halves geglu_halves(const Tensor& x, std::int64_t dim, const GegluOptions& options,
                    Site site = EAVES_CALLER) {
  const auto [first, second] = halves(x, dim, false, "x", site);
  return options.activate_left ? Halves{first, second} : Halves{second, first};
}

}  // namespace

Tensor glu(const Tensor& x, std::int64_t dim) {
  const auto [up, gate] = halves(x, dim, false, "x");
  return map(Glu{}, {up, gate});
}
EAVES_OP(glu);

namespace extended {
Tensor swiglu(const Tensor& gate, const Tensor& up, const SwigluOptions& options) {
  const Halves both =
      up.defined() ? Halves{gate, up} : halves(gate, options.dim, options.interleaved, "gate");
  if (options.alpha == 1 && options.bias == 0 && !options.limit &&
      !options.group_counts.defined()) {
    return map(SwiGlu{}, {both.first, both.second});
  }
  const double limit = options.limit.value_or(math::kInfinity);
  require(limit >= 0, "limit", "zero or more", limit);
  const Tensor live =
      options.group_counts.defined() ? live_rows(both.first, options.group_counts) : Tensor(true);
  return map(ClippedSwiGlu{SlopedSilu::of(options.alpha, "alpha"), limit, options.bias},
             {both.first, both.second, live});
}
EAVES_OP(swiglu);
}  // namespace extended

Tensor swiglu(const Tensor& gate, const Tensor& up) { return extended::swiglu(gate, up); }

Tensor geglu(const Tensor& x, std::int64_t dim, const GegluOptions& options) {
  const auto [gate, up] = geglu_halves(x, dim, options);
  return map(GeGlu{EitherGelu::of(options.approximate)}, {gate, up});
}
EAVES_OP(geglu);

GegluGate geglu_with_gate(const Tensor& x, std::int64_t dim, const GegluOptions& options) {
  const auto [gate, up] = geglu_halves(x, dim, options);
  const GeGlu f = {EitherGelu::of(options.approximate)};
  // Its gradient arrives by two ways, and is rounded once they have met.
  const Tensor shared = is_variable(gate) ? as_dtype(gate, compute_type(x.dtype())) : gate;
  const Tensor activated = as_dtype(gelu(shared, {options.approximate}), x.dtype());
  return {map(f, {shared, up}, {.dtype = x.dtype()}), activated};
}
EAVES_OP(geglu_with_gate);

Tensor fatrelu_mul(const Tensor& x, double threshold) {
  const auto [gate, up] = halves(x, -1, false, "x");
  return map(FatReluMul{threshold}, {gate, up});
}
EAVES_OP(fatrelu_mul);

}  // namespace eaves
