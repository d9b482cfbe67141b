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

/// The output, and the last h and c. `drive`, `[rows, 4 * H]`, is what the input and the biases add
/// to the gates. All four have one dtype, float32 or float64, and derivatives.
Tensors recur(const Tensor& drive, const Tensor& weight, const Tensor& h, const Tensor& c,
              const Steps& steps, Site site);

}  // namespace eaves
