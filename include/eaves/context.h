#pragma once

#include "eaves/tensor.h"

#pragma GCC visibility push(default)
namespace eaves {

/// Where results come from.
class Allocator {
 public:
  virtual ~Allocator() = default;

  /// An uninitialised tensor with exactly this layout. The strides leave no gaps.
  virtual Tensor allocate(const Dims& shape, const Dims& strides, DType dtype, Device device) = 0;

  /// Memory on a GPU for an operator's own use, aligned to 256 bytes. It is released before the
  /// context's stream has finished with it. Null, the default, takes it from CUDA's pool.
  virtual std::shared_ptr<void> scratch(std::size_t /*bytes*/, Device /*device*/) { return {}; }
};

/// How the operators that a thread calls are run.
struct Context {
  /// Null: the heap on the CPU, the stream-ordered pool on CUDA.
  Allocator* allocator = nullptr;
  /// The cudaStream_t for CUDA tensors.
  void* stream = nullptr;
  /// The most CPU threads to use. 0: OpenMP's setting, which is also PyTorch's.
  int threads = 0;
  /// Check the arguments and return tensors that have shape, strides and dtype but no data.
  bool shape_only = false;
};

/// The calling thread's context.
const Context& context();

/// Waits for the context's stream on a GPU, and throws if anything on it failed.
void synchronize(Device device);

/// Sets the calling thread's context until the end of the scope.
class ContextScope {
 public:
  explicit ContextScope(const Context& next);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  Context previous_;
};

}  // namespace eaves
#pragma GCC visibility pop
