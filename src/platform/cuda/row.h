// The CUDA row kernel: a warp takes a row, and each lane every 32nd element.
#pragma once

#include "math/row.h"
#include "platform/cuda/device.h"
#include "platform/traits.h"

namespace eaves::cuda {

template <class V>
class RowPass {
 public:
  EAVES_FN RowPass(std::int64_t length, int lane) : length_(length), lane_(lane) {}

  __device__ V share() const { return 1.0 / static_cast<double>(length_); }

  /// Whether any sum was too large for float32 to go on with. All lanes agree.
  __device__ bool overflowed() const { return !(magnitude_ < kOverflowRisk); }

  template <math::Row R>
  __device__ auto sum(const R& x) {
    using N = decltype(x.at(0));
    const auto plus = [](V a, V b) { return a + b; };
    const N zero = componentwise([](V) { return V(0); }, N{});
    // Blocks are added with Kahan's compensation.
    N total = zero;
    N block = zero;
    for (std::int64_t i = lane_, count = 1; i < length_; i += kWarp, ++count) {
      block = componentwise(plus, block, x.at(i));
      if (count % 64 != 0 || !std::is_same_v<V, Single<float>>) continue;
      const N next = componentwise(plus, total, block);
      block = componentwise([](V b, V n, V t) { return b - (n - t); }, block, next, total);
      total = next;
    }
    return componentwise(
        [&](V t, V b) {
          const V all = fold_warp(t + b, plus);
          magnitude_ = magnitude_ + abs(all);
          return all;
        },
        total, block);
  }

  template <math::Row R>
  __device__ V peak(const R& x) const {
    const auto larger = [](V a, V b) { return at_least(a, b); };
    V top = -math::kInfinity;
    for (std::int64_t i = lane_; i < length_; i += kWarp) top = larger(top, x.at(i));
    return fold_warp(top, larger);
  }

  /// Computing a row again costs less here than storing it.
  template <math::Row R>
  __device__ auto keep(const R& x) {
    return math::pack(x, sum(x));
  }

 private:
  std::int64_t length_;
  int lane_;
  V magnitude_ = 0;
};

template <class V>
struct Stored {
  static constexpr bool kIsRow = true;

  RowPass<V>* owner;
  const Job* job;
  int input;
  std::int64_t offset;

  __device__ RowPass<V>& pass() const { return *owner; }
  __device__ V at(std::int64_t i) const {
    return load<V>(*job, input, offset + i * job->plan.in[input].stride[0]);
  }
};

/// Does one row, unless its sums overflow float32. A lane adds only to its own partial sums, in
/// order, so their bits never change. `first` starts them.
template <class V, class F, int N, int Outputs>
__device__ bool run_row(const Job& job, const F& f, const Offsets<N, Outputs>& at, int lane,
                        bool first) {
  const Plan& plan = job.plan;
  RowPass<V> pass(plan.shape[0], lane);
  const auto results = math::with_indices<N>([&](auto... i) {
    return as_pack(f(Stored<V>{&pass, &job, i, at.in[i]}...));
  });
  if (std::is_same_v<V, Single<float>> && kMayOverflowOf<F> && pass.overflowed()) return false;
  constexpr unsigned kNumbers = math::kNumbersIn<std::remove_const_t<decltype(results)>>;
  for (std::int64_t i = lane; i < plan.shape[0]; i += kWarp) {
    // All results are computed before any is stored, since an output may be an input.
    const auto values = math::with_indices<Outputs>(
        [&](auto... k) { return math::pack(V(element(item(results, k), i))...); });
    math::unrolled<Outputs>([&](auto k) {
      const Operand& y = plan.out[k];
      if (y.data == nullptr || (((kNumbers >> k) & 1U) != 0 && i != 0)) return;
      const std::int64_t offset = at.out[k] + i * y.stride[0];
      if (((plan.summed >> k) & 1U) != 0 && !first) {
        store_any(y.data + offset, y.dtype,
                  load_any<double>(y.data + offset, y.dtype) + item(values, k).raw);
      } else {
        store(y, offset, item(values, k));
      }
    });
  }
  return true;
}

// A task is `chunk` of the rows that share parameters.
template <class F, int N>
__global__ void __launch_bounds__(kBlock)
    row_kernel(const __grid_constant__ Job job, F f, std::int64_t chunk) {
  constexpr int kOutputs = math::RowResults<F, N>::kSize;
  const Plan& plan = job.plan;
  const std::int64_t shared = plan.folded_count();
  const std::int64_t chunks = (shared + chunk - 1) / chunk;
  for_each_task(plan.outer_count() * chunks, kWarp, [&](std::int64_t task, int lane) {
    const std::int64_t first = task % chunks * chunk;
    for (std::int64_t row = first; row < shared && row < first + chunk; ++row) {
      Offsets<N, kOutputs> at;
      at.move(plan, 1, plan.rank, task / chunks * shared + row);
      for (int k = 0; k < kOutputs; ++k) {
        if ((plan.summed >> k) & 1U) at.out[k] += task % chunks * plan.chunk_stride;
      }
      if (plan.compute != DType::float32 ||
          !run_row<Single<float>>(job, f, at, lane, row == first)) {
        run_row<Single<double>>(job, f, at, lane, row == first);
      }
    }
  });
}

template <class F, int N>
void run_rows(const Plan& plan, const F& f) {
  const std::int64_t chunk = plan.summed != 0 ? plan.chunk_rows : 1;
  const std::int64_t tasks = plan.outer_count() * ((plan.folded_count() + chunk - 1) / chunk);
  launch(row_kernel<F, N>, plan, tasks * kWarp, f, chunk);
}

}  // namespace eaves::cuda
