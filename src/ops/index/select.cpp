#include "eaves/ops/index.h"
#include "ops/index/tile.h"

namespace eaves {
namespace {

// Gathers, and with a boundary gives `other` for the indices beyond it.
Tensor bounded(const Tensor& x, const Tensor& index, int along,
               std::optional<std::int64_t> boundary, const Tensor& other,
               Site site = EAVES_CALLER) {
  if (!boundary) return gather_along(x, index, {along}, {}, site);
  require(*boundary >= 0 && *boundary <= x.size(along), "boundary",
          "0 to the axis's size, " + text(x.size(along)), *boundary, site);
  return gather_along(x, index, {along, boundary}, fill_value(other, x, "other", site), site);
}

}  // namespace

Tensor index_select(const Tensor& x, std::int64_t dim, const Tensor& index,
                    std::optional<std::int64_t> boundary, const Tensor& other) {
  require_array(x, "x");
  const int along = axis(dim, x.rank());
  return bounded(x, along_axis(index, x, along), along, boundary, other);
}
EAVES_OP(index_select);

namespace extended {
Tensor gather(const Tensor& x, std::int64_t dim, const Tensor& index, const WrapOptions& options) {
  require_array(x, "x");
  require_integers(index, "index");
  const int along = axis(dim, x.rank());
  const Tensor places = with_an_axis(index);
  const Tensor picked = gather_along(under_index(with_an_axis(x), places, along, "x"), places,
                                     {.axis = along, .wraps = options.wrap});
  return reshape(picked, index.shape());
}
EAVES_OP(gather);
}  // namespace extended

Tensor gather(const Tensor& x, std::int64_t dim, const Tensor& index) {
  return extended::gather(x, dim, index);
}

Tensor gather_tile(const Tensor& src, const Tensor& index, std::int64_t dim,
                   std::optional<std::int64_t> boundary, const Tensor& other, const Dims& offset) {
  require_array(src, "src");
  require_integers(index, "index");
  const int along = axis(dim, src.rank());
  const Overlap part = overlap_of(src, index, along, offset, "index");
  Tensor inside = bounded(part.whole, part.tile, along, boundary, other);
  if (inside.shape() == index.shape()) return inside;
  return overlaid(fill_value(other, src, "other").expand(index.shape()), inside, part.start,
                  contiguous_order(index.rank()));
}
EAVES_OP(gather_tile);

}  // namespace eaves
