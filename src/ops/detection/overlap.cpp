// How much boxes overlap, and the suppression of those that overlap too much.
#include "eaves/ops/detection.h"
#include "ops/choice.h"
#include "ops/operator.h"
#include "platform/tasks/suppression.h"
#include "skeleton/parts.h"
#include "skeleton/sizing.h"
#include "skeleton/task.h"

namespace eaves {
namespace {

// Of two intervals.
struct Shared {
  EAVES_FN auto operator()(auto low, auto high, auto other_low, auto other_high) const {
    return at_least(minimum(high, other_high) - maximum(low, other_low), 0);
  }
};

struct Area {
  EAVES_FN auto operator()(auto x1, auto y1, auto x2, auto y2) const {
    return (x2 - x1) * (y2 - y1);
  }
};

struct Ratio {
  bool of_first;
  double least;

  EAVES_FN auto operator()(auto width, auto height, auto area, auto other_area) const {
    const auto both = width * height;
    const auto united = area + other_area - both;
    return both / at_least(of_first ? area + decltype(united)(0) : united, least);
  }
};

// All of that in one pass. It has too many inputs for derivatives.
struct Iou {
  static constexpr bool kDifferentiable = false;
  Ratio ratio;

  EAVES_FN auto operator()(auto x1, auto y1, auto x2, auto y2, auto u1, auto v1, auto u2,
                           auto v2) const {
    return ratio(Shared{}(x1, x2, u1, u2), Shared{}(y1, y2, v1, v2), Area{}(x1, y1, x2, y2),
                 Area{}(u1, v1, u2, v2));
  }
};

void require_boxes(const Tensor& boxes, std::string_view argument, Site site = EAVES_CALLER) {
  require_floating(boxes, argument, site);
  require(boxes.rank() >= 2 && boxes.size(-1) == 4, argument, "rows of four coordinates",
          boxes.shape(), site);
}

void require_scored(const Tensor& boxes, const Tensor& scores, Site site = EAVES_CALLER) {
  require_boxes(boxes, "boxes", site);
  require(boxes.rank() == 2, "boxes", "two axes", boxes.shape(), site);
  require_floating(scores, "scores", site);
  require_shape(scores, boxes.size(0), "scores", "one for each box", site);
}

struct Kept {
  Tensor indices;  // With room for all.
  Tensor count;
};

// It fills `mask`, if that is given.
Kept suppress(const Launch& launch, const Tensor& boxes, const Tensor& scores, double threshold,
              const Tensor& mask) {
  using tasks::Suppression;
  const std::int64_t total = boxes.size(0);
  const Device device = launch.device();
  Kept kept = {Tensor::empty(total, DType::int64, device), filled(0, 1, DType::int64, device)};
  if (!Launch::computes() || total == 0) return kept;
  const Tensor order =
      sort_indices(scores, 0, {0, total, true, false}, DType::int64, launch.site());
  const Tensor rows = Tensor::empty({10, total}, DType::float64, device);
  const Tensor bits =
      Tensor::empty({Suppression::kChunk + 1, Suppression::kWords + 1}, DType::uint64, device);
  auto* const winners = bits.data<std::uint64_t>();
  Suppression state = {{rows.data<double>(), total},
                       {rows.data<double>() + 5 * total, total},
                       kept.count.data<std::int64_t>(),
                       0,
                       0,
                       threshold,
                       winners + Suppression::kWords};
  run_tasks(launch, tasks::RankBox{table_of(boxes), order.data<std::int64_t>(), state.ranked},
            total, 16);
  const Table flags = table_of(mask.defined() ? unsqueezed(mask, 1) : mask);
  for (; state.first < total; state.first += Suppression::kChunk) {
    state.count = std::min<std::int64_t>(Suppression::kChunk, total - state.first);
    run_tasks(launch, tasks::FindRivals{state}, state.count, state.first + state.count);
    run_tasks(launch,
              tasks::KeepBoxes{state, order.data<std::int64_t>(), kept.indices.data<std::int64_t>(),
                               flags, winners},
              1, 1);
  }
  return kept;
}

}  // namespace

Tensor box_iou(const Tensor& boxes1, const Tensor& boxes2, const BoxIouOptions& options) {
  require_boxes(boxes1, "boxes1");
  require_boxes(boxes2, "boxes2");
  Dims shape = options.aligned ? boxes1.shape() : with_item(boxes1.shape(), boxes1.rank() - 2, 1);
  require(broadcast(shape, boxes2.shape()), "boxes2",
          "boxes that broadcast with " + text(boxes1.shape()), boxes2.shape());
  const Ratio ratio = {choice_of(options.mode, {"iou", "iof"}, "mode") == 1,
                       options.eps > 0 ? options.eps : -math::kInfinity};
  const DType dtype = promote(boxes1.dtype(), boxes2.dtype());
  const auto corners_of = [&](const Tensor& boxes, int gap) {
    const Tensor wide = as_dtype(boxes, compute_type(dtype));
    const Tensor spread = options.aligned ? wide : unsqueezed(wide, boxes.rank() - gap);
    return separated(spread, spread.rank() - 1, {1, 1, 1, 1}, false, "box_iou");
  };
  const Tensors a = corners_of(boxes1, 1);
  const Tensors b = corners_of(boxes2, 2);
  const MapOptions how = {.dtype = dtype, .contiguous = true};
  if (!is_variable(boxes1) && !is_variable(boxes2))
    return map(Iou{ratio}, {a[0], a[1], a[2], a[3], b[0], b[1], b[2], b[3]}, how);
  return map(ratio,
             {map(Shared{}, {a[0], a[2], b[0], b[2]}), map(Shared{}, {a[1], a[3], b[1], b[3]}),
              map(Area{}, {a[0], a[1], a[2], a[3]}), map(Area{}, {b[0], b[1], b[2], b[3]})},
             how);
}
EAVES_OP(box_iou);

Tensor nms(const Tensor& boxes, const Tensor& scores, double iou_threshold,
           const SizeOptions& options) {
  require_scored(boxes, scores);
  const Tensor constants[] = {detach(boxes), detach(scores)};
  const Input inputs[] = {{constants[0], "boxes"}, {constants[1], "scores"}};
  Tensor indices;
  {
    const Sizing sizing({inputs[0], inputs[1]}, options.output_size);
    const Kept kept = suppress(Launch("nms", inputs), *inputs[0], *inputs[1], iou_threshold, {});
    const std::int64_t count = sizing.size(kept.count);
    // Only a size that was given, and that has not been checked yet, can be too large.
    indices = count <= boxes.size(0) ? kept.indices.narrow(0, 0, count) : kept.count.expand(count);
  }
  return arranged(indices);
}
EAVES_OP(nms);

Tensor nms_mask(const Tensor& boxes, const Tensor& scores, double iou_threshold) {
  require_scored(boxes, scores);
  const Tensor constants[] = {detach(boxes), detach(scores)};
  const Input inputs[] = {constants[0], constants[1]};
  Launch launch("nms_mask", inputs);
  Tensor mask = launch.exact_output(0, scores.shape(), 0, DType::boolean);
  const Aside aside;
  suppress(launch, constants[0], constants[1], iou_threshold, mask);
  return mask;
}
EAVES_OP(nms_mask);

}  // namespace eaves
