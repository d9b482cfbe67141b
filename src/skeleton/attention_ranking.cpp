#include <algorithm>

#include "platform/attention/ranking.h"
#include "skeleton/attention_layout.h"
#include "skeleton/planning.h"

namespace eaves::attention {
namespace {

using std::int64_t;

void cut_by_tokens(tiles::attention::Geometry& job, Device device) {
  const int64_t rows = std::max<int64_t>(is_host(device) ? 96 : 32, round_up(job.group, 8));
  job.unit = std::clamp<int64_t>(job.queries.size, 1, rows / job.group);
  cut(job, rows, is_host(device) ? 256 : 64);
}

// The host can see that sequences are shorter than they might be.
int64_t longest_keys(const tiles::attention::Geometry& job, Device device) {
  if (!is_host(device)) return job.keys.size;
  int64_t longest = 0;
  for (int64_t s = 0; s < job.batch.count(); ++s) longest = std::max(longest, job.keys.of(s).count);
  return longest;
}

}  // namespace

Tensors index_keys(const Call& call, const std::vector<Scored>& results,
                   const std::function<void(const Tensor&, const Tensors&)>& reduce) {
  return launch_named(call.site, arguments_of(call), [&](Launch& launch, const Tensors& in) {
    const Dims queries = batch_shape(in[kQ], 2);
    const int axis = queries.size() - 1;
    Tensors out;
    for (const auto [columns, dtype] : results) {
      out.push_back(launch.exact_output(static_cast<int>(out.size()),
                                        inserted(queries, axis + 1, columns),
                                        contiguous_order(axis + 2), dtype));
    }
    if (!Launch::computes()) return out;
    const Aside aside;
    tiles::attention::IndexerKernel job = {};
    const Layout layout(job, call, launch.device());
    cut_by_tokens(job, launch.device());
    job.weights = layout.heads(in[kWeights]);
    job.width = longest_keys(job, launch.device());
    if (job.work.tasks > 0) {
      job.splits = std::max<int64_t>(
          std::min((is_host(launch.device()) ? 16 : 1024) / job.work.tasks, job.width / 256), 1);
    }
    job.work.tasks *= job.splits;
    const int64_t row = count_of(with_item(queries, axis, job.width + 1)) + 1;
    const int64_t step = job.unit * (working_set(launch.device()) / (row * job.unit) + 8);
    for (int64_t i = 0; i < ceil_div(queries[axis], step); ++i) {
      job.window = tiles::Range{0, queries[axis]}.piece(i, step);
      const Tensor scores =
          Tensor::empty(inserted(with_item(queries, axis, job.window.count), axis + 1, job.width),
                        job.work.compute, launch.device());
      assign(scores, -math::kInfinity);
      job.scores = scores.data();
      run_tiles(launch, job);
      Tensors parts;
      for (const Tensor& y : out)
        parts.push_back(y.narrow(axis, job.window.first, job.window.count));
      reduce(scores, parts);
    }
    return out;
  });
}

int64_t candidates_of(const Call& call, int64_t size) {
  return ceil_div(key_room(call) * call.sight.stride + call.sight.extent - 1, size);
}

Tensor rank_blocks(const Call& call, int64_t size, int64_t count) {
  return launch_named(call.site, arguments_of(call), [&](Launch& launch, const Tensors& in) {
    const Dims queries = batch_shape(in[kQ], 2);
    const Dims shape =
        inserted(inserted(queries, queries.size(), count), queries.size(), in[kK].size(-2));
    const Tensor chosen =
        launch.exact_output(0, shape, contiguous_order(shape.size()), DType::int64);
    if (!Launch::computes() || chosen.numel() == 0) return Tensors{chosen};
    tiles::attention::BlockRankKernel job = {};
    const Layout layout(job, call, launch.device());
    cut_by_tokens(job, launch.device());
    if (job.work.tasks == 0) assign(chosen, -1);
    const Tensor selection = resident(in[kSelection], launch.device());
    job.size = size;
    job.candidates = candidates_of(call, size);
    job.count = count;
    job.selection = layout.heads(selection);
    job.chosen = layout.heads(chosen);
    run_tiles(launch, job);
    return Tensors{chosen};
  })[0];
}

}  // namespace eaves::attention
