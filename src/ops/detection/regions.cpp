#include "platform/tasks/regions.h"
#include "eaves/ops/detection.h"
#include "ops/image/sides.h"
#include "skeleton/sampler.h"
#include "skeleton/scatter.h"
#include "skeleton/tape.h"
#include "skeleton/task.h"

namespace eaves {
namespace {

// `turn` is the sign of the boxes' angles, or 0 if they have none.
Tensor align(const Tensor& x, const Tensor& boxes, const Dims& output_size, double scale,
             std::int64_t ratio, bool aligned, int turn, Site site = EAVES_CALLER) {
  require_floating(x, "x", site);
  require(x.rank() == 4 && x.size(2) > 0 && x.size(3) > 0, "x",
          "a batch, channels, and two axes that are not empty", x.shape(), site);
  require_floating(boxes, "boxes", site);
  const int columns = turn != 0 ? 6 : 5;
  require(boxes.rank() == 2 && boxes.size(1) == columns, "boxes", "rows of " + text(columns),
          boxes.shape(), site);
  if (is_variable(boxes)) fail_derivative(site, "boxes have none");
  require(ratio <= tasks::FrameBox::kMostSamples, "sampling_ratio", "at most 1024", ratio, site);
  const std::int64_t count = boxes.size(0);
  Sampler how = {Filter::linear, Border::margin, x.dtype()};
  how.cells = sizes_for(2, output_size, {}, 1, "output_size", site);
  {
    const Aside aside;
    const Tensor image = detach(x);
    const Input inputs[] = {image, boxes};
    const Launch launch(site, inputs);
    how.frames =
        Tensor::empty({count, sizeof(tasks::Frame) / sizeof(double)}, DType::float64, x.device());
    how.owners = Tensor::empty(count, DType::int64, x.device());
    const tasks::FrameBox body = {table_of(boxes),
                                  static_cast<double>(turn),
                                  scale,
                                  aligned,
                                  static_cast<double>(ratio),
                                  static_cast<double>(how.cells[1]),
                                  static_cast<double>(how.cells[0]),
                                  static_cast<tasks::Frame*>(how.frames.data()),
                                  how.owners.data<std::int64_t>()};
    run_tasks(launch, body, count, 64);
    check_index(how.owners, {x.size(0)}, "the boxes' images", site);
  }
  return sample({x, "x"}, {}, {}, how, site).view({count, x.size(1), how.cells[0], how.cells[1]});
}

}  // namespace

Tensor roi_align(const Tensor& x, const Tensor& boxes, const Dims& output_size,
                 double spatial_scale, std::int64_t sampling_ratio, bool aligned) {
  return align(x, boxes, output_size, spatial_scale, sampling_ratio, aligned, 0);
}
EAVES_OP(roi_align);

Tensor roi_align_rotated(const Tensor& x, const Tensor& boxes, const Dims& output_size,
                         double spatial_scale, std::int64_t sampling_ratio, bool aligned,
                         bool clockwise) {
  return align(x, boxes, output_size, spatial_scale, sampling_ratio, aligned, clockwise ? -1 : 1);
}
EAVES_OP(roi_align_rotated);

}  // namespace eaves
