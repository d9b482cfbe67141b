// Python's arrays as tensors, and back, without copies.
#pragma once

#include <nanobind/nanobind.h>

#include <vector>

#include "eaves/context.h"

namespace eaves::python {

namespace nb = nanobind;

/// Where an error lies: "operator: argument".
struct Place {
  std::string_view op;
  std::string_view argument;

  [[noreturn]] void fail(std::string_view expected, std::string_view got) const;
  [[noreturn]] void fail(std::string_view expected, nb::handle got) const;
};

/// The dtype that a string, a NumPy dtype or type, or a torch.dtype names.
DType to_dtype(nb::handle dtype, const Place& place);

/// The arrays of one call. `kind` is a class from eaves/_kinds.py, which makes that kind of array.
/// Every tensor's owner() points at the Python object that it is a view of.
class Arrays : public Allocator {
 public:
  explicit Arrays(nb::handle kind);

  /// False if the kind leaves allocation to eaves.
  bool allocates() const { return !empty_.is_none(); }

  Tensor read(nb::handle array, const Place& place, bool writable = false);
  nb::object to_python(const Tensor& x) const;

  /// Takes the GIL.
  Tensor allocate(const Dims& shape, const Dims& strides, DType dtype, Device device) override;
  std::shared_ptr<void> scratch(std::size_t bytes, Device device) override;

  /// Waits for the GPUs of a kind that leaves allocation to eaves. Its library knows nothing of the
  /// stream, and might free or read an array too soon.
  void wait() const;

 private:
  struct Known {
    nb::object array;
    Tensor tensor;
  };

  nb::handle kind_;
  nb::object empty_;
  std::vector<Known> known_;
  std::vector<Device> devices_;
  std::vector<std::shared_ptr<void>> imports_;  // DLPack hand-overs that must stay open.
};

}  // namespace eaves::python
