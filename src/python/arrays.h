// Python's arrays as tensors, and back, without copies.
#pragma once

#include <nanobind/nanobind.h>

#include <vector>

#include "eaves/context.h"
#include "python/kind.h"

namespace eaves::python {

/// Where an error lies: "operator: argument".
struct Place {
  std::string_view op;
  std::string_view argument;

  [[noreturn]] void fail(std::string_view expected, std::string_view got) const;
  [[noreturn]] void fail(std::string_view expected, nb::handle got) const;
};

/// The dtype that a string, a NumPy dtype or type, or a torch.dtype names.
DType to_dtype(nb::handle dtype, const Place& place);

/// A DLPack array that shares the ownership of `x`.
nb::object export_dlpack(const Tensor& x);

/// The arrays of one call. Every tensor's owner() points at the Python object that it is a view of.
class Arrays : public Allocator {
 public:
  /// `expected` is about how many arrays it will read and make.
  explicit Arrays(const Kind& kind, std::size_t expected = 3);

  /// False if the kind leaves allocation to eaves.
  bool allocates() const { return !kind_.empty_on_cpu.is_none(); }

  /// Whether the values of all that were read are in memory.
  bool have_values() const;

  /// The kind's current stream, if one of them is on a GPU.
  void* stream() const;

  Tensor read(nb::handle array, const Place& place, bool writable = false);
  nb::object to_python(const Tensor& x) const;

  Tensor allocate(const Dims& shape, const Dims& strides, DType dtype, Device device) override;
  std::shared_ptr<void> scratch(std::size_t bytes, Device device) override;

  /// Waits for the GPUs of a kind that leaves allocation to eaves. Its library knows nothing of the
  /// stream, and might free or read an array too soon.
  void wait() const;

 private:
  struct Known {
    Known(nb::object a, const Tensor& x) : array(std::move(a)), tensor(x) {}

    nb::object array;
    Tensor tensor;
  };

  const Known* find(const void* array) const;
  Tensor view_of(nb::handle array, const Place& place, bool writable);
  nb::object empty(const Dims& shape, const Dims& strides, DType dtype, Device device) const;

  const Kind& kind_;
  std::vector<Known> known_;
  mutable std::size_t last_found_ = 0;  // A list's results are asked for in the order of making.
  std::vector<Device> gpus_;
  std::vector<std::shared_ptr<void>> imports_;  // DLPack hand-overs that must stay open.
};

}  // namespace eaves::python
