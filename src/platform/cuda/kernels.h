// The CUDA platform, as operator files see it when they are compiled into its module.
#pragma once

#include "platform/cuda/each_index.h"
#include "platform/cuda/map_list.h"
#include "platform/cuda/row.h"

namespace eaves {

template <class Tag>
struct Implementation {};

template <class F, int N>
struct Implementation<MapKernel<F, N>> {
  static void run(const Plan& plan, const void* functor) {
    if constexpr (kListedOf<F>) {
      if (plan.next != nullptr)
        return cuda::run_map_list<F, N>(plan, *static_cast<const F*>(functor));
    }
    cuda::run_map<F, N>(plan, *static_cast<const F*>(functor));
  }
};

template <class F, int N>
struct Implementation<MapListKernel<F, N>> {
  static void run(const Plan& plan, const void* functor) {
    cuda::run_map_list<F, N>(plan, *static_cast<const F*>(functor));
  }
};

template <class F, int N>
struct Implementation<RowKernel<F, N>> {
  static void run(const Plan& plan, const void* functor) {
    cuda::run_rows<F, N>(plan, *static_cast<const F*>(functor));
  }
};

template <class F, int N>
struct Implementation<IndexKernel<F, N>> {
  static void run(const Plan& plan, const void* functor) {
    cuda::run_each_index<F, N>(plan, *static_cast<const F*>(functor));
  }
};

}  // namespace eaves
