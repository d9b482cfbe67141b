// The CPU platform, as operator files see it when they are compiled into a module.
#pragma once

#include "platform/cpu/map.h"
#include "platform/cpu/parallel.h"
#include "platform/cpu/row.h"
#include "platform/elements.h"

namespace eaves {

template <class Tag>
struct Implementation {};

template <class F, int N>
struct Implementation<MapKernel<F, N>> {
  static void run(const Plan& plan, const void* functor) {
    static constexpr cpu::MapLoops kLoops = cpu::map_loops<F, N>();
    cpu::run_map(plan, kLoops, functor);
  }
};

template <class F, int N>
struct Implementation<MapListKernel<F, N>> : Implementation<MapKernel<F, N>> {};

template <class F, int N>
struct Implementation<RowKernel<F, N>> {
  static void run(const Plan& plan, const void* functor) {
    cpu::run_rows(plan, cpu::row_loops<F, N>(*static_cast<const F*>(functor)), functor);
  }
};

template <class F, int N>
struct Implementation<IndexKernel<F, N>> {
  static void run(const Plan& plan, const void* functor) {
    constexpr std::int64_t kCost = 32;  // Of an element, beside one of a map.
    const std::int64_t count = plan.count(0, plan.rank);
    cpu::parallel(plan, count, kCost * count, [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t i = first; i < last; ++i)
        compute_element<F, N>(plan, *static_cast<const F*>(functor), i);
    });
  }
};

}  // namespace eaves
