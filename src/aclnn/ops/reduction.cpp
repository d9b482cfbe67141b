#include "aclnn/function.h"

namespace eaves::acl {
namespace {

template <class F>
void put_ranked(Out values, Out places, const F& f) {
  index_dtype(places);
  put({&values, &places}, [&] {
    const auto found = f();
    return Tensors{found.values, found.indices};
  });
}

}  // namespace

/// aclnn_reduce_sum.h: The sum over axes, in the dtype as. Without axes it is over all.
void ReduceSum(In x, MaybeSizes axes, bool keep, DType as, Out y) {
  put(y, [&] { return sum(x, axes, keep, {as}); });
}

/// aclnn_mean.h: The mean over axes, in the dtype as. Without axes it is over all.
void Mean(In x, MaybeSizes axes, bool keep, DType as, Out y) {
  put(y, [&] { return mean(x, axes, keep, {as}); });
}

/// aclnn_mean.h: aclnnMean, or x itself if there are no axes and empty_is_identity. Unconfirmed.
void MeanV2(In x, MaybeSizes axes, bool keep, bool empty_is_identity, Out y) {
  if (axes.empty() && empty_is_identity) return put(y, [&] { return x; });
  Mean(x, axes, keep, y.dtype(), y);
}

/// aclnn_std.h: The standard deviation over axes, whose divisor is the count less correction.
void Std(In x, MaybeSizes axes, int64_t correction, bool keep, Out y) {
  put(y, [&] { return eaves::std(x, axes, {}, keep, {static_cast<double>(correction)}); });
}

/// aclnn_norm.h: The p-norm over axes.
void Norm(In x, Scalar p, MaybeSizes axes, bool keep, Out y) {
  require_floating(x, "x", kCaller);
  const double order = number(p);
  put(y, [&] {
    if (order == 1 || order == 2) return vector_norm(x, order, axes, keep);
    if (order == 0) return sum(ne(x, 0), axes, keep);
    if (std::isinf(order)) return (order > 0 ? amax : amin)(abs(x), axes, keep);
    return pow(sum(pow(abs(wide(x)), order), axes, keep), 1 / order);
  });
}

/// aclnn_cumsum.h: The running sums along axis, in the dtype as.
void Cumsum(In x, int64_t axis, DType as, Out y) {
  put(y, [&] { return cumsum(x, axis, {as}); });
}

/// aclnn_cumsum.h: The running sums, from the end if reverse, and without their own element if
/// exclusive. Unconfirmed.
void CumsumV2(In x, int64_t axis, bool exclusive, bool reverse, Out y) {
  expect_rank(x, 1, kMaxRank);
  require_shape(y, x.shape(), "y", "x's", kCaller);
  const int along = eaves::axis(axis, x.rank(), kCaller, "axis");
  const int64_t size = x.size(along);
  const DType dtype = promote(x.dtype(), y.dtype());
  const auto in_order = [&](const Tensor& t) {
    return reverse ? sliced(t, along, size - 1, size, -1) : t;
  };
  put({in_order(y), y.name}, [&] {
    if (!exclusive || size == 0) return cumsum(in_order(x), along, {dtype});
    const Tensor sums = cumsum(in_order(x).narrow(along, 0, size - 1), along, {dtype});
    return cat({fill(like(y).narrow(along, 0, 1), 0), sums}, along);
  });
}

/// aclnn_argmax.h: The position of the first maximum along axis.
void ArgMax(In x, int64_t axis, bool keep, Out y) {
  put(y, [&] { return argmax(x, axis, keep, {index_dtype(y)}); });
}

/// aclnn_max_dim.h: The first maximum along axis, and its position.
void MaxDim(In x, int64_t axis, bool keep, Out values, Out places) {
  put_ranked(values, places, [&] { return max(x, axis, keep, {places.dtype()}); });
}

/// aclnn_min_dim.h: The first minimum along axis, and its position.
void MinDim(In x, int64_t axis, bool keep, Out values, Out places) {
  put_ranked(values, places, [&] { return min(x, axis, keep, {places.dtype()}); });
}

/// aclnn_sort.h: The values along axis in order, and their positions. It is always stable.
void Sort(In x, bool stable, int64_t axis, bool descending, Out values, Out places) {
  put_ranked(values, places, [&] { return sort(x, axis, descending, {stable}); });
}

/// aclnn_argsort.h: The positions that aclnnSort gives.
void Argsort(In x, int64_t axis, bool descending, Out y) {
  index_dtype(y);
  put(y, [&] { return argsort(x, axis, descending); });
}

/// aclnn_topk_v2.h: The k largest or smallest values along axis, always in order, and their
/// positions. Unconfirmed.
void TopkV2(In x, int64_t k, int64_t axis, bool largest, bool sorted, Out values, Out places) {
  put_ranked(values, places, [&] { return topk(x, k, axis, largest, sorted); });
}

/// aclnn_median.h: The lower middle value of all elements.
void Median(In x, Out y) {
  put(y, [&] { return median(x).values; });
}

}  // namespace eaves::acl
