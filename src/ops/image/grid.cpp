#include "eaves/ops/image.h"
#include "ops/choice.h"
#include "ops/operator.h"
#include "skeleton/sampler.h"

namespace eaves {

Tensor grid_sample(const Tensor& x, const Tensor& grid, const std::string& mode,
                   const std::string& padding_mode, std::optional<bool> align_corners) {
  require_floating(x, "x");
  require_floating(grid, "grid");
  require((x.rank() == 4 || x.rank() == 5) && reduced_count(x, ~3U) > 0, "x",
          "a batch, channels, and two or three axes that are not empty", x.shape());
  const int axes = x.rank() - 2;
  require(grid.rank() == x.rank() && grid.size(0) == x.size(0) && grid.size(-1) == axes, "grid",
          "shape [" + text(x.size(0)) + ", " + text(axes) + " axes, " + text(axes) + "]",
          grid.shape());
  const Sampler how = {
      static_cast<Filter>(choice_of(mode, {"nearest", "bilinear", "bicubic"}, "mode")),
      static_cast<Border>(
          choice_of(padding_mode, {"zeros", "border", "reflection"}, "padding_mode")),
      x.dtype(), align_corners == true ? Sampler::corners : Sampler::edges};
  Dims shape = {x.size(0), x.size(1)};
  for (int i = 1; i <= axes; ++i) shape.push_back(grid.size(i));
  const Tensor points = reshape(grid, {x.size(0), reduced_count(grid, (2U << axes) - 2), axes});
  return sample({x, "x"}, {points, "grid"}, {}, how, "grid_sample").view(shape);
}
EAVES_OP(grid_sample);

}  // namespace eaves
