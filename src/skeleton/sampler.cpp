#include "skeleton/sampler.h"

#include <algorithm>

#include "core/layout.h"
#include "core/promotion.h"
#include "platform/optional_jobs.h"
#include "skeleton/basic.h"
#include "skeleton/host.h"
#include "skeleton/reduce.h"
#include "skeleton/task.h"

namespace eaves {
namespace {

using Job = SamplerKernel;

tasks::Ruler ruler_for(std::int64_t size, int column, Sampler::Units units) {
  const auto extent = static_cast<double>(size);
  if (units == Sampler::pixels) return {extent, 1, 0, 0, column};
  const double mirror = units == Sampler::edges ? -0.5 : 0;
  return {extent, (extent - 1) / 2 - mirror, (extent - 1) / 2, mirror, column};
}

// One call. Its inputs are x, with its pixels on one axis, the coordinates and the weights.
struct Reader {
  Sampler how;
  Dims sides;
  Site site;

  tasks::Samples samples_of(const Tensors& in) const {
    const bool has_frames = how.frames.defined();
    tasks::Samples all = {};
    all.filter = how.filter;
    all.border = how.border;
    all.axes = sides.size();
    for (int i = 0; i < all.axes; ++i) {
      const int outer = all.axes - 1 - i;
      all.rulers[i] = ruler_for(sides[outer], how.innermost_first ? i : outer, how.units);
    }
    all.images = in[0].size(0);
    all.channels = in[0].size(1);
    all.pixels = in[0].size(2);
    all.runs = (has_frames ? how.frames : in[1]).size(0);
    all.points = has_frames ? how.cells[0] * how.cells[1] : in[1].size(1) / how.repeats;
    all.repeats = how.repeats;
    all.owners = static_cast<const std::int64_t*>(how.owners.data());
    all.coordinates = stack_of<1>(in[1]);
    all.weights = table_of(in[2]);
    all.frames = static_cast<const tasks::Frame*>(how.frames.data());
    all.frame_width = has_frames ? how.cells[1] : 1;
    return all;
  }

  Dims result_shape(const Tensors& in) const {
    const tasks::Samples all = samples_of(in);
    return {all.runs, all.channels, all.points};
  }

  DType wide() const { return compute_type(how.dtype); }

  bool suits_kernel(const Tensor& x) const {
    return wide() == DType::float32 && x.size(2) < INT32_MAX &&
           has_kernel(typeid(Job), x.device().kind);
  }

  std::int64_t cost() const {
    return (32 * how.repeats) << static_cast<int>(how.filter) * sides.size();
  }

  Tensor read(const Launch& launch, const Tensor& y, const Tensor& x,
              const tasks::Samples& all) const {
    if (!Launch::computes() || y.numel() == 0) return y;
    if (suits_kernel(x)) {
      run_dense(launch, Job{all, Job::read, stack_of<1>(x), stack_of<1>(y), {}});
    } else {
      run_tasks(launch, tasks::ReadPoint{all, stack_of<1>(x), stack_of<1>(y)}, y.numel(), cost());
    }
    return y;
  }

  Tensors forward(Launch& launch, const Tensors& in) const {
    const Tensor y = launch.exact_output(0, result_shape(in), contiguous_order(3), how.dtype);
    return {read(launch, y, in[0], samples_of(in))};
  }

  Jvp along(const Tensors& in, const Tensors& moves, bool values) const {
    const Input inputs[] = {in[0]};
    const Launch launch(site, inputs);
    const auto fresh = [&](DType dtype) {
      return Tensor::empty(result_shape(in), dtype, in[0].device());
    };
    const tasks::Samples still = samples_of(in);
    const Tensor y = values ? read(launch, fresh(how.dtype), in[0], still) : Tensor();
    if (!moves[1].defined() && !moves[2].defined())
      return {{y}, {read(launch, fresh(how.dtype), moves[0], still)}};
    tasks::Samples moving = still;
    moving.moves = stack_of<1>(moves[1]);
    moving.weight_moves = table_of(moves[2]);
    const Tensor change = fresh(how.dtype);
    if (!moves[0].defined()) return {{y}, {read(launch, change, in[0], moving)}};
    const Aside aside;
    const Tensor first = read(launch, fresh(wide()), moves[0], still);
    const Tensor second = read(launch, fresh(wide()), in[0], moving);
    into(change, [&] { return plus(first, second); });
    return {{y}, {change}};
  }

  void spread(const Launch& launch, const Tensor& target, const Tensor& grad,
              const tasks::Samples& all) const {
    if (grad.numel() == 0) return assign(target, 0);
    if (suits_kernel(target))
      return run_dense(launch, Job{all, Job::spread, stack_of<1>(target), stack_of<1>(grad), {}});
    // A GPU needs more tasks than there are planes.
    const Device device = target.device();
    const std::int64_t most =
        is_host(device) ? 1 : std::max<std::int64_t>(working_set(device) / target.numel(), 1);
    const std::int64_t length = all.points * (all.owners != nullptr ? all.runs : 1);
    const Spans slices = {length, std::max<std::int64_t>(ceil_div(length, most), 64)};
    const Dims shape = {all.images, all.pixels, all.channels};
    const Tensor sums = Tensor::empty(inserted(shape, 0, slices.count()), DType::float64, device);
    assign(sums, 0);
    run_tasks(launch, tasks::SpreadPlane{all, stack_of<1>(grad), slices, sums.data<double>()},
              sums.numel() / all.pixels, slices.span * cost());
    assign(target, transposed(sum_to(sums, shape, DType::float64)));
  }

  // [axes + 1, runs, samples]
  Tensor slopes(const Launch& launch, const Tensor& x, const Tensor& grad,
                const tasks::Samples& all) const {
    const Dims shape = {all.axes + 1, all.runs, all.points * all.repeats};
    if (grad.numel() == 0) return filled(0, shape, wide(), x.device());
    const std::int64_t blocks = suits_kernel(x) ? (all.channels - 1) / Job::kBlock + 1 : 1;
    const std::int64_t count = shape[1] * shape[2];
    const Tensor parts = Tensor::empty({blocks, shape[0], count}, wide(), x.device());
    const Stack<1> stacks[] = {stack_of<1>(x), stack_of<1>(grad), stack_of<1>(parts)};
    if (suits_kernel(x)) {
      run_dense(launch, Job{all, Job::slope, stacks[0], stacks[1], stacks[2]});
    } else {
      run_tasks(launch, tasks::SlopeSample{all, stacks[0], stacks[1], stacks[2]}, count,
                all.channels * cost());
    }
    return sum_to(parts, {shape[0], count}, wide()).view(shape);
  }

  Tensors back(const Tensors& in, const Tensors& grads, unsigned wanted) const {
    const Input inputs[] = {in[0], grads[0]};
    const Launch launch(site, inputs);
    Tensors out(3);
    for (int i = 0; i < 3; ++i) {
      if (has(wanted, i)) out[i] = empty_like(in[i], in[i].dtype(), in[i].device());
    }
    if (!Launch::computes()) return out;
    const Aside aside;
    const tasks::Samples all = samples_of(in);
    if (has(wanted, 0)) spread(launch, out[0], grads[0], all);
    if (wanted == 1) return out;
    const Tensor found = slopes(launch, in[0], grads[0], all);
    if (has(wanted, 1)) assign(out[1], found.narrow(0, 0, all.axes).permute({1, 2, 0}));
    if (has(wanted, 2)) assign(out[2], found.narrow(0, all.axes, 1).view(in[2].shape()));
    return out;
  }
};

}  // namespace

Tensor sample(const Named& x, const Named& coordinates, const Named& weights, const Sampler& how,
              Site site) {
  const Dims& shape = x.x.shape();
  const Reader reader = {how, Dims(std::span(shape.begin() + 2, shape.end())), site};
  const Tensor flat = reshape(x.x, {shape[0], shape[1], count_of(reader.sides)});
  return launch_named(
      site, {{flat, x.name}, coordinates, weights}, std::bind_front(&Reader::forward, &reader),
      {{std::bind_front(&Reader::along, reader), std::bind_front(&Reader::back, reader)}, 7})[0];
}

}  // namespace eaves
