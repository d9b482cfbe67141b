#include "eaves/ops/loss.h"
#include "ops/operator.h"

namespace eaves {
namespace {

struct SquaredGap {
  EAVES_FN auto operator()(auto a, auto b) const { return square(a - b); }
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

// [batch, coordinates, points], so that vectors run along the points.
Tensor planes_of(const Tensor& points, DType compute) {
  Tensor planes = Tensor::empty(transposed(points).shape(), compute, points.device());
  assign(planes, transposed(points));
  return planes;
}

// For each point of `from`, the index of the nearest of `to`. Only a block of distances is held.
Tensor nearest(const Tensor& from, const Tensor& to, DType compute, Site site = EAVES_CALLER) {
  const std::int64_t batch = from.size(0);
  const std::int64_t count = from.size(1);
  Tensor indices = Tensor::empty({batch, count}, DType::int64, from.device());
  if (!Launch::computes()) return indices;
  const Aside aside;
  const Tensor queries = unsqueezed(arranged(as_dtype(detach(from), compute)), 3);
  const Tensor planes = unsqueezed(planes_of(detach(to), compute), 1);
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
      assign(part(indices), reduce_indices(gaps, {Fold::argmin, 0b1100, false, compute}, site));
    }
  }
  return indices;
}

// Both sets are widened first, so that each point's gradient is rounded once.
Tensors distances(const Tensor& x, const Tensor& y, const Tensor& x_indices,
                  const Tensor& y_indices, Site site) {
  const DType dtype = promote(x.dtype(), y.dtype());
  const Tensor wide_x = as_dtype(x, compute_type(dtype));
  const Tensor wide_y = as_dtype(y, compute_type(dtype));
  const auto one_way = [&](const Tensor& from, const Tensor& to, const Input& indices) {
    const Tensor index = unsqueezed(*indices, 2);
    const Tensor partners =
        gather_along(to, index, {.axis = 1, .argument = indices.name}, {}, site);
    return map(SquaredGap{}, {from, partners}, {.dtype = dtype, .sum_to = index.shape()}, site)
        .view(indices->shape());
  };
  const Tensor from_y = one_way(wide_y, wide_x, {y_indices, "y_indices"});
  return {one_way(wide_x, wide_y, {x_indices, "x_indices"}), from_y};
}

}  // namespace

Chamfer chamfer_distance(const Tensor& x, const Tensor& y) {
  require_points(x, y);
  const DType compute = compute_type(promote(x.dtype(), y.dtype()));
  const Tensor x_indices = nearest(x, y, compute);
  const Tensor y_indices = nearest(y, x, compute);
  const Tensors both = distances(x, y, x_indices, y_indices, __func__);
  return {both[0], both[1], x_indices, y_indices};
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
  const auto forward = [&](const Tensors& in) {
    return distances(in[0], in[1], x_indices, y_indices, site);
  };
  const Tensors both = vjp(forward, {x, y}, {x_grad, y_grad});
  return {both[0], both[1]};
}
EAVES_OP(chamfer_distance_backward);

}  // namespace eaves
