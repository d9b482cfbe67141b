// The overlap kernel. A block of the output stays in L1 while each tap's terms pass over it, so
// that the terms are read once, in long runs.
#include "platform/cpu/outlet.h"
#include "platform/layout_jobs.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

using Range = OverlapKernel::Range;
using Run = OverlapKernel::Run;
using Side = OverlapKernel::Side;

constexpr std::int64_t kBlockBytes = 16384;

// `rows` runs of `count` terms. Steps in the sums count elements.
template <class T, class S>
void add_terms(T* sums, const char* terms, const Run& rows, const Run& run) {
  constexpr std::int64_t kSize = sizeof(S);
  const std::int64_t count = run.count;
  const std::int64_t step = run.step;
  const std::int64_t stride = run.stride;
  const auto each_row = [&](auto add) EAVES_INLINE {
    for (std::int64_t r = 0; r < rows.count; ++r)
      add(sums + r * rows.step, terms + r * rows.stride);
  };
  const auto term = [](const char* p)
                        EAVES_INLINE { return math::convert<T>(*reinterpret_cast<const S*>(p)); };
  if (step != 1 || stride != kSize) {
    return each_row([=](T* __restrict to, const char* from) EAVES_INLINE {
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < count; ++i) to[i * step] += term(from + i * stride);
    });
  }
  each_row([=](T* __restrict to, const char* from) EAVES_INLINE {
    prefetch_run(from, kPrefetchBytes, std::min<std::int64_t>(count * kSize, kPrefetchBytes));
    for (std::int64_t i = 0; i < count; ++i) to[i] += term(from + i * kSize);
  });
}

template <class T>
auto adder_for(DType dtype) {
  if (dtype == DType::bfloat16) return add_terms<T, BFloat16>;
  if (dtype == DType::float16) return add_terms<T, math::Float16>;
  return dtype == DType::float32 ? add_terms<T, float> : add_terms<T, double>;
}

template <class T>
void add_blocks(const Plan& plan, const Side& across, const Side& down) {
  constexpr std::int64_t kRoom = kBlockBytes / sizeof(T);
  const Operand& in = plan.in[0];
  const Operand& out = plan.out[0];
  const std::int64_t strips = ceil_div(plan.shape[0], kRoom);
  const std::int64_t width = ceil_div(plan.shape[0], strips);
  const std::int64_t bands = ceil_div(plan.shape[1], kRoom / width);
  const std::int64_t height = ceil_div(plan.shape[1], bands);
  const auto add = adder_for<T>(in.dtype);
  const Scatter scatter = scatter_for(out.dtype, plan.compute);

  const auto add_block = [&](T* sums, std::int64_t task) {
    const std::int64_t left = task % strips * width;
    const std::int64_t top = task / strips % bands * height;
    const std::int64_t plane = task / strips / bands;
    const auto start = [&](const Operand& x) {
      return x.data + plane % plan.shape[2] * x.stride[2] + plane / plan.shape[2] * x.stride[3];
    };
    const Range columns = {left, std::min(left + width, plan.shape[0])};
    const Range rows = {top, std::min(top + height, plan.shape[1])};
    const Block block = {rows.end - top, columns.end - left, out.stride[1], out.stride[0]};
    std::fill_n(sums, block.rows * block.columns, T{0});
    const char* const terms = start(in);
    const Range downward = down.outer_range(rows);
    const Range sideways = across.outer_range(columns);
    for (std::int64_t a = downward.first; a < downward.end; ++a) {
      const Range i = down.inner_range(a, rows);
      const std::int64_t y = down.origin(a) + i.first * down.inner.step - top;
      const Run lines = {i.end - i.first, down.inner.step * block.columns, down.inner.stride};
      for (std::int64_t b = sideways.first; b < sideways.end && lines.count > 0; ++b) {
        const Range j = across.inner_range(b, columns);
        if (j.first == j.end) continue;
        const std::int64_t x = across.origin(b) + j.first * across.inner.step - left;
        add(sums + y * block.columns + x,
            terms + a * down.outer.stride + i.first * down.inner.stride + b * across.outer.stride +
                j.first * across.inner.stride,
            lines, {j.end - j.first, across.inner.step, across.inner.stride});
      }
    }
    scatter(start(out) + top * out.stride[1] + left * out.stride[0],
            reinterpret_cast<const char*>(sums), block);
  };
  const std::int64_t terms = across.outer.count * across.inner.count * down.outer.count *
                             down.inner.count * plan.count(2, 4);
  parallel(plan, strips * bands * plan.count(2, 4), terms + plan.count(0, 4),
           [&](std::int64_t first, std::int64_t last) {
             const Scratch sums(kBlockBytes, Scratch::uninitialised);
             for (std::int64_t task = first; task < last; ++task) add_block(sums.get<T>(), task);
           });
}

void overlap_sum(const Plan& plan, const OverlapKernel& job) {
  // The inner runs are the long ones, and across, those that lie closest.
  auto [across, down] = job;
  const bool is_closer = std::abs(across.outer.stride) < std::abs(across.inner.stride);
  if (std::min(across.outer.count, across.inner.count) < 8 ? across.outer.count > across.inner.count
                                                           : is_closer) {
    std::swap(across.outer, across.inner);
  }
  if (down.outer.count > down.inner.count) std::swap(down.outer, down.inner);
  plan.compute == DType::float64 ? add_blocks<double>(plan, across, down)
                                 : add_blocks<float>(plan, across, down);
}

const Register<OverlapKernel, overlap_sum> registered;

}  // namespace
}  // namespace eaves::cpu
