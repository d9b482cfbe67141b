// Indexing, for every dtype. Indices may be of any integer dtype. One that is out of range is an
// error, raised before anything is written, unless a `boundary` says otherwise.
#pragma once

#include <optional>

#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

/// The rows of `weight` at `indices`. The row `padding_idx` gets no gradient.
Tensor embedding(const Tensor& indices, const Tensor& weight,
                 std::optional<std::int64_t> padding_idx = {});

/// The slices of `x` along `dim` at the 1-D `index`.
/// With a `boundary`, an index that is negative or not below it gives the number `other`.
Tensor index_select(const Tensor& x, std::int64_t dim, const Tensor& index,
                    std::optional<std::int64_t> boundary = {}, const Tensor& other = 0);

/// The elements of `x` at `index` along `dim`: for `dim=0`, `y[i, j] = x[index[i, j], j]`.
/// An index that is expanded along the last axis moves whole rows, which is much faster.
Tensor gather(const Tensor& x, std::int64_t dim, const Tensor& index);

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

/// `x` with the first elements of `source`, in order, wherever `mask` is true.
/// Scratch: 4 bytes for each element of `mask`, not counting last axes along which it is broadcast.
Tensor masked_scatter(const Tensor& x, const Tensor& mask, const Tensor& source);

}  // namespace eaves

#pragma GCC visibility pop
