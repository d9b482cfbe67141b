// The CUDA platform, as operator files see it when they are compiled into its module.
#pragma once

#include "platform/cuda/each_index.h"
#include "platform/cuda/map.h"
#include "platform/cuda/row.h"

namespace eaves {

template <class Tag>
struct Implementation {};

template <class F, int N>
struct Implementation<MapKernel<F, N>> {
  static void run(const Plan& plan, const void* functor) {
    for (const Plan* part = &plan; part != nullptr; part = part->next) {
      Plan own = *part;
      own.device = plan.device;
      own.stream = plan.stream;
      cuda::run_map<F, N>(own, *static_cast<const F*>(functor));
    }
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
    cuda::launch(cuda::index_kernel<F, N>, plan, plan.count(0, plan.rank),
                 *static_cast<const F*>(functor));
  }
};

}  // namespace eaves
