// The one door to oneDNN, which the build may lack.
#pragma once

#include "platform/cpu/products.h"

namespace eaves::cpu {

bool has_library();

/// c += a @ b on the calling thread. `a` and `b` each have a step of 1 on one axis.
void library_multiply(Matrix<float> c, Matrix<float> a, Matrix<float> b, const ProductSize& size);

}  // namespace eaves::cpu
