// The gated delta rule: see platform/attention/delta.h.
#pragma once

#include "skeleton/tiled.h"

namespace eaves {

/// `g` and `beta` have a channel axis. `state` and `offsets` may be left out.
struct DeltaCall {
  Tensor q, k, v, g, beta, state, offsets;
  double scale;
  Site site;

  std::int64_t sequences() const { return offsets.defined() ? offsets.numel() - 1 : q.size(0); }
  Dims state_shape() const { return {sequences(), v.size(-2), q.size(-1), v.size(-1)}; }
};

/// The result and the last states.
Tensors delta_rule(const DeltaCall& call, bool in_chunks);

/// `call.state` is a pool, which changes. `indices` is a matrix, and `accepted` may be left out.
void delta_rule_step(const DeltaCall& call, const Tensor& y, const Tensor& indices,
                     const Tensor& accepted);

}  // namespace eaves
