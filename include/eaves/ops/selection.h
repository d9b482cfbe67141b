// Operators that select, count or look up by value, and a lossless code for floating tensors.
//
// Those with an `output_size` have a result whose size depends on data. They wait for a GPU to
// learn it, and refuse tensors without data. A caller who knows the size may give it, and it is
// then only checked.
#pragma once

#include <optional>

#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

struct SizeOptions {
  std::optional<std::int64_t> output_size = {};
};

struct NonzeroOptions {
  bool transposed = false;
  std::optional<std::int64_t> output_size = {};
};

/// The int64 indices of the elements that are not zero, in order: [output_size, x.ndim].
/// `transposed` gives a row for each axis, as ONNX does. A strided `x` is first copied.
Tensor nonzero(const Tensor& x, const NonzeroOptions& options = {});

/// The `output_size` elements of `x` where `mask` is true, in order. The two broadcast, and a
/// strided one is first copied.
Tensor masked_select(const Tensor& x, const Tensor& mask, const SizeOptions& options = {});

struct Runs {
  Tensor values;
  Tensor inverse;
  Tensor counts;
};

/// The first of each of the `output_size` runs of equal elements, or of equal slices along `dim`.
/// With either flag there are three results: also each element's run, and each run's length. One
/// that is not asked for is empty. Each NaN is a run of its own.
Runs unique_consecutive(const Tensor& x, bool return_inverse = false, bool return_counts = false,
                        std::optional<std::int64_t> dim = {}, const SizeOptions& options = {});

/// `x[partitions == i]` for each `i` below `num_partitions`. `partitions` has the leading axes of
/// `x`. `output_size` says that every part is that long. Scratch: 32 bytes for each of
/// `partitions`.
Tensors dynamic_partition(const Tensor& x, const Tensor& partitions, std::int64_t num_partitions,
                          const SizeOptions& options = {});

struct Coalesced {
  Tensor values;
  Tensor indices;
};

/// A sparse tensor's `output_size` distinct coordinates in order, with the sums of their `values`.
/// `indices` is [axes, entries], and `values` is [entries, ...]. `size` is that of the sparse axes,
/// or of all. Scratch: 48 bytes for each entry.
Coalesced coalesce(const Tensor& indices, const Tensor& values, const Dims& size,
                   const SizeOptions& options = {});

/// `arange(offsets[i], offsets[i + 1])` for each `i` of `permute`, joined: where each of
/// `output_size` elements comes from when segments are reordered. It has the dtype of `offsets`.
Tensor expand_into_jagged_permute(const Tensor& permute, const Tensor& offsets,
                                  const SizeOptions& options = {});

/// How often each integer from 0 on occurs in the 1-D `x`, or the sum of its `weights`. There are
/// `output_size` bins: `max(x) + 1`, or `minlength` if that is more. As in PyTorch, sums are
/// float64 unless the weights are float32.
Tensor bincount(const Tensor& x, const Tensor& weights = {}, std::int64_t minlength = 0,
                const SizeOptions& options = {});

/// How many elements fall in each of `bins` equal parts of `min` to `max`, in the dtype of `x`.
/// Others and NaN are left out. Equal limits stand for the least and the greatest element.
Tensor histc(const Tensor& x, std::int64_t bins = 100, double min = 0.0, double max = 0.0);

struct TopKTopPOptions {
  Tensor min_p = {};
  Tensor order = {};
};

/// The logits `x`, with -inf for all that three filters reject in turn along the last axis. Those
/// below the `k`th largest go; then those after the first whose probabilities reach `p`; then those
/// less than `min_p` times as probable as the largest, which always stays. Each is a number, or one
/// for each row, and a `k` below 1 keeps all. With `order`, `x` holds the logits sorted ascending,
/// and `order` their places in the result. Scratch without `order`: up to a `sort` of `x`.
Tensor top_k_top_p(const Tensor& x, const Tensor& k = {}, const Tensor& p = {},
                   const TopKTopPOptions& options = {});

struct SampleOptions {
  Tensor min_p = {};
  double eps = 1e-8;
  bool return_logits = false;
};

struct Sampled {
  Tensor indices;
  Tensor logits;
};

/// For each row of logits, the index with the largest `probability / (noise + eps)` of those that
/// the filters keep. Exponential `noise` makes that a draw. They are those of `top_k_top_p`, except
/// that `k` cuts ties by index, and that the probabilities must exceed `p`. The filtered logits
/// come too with `return_logits`.
Sampled top_k_top_p_sample(const Tensor& x, const Tensor& noise, const Tensor& k = {},
                           const Tensor& p = {}, const SampleOptions& options = {});

struct BallQueryOptions {
  Tensor point_counts = {};
  Tensor centre_counts = {};
};

/// For each of `centres`, [..., M, 3], the int64 indices of the first `k` of `points`, [..., N, 3],
/// that are nearer than `radius`. The first fills any places left, or -1 if there is none.
/// Clouds of several sizes are stacked along axis 0, with `point_counts` and `centre_counts` to say
/// how many each has. Indices count from the start of their cloud.
Tensor ball_query(const Tensor& points, const Tensor& centres, double radius, std::int64_t k,
                  const BallQueryOptions& options = {});

/// For each row of the integers `keys`, the index of the first equal row of `table`, or -1.
/// Both are 1-D, or both 2-D. Scratch: a `sort` of one int64 for each row of `table`.
Tensor map_index(const Tensor& keys, const Tensor& table);

struct Encoded {
  Tensor stream;
  Tensor histogram;
};

/// The floating `x` as `output_size` bytes, without loss. Each element's top byte, which has its
/// sign and most of its exponent, gets a Huffman code; `histogram` counts its 256 values. The
/// stream is in eaves' own format, with a version and checksums. It always waits for a GPU.
Encoded exponent_encode(const Tensor& x, const SizeOptions& options = {});

/// The tensor that `exponent_encode` was given, bit for bit. A stream that is damaged, or that
/// holds another dtype or number of elements, is an error. It waits for a GPU.
Tensor exponent_decode(const Tensor& stream, const Dims& shape, DType dtype);

}  // namespace eaves

#pragma GCC visibility pop
