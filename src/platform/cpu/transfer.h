// Moves operands that a kernel cannot use in place to and from dense tiles, converting them.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>

#include "eaves/dtype.h"

namespace eaves::cpu {

/// A rectangle of an operand. Steps are in bytes.
struct Block {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t row_step;
  std::int64_t column_step;
  bool continues = true;  ///< What follows it in memory is likely to be wanted next.
};

/// Gathers may write, and transposes read, this far past the end of a tile.
inline constexpr int kTileSlack = 256;

using Gather = void (*)(char* tile, const char* source, const Block& block);
using Scatter = void (*)(char* target, const char* tile, const Block& block);

/// Tiles are float32, float64 or int64; those gathered from bfloat16 or bool may be bfloat16.
Gather gather_for(DType source, DType tile);
Scatter scatter_for(DType target, DType tile);

/// Aligned memory for one thread's tiles.
class Scratch {
 public:
  Scratch() = default;
  enum Contents { zeroed, uninitialised };

  explicit Scratch(std::int64_t bytes, Contents contents = zeroed) {
    const auto size = static_cast<std::size_t>(bytes + kTileSlack + 63) / 64 * 64;
    memory_.reset(static_cast<char*>(std::aligned_alloc(64, size)));
    if (!memory_) throw std::bad_alloc();
    if (contents == zeroed) std::memset(memory_.get(), 0, size);
  }

  template <class T = char>
  T* get() const {
    return reinterpret_cast<T*>(memory_.get());
  }

 private:
  struct Free {
    void operator()(char* p) const { std::free(p); }
  };
  std::unique_ptr<char, Free> memory_;
};

}  // namespace eaves::cpu
