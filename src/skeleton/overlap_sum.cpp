#include "skeleton/overlap_sum.h"

#include <algorithm>
#include <cstdlib>

#include "core/promotion.h"
#include "platform/layout_jobs.h"
#include "skeleton/basic.h"
#include "skeleton/pieces.h"
#include "skeleton/planning.h"

namespace eaves {
namespace {

constexpr int kDown = 2;
constexpr int kAcross = 3;
constexpr std::int64_t kMostFloatTerms = 64;

// The taps are on `axis`, and the windows two axes on.
OverlapKernel::Side side_of(const Tensor& terms, int axis, const Sliding& sliding) {
  const auto run = [&](int i, std::int64_t step) -> OverlapKernel::Run {
    return {terms.size(i), terms.size(i) > 1 ? step : 1,
            terms.strides()[i] * size_of(terms.dtype())};
  };
  return {run(axis, sliding.dilation), run(axis + 2, sliding.stride), sliding.before};
}

bool covers_once(const OverlapKernel::Side& side, std::int64_t size) {
  const auto& [taps, windows, before] = side;
  return before == 0 && taps.step == 1 && (windows.count == 1 || windows.step == taps.count) &&
         taps.count * windows.count == size;
}

std::int64_t most_terms(const OverlapKernel::Side& side) {
  const auto& [taps, windows, before] = side;
  return std::min({taps.count, windows.count, (taps.count - 1) * taps.step / windows.step + 1});
}

bool is_scattered(const OverlapKernel::Run& run) {
  return run.count == 1 || std::abs(run.stride) >= 64;
}

}  // namespace

Tensor overlap_sum(const Tensor& terms, const Sliding& down, const Sliding& across,
                   const Dims& order, Site site) {
  const Input inputs[] = {terms};
  Launch launch(site, inputs);
  const Dims shape = {terms.size(0), terms.size(1), down.size, across.size};
  Tensor result = launch.exact_output(0, shape, order, terms.dtype());
  if (!Launch::computes() || result.numel() == 0) return result;
  if (terms.numel() == 0) return assign(result, 0), result;
  const auto job_for = [&](const Tensor& x) {
    return OverlapKernel{side_of(x, kAcross, across), side_of(x, kDown, down)};
  };
  OverlapKernel job = job_for(terms);
  if (covers_once(job.down, down.size) && covers_once(job.across, across.size)) {
    const Tensor moved = terms.permute({0, 1, 4, 2, 5, 3});
    write_whole(launch, moved, result.view(moved.shape()));
    return result;
  }
  const Aside aside;
  const bool copies = is_scattered(job.across.outer) && is_scattered(job.across.inner) &&
                      job.across.outer.count * job.across.inner.count > 1;
  const Tensor source = copies ? arranged(terms, {}, site) : terms;
  job = job_for(source);

  Plan plan;
  plan.rank = 4;
  plan.inputs = plan.outputs = 1;
  const bool is_long = most_terms(job.down) * most_terms(job.across) > kMostFloatTerms;
  plan.compute = is_long ? DType::float64 : compute_type(terms.dtype());
  const Operand in = plan.in[0] = operand_of(source);
  const Operand out = plan.out[0] = operand_of(result);
  for (int a = 0; a < 4; ++a) {
    plan.shape[a] = shape[3 - a];
    plan.in[0].stride[a] = a < 2 ? 0 : in.stride[3 - a];
    plan.out[0].stride[a] = out.stride[3 - a];
  }
  launch.run(plan, job);
  return result;
}

}  // namespace eaves
