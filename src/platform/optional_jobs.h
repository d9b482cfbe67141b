// Kernels that a platform may lack. Their skeletons then do the work with other skeletons.
#pragma once

#include "platform/loader.h"

namespace eaves {

bool has_kernel(const std::type_info& job, Device::Kind kind);

/// Softmax attention: see skeleton/attention.h. The plan's axes are the channels (for a mask, the
/// keys), the tokens, the query heads that share a key head, and then the batch. It has the shape
/// of the queries. Operands without data are left out.
struct AttentionKernel {
  enum Direction {
    forward,   ///< (q, k, v, mask) -> (y, lse)
    jvp,       ///< (q, k, v, mask, and their tangents) -> (y, lse, and their tangents)
    backward,  ///< (q, k, v, mask, the grads of y and lse) -> the gradients of q, k, v and mask
  };
  Direction direction;
  double scale;
  bool causal;
  std::int64_t keys;
  std::int64_t value_channels;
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
  bool* done;  ///< Left alone if the platform has nothing for these sizes.
};

/// (x, weight, scales, offsets, bias) -> (y): see weight_only_linear. Strides are in the operands'
/// own order, and the plan's shape is the rows, the outputs and the depth. The rows of x, which is
/// float32, and of the weight are contiguous. Operands without data are left out.
struct WeightOnlyKernel {
  static constexpr std::int64_t kUnit = 32;
  std::int64_t group;  ///< A multiple of kUnit.
};

/// Reports a GPU's memory, in bytes.
struct MemoryKernel {
  std::int64_t* free;
  std::int64_t* total;
};

}  // namespace eaves
