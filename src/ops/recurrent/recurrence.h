// One direction of one layer of an LSTM, through time.
#pragma once

#include <vector>

#include "core/check.h"

namespace eaves {

/// The rows of each step follow those of the one before. No step has more than that one.
struct Steps {
  std::vector<std::int64_t> sizes;
  bool reversed = false;
};

/// All have one dtype, float32 or float64, and all but the last have derivatives.
struct Recurrent {
  Tensor x;
  Tensor input_weight;
  Tensor bias;  ///< It may be left out.
  Tensor weight;
  Tensor h;
  Tensor c;
  Tensor gates;  ///< What the same call gave before, which spares its products; or left out.
};

/// The output, the last h and c, and the gates before their activations.
Tensors recur(const Recurrent& layer, const Steps& steps, Site site);

}  // namespace eaves
