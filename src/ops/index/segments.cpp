// Reductions over segments of an axis.
#include <limits>

#include "eaves/ops/index.h"
#include "math/convert.h"
#include "ops/index/combine.h"
#include "ops/index/tile.h"
#include "skeleton/sequence.h"

namespace eaves {
namespace {

// The dtype's highest finite value, or its lowest.
Tensor limit_of(DType dtype, bool highest) {
  if (dtype == DType::float16) return highest ? 65504.0 : -65504.0;
  if (dtype == DType::bfloat16) return highest ? 0x1.FEp127 : -0x1.FEp127;
  return math::visit_storage(dtype, [&]<class T>(T) -> Tensor {
    if constexpr (std::is_arithmetic_v<T>) {
      return +(highest ? std::numeric_limits<T>::max() : std::numeric_limits<T>::lowest());
    } else {
      return highest;
    }
  });
}

Tensor value_for_none(Combine combine, DType dtype, bool finite) {
  if (combine == Combine::sum || combine == Combine::prod) return combine == Combine::prod ? 1 : 0;
  if (finite || !is_floating(dtype))
    return combine == Combine::mean ? Tensor(0) : limit_of(dtype, combine == Combine::min);
  return combine == Combine::mean ? math::kNan : identity_of<double>(combine);
}

struct Segments {
  Tensor of_slice;
  std::int64_t count;
};

Segments segments_of(const SegmentReduceOptions& options, std::int64_t slices,
                     Site site = EAVES_CALLER) {
  const auto& [lengths, indices, offsets] =
      std::tie(options.lengths, options.indices, options.offsets);
  const int given = int{lengths.defined()} + int{indices.defined()} + int{offsets.defined()};
  require(given == 1, "lengths, indices or offsets", "one of them", given, site);
  const Tensor& list = value_or(lengths, value_or(indices, offsets));
  const char* argument =
      lengths.defined() ? "lengths" : (indices.defined() ? "indices" : "offsets");
  require_integers(list, argument, site);
  require(list.rank() == 1, argument, "one axis", list.shape(), site);
  const std::optional<std::int64_t>& wanted = options.num_segments;
  if (indices.defined()) {
    require_shape(indices, slices, argument, "x's size along the axis", site);
    require(wanted.value_or(-1) >= 0, "num_segments", "zero or more, as there are indices",
            wanted ? text(*wanted) : "none", site);
    return {indices, wanted.value_or(0)};
  }
  const std::int64_t count = list.numel() - (offsets.defined() ? 1 : 0);
  require(count >= 0, argument, "at least one", list.shape(), site);
  require(wanted.value_or(count) == count, "num_segments", text(count), wanted.value_or(0), site);
  const Aside aside;
  Tensor bounds = as_dtype(list, DType::int64);
  if (lengths.defined()) {
    if (const auto found = first_outside(lengths, 0, slices, argument, site))
      fail(Error::Kind::value, site, argument, "values from 0 to " + text(slices), text(*found));
    const Tensor zero = filled(0, 1, DType::int64, list.device());
    bounds = assemble({{zero, 0}, {scan(bounds, 0, DType::int64), 1}}, count + 1, 0);
  }
  check_bounds(bounds, slices, argument, site);
  return {run_owners(bounds.narrow(0, 1, count), slices, site), count};
}

}  // namespace

Tensor segment_reduce(const Tensor& x, const std::string& reduce,
                      const SegmentReduceOptions& options) {
  const Combine combine = combine_named(reduce, x);
  require(x.rank() > 0, "x", "at least one axis", x.shape());
  const int along = axis(options.axis, x.rank(), "segment_reduce", "axis");
  const Segments segments = segments_of(options, x.size(along));
  const Tensor start = fill_value(
      value_or(options.initial, value_for_none(combine, x.dtype(), options.finite)), x, "initial");
  const bool joins =
      combine == Combine::sum || (options.initial.defined() && combine != Combine::mean);
  return combined(start.expand(with_item(x.shape(), along, segments.count)),
                  along_axis(segments.of_slice, x, along), x,
                  {.axis = along, .argument = "indices"}, {combine, joins});
}
EAVES_OP(segment_reduce);

}  // namespace eaves
