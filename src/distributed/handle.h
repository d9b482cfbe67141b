// What moe_dispatch tells moe_combine. Each rank has the same number of slots for experts, of which
// it may use fewer.
#pragma once

#include "distributed/route.h"

namespace eaves {

struct Handle {
  Counts sent;
  Counts received;
  Counts gathered;  ///< What each rank of the tensor group has received in all.

  /// From the `counts` of the public API, which has the three one below the other. It waits for a
  /// GPU.
  static Handle of(const Tensor& counts, int ranks, Site site);
  Integers items() const;

  /// Out to the experts.
  Routes routes(const Party& party, const Group& tensor_group) const;
};

}  // namespace eaves
