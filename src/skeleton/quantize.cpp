#include "skeleton/quantize.h"

#include <algorithm>
#include <numeric>

#include "skeleton/index_lists.h"
#include "skeleton/planning.h"
#include "skeleton/reduce.h"

namespace eaves {
namespace {

using std::int64_t;
using tiles::QuantizeKernel;
using tiles::Stage;

// Takes batch axes into the rows where every array allows it, so that tiles have more of those.
void fold_batch(QuantizeKernel& job) {
  std::vector<tiles::Array*> arrays = {&job.source.values};
  for (tiles::Steps* steps : {&job.source.steps, &job.steps}) {
    for (tiles::Step& step : std::span(steps->step, steps->count)) {
      if (step.block[1] > 1) return;
      arrays.push_back(&step.values);
    }
  }
  for (Stage& stage : std::span(job.stage, job.stages)) {
    if (stage.block[1] > 1) return;
    arrays.insert(arrays.end(), {&stage.codes.values, &stage.scales, &stage.zeros});
  }
  const auto continues = [&](const tiles::Array* x) {
    return job.rows == 1 || job.batch.size[0] == 1 || x->stride[2] == x->stride[1] * job.rows;
  };
  while (job.batch.rank > 0 && std::ranges::all_of(arrays, continues)) {
    for (tiles::Array* x : arrays)
      std::shift_left(x->stride + (job.rows == 1 ? 1 : 2), std::end(x->stride), 1);
    job.rows *= job.batch.size[0];
    std::shift_left(job.batch.size, std::end(job.batch.size), 1);
    --job.batch.rank;
  }
}

void run(const Launch& launch, QuantizeKernel job) {
  if (!job.groups) fold_batch(job);
  int64_t unit = 2;
  job.band = 1;
  for (const Stage& stage : std::span(job.stage, job.stages)) {
    if (stage.rule == Stage::plain) continue;
    unit = std::lcm(unit, stage.block[0]);
    job.band = std::max(job.band, stage.block[1]);
  }
  // Three or four such tiles fill a CPU's L1 cache.
  const int64_t size = is_host(launch.device()) ? 2048 : 4096;
  job.width =
      std::clamp<int64_t>(job.columns, 1, round_up(std::max<int64_t>(size / job.band, 128), unit));
  if (job.band == 1)
    job.band =
        std::clamp<int64_t>(job.rows, 1, std::max<int64_t>(size / round_up(job.width, 16), 1));
  job.work.tasks = job.bands() * ceil_div(job.columns, job.width);
  job.work.cost = job.batch.count() * job.rows * job.columns;
  run_tiles(launch, job);
}

// The highest value and minus the lowest.
Tensor ends_of(const Launch& launch, QuantizeKernel job, const Dims& shape) {
  const int64_t block = 2048;
  const Dims each = with_item(shape, shape.size() - 1, ceil_div(job.columns, block));
  const Tensor both = Tensor::empty({2, count_of(each)}, DType::float32, launch.device());
  assign(both, -math::kInfinity);
  job.stage[0] = {.rule = Stage::measure,
                  .block = {block, 1},
                  .scales = array_of(both.narrow(0, 0, 1).view(each)),
                  .zeros = array_of(both.narrow(0, 1, 1).view(each))};
  run(launch, job);
  return reduce(both, {Fold::max, 2, false, DType::float32}).values;
}

}  // namespace

Tensors quantize_tiles(const Quantizing& how, Site site) {
  Arguments arguments;
  how.source.list(arguments);
  how.terms.list(arguments);
  arguments.push_back({how.offsets, "offsets"});
  return launch_named(site, arguments, [&](Launch& launch, const Tensors&) {
    Dims shape = how.source.shape();
    const int last = shape.size() - 1;
    if (how.gate.is_on) shape[last] /= 2;
    QuantizeKernel job = {.work = {.compute = how.compute},
                          .source = how.source.coded(),
                          .gate = how.gate,
                          .steps = how.terms.steps(),
                          .stages = static_cast<int>(how.results.size()),
                          .batch = batch_of(batch_shape(how.source.values, 2)),
                          .rows = shape[last - 1],
                          .columns = shape[last]};
    const bool is_grouped = how.offsets.defined();
    Tensors out;
    Tensors grids;
    const auto output = [&](const Dims& sizes, DType dtype) {
      return out.emplace_back(launch.exact_output(static_cast<int>(out.size()), sizes,
                                                  contiguous_order(sizes.size()), dtype));
    };
    for (const bool keeps_codes : {true, false}) {
      for (int k = 0; k < job.stages; ++k) {
        const Quantizing::Result& result = how.results[k];
        if (result.keeps_codes != keeps_codes) continue;
        const auto [dtype, packing] = result.code;
        Stage& stage = job.stage[k] = result.stage;
        stage.codes.values.dtype = dtype;
        if (keeps_codes) {
          const int64_t stored = job.columns / (is_paired(packing) ? 2 : 1);
          stage.codes.values = array_of(output(with_item(shape, last, stored), dtype), packing);
        }
        if (stage.rule == Stage::plain) continue;
        const auto [rows, columns] = result.block;
        stage.block[0] =
            result.is_whole_tensor
                ? 256
                : std::clamp<int64_t>(job.columns, 1, columns == 0 ? INT64_MAX : columns);
        stage.block[1] = is_grouped ? rows : std::clamp<int64_t>(job.rows, 1, rows);
        Dims sizes =
            with_item(shape, last, columns == 0 ? 1 : ceil_div(job.columns, stage.block[0]));
        sizes[last - 1] = is_grouped && rows > 1 ? job.rows / rows + how.offsets.numel()
                                                 : ceil_div(job.rows, stage.block[1]);
        if (result.is_whole_tensor) sizes = {};
        const bool is_power = stage.rule == Stage::power_down || stage.rule == Stage::power_up;
        stage.scales =
            array_of(grids.emplace_back(output(sizes, is_power ? DType::uint8 : DType::float32)));
        if (stage.rule == Stage::asymmetric)
          stage.zeros = array_of(grids.emplace_back(output(sizes, DType::float32)));
      }
    }
    if (!Launch::computes()) return out;
    const Aside aside;
    Tensor bounds;
    if (is_grouped) {
      bounds = group_bounds(how.offsets, how.counts, job.rows, "offsets", site);
      job.groups = {bounds.data<int64_t>(), bounds.numel() - 1};
      job.batch = batch_of(bounds.numel() - 1);
    }
    if (is_grouped || count_of(shape) == 0) {
      for (const Tensor& x : grids) assign(x, 0);
    }
    if (count_of(shape) == 0) return out;
    const Tensor ends = how.results[0].is_whole_tensor ? ends_of(launch, job, shape) : Tensor();
    job.stage[0].ends = static_cast<const float*>(ends.data());
    return run(launch, job), out;
  });
}

}  // namespace eaves
