// Stands in for CUB's radix sort.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace cub {

template <class T>
struct DoubleBuffer {
  DoubleBuffer(T* current, T* alternate) : d_buffers{current, alternate} {}

  T* d_buffers[2];
  int selector = 0;
};

struct DeviceRadixSort {
  template <class Key, class Value>
  static cudaError_t SortPairs(void* room, std::size_t& bytes, DoubleBuffer<Key>& keys,
                               DoubleBuffer<Value>& values, std::int64_t count, int begin_bit,
                               int end_bit, cudaStream_t stream) {
    if (room == nullptr) return bytes = 1, cudaSuccess;
    if (begin_bit != 0 || end_bit <= 0 || end_bit > 64) return cudaErrorInvalidValue;
    keys.selector ^= 1;
    values.selector ^= 1;
    return emulation::enqueue(stream, [=] {
      const Key* from = keys.d_buffers[keys.selector ^ 1];
      std::vector<std::int64_t> order(count);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, {},
                               [&](std::int64_t i) { return from[i] << (64 - end_bit); });
      for (std::int64_t i = 0; i < count; ++i) {
        keys.d_buffers[keys.selector][i] = from[order[i]];
        values.d_buffers[values.selector][i] = values.d_buffers[values.selector ^ 1][order[i]];
      }
    });
  }
};

}  // namespace cub
