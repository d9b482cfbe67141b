// How the indexing operators line their arguments up.
#pragma once

#include "ops/operator.h"
#include "skeleton/host.h"

namespace eaves {

inline Tensor with_an_axis(const Tensor& x) { return x.rank() == 0 ? x.view(1) : x; }

inline void require_like(const Tensor& source, const Tensor& x, std::string_view argument,
                         Site site = EAVES_CALLER) {
  require_array(source, argument, site);
  require_dtype(source, source.dtype() == x.dtype(), argument, name(x.dtype()), site);
}

/// A single value on the host may stand beside a tensor anywhere, but its views may not.
inline Tensor on_device_of(const Tensor& x, const Tensor& value) {
  const bool moves = value.defined() && !value.is_number() && value.rank() == 0 &&
                     is_host(value.device()) && !is_host(x.device());
  return moves && !is_variable(value) ? filled(value, {}, value.dtype(), x.device()) : value;
}

/// A row of a table that has `rows`, counted from the front.
inline std::optional<std::int64_t> padding_row(std::optional<std::int64_t> row, std::int64_t rows,
                                               Site site = EAVES_CALLER) {
  if (!row) return row;
  require(*row >= -rows && *row < rows, "padding_idx", "one of " + text(rows) + " rows", *row,
          site);
  return *row < 0 ? *row + rows : *row;
}

/// A 1-D index as one of `x`'s rank that lies along `axis`.
inline Tensor along_axis(const Tensor& index, const Tensor& x, int axis, Site site = EAVES_CALLER) {
  require_integers(index, "index", site);
  require(index.rank() <= 1 && (x.rank() > 0 || index.numel() == 1), "index",
          x.rank() > 0 ? "at most one axis" : "one element", index.shape(), site);
  return index.view(x.rank() == 0 ? Dims()
                                  : with_item(Dims::filled(x.rank(), 1), axis, index.numel()));
}

/// The corner of `x` that `index` covers on every axis but `axis`, which may be -1.
inline Tensor under_index(const Tensor& x, const Tensor& index, int axis, std::string_view argument,
                          Site site = EAVES_CALLER) {
  bool fits = index.rank() == x.rank();
  for (int i = 0; fits && i < x.rank(); ++i) fits = i == axis || index.size(i) <= x.size(i);
  if (!fits) {
    fail(Error::Kind::value, site, "index",
         "a shape within " + text(argument) + "'s, " + text(x.shape()), text(index.shape()));
  }
  return box_of(x, Dims::filled(x.rank(), 0),
                axis < 0 ? index.shape() : with_item(index.shape(), axis, x.size(axis)));
}

/// Where a tile at an offset meets a tensor, on every axis but one.
struct Overlap {
  Tensor whole;
  Tensor tile;
  Dims start;  ///< Within the tile.
};

inline Overlap overlap_of(const Tensor& whole, const Tensor& tile, int axis, const Dims& offset,
                          std::string_view argument, Site site = EAVES_CALLER) {
  require(tile.rank() == whole.rank() && tile.rank() > 0, argument,
          "as many axes as " + text(whole.shape()) + ", and at least one", tile.shape(), site);
  require(offset.empty() || offset.size() == whole.rank(), "offset", "one for each axis", offset,
          site);
  Overlap part = {whole, tile, Dims::filled(whole.rank(), 0)};
  for (int i = 0; i < whole.rank(); ++i) {
    if (i == axis) continue;
    const std::int64_t at =
        offset.empty() ? 0 : std::clamp(offset[i], -tile.size(i), whole.size(i));
    const std::int64_t begin = std::max<std::int64_t>(at, 0);
    const std::int64_t size = std::min(at + tile.size(i), whole.size(i)) - begin;
    part.start[i] = begin - at;
    if (size != whole.size(i)) part.whole = part.whole.narrow(i, begin, size);
    if (size != tile.size(i)) part.tile = part.tile.narrow(i, part.start[i], size);
  }
  return part;
}

}  // namespace eaves
