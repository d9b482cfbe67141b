// The contract between skeletons and platforms. A skeleton checks its arguments and allocates,
// then describes the work as a Plan. A platform module has a kernel for each skeleton and functor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <typeinfo>

#include "core/integers.h"
#include "eaves/dims.h"
#include "eaves/dtype.h"

namespace eaves {

inline constexpr int kMaxInputs = 10;
inline constexpr int kMaxOutputs = 6;
inline constexpr int kMaxAxes = kMaxRank + 2;

/// How values combine. `argmax` and `argmin` give an index too.
enum class Fold : std::uint8_t { sum, max, min, argmax, argmin };

struct Operand {
  char* data;  ///< Null for an output that is not wanted.
  DType dtype;
  bool on_host;                   ///< In CPU memory. On other devices such an input is one value.
  std::int64_t stride[kMaxAxes];  ///< In bytes; zero where the operand is broadcast.
};

/// Work over a space that is not empty and has at least two axes. They stand innermost first, in
/// three groups: `inner` kept axes, `folded` axes that sums run over, and the outer kept axes.
struct Plan {
  int rank;
  int inner;
  int folded;
  std::int64_t shape[kMaxAxes];

  int inputs;
  int outputs;
  Operand in[kMaxInputs];
  Operand out[kMaxOutputs];

  DType compute;        ///< float32, float64 or int64.
  unsigned summed = 0;  ///< The outputs that are folded. They have no stride on the folded axes.
  Fold fold;
  double divisor;  ///< Of sums.

  // For rows. The folded axes are cut into chunks of at most `chunk_rows`, as few as possible. Each
  // has partial sums of its own, `chunk_stride` bytes apart.
  std::int64_t chunk_rows;
  std::int64_t chunk_stride;

  int threads;  ///< At most; 0 for the platform's default.
  std::int64_t cache_bytes;
  int device;
  void* stream;
  const char* site;  ///< The operator, for errors that are found later.
  /// Memory on the device, for the work that the stream is given before it is released.
  std::shared_ptr<void> (*scratch)(std::size_t bytes, int device);

  /// For a MapListKernel: the next tensors. Only their axes, operands and compute type are set.
  const Plan* next = nullptr;

  /// The product of the sizes of axes `first` to `last - 1`.
  constexpr std::int64_t count(int first, int last) const {
    std::int64_t product = 1;
    for (int i = first; i < last; ++i) product *= shape[i];
    return product;
  }
  constexpr std::int64_t inner_count() const { return count(0, inner); }
  constexpr std::int64_t folded_count() const { return count(inner, inner + folded); }
  constexpr std::int64_t outer_count() const { return count(inner + folded, rank); }
};

/// Applies F, which takes N numbers and gives one or a pack, at each point of the space.
template <class F, int N>
struct MapKernel {};

/// The same for a chain of plans.
template <class F, int N>
struct MapListKernel {};

/// Applies F, which takes N rows along axis 0 and gives rows or numbers, to each row. See
/// platform/traits.h for the roles of the inputs and outputs.
template <class F, int N>
struct RowKernel {};

/// Stores `F(index, inputs...)` at each index of output 0. Axes stand in logical order, and each
/// of the N inputs has its own shape: see platform/elements.h.
template <class F, int N>
struct IndexKernel {};

/// Folds input 0 into output 0, and into output 1 its flat position on the folded axes.
struct FoldKernel {};

using Kernel = void (*)(const Plan& plan, const void* functor);

struct KernelEntry {
  const char* unit;  ///< The source file, which tells apart private functors of the same name.
  const std::type_info* type;
  Kernel run;
  const KernelEntry* next;
};

/// What a module's one exported function, `eaves_module`, returns.
struct Module {
  const KernelEntry* kernels;
  // For devices with memory of their own.
  void* (*allocate)(std::size_t bytes, int device, void* stream);
  void (*release)(void* memory, int device, void* stream);
  void (*synchronize)(int device, void* stream);
};

}  // namespace eaves
