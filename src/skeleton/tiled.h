// What the skeletons of tile jobs share: see platform/tiles/tile.h.
#pragma once

#include "core/layout.h"
#include "core/promotion.h"
#include "core/variable.h"
#include "platform/tiles/tile.h"
#include "skeleton/basic.h"
#include "skeleton/dense.h"
#include "skeleton/host.h"
#include "skeleton/named.h"

namespace eaves {

/// Without data for a tensor that is left out.
tiles::Array array_of(const Tensor& x, tiles::Packing packing = tiles::Packing::none);

tiles::Batch batch_of(const Dims& shape);

template <class Job>
void run_tiles(const Launch& launch, const Job& job) {
  if (Launch::computes() && job.work.tasks > 0) run_dense(launch, job);
}

}  // namespace eaves
