// Changes of layout, for every dtype. Results are new memory, and values keep their bits.
#pragma once

#include <optional>
#include <string>

#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

/// A contiguous copy of `x`.
Tensor contiguous(const Tensor& x);

/// A contiguous copy of `x` with its axes in the order `dims`. PyTorch's gives a view instead.
Tensor permute(const Tensor& x, const Dims& dims);

/// Writes `src`, broadcast and converted, to `dst`, and gives `dst`.
Tensor copy(const Target& dst, const Tensor& src);

/// A tensor like `x` that holds the number `value` everywhere.
Tensor fill(const Tensor& x, const Tensor& value);

/// The tensors one after another along `dim`, in their promoted dtype.
Tensor cat(const Tensors& tensors, std::int64_t dim = 0);

/// The tensors along a new axis `dim`, in their promoted dtype.
Tensor stack(const Tensors& tensors, std::int64_t dim = 0);

/// All of `x`, `repeats[i]` times along each axis. Extra counts add leading axes.
Tensor repeat(const Tensor& x, const Dims& repeats);

struct RepeatInterleaveOptions {
  std::optional<std::int64_t> output_size = {};
};

/// Each slice along `dim` several times in a row; without `dim`, each element.
/// `repeats` is one count, or one for each slice. `output_size` must be their sum, if it is given.
Tensor repeat_interleave(const Tensor& x, const Tensor& repeats,
                         std::optional<std::int64_t> dim = {},
                         const RepeatInterleaveOptions& options = {});

/// Turns `[..., C * r * r, H, W]` into `[..., C, H * r, W * r]`.
Tensor pixel_shuffle(const Tensor& x, std::int64_t upscale_factor);

/// Turns `[..., C, H * r, W * r]` into `[..., C * r * r, H, W]`.
Tensor pixel_unshuffle(const Tensor& x, std::int64_t downscale_factor);

/// `x` with borders: `pad` has the widths before and after each axis, from the last one back.
/// Negative widths crop first. `mode` is "constant", "reflect", "replicate" or "circular".
Tensor pad(const Tensor& x, const Dims& pad, const std::string& mode = "constant",
           const Tensor& value = {});

/// `x` moved cyclically by `shifts[i]` along each `dims[i]`; without `dims`, as if it were flat.
Tensor roll(const Tensor& x, const Dims& shifts, const Dims& dims = {});

/// `x` where `column - row <= diagonal` on the last two axes, and zero elsewhere.
Tensor tril(const Tensor& x, std::int64_t diagonal = 0);

/// `x` where `column - row >= diagonal` on the last two axes, and zero elsewhere.
Tensor triu(const Tensor& x, std::int64_t diagonal = 0);

/// Two int8 values for each uint8 along the last axis: its low four bits and then its high four,
/// in two's complement.
Tensor unpack_int4(const Tensor& x);

}  // namespace eaves

#pragma GCC visibility pop
