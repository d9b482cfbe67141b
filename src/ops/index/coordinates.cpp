// Reads and writes at coordinates on several axes, which become one axis and one index.
#include "eaves/ops/index.h"
#include "ops/index/combine.h"
#include "ops/index/tile.h"

namespace eaves {
namespace {

Dims slice_of(const Dims& dims, int first, int last) {
  return Dims(std::span(dims.begin() + first, dims.begin() + last));
}

Dims joined(std::initializer_list<Dims> parts) {
  Dims all;
  for (const Dims& part : parts) {
    for (const std::int64_t item : part) all.push_back(item);
  }
  return all;
}

std::int64_t product_of(const Dims& sizes) { return Tensor(nullptr, DType::uint8, sizes).numel(); }

// Places in `x`, from a coordinate for each axis from `first` on. The first `batch`
// axes of the coordinates are the tensor's own.
struct Places {
  Places(const Tensor& x, Tensors coordinates, int first, int batch, const char* argument,
         Site site)
      : how({.axis = first, .wraps = true, .argument = argument}) {
    const Dims& shape = x.shape();
    const std::int64_t count = std::ssize(coordinates);
    require(count > 0 && count <= shape.size() - first, argument,
            "at least one coordinate, and at most one for each of " + text(shape.size() - first) +
                " axes",
            count, site);
    const Aside aside;
    for (Tensor& i : coordinates) i = on_device_of(x, i);
    const int last = first + static_cast<int>(count);
    const Dims sizes = slice_of(shape, first, last);
    require_integers(coordinates[0], argument, site);
    const Tensor flat =
        count == 1 ? coordinates[0] : ravel(coordinates, sizes, Outside::from_end, argument, site);
    const Dims own = slice_of(flat.shape(), batch, flat.rank());
    const Dims before = slice_of(shape, 0, first);
    const Dims after = slice_of(shape, last, shape.size());
    merged = joined({before, product_of(sizes), after});
    picked = joined({before, own, after});
    index = reshape(flat, joined({slice_of(shape, 0, batch), Dims::filled(first - batch, 1),
                                  product_of(own), Dims::filled(after.size(), 1)}));
  }

  Indexed how;
  Dims merged;   // The shape with the indexed axes as one,
  Tensor index;  // and an index along that.
  Dims picked;   // The shape of what is at the places.
};

Tensor read(const Tensor& x, const Tensors& coordinates, int first, int batch, const char* argument,
            Site site = EAVES_CALLER) {
  const Places at(x, coordinates, first, batch, argument, site);
  return gather_along(reshape(x, at.merged), at.index, at.how, {}, site).view(at.picked);
}

struct Written {
  const Tensor& values;
  const char* argument;
  Combining with;
};

Tensor write(const Tensor& x, const Tensors& coordinates, int first, const char* argument,
             const Written& written, Site site = EAVES_CALLER) {
  const Places at(x, coordinates, first, 0, argument, site);
  const Tensor values = written.values.is_number()
                            ? fill_value(written.values, x, written.argument, site)
                            : written.values;
  require_like(values, x, written.argument, site);
  require_broadcasts(values, at.picked, written.argument, site);
  const Tensor source = reshape(on_device_of(x, values).expand(at.picked),
                                with_item(at.merged, first, at.index.size(first)));
  Tensor result =
      combined(reshape(x, at.merged), at.index, source, at.how, written.with, site).view(x.shape());
  const bool keeps_order = !written.with.keeps_order || view_strides(x, at.merged) ||
                           memory_order(x) == contiguous_order(x.rank());
  return keeps_order ? result : arranged(result, memory_order(x), site);
}

// The coordinates that lie along the last axis.
Tensors unbound(const Tensor& index, Site site = EAVES_CALLER) {
  require_integers(index, "index", site);
  require(index.rank() > 0 && index.size(-1) <= kMaxRank, "index",
          "a last axis of coordinates, at most one for each axis", index.shape(), site);
  Tensors coordinates;
  for (std::int64_t k = 0; k < index.size(-1); ++k)
    coordinates.push_back(
        index.narrow(-1, k, 1).view(slice_of(index.shape(), 0, index.rank() - 1)));
  return coordinates;
}

int batch_axes(std::int64_t batch_dims, std::int64_t most, const Tensor& x, const Tensor& index,
               Site site = EAVES_CALLER) {
  require(batch_dims >= 0 && batch_dims <= most, "batch_dims", "0 to " + text(most), batch_dims,
          site);
  const int batch = static_cast<int>(batch_dims);
  const Dims shared = slice_of(x.shape(), 0, batch);
  require(slice_of(index.shape(), 0, batch) == shared, "index",
          "a shape that begins as x's does, with " + text(shared), index.shape(), site);
  return batch;
}

}  // namespace

Tensor gather_slices(const Tensor& x, std::int64_t dim, const Tensor& index,
                     std::int64_t batch_dims) {
  require_array(x, "x");
  require_integers(index, "index");
  require(x.rank() > 0, "x", "at least one axis", x.shape());
  const int along = axis(dim, x.rank());
  const int batch = batch_axes(batch_dims, std::min(along, index.rank()), x, index);
  return read(x, {index}, along, batch, "index");
}
EAVES_OP(gather_slices);

Tensor gather_nd(const Tensor& x, const Tensor& index, std::int64_t batch_dims) {
  require_array(x, "x");
  require(x.rank() > 0, "x", "at least one axis", x.shape());
  const Tensors coordinates = unbound(index);
  const int batch = batch_axes(batch_dims, std::min(x.rank(), index.rank()) - 1, x, index);
  return read(x, coordinates, batch, batch, "index");
}
EAVES_OP(gather_nd);

Tensor index(const Tensor& x, const Tensors& indices, std::int64_t dim) {
  require_array(x, "x");
  return read(x, indices, axis(dim, x.rank()), 0, "indices");
}
EAVES_OP(index);

Tensor index_put(const Tensor& x, const Tensors& indices, const Tensor& values, bool accumulate,
                 const IndexPutOptions& options) {
  require_array(x, "x");
  const Combining with = {.combine = accumulate ? Combine::sum : Combine::last,
                          .keeps_order = true};
  return write(x, indices, axis(options.dim, x.rank()), "indices", {values, "values", with});
}
EAVES_OP(index_put);

Tensor scatter_nd(const Tensor& x, const Tensor& index, const Tensor& updates,
                  const std::optional<std::string>& reduce) {
  require_array(x, "x");
  const Combine combine = reduce ? combine_named(*reduce, x) : Combine::last;
  return write(x, unbound(index), 0, "index", {updates, "updates", {combine}});
}
EAVES_OP(scatter_nd);

Tensor sparse_to_dense(const Tensor& index, const Tensor& values, const Dims& shape,
                       const Tensor& default_value, bool accumulate) {
  const Tensors coordinates = unbound(index);
  require_array(values, "values");
  require(std::ranges::all_of(shape, [](std::int64_t size) { return size >= 0; }), "shape",
          "sizes of zero or more", shape);
  const Tensor like(nullptr, values.dtype(), {}, index.device());
  return write(fill_value(default_value, like, "default_value").expand(shape), coordinates, 0,
               "index", {values, "values", {accumulate ? Combine::sum : Combine::last}});
}
EAVES_OP(sparse_to_dense);

Tensor ravel_multi_index(const Tensors& indices, const Dims& shape, const std::string& mode) {
  require(mode == "raise" || mode == "wrap" || mode == "clip", "mode", "raise, wrap or clip", mode);
  require(std::ssize(indices) == shape.size(), "indices", "one for each axis of " + text(shape),
          std::ssize(indices));
  std::int64_t total = 1;
  for (int k = 0; k < shape.size(); ++k) {
    require(shape[k] >= 0, "shape", "sizes of zero or more", shape);
    total = checked_product(total, shape[k], "shape");
    require_dtype(indices[k], mode != "wrap" || indices[k].dtype() != DType::uint64, "indices",
                  "a dtype that int64 holds");
  }
  const Outside others = mode == "wrap" ? Outside::wrap : Outside::clip;
  return ravel(indices, shape, mode == "raise" ? Outside::error : others, "indices");
}
EAVES_OP(ravel_multi_index);

}  // namespace eaves
