// The one door to oneDNN, which the build may lack.
#pragma once

#include "platform/cpu/products.h"

namespace eaves::cpu {

bool has_library();

/// Whether the CPU multiplies bfloat16, and the library knows how. Subnormals then count as zero.
bool has_bfloat16_products();

/// c += a @ b on the calling thread. `a` and `b` each have a step of 1 on one axis.
void library_multiply(Matrix<float> c, Matrix<float> a, Matrix<float> b, const ProductSize& size);
void library_multiply(Matrix<float> c, Matrix<BFloat16> a, Matrix<BFloat16> b,
                      const ProductSize& size);

}  // namespace eaves::cpu
