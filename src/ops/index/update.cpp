#include "core/overlap.h"
#include "eaves/ops/index.h"
#include "eaves/ops/math.h"
#include "ops/bools.h"
#include "ops/index/combine.h"
#include "ops/index/tile.h"

namespace eaves {
namespace {

// From a running count of the mask: which source row a position takes, or -1.
struct SourceRow {
  static constexpr bool kIntegers = true;
  static constexpr bool kDifferentiable = false;
  EAVES_FN auto operator()(auto mask, auto count) const { return select(mask != 0, count - 1, -1); }
};

Tensor source_rows(const Tensor& mask, std::int64_t width, std::int64_t available,
                   Site site = EAVES_CALLER) {
  const Aside aside;
  const std::int64_t rows = mask.numel();
  const Tensor flat = reshape(mask, {rows, 1});
  const Tensor counts = scan(flat, 0, rows <= INT32_MAX ? DType::int32 : DType::int64);
  if (rows * width > available) {
    const Tensor total = counts.narrow(0, rows - 1, 1);
    if (const auto taken = first_outside(total, 0, available / width, "mask count", site)) {
      fail(Error::Kind::value, site, "source",
           "an element for each of the " + text(*taken * width) + " in the mask", text(available));
    }
  }
  return map(SourceRow{}, {flat, counts}, {.out = &counts}, site);
}

Tensor scattered(const Tensor& x, std::int64_t dim, const Tensor& index, const Tensor& src,
                 bool wraps, const Combining& with, Site site = EAVES_CALLER) {
  require_array(x, "x", site);
  require_integers(index, "index", site);
  require_like(src, x, "src", site);
  const Indexed how = {.axis = axis(dim, x.rank(), site), .wraps = wraps};
  const Tensor whole = with_an_axis(x);
  const Tensor places = with_an_axis(index);
  const Tensor corner = under_index(whole, places, how.axis, "x", site);
  const Tensor source = under_index(with_an_axis(src), places, -1, "src", site);
  if (corner.shape() == whole.shape() || !(is_variable(x) || is_variable(src)))
    return reshape(combined(whole, places, source, how, with, site), x.shape());
  return overlaid(whole, combined(corner, places, source, how, with, site),
                  Dims::filled(x.rank(), 0), contiguous_order(x.rank()), site);
}

}  // namespace

Tensor index_put_tile(const Target& dst, const Tensor& index, const Tensor& value, std::int64_t dim,
                      const Dims& offset) {
  require_writable(dst, "dst", "index_put_tile");
  require_like(value, dst, "value");
  const int along = axis(dim, dst.rank());
  const Overlap part = overlap_of(dst, value, along, offset, "value");
  const Tensor places = along_axis(index, dst, along);
  require(index.numel() == value.size(along), "index",
          "one for each of value's " + text(value.size(along)) + " slices", index.shape());
  require(!overlaps(dst, value) && !overlaps(dst, index), "dst",
          "memory apart from index and value", "a partial overlap");
  scatter_into(part.whole, places, part.tile, {.axis = along, .wraps = true});
  return dst;
}
EAVES_OP(index_put_tile);

Tensor index_add(const Tensor& x, std::int64_t dim, const Tensor& index, const Tensor& source,
                 const IndexAddOptions& options) {
  require_array(x, "x");
  require_like(source, x, "source");
  const int along = axis(dim, x.rank());
  const Tensor places = along_axis(index, x, along);
  require_shape(source, x.rank() == 0 ? Dims() : with_item(x.shape(), along, index.numel()),
                "source", "x's, with index's size");
  const Tensor& alpha = options.alpha;
  require_dtype(alpha, alpha.is_number() && (is_floating(x.dtype()) || !is_floating(alpha.dtype())),
                "alpha", "a number of x's kind");
  if (!is_variable(alpha) && (is_floating(x.dtype()) || number(alpha) == 1))
    return combined(x, places, source, {along}, {.combine = Combine::sum, .weight = number(alpha)});
  const Tensor terms = as_dtype(source, compute_type(x.dtype()));
  return scatter_sum(x, places, mul(terms, operand_for(alpha, x.dtype())), {along});
}
EAVES_OP(index_add);

Tensor index_fill(const Tensor& x, std::int64_t dim, const Tensor& index, const Tensor& value) {
  require_array(x, "x");
  require_defined(value, "value");
  require(value.rank() == 0, "value", "a number or a tensor without axes", value.shape());
  const int along = axis(dim, x.rank());
  const Tensor whole = with_an_axis(x);
  const Tensor places = along_axis(index, whole, along);
  const Tensor one = value.is_number() ? fill_value(value, x, "value")
                                       : on_device_of(x, as_dtype(value, x.dtype()));
  const Tensor source = one.expand(with_item(whole.shape(), along, index.numel()));
  return combined(whole, places, source, {.axis = along, .wraps = true},
                  {.combine = Combine::last, .keeps_order = true})
      .view(x.shape());
}
EAVES_OP(index_fill);

Tensor scatter(const Tensor& x, std::int64_t dim, const Tensor& index, const Tensor& src,
               const WrapOptions& options) {
  require_array(x, "x");
  require_integers(index, "index");
  const Tensor source = src.is_number() ? fill_value(src, x, "src").expand(index.shape()) : src;
  return scattered(x, dim, index, source, options.wrap, {Combine::last});
}
EAVES_OP(scatter);

Tensor scatter_add(const Tensor& x, std::int64_t dim, const Tensor& index, const Tensor& src) {
  return scattered(x, dim, index, src, false, {Combine::sum});
}
EAVES_OP(scatter_add);

Tensor scatter_reduce(const Tensor& x, std::int64_t dim, const Tensor& index, const Tensor& src,
                      const std::string& reduce, const ScatterReduceOptions& options) {
  return scattered(x, dim, index, src, options.wrap,
                   {combine_named(reduce, x), options.include_self});
}
EAVES_OP(scatter_reduce);

Tensor masked_scatter(const Tensor& x, const Tensor& mask, const Tensor& source) {
  require_array(x, "x");
  require_array(mask, "mask");
  require_dtype(mask, mask.dtype() == DType::boolean, "mask", "bool");
  require_broadcasts(mask, x.shape(), "mask");
  require_like(source, x, "source");
  if (x.numel() == 0) return arranged(x);
  // The last axes along which the mask repeats make rows, which move whole.
  Tensor by_row = mask.expand(x.shape());
  std::int64_t width = 1;
  for (int i = x.rank() - 1; i >= 0 && by_row.strides()[i] == 0; --i) {
    width *= x.size(i);
    by_row = by_row.narrow(i, 0, 1);
  }
  const Tensor index = source_rows(by_row, width, source.numel());
  const std::int64_t whole_rows = source.numel() / width;
  const Tensor rows =
      box_of(reshape(source, source.numel()), 0, whole_rows * width).view({whole_rows, width});
  return gather_along(rows, index, {.axis = 0, .argument = "mask"},
                      reshape(x, {by_row.numel(), width}))
      .view(x.shape());
}
EAVES_OP(masked_scatter);

}  // namespace eaves
