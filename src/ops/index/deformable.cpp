#include "skeleton/deformable.h"

#include "eaves/ops/index.h"
#include "ops/operator.h"

namespace eaves {

Tensor multi_scale_deformable_attention(const Tensor& value, const Dims& heights,
                                        const Dims& widths, const Tensor& locations,
                                        const Tensor& weights) {
  require_floating(value, "value");
  require_floating(locations, "locations");
  require_floating(weights, "weights");
  require(value.rank() == 4, "value", "[batch, pixels, heads, channels]", value.shape());
  require(widths.size() == heights.size(), "widths", "one for each of " + text(heights), widths);
  std::int64_t pixels = 0;
  for (int l = 0; l < heights.size(); ++l) {
    require(heights[l] > 0, "heights", "positive sizes", heights);
    require(widths[l] > 0, "widths", "positive sizes", widths);
    pixels += checked_product(heights[l], widths[l], "heights");
  }
  require_shape(value, with_item(value.shape(), 1, pixels), "value", "the levels' pixels");
  require(locations.rank() == 6, "locations", "[batch, queries, heads, levels, points, 2]",
          locations.shape());
  const Dims points = {value.size(0), locations.size(1), value.size(2), heights.size(),
                       locations.size(4)};
  require_shape(locations, inserted(points, 5, 2), "locations",
                "value's batch and heads, and the levels");
  require_shape(weights, points, "weights", "that of locations, without the last axis");
  return attend_deformably(value, heights, widths, locations, weights)
      .view({points[0], points[1], value.size(2) * value.size(3)});
}
EAVES_OP(multi_scale_deformable_attention);

}  // namespace eaves
