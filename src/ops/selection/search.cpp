#include "platform/tasks/search.h"

#include "eaves/ops/selection.h"
#include "ops/selection/clouds.h"
#include "skeleton/task.h"

namespace eaves {
namespace {

constexpr Site kBallQuery = "ball_query";

void require_points(const Tensor& x, const char* argument) {
  require_array(x, argument, kBallQuery);
  require_floating(x, argument, kBallQuery);
  require(x.rank() >= 2 && x.size(-1) == 3, argument, "rows of three coordinates", x.shape(),
          kBallQuery);
}

}  // namespace

Tensor ball_query(const Tensor& points, const Tensor& centres, double radius, std::int64_t k,
                  const BallQueryOptions& options) {
  require_points(points, "points");
  require_points(centres, "centres");
  require_shape(centres, with_item(points.shape(), points.rank() - 2, centres.size(-2)), "centres",
                "the clouds of points");
  require(radius >= 0, "radius", "zero or more", radius);
  require(k >= 0, "k", "zero or more", k);
  const auto& [point_counts, centre_counts] = options;
  const bool has_counts = is_stacked(options);
  require(!has_counts || points.rank() == 2, "points", "two axes, as the clouds are stacked",
          points.shape());
  const Tensor constants[] = {detach(points), detach(centres)};
  const Input inputs[] = {constants[0], constants[1], point_counts, centre_counts};
  Launch launch(kBallQuery, {inputs, has_counts ? 4U : 2U});
  Tensor result =
      dense_output(launch, 0, with_item(centres.shape(), centres.rank() - 1, k), DType::int64);
  if (!Launch::computes()) return result;

  const Aside aside;
  const std::int64_t all_points = points.numel() / 3;
  const std::int64_t all_centres = centres.numel() / 3;
  const Tensor point_ends = cloud_ends(point_counts, all_points, "point_counts");
  const Tensor centre_ends = cloud_ends(centre_counts, all_centres, "centre_counts");
  const Tensor planes = dense_input(transposed(reshape(constants[0], {all_points, 3})),
                                    DType::float64, points.device());
  const Tensor rows = reshape(constants[1], {all_centres, 3});
  const tasks::BallQuery body = {planes.data<double>(),
                                 all_points,
                                 table_of(rows),
                                 centre_ends.numel(),
                                 point_ends.data<std::int64_t>(),
                                 centre_ends.data<std::int64_t>(),
                                 points.size(-2),
                                 centres.size(-2),
                                 radius * radius,
                                 k,
                                 result.data<std::int64_t>()};
  run_tasks(launch, body, k > 0 ? all_centres : 0,
            k + std::min<std::int64_t>(points.size(-2), 4096));
  return result;
}
EAVES_OP(ball_query);

Tensor map_index(const Tensor& keys, const Tensor& table) {
  require_integers(keys, "keys");
  require_integers(table, "table");
  require(keys.rank() == 1 || keys.rank() == 2, "keys", "one or two axes", keys.shape());
  require(table.rank() == keys.rank() && (keys.rank() == 1 || table.size(1) == keys.size(1)),
          "table", "rows like those of keys, " + text(keys.shape()), table.shape());
  // In int64 the largest of these would pass for negative ones.
  require_dtype(table, (table.dtype() == DType::uint64) == (keys.dtype() == DType::uint64), "table",
                "uint64 if and only if keys are");
  const Input inputs[] = {keys, table};
  Launch launch("map_index", inputs);
  Tensor result = dense_output(launch, 0, keys.size(0), DType::int64);
  if (!Launch::computes() || result.numel() == 0) return result;

  const Aside aside;
  const std::int64_t width = keys.rank() == 2 ? keys.size(1) : 1;
  const std::int64_t entries = table.size(0);
  const Tensor wide[] = {dense_input(keys, DType::int64, keys.device()),
                         dense_input(table, DType::int64, keys.device())};
  const auto rows = [&](int i) { return tasks::Rows{wide[i].data<std::int64_t>(), width}; };
  const Tensor hashes = Tensor::empty(entries, DType::int64, keys.device());
  run_tasks(launch, tasks::HashRow{rows(1), hashes.data<std::int64_t>()}, entries, 4 * width);
  const Sorted sorted = sort_lines(hashes, 0, {0, entries, false, false});
  run_tasks(launch,
            tasks::FindRow{rows(0), rows(1), entries, sorted.values.data<std::int64_t>(),
                           sorted.indices.data<std::int64_t>(), result.data<std::int64_t>()},
            result.numel(), 64 + 4 * width);
  return result;
}
EAVES_OP(map_index);

}  // namespace eaves
