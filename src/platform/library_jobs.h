// The jobs whose kernels rest on a library of their platform.
#pragma once

#include <cstdint>

namespace eaves {

/// The first `n / 2 + 1` terms of the Fourier transform of each line of input 0 times input 1 times
/// `scale`. The plan is from lay_out_lines, and `n` is its size on axis 0. Input 1 varies along no
/// other axis. Output 0 is complex, and dense in the plan's order.
struct FourierKernel {
  static constexpr std::int64_t kLongest = 1 << 28;
  double scale;
};

/// Finishes `width` columns, from `first` on, of the lower Cholesky factors of `count` dense
/// column-major matrices of the compute type. What earlier columns take away has been subtracted.
/// It clears what lies above the diagonal, and sets `failed[i]` to `i + 1` if matrix i has no
/// factor.
struct CholeskyKernel {
  static constexpr int kWidestOnGpu = 32;
  void* data;
  std::int64_t count;
  std::int64_t size;
  std::int64_t first;
  std::int64_t width;
  std::int64_t* failed;
};

}  // namespace eaves
