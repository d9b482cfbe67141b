// Describes an attention call to its kernels.
#pragma once

#include "skeleton/attention.h"

namespace eaves::attention {

Arguments arguments_of(const Call& call);

/// The keys that a sequence may have.
std::int64_t key_room(const Call& call);

/// Fills in a job, all but how it is cut. It checks the lists of integers, and keeps them alive.
class Layout {
 public:
  Layout(tiles::attention::Geometry& job, const Call& call, Device device);

  /// For a tensor that has the axes of the queries or the keys.
  tiles::Array heads(const Tensor& x) const;

  /// For an operand, its tangent or its gradient.
  tiles::Array operand(int slot, const Tensor& x) const;

 private:
  const std::int64_t* keep(const Tensor& list);

  const Call& call_;
  Tensors kept_;
};

/// Sets the size of blocks and spans, and a task for each block and key head.
void cut(tiles::attention::Geometry& job, std::int64_t rows, std::int64_t span);

}  // namespace eaves::attention
