// The Fourier skeleton: transforms of real lines.
#pragma once

#include "core/check.h"

namespace eaves {

/// The first `n / 2 + 1` terms for each line of the constant `x * window * scale` along `axis`.
/// `window` broadcasts to `x` and varies along that axis alone, which is the result's innermost.
/// Scratch: on a GPU, `x` in float32 or wider unless it is ready as it lies, and cuFFT's own. On
/// each thread of the CPU, about 100 lines, or 2 long ones; more for large prime factors.
Tensor fourier(const Tensor& x, int axis, const Tensor& window, double scale, DType compute,
               Site site = EAVES_CALLER);

/// `axis`, and then the other axes as `x` has them in memory, innermost first.
Dims line_order(const Tensor& x, int axis);

}  // namespace eaves
