// Attention in steps that have derivatives, for blocks of scores that go through memory.
#pragma once

#include "ops/operator.h"

namespace eaves {

struct Softmaxed {
  Tensor probabilities;  ///< Zero in a row that has only -inf.
  Tensor logsumexp;      ///< With size 1 on the axis.
};

Softmaxed softmaxed(const Tensor& scores, int axis, Site site);

/// `scale * x`, with a bool or floating mask that may be left out.
Tensor masked(const Tensor& x, double scale, const Tensor& mask, Site site);

}  // namespace eaves
