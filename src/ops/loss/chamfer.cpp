#include "eaves/ops/loss.h"
#include "ops/operator.h"

namespace eaves {
namespace {

struct SquaredGap {
  EAVES_FN auto operator()(auto a, auto b) const { return square(a - b); }
};

// A distance's gradients: for its point, and for the partner.
struct Pull {
  EAVES_FN auto operator()(auto point, auto partner, auto grad) const {
    const auto pull = 2 * grad * (point - partner);
    return pack(pull, -pull);
  }
};

void require_points(const Tensor& x, const Tensor& y, Site site = EAVES_CALLER) {
  for (const Input& set : {Input(x, "x"), Input(y, "y")}) {
    require_array(*set, set.name, site);
    require_floating(*set, set.name, site);
    require(set->rank() == 3 && set->size(1) > 0, set.name,
            "[batch, points, coordinates], with at least one point", set->shape(), site);
  }
  require_shape(y, with_item(x.shape(), 1, y.size(1)), "y", "x's, but for the points", site);
  require(y.device() == x.device(), "y", "a tensor on " + text(x.device()), y.device(), site);
}

// For each point of `from`, the index of the nearest of `to`. Only a block of distances is held.
Tensor nearest(const Tensor& from, const Tensor& to, Site site = EAVES_CALLER) {
  const std::int64_t batch = from.size(0);
  const std::int64_t count = from.size(1);
  Tensor indices = Tensor::empty({batch, count}, DType::int64, from.device());
  if (!Launch::computes()) return indices;
  const Aside aside;
  const Tensor queries = unsqueezed(arranged(detach(from)), 3);
  // With the points innermost, so that vectors run along them.
  const Tensor planes = unsqueezed(arranged(transposed(detach(to))), 1);
  const std::int64_t room = std::max<std::int64_t>(working_set(from.device()) / to.size(1), 1);
  const std::int64_t sets = std::max<std::int64_t>(room / count, 1);
  for (std::int64_t b = 0; b < batch; b += sets) {
    for (std::int64_t i = 0; i < count; i += room) {
      const Dims block = {std::min(sets, batch - b), std::min(room, count - i), 1, to.size(1)};
      const auto part = [&](const Tensor& x) {
        return x.narrow(0, b, block[0]).narrow(1, i, block[1]);
      };
      const Tensor gaps = map(SquaredGap{}, {part(queries), planes.narrow(0, b, block[0])},
                              {.sum_to = block}, site);
      assign(part(indices),
             reduce_indices(gaps, {Fold::argmin, 0b1100, false, gaps.dtype()}, site));
    }
  }
  return indices;
}

Tensor partners(const Tensor& to, const Input& indices, Site site) {
  return gather_along(to, unsqueezed(*indices, 2), {.axis = 1, .argument = indices.name}, {}, site);
}

}  // namespace

Chamfer chamfer_distance(const Tensor& x, const Tensor& y) {
  require_points(x, y);
  const Site site = __func__;
  const DType dtype = promote(x.dtype(), y.dtype());
  // Widened first, so that each point's gradient is rounded once.
  const Tensor wide_x = as_dtype(x, compute_type(dtype));
  const Tensor wide_y = as_dtype(y, compute_type(dtype));
  const auto distances = [&](const Tensor& from, const Tensor& to, const Tensor& indices) {
    return map(SquaredGap{}, {from, partners(to, {indices, "indices"}, site)},
               {.dtype = dtype, .sum_to = with_item(from.shape(), 2, 1)}, site)
        .view(indices.shape());
  };
  Chamfer result = {.x_indices = nearest(wide_x, wide_y), .y_indices = nearest(wide_y, wide_x)};
  result.y_distances = distances(wide_y, wide_x, result.y_indices);
  result.x_distances = distances(wide_x, wide_y, result.x_indices);
  return result;
}
EAVES_OP(chamfer_distance);

ChamferGradients chamfer_distance_backward(const Tensor& x_grad, const Tensor& y_grad,
                                           const Tensor& x, const Tensor& y,
                                           const Tensor& x_indices, const Tensor& y_indices) {
  const Site site = __func__;
  require_points(x, y);
  const auto require_each = [&](const Tensor& points, const Input& grad, const Input& indices) {
    const Dims shape = {points.size(0), points.size(1)};
    require_floating(*grad, grad.name, site);
    require_shape(*grad, shape, grad.name, "one for each point", site);
    require_integers(*indices, indices.name, site);
    require_shape(*indices, shape, indices.name, "one for each point", site);
  };
  require_each(x, {x_grad, "x_grad"}, {x_indices, "x_indices"});
  require_each(y, {y_grad, "y_grad"}, {y_indices, "y_indices"});
  const DType compute = compute_type(promote(x.dtype(), y.dtype()));
  const auto pulls = [&](const Tensor& from, const Tensor& to, const Input& grad, const Input& at) {
    return map(Pull{}, {from, partners(to, at, site), {unsqueezed(*grad, 2), grad.name}},
               {.dtype = compute}, site);
  };
  const auto [on_x, from_x] = pulls(x, y, {x_grad, "x_grad"}, {x_indices, "x_indices"});
  const auto [on_y, from_y] = pulls(y, x, {y_grad, "y_grad"}, {y_indices, "y_indices"});
  const Tensor of_y =
      as_dtype(scatter_sum(on_y, unsqueezed(x_indices, 2), from_x, {1}, true), y.dtype());
  return {as_dtype(scatter_sum(on_x, unsqueezed(y_indices, 2), from_y, {1}, true), x.dtype()),
          of_y};
}
EAVES_OP(chamfer_distance_backward);

}  // namespace eaves
