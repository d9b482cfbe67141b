// Indexing, for every dtype. Indices may be of any integer dtype. One that is out of range is an
// error, raised before anything is written, unless a `boundary` says otherwise. Of duplicates the
// last wins, or they combine in order and round once. With `x` as the output, an update leaves the
// rest of `x` alone.
#pragma once

#include <optional>
#include <string>

#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

struct EmbeddingOptions {
  bool scale_grad_by_freq = false;
};

namespace extended {
/// The rows of `weight` at `indices`. The row `padding_idx` gets no gradient.
/// With `scale_grad_by_freq`, a row's gradient is divided by the number of times it is taken.
Tensor embedding(const Tensor& indices, const Tensor& weight,
                 std::optional<std::int64_t> padding_idx = {},
                 const EmbeddingOptions& options = {});
}  // namespace extended
Tensor embedding(const Tensor& indices, const Tensor& weight,
                 std::optional<std::int64_t> padding_idx = {});

struct EmbeddingBagOptions {
  std::string mode = "mean";
  Tensor per_sample_weights = {};
  bool include_last_offset = false;
  std::optional<std::int64_t> padding_idx = {};
};

/// The "sum", "mean" or "max" of each bag of `weight`'s rows; zeros for an empty one. Bags are the
/// rows of 2-D `indices`, or the parts of 1-D ones that begin at `offsets`, which rise from 0. With
/// `include_last_offset` one more offset gives the end. The row `padding_idx` does not count.
/// A sum may have `per_sample_weights`. A maximum keeps NaN, and its first row gets the gradient.
Tensor embedding_bag(const Tensor& indices, const Tensor& weight, const Tensor& offsets = {},
                     const EmbeddingBagOptions& options = {});

/// The slices of `x` along `dim` at the 1-D `index`.
/// With a `boundary`, an index that is negative or not below it gives the number `other`.
Tensor index_select(const Tensor& x, std::int64_t dim, const Tensor& index,
                    std::optional<std::int64_t> boundary = {}, const Tensor& other = 0);

struct WrapOptions {
  bool wrap = false;
};

namespace extended {
/// The elements of `x` at `index` along `dim`: for `dim=0`, `y[i, j] = x[index[i, j], j]`.
/// An index that is expanded along the last axis moves whole rows, which is much faster.
/// With `wrap`, negative indices count from the end, as in ONNX.
Tensor gather(const Tensor& x, std::int64_t dim, const Tensor& index,
              const WrapOptions& options = {});
}  // namespace extended
Tensor gather(const Tensor& x, std::int64_t dim, const Tensor& index);

/// The slices of `x` along `dim` at an `index` of any rank, whose axes take the place of `dim`: the
/// gather of ONNX and TensorFlow. Negative indices count from the end. The first `batch_dims` axes
/// of `index` are those of `x`, and each batch entry has its own indices.
Tensor gather_slices(const Tensor& x, std::int64_t dim, const Tensor& index,
                     std::int64_t batch_dims = 0);

/// The slices of `x` at the coordinates that lie along the last axis of `index`, as in ONNX.
/// Negative ones count from the end. They follow the first `batch_dims` axes, which both share.
Tensor gather_nd(const Tensor& x, const Tensor& index, std::int64_t batch_dims = 0);

/// `x[i, j, ...]` for integer `indices` that broadcast together, one for each axis from `dim` on.
/// Negative ones count from the end. The result is contiguous.
/// Indexed axes that cannot be viewed as one are copied first.
Tensor index(const Tensor& x, const Tensors& indices, std::int64_t dim = 0);

/// The flat int64 positions of coordinates in a contiguous `shape`, as in NumPy. For one outside
/// its axis, `mode` is "raise", "wrap" or "clip".
Tensor ravel_multi_index(const Tensors& indices, const Dims& shape,
                         const std::string& mode = "raise");

/// `gather` on a tile of `src`: for `dim=0`, `y[i, j] = src[index[i, j], offset[1] + j]`.
/// `offset[dim]` is unused. Parts of the tile outside `src` give the number `other`, and with a
/// `boundary` so does an index that is negative or not below it.
Tensor gather_tile(const Tensor& src, const Tensor& index, std::int64_t dim,
                   std::optional<std::int64_t> boundary = {}, const Tensor& other = 0,
                   const Dims& offset = {});

/// Writes a tile in place, and gives `dst`: for `dim=0`, `dst[index[i], offset[1] + j] = value[i,
/// j]`. `index` is 1-D, and negative ones count from the end. Of duplicates the last wins.
/// `offset[dim]` is unused, and parts of the tile outside `dst` are skipped.
Tensor index_put_tile(const Target& dst, const Tensor& index, const Tensor& value, std::int64_t dim,
                      const Dims& offset = {});

struct IndexAddOptions {
  Tensor alpha = 1;
};

/// `x` plus `alpha * source` at the 1-D `index` along `dim`, added in order and rounded once.
Tensor index_add(const Tensor& x, std::int64_t dim, const Tensor& index, const Tensor& source,
                 const IndexAddOptions& options = {});

/// `x` plus `src` at `index` along `dim`: for `dim=0`, `y[index[i, j], j] += src[i, j]`.
/// It adds in order and rounds once, with scratch of up to 128 bytes for each position along `dim`.
Tensor scatter_add(const Tensor& x, std::int64_t dim, const Tensor& index, const Tensor& src);

/// `x` with `src` at `index` along `dim`: for `dim=0`, `y[index[i, j], j] = src[i, j]`.
/// `src` may be a number. Of duplicates the last wins, and only it gets a gradient.
/// With `wrap`, negative indices count from the end, as in ONNX.
Tensor scatter(const Tensor& x, std::int64_t dim, const Tensor& index, const Tensor& src,
               const WrapOptions& options = {});

struct ScatterReduceOptions {
  bool include_self = true;
  bool wrap = false;
};

/// `scatter` that takes the "sum", "prod", "mean", "amax" or "amin" of what arrives at each place,
/// and with `include_self` of what is there. Integer means round down, and ties share a gradient.
/// Scratch is as for `scatter_add`, or twice that for a mean or without `include_self`.
Tensor scatter_reduce(const Tensor& x, std::int64_t dim, const Tensor& index, const Tensor& src,
                      const std::string& reduce, const ScatterReduceOptions& options = {});

/// `x` with `value`, a number or a tensor without axes, in the slices along `dim` at the 1-D
/// `index`. Negative indices count from the end.
Tensor index_fill(const Tensor& x, std::int64_t dim, const Tensor& index, const Tensor& value);

struct IndexPutOptions {
  std::int64_t dim = 0;
};

/// `x` with `values`, which broadcast, at the places that `index(x, indices, dim)` reads. Of
/// duplicates the last wins, and only it gets a gradient; with `accumulate` all are added to `x`.
/// Indexed axes that cannot be viewed as one are copied first.
Tensor index_put(const Tensor& x, const Tensors& indices, const Tensor& values,
                 bool accumulate = false, const IndexPutOptions& options = {});

/// `x` with `updates` at the places that `gather_nd(x, index)` reads, as in ONNX. Of duplicates the
/// last wins, unless `reduce` names a way to combine them with `x`, as for `scatter_reduce`.
Tensor scatter_nd(const Tensor& x, const Tensor& index, const Tensor& updates,
                  const std::optional<std::string>& reduce = {});

/// `scatter_nd` into a new tensor of `shape` that holds the number `default_value`.
/// With `accumulate`, `values` are added to it, as in TensorFlow's `scatter_nd`.
Tensor sparse_to_dense(const Tensor& index, const Tensor& values, const Dims& shape,
                       const Tensor& default_value = 0, bool accumulate = false);

struct SegmentReduceOptions {
  Tensor lengths = {};
  Tensor indices = {};
  Tensor offsets = {};
  std::int64_t axis = 0;
  Tensor initial = {};
  std::optional<std::int64_t> num_segments = {};
  bool finite = false;
};

/// The "sum", "prod", "mean", "max" or "min" of each segment of `x`'s slices along `axis`. One 1-D
/// tensor gives the segments: their `lengths`; their `offsets`, from 0 to the axis's size; or
/// `indices`, the segment of each slice, in any order, with `num_segments`.
/// An empty segment gives 0, 1, NaN, -inf or inf. With `finite`, and for integers, the last three
/// are 0 and the dtype's limits, as in TensorFlow. The number `initial` takes their place, and
/// except in a mean it joins every other segment too.
Tensor segment_reduce(const Tensor& x, const std::string& reduce,
                      const SegmentReduceOptions& options = {});

/// `cache` with each batch entry's `updates` from its own position in `starts` on, along `dim`:
/// ONNX's TensorScatter. Axis 0 is the batch, and `starts` are zeros if left out. In the `mode`
/// "linear" the updates must fit; in "circular" they wrap around.
Tensor tensor_scatter(const Tensor& cache, const Tensor& updates, const Tensor& starts = {},
                      std::int64_t dim = -2, const std::string& mode = "linear");

/// `tensor_scatter` in place, for a batch whose entries are separate tensors: `caches[b]` gets
/// `updates[b]` from `starts[b]` on. `dim` counts the axes of one cache.
void tensor_scatter_list(const Targets& caches, const Tensor& updates, const Tensor& starts,
                         std::int64_t dim = -2);

/// `tensor_scatter` of `round(updates / scale + zero_point)`, limited to the range of `cache`,
/// which holds integers of 8 or 16 bits. Ties go to even, and NaN to 0. `scale` and `zero_point`
/// broadcast to `updates`. Scratch: the quantised updates.
Tensor quantize_scatter(const Tensor& cache, const Tensor& updates, const Tensor& starts,
                        const Tensor& scale, const Tensor& zero_point = 0, std::int64_t dim = -2);

/// `x` with the first elements of `source`, in order, wherever `mask` is true.
/// Scratch: 4 bytes for each element of `mask`, not counting last axes along which it is broadcast.
Tensor masked_scatter(const Tensor& x, const Tensor& mask, const Tensor& source);

/// The attention of Deformable DETR: each query's sum of bilinear samples, times their `weights`.
/// `value` is `[batch, pixels, heads, channels]`, with one flattened image after another for each
/// level's `heights` and `widths`. `locations` is `[batch, queries, heads, levels, points, 2]`,
/// with x and y from 0 to 1 across an image, and zeros beyond. `weights` is the same without the
/// last axis. It gives `[batch, queries, heads * channels]`. Scratch: one head's values on each
/// thread; for a GPU's backward, about 200 bytes for each point of one level of one batch entry.
Tensor multi_scale_deformable_attention(const Tensor& value, const Dims& heights,
                                        const Dims& widths, const Tensor& locations,
                                        const Tensor& weights);

}  // namespace eaves

#pragma GCC visibility pop
