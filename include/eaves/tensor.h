#pragma once

#include <cstdint>
#include <memory>
#include <type_traits>
#include <vector>

#include "eaves/dims.h"
#include "eaves/dtype.h"

#pragma GCC visibility push(default)
namespace eaves {

struct Device {
  enum Kind : std::uint8_t { cpu, cuda };

  Kind kind = cpu;
  int index = 0;

  bool operator==(const Device&) const = default;
};

namespace detail {
struct TensorAccess;
}

/// A strided view of memory, which it may share the ownership of. Copies are shallow.
class Tensor {
 public:
  /// An undefined tensor: how an optional argument is left out.
  Tensor() {}  // NOLINT(modernize-use-equals-default): `= default` would zero the unused dims

  /// A number, as in `add(x, 1.5)`. Like a Python number in PyTorch, it joins tensors on any
  /// device and does not widen their dtype.
  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  Tensor(T number) : state_(State::number) {
    if constexpr (std::is_same_v<T, bool>) {
      dtype_ = DType::boolean;
      number_.flag = number;
    } else if constexpr (std::is_integral_v<T>) {
      dtype_ = DType::int64;
      number_.integer = static_cast<std::int64_t>(number);
    } else {
      dtype_ = DType::float64;
      number_.real = static_cast<double>(number);
    }
  }

  /// A view of the caller's memory. Strides count elements and may be zero or negative. `owner`
  /// lives as long as any view does. With null `data` the tensor is only a description, for
  /// shape-only mode.
  Tensor(const void* data, DType dtype, const Dims& shape, const Dims& strides, Device device = {},
         std::shared_ptr<void> owner = {});

  /// A view of contiguous memory.
  Tensor(const void* data, DType dtype, const Dims& shape, Device device = {});
  template <class T>
  Tensor(T* data, const Dims& shape) : Tensor(data, dtype_of<T>(), shape) {}

  /// An uninitialised contiguous tensor from the context's allocator.
  static Tensor empty(const Dims& shape, DType dtype = DType::float32, Device device = {});

  bool defined() const { return state_ != State::undefined; }
  bool is_number() const { return state_ == State::number; }
  DType dtype() const { return dtype_; }
  Device device() const { return device_; }
  int rank() const { return shape_.size(); }
  const Dims& shape() const { return shape_; }
  const Dims& strides() const { return strides_; }
  const std::shared_ptr<void>& owner() const { return owner_; }
  bool is_contiguous() const;

  /// The size of one axis; -1 is the last.
  std::int64_t size(std::int64_t dim) const;

  std::int64_t numel() const {
    std::int64_t count = 1;
    for (const std::int64_t size : shape_) count *= size;
    return count;
  }

  /// The address of the element whose indices are all zero.
  void* data() const { return is_number() ? &number_ : data_; }

  /// The same, after checking that the elements are of type T.
  template <class T>
  T* data() const {
    return static_cast<T*>(data_as(dtype_of<T>()));
  }

  // Views of the same memory, with PyTorch's meanings. `view` throws where it would have to copy.
  Tensor view(const Dims& shape) const;
  Tensor permute(const Dims& dims) const;
  Tensor expand(const Dims& shape) const;
  Tensor narrow(std::int64_t dim, std::int64_t start, std::int64_t length) const;

 private:
  friend struct detail::TensorAccess;
  enum class State : std::uint8_t { undefined, number, memory };

  void* data_as(DType dtype) const;

  void* data_ = nullptr;
  mutable union {
    std::int64_t integer;
    double real;
    bool flag;
  } number_ = {};
  std::uint64_t variable_ = 0;  // Nonzero while jvp() or vjp() follows this tensor.
  std::shared_ptr<void> owner_;
  Device device_;
  DType dtype_ = DType::float32;
  State state_ = State::undefined;
  Dims shape_;
  Dims strides_;
};

using Tensors = std::vector<Tensor>;

/// Arguments that an operator changes in place.
using Target = Tensor;
using Targets = Tensors;

}  // namespace eaves

#pragma GCC visibility pop
