#include "aclnn/function.h"

namespace eaves::acl {
namespace {

Dims slices_of(In x, int64_t dim, int64_t count) {
  expect_rank(x, 1, kMaxRank);
  return with_item(x.shape(), axis(dim, x.rank(), kCaller, "axis"), count);
}

}  // namespace

/// aclnn_embedding.h: The rows of table at ids.
void Embedding(In table, In ids, Out y) {
  put(y, [&] { return embedding(ids, table); });
}

/// aclnn_index_select.h: The slices of x along axis at the 1-d ids.
void IndexSelect(In x, int64_t axis, In ids, Out y) {
  put(y, [&] { return index_select(x, axis, ids); });
}

/// aclnn_gather_v2.h: The slices of x along axis at ids, whose axes take that one's place.
void GatherV2(In x, int64_t axis, In ids, Out y) {
  expect_rank(x, 1, kMaxRank);
  const int along = eaves::axis(axis, x.rank(), kCaller, "axis");
  Dims shape = reduced_shape(x.shape(), 1U << along, false);
  for (int i = 0; i < ids.rank(); ++i) shape = inserted(shape, along + i, ids.shape()[i]);
  put(y, [&] { return index_select(x, along, reshaped(ids, ids.numel())).view(shape); });
}

/// aclnn_index_copy.h: Writes slice i of source to slice ids[i] of x. Of duplicates the last wins.
void InplaceIndexCopy(InOut x, int64_t axis, In ids, In source) {
  expect_rank(ids, 0, 1);
  require_shape(source, slices_of(x, axis, ids.numel()), "source", "x's, with the count of ids",
                kCaller);
  const bool is_x = source.data() == x.data();
  index_put_tile(x, ids.view(ids.numel()), is_x ? contiguous(source) : Tensor(source), axis);
}

/// aclnn_index_fill_tensor.h: Writes value to the slices of x along axis at ids.
void InplaceIndexFillTensor(InOut x, int64_t axis, Ints ids, Scalar value) {
  const Dims shape = slices_of(x, axis, std::ssize(ids));
  const int64_t size = x.size(axis);
  for (const int64_t id : ids) {
    if (id >= -size && id < size) continue;
    fail(Error::Kind::index, kCaller, "ids", "positions within " + text(size), text(id));
  }
  const Tensor places = Tensor::empty(std::ssize(ids), DType::int64, x.device());
  copy(places, Tensor(ids.data(), places.shape()));
  const Tensor one = fill(Tensor(nullptr, x.dtype(), Dims(), x.device()), value);
  index_put_tile(x, places, one.expand(shape), axis);
}

/// aclnn_masked_scatter.h: Writes the first elements of source, in order, wherever mask holds.
void InplaceMaskedScatter(InOut x, In mask, In source) {
  put(x, [&] { return masked_scatter(x, mask, source); });
}

}  // namespace eaves::acl
