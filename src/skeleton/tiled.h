// What the skeletons of tile jobs share: see platform/tiles/tile.h.
#pragma once

#include "core/layout.h"
#include "core/promotion.h"
#include "core/variable.h"
#include "platform/tiles/tile.h"
#include "skeleton/basic.h"
#include "skeleton/dense.h"
#include "skeleton/host.h"

namespace eaves {

/// Without data for a tensor that is left out.
tiles::Array array_of(const Tensor& x, tiles::Packing packing = tiles::Packing::none);

tiles::Batch batch_of(const Dims& shape);

template <class Job>
void run_tiles(const Launch& launch, const Job& job) {
  if (Launch::computes() && job.work.tasks > 0) run_dense(launch, job);
}

/// A number, or a single value on the host, as a tensor on `device`. Anything else is left as it
/// is.
Tensor resident(const Tensor& x, Device device);

/// An argument, which may be left out.
struct Named {
  Tensor x;
  const char* name = "";
};

using Arguments = std::vector<Named>;

struct NamedRules : Rules {
  unsigned varied = 0;  ///< The arguments that have derivatives. Asking for another's is an error.
};

/// One launch. `forward` and the rules get the arguments in order. They may be float8.
Tensors launch_named(Site site, const Arguments& arguments,
                     const std::function<Tensors(Launch&, const Tensors&)>& forward,
                     const NamedRules& rules = {});

/// The same for an operator that changes `targets`, which must lie apart from all else.
void change_named(Site site, const Arguments& targets, Arguments others,
                  const std::function<void(Launch&)>& work);

bool any_variable(const Tensors& tensors);

}  // namespace eaves
