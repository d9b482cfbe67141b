// Kernels that a platform may lack. Their skeletons then do the work with other skeletons.
#pragma once

#include "platform/loader.h"

namespace eaves {

bool has_kernel(const std::type_info& job, Device::Kind kind);

/// A GemmKernel that may keep only 11 bits of each float32 operand.
struct RoughGemmKernel {};

/// Copies each of `tokens` rows to the rows that it names in `row_map`, and clears those of the
/// result whose `order` is negative. It reads each row once, where a gather would again and again.
struct SpreadRowsKernel {
  const char* from;
  std::int64_t from_step;
  char* to;
  std::int64_t to_step;
  std::int64_t bytes;
  const std::int64_t* row_map;
  std::int64_t tokens;
  std::int64_t choices;
  const std::int64_t* order;
  std::int64_t rows;
};

/// One of the three tensors of a convolution, from the other two. All are float32 and dense: the
/// weight contiguous, and the others channels-last.
struct ConvolutionKernel {
  enum Role { image, weight, result };
  Role unknown;
  Dims shapes[3];
  void* data[3];
  Dims stride;
  Dims padding;
  Dims dilation;
  std::int64_t groups;
  bool is_narrow;  ///< The two that are known were widened from 16 bits.
  bool* done;      ///< Left alone if the platform has nothing for these sizes.
};

/// (x, weight, scales, offsets, bias) -> (y): see weight_only_linear. Strides are in the operands'
/// own order, and the plan's shape is the rows, the outputs and the depth. The rows of x, which is
/// float32, and of the weight are contiguous. Operands without data are left out.
/// If x holds int8 values, a last operand has a float32 scale for each group, and is contiguous.
struct WeightOnlyKernel {
  static constexpr std::int64_t kUnit = 32;
  std::int64_t group;  ///< A multiple of kUnit.
  float sign;          ///< Of the offsets.
};

/// Reports a GPU's memory, in bytes.
struct MemoryKernel {
  std::int64_t* free;
  std::int64_t* total;
};

}  // namespace eaves
