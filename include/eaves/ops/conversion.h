// Changes of layout, for every dtype. Results are new memory, and values keep their bits.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

/// A contiguous copy of `x`.
Tensor contiguous(const Tensor& x);

struct PermuteOptions {
  std::optional<Dims> shape = {};
  bool reshape_first = false;
};

namespace extended {
/// A contiguous copy of `x` with its axes in the order `dims`. PyTorch's gives a view instead.
/// With a `shape`, the result is reshaped to it; or with `reshape_first`, `x` is.
Tensor permute(const Tensor& x, const Dims& dims, const PermuteOptions& options = {});
}  // namespace extended
Tensor permute(const Tensor& x, const Dims& dims);

/// A contiguous tensor of `shape` that repeats `x` by broadcasting. A size of -1 keeps `x`'s.
Tensor broadcast_to(const Tensor& x, const Dims& shape);

/// A copy of the view with this `size`, `stride` and offset. They count the elements of `x` in
/// row-major order, however it lies in memory.
Tensor as_strided(const Tensor& x, const Dims& size, const Dims& stride,
                  std::int64_t storage_offset = 0);

/// The windows of `size` along `dimension`, `step` apart, each along a new last axis.
/// This is a copy of `Tensor.unfold`; `im2col` unfolds images.
Tensor unfold_copy(const Tensor& x, std::int64_t dimension, std::int64_t size, std::int64_t step);

struct SliceOptions {
  std::int64_t begin_mask = 0;
  std::int64_t end_mask = 0;
  std::int64_t ellipsis_mask = 0;
  std::int64_t new_axis_mask = 0;
  std::int64_t shrink_axis_mask = 0;
};

/// A copy of `start[i]:end[i]:step[i]` on each axis `dim[i]`, by Python's rules: steps may be
/// negative. Each is one integer or a list, and may be left out; `dim` is then the leading axes.
/// Bit i of a mask changes item i as in TensorFlow: it leaves out its start, leaves out its end,
/// makes it `...`, makes it a new axis, or makes it the single index `start[i]`.
Tensor slice(const Tensor& x, const Dims& dim = {}, const Dims& start = {}, const Dims& end = {},
             const Dims& step = {}, const SliceOptions& options = {});

/// `x` with `src` in place of what `slice` would give. With `out=x`, only that part is written.
Tensor slice_scatter(const Tensor& x, const Tensor& src, const Dims& dim = {},
                     const Dims& start = {}, const Dims& end = {}, const Dims& step = {},
                     const SliceOptions& options = {});

/// Copies of the parts of `x` along `dim`. Several sizes add up to the axis's. One size is that of
/// every part, though the last may be smaller.
Tensors split(const Tensor& x, const std::vector<std::int64_t>& split_size_or_sections,
              std::int64_t dim = 0);

/// Copies of at most `chunks` parts along `dim`, all of one size but for a smaller last one.
Tensors chunk(const Tensor& x, std::int64_t chunks, std::int64_t dim = 0);

/// A copy of each slice along `dim`, without that axis.
Tensors unbind(const Tensor& x, std::int64_t dim = 0);

/// Writes `src`, broadcast and converted, to `dst`, and gives `dst`.
Tensor copy(const Target& dst, const Tensor& src);

/// A tensor like `x` that holds the number `value` everywhere.
Tensor fill(const Tensor& x, const Tensor& value);

/// Writes the number `value` to every element of each tensor.
void foreach_fill(const Targets& tensors, const Tensor& value);

/// The tensors one after another along `dim`, in their promoted dtype.
Tensor cat(const Tensors& tensors, std::int64_t dim = 0);

/// The tensors along a new axis `dim`, in their promoted dtype.
Tensor stack(const Tensors& tensors, std::int64_t dim = 0);

/// All of `x`, `repeats[i]` times along each axis. Extra counts add leading axes.
Tensor repeat(const Tensor& x, const Dims& repeats);

/// `repeat`, with a count of 1 for each leading axis that `dims` leaves out.
Tensor tile(const Tensor& x, const Dims& dims);

struct RepeatInterleaveOptions {
  std::optional<std::int64_t> output_size = {};
  std::optional<std::int64_t> padded_size = {};
};

/// Each slice along `dim` several times in a row; without `dim`, each element.
/// `repeats` is one count, or one for each slice. `output_size` must be their sum, if it is given.
/// With `padded_size`, slices of zeros follow until there are so many.
Tensor repeat_interleave(const Tensor& x, const Tensor& repeats,
                         std::optional<std::int64_t> dim = {},
                         const RepeatInterleaveOptions& options = {});

/// Turns `[..., C * r * r, H, W]` into `[..., C, H * r, W * r]`.
Tensor pixel_shuffle(const Tensor& x, std::int64_t upscale_factor);

/// Turns `[..., C, H * r, W * r]` into `[..., C * r * r, H, W]`.
Tensor pixel_unshuffle(const Tensor& x, std::int64_t downscale_factor);

/// `pixel_shuffle` with ONNX's choice of channel orders. In `mode` "DCR" the channels of `x` are
/// `[r, r, C]`; in "CRD" they are `[C, r, r]`, as in PyTorch.
Tensor depth_to_space(const Tensor& x, std::int64_t block_size, const std::string& mode = "DCR");

/// The inverse of `depth_to_space`.
Tensor space_to_depth(const Tensor& x, std::int64_t block_size, const std::string& mode = "DCR");

/// `x` with borders: `pad` has the widths before and after each axis, from the last one back.
/// Negative widths crop first. `mode` is "constant", "reflect", "replicate", "circular", or
/// "symmetric", which reflects the border element too.
Tensor pad(const Tensor& x, const Dims& pad, const std::string& mode = "constant",
           const Tensor& value = {});

/// `x` moved cyclically by `shifts[i]` along each `dims[i]`; without `dims`, as if it were flat.
Tensor roll(const Tensor& x, const Dims& shifts, const Dims& dims = {});

/// `x` with the first `lengths[i]` steps along `seq_dim` reversed, for each i along `batch_dim`.
/// Scratch is 4 bytes for each step of each sequence.
Tensor reverse_sequence(const Tensor& x, const Tensor& lengths, std::int64_t batch_dim = 0,
                        std::int64_t seq_dim = 1);

/// A copy of the elements whose index on `dim2` is that on `dim1` plus `offset`, along a last axis
/// that replaces those two.
Tensor diagonal(const Tensor& x, std::int64_t offset = 0, std::int64_t dim1 = 0,
                std::int64_t dim2 = 1);

/// The elements `x[i, j, ..., i, j, ...]` of a tensor whose shape is some sizes twice over.
Tensor diag_part(const Tensor& x);

/// Square matrices on `dim1` and `dim2` whose `diagonal` is `x`, and which are zero elsewhere.
Tensor diag_embed(const Tensor& x, std::int64_t offset = 0, std::int64_t dim1 = -2,
                  std::int64_t dim2 = -1);

/// One square matrix with all the elements of `x` on its diagonal `offset`.
Tensor diagflat(const Tensor& x, std::int64_t offset = 0);

/// `x` with the number `fill_value` where all indices are equal. With `wrap`, a tall matrix skips a
/// row after each diagonal and starts another. With `out=x`, only the diagonal is written.
Tensor fill_diagonal(const Tensor& x, const Tensor& fill_value, bool wrap = false);

/// `x` where `column - row <= diagonal` on the last two axes, and zero elsewhere.
Tensor tril(const Tensor& x, std::int64_t diagonal = 0);

/// `x` where `column - row >= diagonal` on the last two axes, and zero elsewhere.
Tensor triu(const Tensor& x, std::int64_t diagonal = 0);

/// Two int8 values for each uint8 along the last axis: its low four bits and then its high four,
/// in two's complement.
Tensor unpack_int4(const Tensor& x);

}  // namespace eaves

#pragma GCC visibility pop
