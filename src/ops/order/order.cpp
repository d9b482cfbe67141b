#include "eaves/ops/order.h"

#include <cmath>

#include "ops/operator.h"

namespace eaves {
namespace {

// Weighing each side keeps an infinite one from becoming NaN, and equal sides give themselves.
struct Between {
  double share;

  EAVES_FN auto operator()(auto low, auto high) const {
    const auto mixed = low * (1 - share) + high * share;
    if constexpr (math::IsDual<decltype(mixed)>) {
      return dual(select(low == high, constant(low), mixed.value), mixed.tangent);
    } else {
      return select(low == high, low, mixed);
    }
  }
};

struct Only {
  EAVES_FN auto operator()(auto x, auto chosen) const {
    return select(x == chosen || isnan(x), x, -math::kInfinity);
  }
};

// The lines along `dim`, or all elements as one, and the shape of one result for each.
struct Lines {
  Lines(const Tensor& x, std::optional<std::int64_t> dim, bool keepdim, Site site = EAVES_CALLER)
      : along(dim ? axis(*dim, x.rank(), site) : 0),
        shape(reduced_shape(x.shape(), dim ? 1U << along : ~0U, keepdim)) {
    require_array(x, "x", site);
    all = dim && x.rank() > 0 ? x : reshape(x, x.numel());
    length = all.size(along);
    require(length > 0, "x", "at least one element to choose from", x.shape(), site);
  }

  int along;
  Dims shape;
  Tensor all;
  std::int64_t length;
};

void check_carried(const Tensor& index, const Tensor& x, Site site = EAVES_CALLER) {
  if (!index.defined()) return;
  require_integers(index, "index", site);
  require_broadcasts(index, x.shape(), "index", site);
}

Tensor carried(const Tensor& index, const Tensor& order, int along, Site site = EAVES_CALLER) {
  return index.defined() ? gather_along(index.expand(order.shape()), order, {along}, {}, site)
                         : order;
}

}  // namespace

Ranked sort(const Tensor& x, std::int64_t dim, bool descending, const SortOptions& options) {
  require_array(x, "x");
  check_carried(options.index, x);
  const int along = axis(dim, x.rank());
  const auto [values, indices] = sort_lines(x, along, {0, x.size(along), descending, false, true});
  return {values, carried(options.index, indices, along)};
}
EAVES_OP(sort);

Tensor argsort(const Tensor& x, std::int64_t dim, bool descending, const SortOptions& options) {
  require_array(x, "x");
  check_carried(options.index, x);
  const int along = axis(dim, x.rank());
  const Tensor order = sort_indices(x, along, {0, x.size(along), descending, false, true});
  return carried(options.index, order, along);
}
EAVES_OP(argsort);

Ranked topk(const Tensor& x, std::int64_t k, std::int64_t dim, bool largest, bool /*sorted*/) {
  require_array(x, "x");
  const int along = axis(dim, x.rank());
  const std::int64_t least = x.rank() == 0 ? 1 : 0;
  if (k < least || k > x.size(along)) {
    fail(Error::Kind::value, "topk", "k", text(least) + " to " + text(x.size(along)), text(k));
  }
  const auto [values, indices] = sort_lines(x, along, {0, k, largest, false});
  return {values, indices};
}
EAVES_OP(topk);

Ranked median(const Tensor& x, std::optional<std::int64_t> dim, bool keepdim) {
  if (!dim && x.defined() && x.numel() == 0 && is_floating(x.dtype())) {
    return {filled(math::kNan, reduced_shape(x.shape(), ~0U, keepdim), x.dtype(), x.device()), {}};
  }
  const Lines lines(x, dim, keepdim);
  const SortKernel middle = {(lines.length - 1) / 2, 1, false, true};
  if (!dim && is_variable(x)) {  // With no index to name a winner, ties share the gradient.
    const Tensor ties = map(Only{}, {lines.all, sort_lines(detach(lines.all), 0, middle).values});
    return {reduce(ties, {Fold::max, 1, false, x.dtype()}).values.view(lines.shape), {}};
  }
  const auto [values, indices] = sort_lines(lines.all, lines.along, middle);
  return {values.view(lines.shape), dim ? indices.view(lines.shape) : Tensor()};
}
EAVES_OP(median);

Tensor quantile(const Tensor& x, double q, std::optional<std::int64_t> dim, bool keepdim,
                const QuantileOptions& options) {
  require_floating(x, "x");
  require(q >= 0 && q <= 1, "q", "0 to 1", q);
  const Lines lines(x, dim, keepdim);
  double rank = q * static_cast<double>(lines.length - 1);
  const std::string& how = options.interpolation;
  if (how == "lower" || how == "higher") {
    rank = how == "lower" ? std::floor(rank) : std::ceil(rank);
  } else if (how == "midpoint" || how == "nearest") {
    rank = how == "midpoint" ? (std::floor(rank) + std::ceil(rank)) / 2
                             : rank - std::remainder(rank, 1);
  } else {
    require(how == "linear", "interpolation", "linear, lower, higher, midpoint or nearest", how);
  }
  const double share = rank - std::floor(rank);
  const SortKernel ranks = {static_cast<std::int64_t>(rank), share > 0 ? 2 : 1, false, true};
  if (share == 0) return sort_lines(lines.all, lines.along, ranks).values.view(lines.shape);
  std::optional<Aside> scratch;
  if (!is_variable(x)) scratch.emplace();
  const Tensor pair = sort_lines(lines.all, lines.along, ranks).values;
  scratch.reset();
  const auto side = [&](int i) { return pair.narrow(lines.along, i, 1).view(lines.shape); };
  return map(Between{share}, {side(0), side(1)});
}
EAVES_OP(quantile);

}  // namespace eaves
