// The features of points' neighbours.
#include "eaves/ops/detection.h"
#include "ops/selection/clouds.h"
#include "skeleton/sampler.h"
#include "skeleton/scatter.h"
#include "skeleton/sequence.h"

namespace eaves {
namespace {

// An index within a cloud, as one among all points; -2 if it is out of range.
struct Unstack {
  static constexpr bool kIntegers = true;
  static constexpr bool kDifferentiable = false;

  EAVES_FN auto operator()(auto index, auto count, auto end) const {
    return select(index >= 0 && index < count, end - count + index, select(index == -1, index, -2));
  }
};

constexpr Site kGroup = "group_points";

// A place among all the points for each of `index`, or -1.
Tensor places_of(const Tensor& index, std::int64_t points, const BallQueryOptions& options) {
  const Aside aside;
  const auto places_in = [&](const Tensor& counts, const Tensor& ends) {
    Tensor places = map(Unstack{}, {index, counts, ends}, {.dtype = DType::int64}, kGroup);
    if (first_outside(places, -1, points - 1, "index", kGroup))
      fail(Error::Kind::index, kGroup, "index", "points of their own clouds, or -1", "another");
    return places;
  };
  if (!is_stacked(options, kGroup)) return places_in(points, points);
  const Tensor ends = cloud_ends(options.point_counts, points, "point_counts", kGroup);
  const Tensor query_ends =
      cloud_ends(options.centre_counts, index.size(0), "centre_counts", kGroup);
  const Tensor clouds = run_owners(query_ends, index.size(0), kGroup);
  const auto of_each = [&](const Tensor& list) {
    return unsqueezed(gather_along(list, clouds, {0}, {}, kGroup), 1);
  };
  return places_in(of_each(as_dtype(options.point_counts, DType::int64)), of_each(ends));
}

}  // namespace

Tensor three_interpolate(const Tensor& features, const Tensor& index, const Tensor& weight) {
  require_floating(features, "features");
  require_integers(index, "index");
  require_floating(weight, "weight");
  require(features.rank() == 3 && features.size(2) > 0, "features",
          "a batch, channels, and at least one point", features.shape());
  require(index.rank() == 3 && index.size(0) == features.size(0) && index.size(2) > 0, "index",
          "shape [" + text(features.size(0)) + ", points, one neighbour or more]", index.shape());
  require_shape(weight, index.shape(), "weight", "that of index");
  check_index(index, {features.size(2)}, "index", "three_interpolate");
  const Dims flat = {index.size(0), index.size(1) * index.size(2)};
  return sample({features, "features"}, {unsqueezed(reshape(index, flat), 2), "index"},
                {reshape(weight, flat), "weight"},
                {.filter = Filter::nearest,
                 .border = Border::zeros,
                 .dtype = features.dtype(),
                 .repeats = index.size(2)},
                "three_interpolate");
}
EAVES_OP(three_interpolate);

Tensor group_points(const Tensor& features, const Tensor& index, const BallQueryOptions& options) {
  require_floating(features, "features");
  require_integers(index, "index");
  require(features.rank() == 2 && features.size(0) > 0, "features",
          "a row for each of one point or more", features.shape());
  require(index.rank() == 2, "index", "a row for each centre", index.shape());
  const Tensor places = reshape(places_of(index, features.size(0), options), {index.numel(), 1});
  const Tensor zero = filled(0, {}, features.dtype(), features.device());
  const Tensor rows = gather_along(features, places, {0}, zero);
  return arranged(transposed(rows.view({index.size(0), index.size(1), features.size(1)})));
}
EAVES_OP(group_points);

}  // namespace eaves
