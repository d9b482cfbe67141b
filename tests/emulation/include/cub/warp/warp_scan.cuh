// Stands in for CUB's scan over a warp.
#pragma once

#include <cuda_runtime.h>

namespace cub {

template <class T>
struct WarpScan {
  struct TempStorage {};

  explicit WarpScan(TempStorage& /*storage*/) {}

  template <class Op>
  void ExclusiveScan(T input, T& output, T initial, Op op, T& aggregate) {
    static_assert(sizeof(T) == sizeof(std::uint64_t));
    T all[32];
    std::uint64_t bits = 0;
    std::memcpy(&bits, &input, sizeof input);
    std::memcpy(all, emulation::exchange(~0U, bits), sizeof all);
    output = initial;
    aggregate = all[0];
    for (unsigned lane = 0; lane < threadIdx.x % 32; ++lane) output = op(output, all[lane]);
    for (unsigned lane = 1; lane < 32; ++lane) aggregate = op(aggregate, all[lane]);
  }
};

}  // namespace cub
