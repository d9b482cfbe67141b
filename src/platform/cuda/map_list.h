// The map kernel for lists. All dense float32 work goes in one launch, whose arguments list it.
#pragma once

#include "platform/cuda/listed.h"
#include "platform/cuda/map.h"

namespace eaves::cuda {

template <int Slots>
struct MapList {
  struct Entry {
    Address data[Slots];
    std::int64_t count;
    std::uint32_t end_block;
    DType dtype[Slots];
    Access access[Slots];
    std::uint8_t size[Slots];
  };

  static constexpr int kCapacity =
      static_cast<int>(std::min<std::size_t>(kMostArgumentBytes / sizeof(Entry), 256));

  /// False if the plan is not one for this kernel.
  bool add(const Plan& plan) {
    if (plan.compute != DType::float32 || plan.count(1, plan.rank) != 1) return false;
    const Layout layout = lay_out_as<Fine>(plan);
    Entry& entry = entries[count];
    for (int i = 0; i < Slots; ++i) {
      const Format& format = layout.ports[i].format;
      const bool is_dense = format.step == size_of(format.dtype);
      if (format.access > Access::single && !is_dense && plan.shape[0] > 1) return false;
      entry.data[i] = layout.ports[i].data;
      entry.dtype[i] = format.dtype;
      entry.access[i] = format.access;
      entry.size[i] = static_cast<std::uint8_t>(is_dense ? format.step : 0);
    }
    const std::int64_t end = blocks() + ceil_div(layout.space.positions, kBlock);
    if (end > INT32_MAX) return false;
    entry.count = plan.shape[0];
    entry.end_block = static_cast<std::uint32_t>(end);
    ++count;
    return true;
  }

  std::int64_t blocks() const { return count == 0 ? 0 : entries[count - 1].end_block; }

  int count;
  Entry entries[kCapacity];
};

template <class F, int N, int K>
EAVES_KERNEL(kBlock)
map_list_kernel(const __grid_constant__ MapList<N + K> list, const __grid_constant__ F f) {
  const Listed mine = find_block(list.entries, list.count, blockIdx.x);
  const auto& entry = list.entries[mine.entry];
  const std::int64_t first = (mine.block * kBlock + threadIdx.x) * kRun<Fine>;
  if (first >= entry.count) return;
  const int count =
      entry.count - first < kRun<Fine> ? static_cast<int>(entry.count - first) : kRun<Fine>;
  const auto format = [&](int i) { return Format{entry.size[i], entry.dtype[i], entry.access[i]}; };
  const auto address = [&](int i) { return entry.data[i] + first * entry.size[i]; };
  Run<Fine> runs[N];
  Values<Fine> x[N];
  Values<Fine> y[K];
  EAVES_UNROLL
  for (int i = 0; i < N; ++i) runs[i] = Run<Fine>::load(format(i), address(i), count);
  EAVES_UNROLL
  for (int i = 0; i < N; ++i) x[i] = runs[i].values(format(i));
  apply(f, x, y);
  EAVES_UNROLL
  for (int k = 0; k < K; ++k) Run<Fine>::store(format(N + k), address(N + k), count, y[k]);
}

template <class F, int N>
void run_map_list(const Plan& first, const F& f) {
  if (first.summed != 0) return run_map<F, N>(first, f);
  constexpr int kOutputs = kResults<F, N>;
  using List = MapList<N + kOutputs>;
  const auto list = std::make_unique<List>();
  for (const Plan* plan = &first; plan != nullptr; plan = plan->next) {
    if (!list->add(*plan)) {
      Plan alone = *plan;
      alone.device = first.device;
      alone.stream = first.stream;
      run_map<F, N>(alone, f);
    }
    if (list->count == List::kCapacity || (list->count > 0 && plan->next == nullptr)) {
      launch(first, map_list_kernel<F, N, kOutputs>, {list->blocks()}, *list, f);
      list->count = 0;
    }
  }
}

}  // namespace eaves::cuda
