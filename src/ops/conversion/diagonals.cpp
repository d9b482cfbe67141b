#include "ops/conversion/diagonals.h"

#include "core/overlap.h"
#include "eaves/ops/conversion.h"
#include "ops/conversion/sizes.h"
#include "ops/operator.h"
#include "skeleton/pieces.h"

namespace eaves {
namespace {

constexpr Site kFill = "fill_diagonal";

std::pair<int, int> matrix_axes(std::int64_t dim1, std::int64_t dim2, int rank, Site site) {
  const int rows = axis(dim1, rank, site, "dim1");
  const int columns = axis(dim2, rank, site, "dim2");
  require(rows != columns, "dim2", "another axis than dim1", dim2, site);
  return {rows, columns};
}

Tensor embedded(const Tensor& x, std::int64_t offset, std::int64_t dim1, std::int64_t dim2,
                Site site = EAVES_CALLER) {
  const auto [rows, columns] = matrix_axes(dim1, dim2, x.rank() + 1, site);
  const std::int64_t side = x.size(-1) + std::abs(checked_product(offset, 1, "offset", site));
  Dims shape;
  for (int i = 0, own = 0; i <= x.rank(); ++i)
    shape.push_back(i == rows || i == columns ? side : x.size(own++));
  require_sizes(shape, offset == 0 ? "x" : "offset", site);
  return patched(filled(0, shape, x.dtype(), x.device()), diagonal_of(shape, offset, rows, columns),
                 x, contiguous_order(shape.size()), site);
}

// Views of the elements that fill_diagonal sets.
Tensors main_diagonals(const Tensor& x, bool wrap) {
  std::int64_t step = 0;
  for (const std::int64_t stride : x.strides()) step += stride;
  const std::int64_t width = x.size(1);
  if (!wrap || x.size(0) <= width) return {strided_view(x, std::min(x.size(0), width), step)};
  const std::int64_t whole = x.size(0) / (width + 1);
  const std::int64_t period = (width + 1) * x.strides()[0];
  return {strided_view(x, {whole, width}, {period, step}),
          strided_view(x, x.size(0) % (width + 1), step, whole * period)};
}

Tensor with_diagonal(const Tensor& x, const Tensor& value, bool wrap) {
  const Input inputs[] = {x};
  Launch launch(kFill, inputs);
  if (launch.traced()) {
    const auto forward = [=](const Tensors& in) {
      return Tensors{with_diagonal(in[0], value, wrap)};
    };
    const auto jvp = [=](const Tensors& in, const Tensors& tangents, bool values) {
      return Jvp{values ? forward(in) : Tensors(), {with_diagonal(tangents[0], 0, wrap)}};
    };
    const auto vjp = [=](const Tensors& /*in*/, const Tensors& grads, unsigned /*wanted*/) {
      return Tensors{with_diagonal(grads[0], 0, wrap)};
    };
    return launch.trace(forward, {jvp, vjp})[0];
  }
  Tensor result = launch.exact_output(0, x.shape(), memory_order(x), x.dtype(), 0);
  const Aside aside;
  const Tensor one = fill_value(value, x, "fill_value", kFill);
  if (!same_view(result, x)) write_whole(launch, x, result);
  for (const Tensor& line : main_diagonals(result, wrap))
    write_whole(launch, one.expand(line.shape()), line);
  return result;
}

}  // namespace

Part diagonal_of(const Dims& shape, std::int64_t offset, int rows, int columns) {
  const int last = shape.size() - 2;
  Part part = {{}, Dims::filled(shape.size(), 0), {}, Dims::filled(shape.size(), 1)};
  for (int i = 0; i < shape.size(); ++i) {
    part.along.push_back(i == rows || i == columns ? last : part.shape.size());
    if (i != rows && i != columns) part.shape.push_back(shape[i]);
  }
  const std::int64_t shift = std::clamp(offset, -shape[rows], shape[columns]);
  part.start[shift < 0 ? rows : columns] = std::abs(shift);
  part.shape.push_back(
      std::min(shape[rows] - part.start[rows], shape[columns] - part.start[columns]));
  return part;
}

Tensor diagonal(const Tensor& x, std::int64_t offset, std::int64_t dim1, std::int64_t dim2) {
  require_array(x, "x");
  require(x.rank() >= 2, "x", "at least two axes", x.shape());
  const auto [rows, columns] = matrix_axes(dim1, dim2, x.rank(), "diagonal");
  return picked(x, diagonal_of(x.shape(), offset, rows, columns), {});
}
EAVES_OP(diagonal);

Tensor diag_part(const Tensor& x) {
  require_array(x, "x");
  const int half = x.rank() / 2;
  Part part = {Dims(std::span(x.shape().begin(), half)),
               Dims::filled(x.rank(), 0),
               {},
               Dims::filled(x.rank(), 1)};
  require(half > 0 && Dims(std::span(x.shape().begin() + half, x.shape().end())) == part.shape, "x",
          "a shape whose two halves are the same", x.shape());
  for (int i = 0; i < x.rank(); ++i) part.along.push_back(i % half);
  return picked(x, part, {});
}
EAVES_OP(diag_part);

Tensor diag_embed(const Tensor& x, std::int64_t offset, std::int64_t dim1, std::int64_t dim2) {
  require_array(x, "x");
  require(x.rank() > 0, "x", "at least one axis", x.shape());
  return embedded(x, offset, dim1, dim2);
}
EAVES_OP(diag_embed);

Tensor diagflat(const Tensor& x, std::int64_t offset) {
  require_array(x, "x");
  return embedded(reshape(x, x.numel()), offset, 0, 1);
}
EAVES_OP(diagflat);

Tensor fill_diagonal(const Tensor& x, const Tensor& fill_value, bool wrap) {
  require_array(x, "x");
  require(x.rank() == 2 || (x.rank() > 2 && x.shape() == Dims::filled(x.rank(), x.size(0))), "x",
          "two axes, or more of one size", x.shape());
  return with_diagonal(x, fill_value, wrap);
}
EAVES_OP(fill_diagonal);

}  // namespace eaves
