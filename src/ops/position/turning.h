// What the operators that rotate heads share.
#pragma once

#include "eaves/ops/position.h"
#include "ops/sequence/cache.h"

namespace eaves {

/// Checked tables, and how they pair channels.
struct Turning {
  /// For `heads`, on whose device it works.
  Turning(const Tensor& given_cos, const Tensor& given_sin, const std::string& style,
          const Tensor& heads, Site caller);

  /// `how`, with this rotation.
  Placing in(Placing how) const { return how.cos = cos, how.sin = sin, how.pairs = pairs, how; }

  /// The same in steps that have derivatives.
  Tensor of(const Tensor& x) const;

  Tensor cos;
  Tensor sin;
  tiles::PlaceKernel::Pairs pairs;
  Site site;
};

/// Floating heads with at least `rank` axes.
void require_heads(const Tensor& x, int rank, const char* argument, Site site);

/// A norm's weight or bias, if it is given, as a step on `heads`.
Term weight_for(Op op, const Named& weight, const Tensor& heads, Site site);

}  // namespace eaves
