// The CPU platform, as operator files see it when they are compiled into a module.
#pragma once

#include "platform/cpu/map.h"
#include "platform/cpu/row.h"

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
struct Implementation<RowKernel<F, N>> {
  static void run(const Plan& plan, const void* functor) {
    cpu::run_rows(plan, cpu::row_loops<F, N>(*static_cast<const F*>(functor)), functor);
  }
};

}  // namespace eaves
