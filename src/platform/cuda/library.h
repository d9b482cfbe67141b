// Matrix products on cuBLASLt. No other file uses it.
#pragma once

#include "platform/cuda/runtime.h"

namespace eaves::cuda {

/// Its rows lie `pitch` elements apart, or if it is `transposed`, its columns do.
struct Matrix {
  char* data;
  DType dtype;
  std::int64_t pitch;
  bool transposed;
  std::int64_t batch_step;  ///< In elements.
};

/// c = a @ b, added in float32 or float64. `a` and `b` have one dtype, and `c` that or the sums'.
struct Product {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  std::int64_t batch;
  Matrix a;
  Matrix b;
  Matrix c;
  bool narrows = false;  ///< Whether float32 may be multiplied as TF32.
  bool adds = false;     ///< To what `c` holds.
  const char* bias =
      nullptr;  ///< A dense row of c's dtype for each of its rows. `c` is not transposed.
};

/// False, having done nothing, if the library has no kernel for it.
bool multiply(const Plan& plan, const Product& product);

}  // namespace eaves::cuda
