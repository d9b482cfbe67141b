// New tensors. A result is on the device of `like`, or without one on the CPU. In Python it is the
// kind of array that `like` or `out` is; failing those, a torch tensor for a torch dtype, and
// otherwise a NumPy array.
#pragma once

#include <optional>

#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

struct CreationOptions {
  std::optional<DType> dtype = {};
  Tensor like = {};
};

/// A tensor of shape `size` that holds the number `fill_value`: by default as bool, int64 or
/// float32. It takes the device and the kind of array of `like`.
Tensor full(const Dims& size, const Tensor& fill_value, const CreationOptions& options = {});

/// The numbers `start`, `start + step` and so on, short of `end`; or without `end`, from 0 and
/// short of `start`. By default int64 if all are integers, and otherwise float32.
/// It takes the device and the kind of array of `like`.
Tensor arange(const Tensor& start, const Tensor& end = {}, const Tensor& step = 1,
              const CreationOptions& options = {});

/// `steps` evenly spaced numbers from `start` to `end`, both included; by default float32.
/// An integer dtype truncates them. It takes the device and the kind of array of `like`.
Tensor linspace(double start, double end, std::int64_t steps, const CreationOptions& options = {});

struct EyeOptions {
  std::optional<DType> dtype = {};
  Tensor like = {};
  std::int64_t offset = 0;
};

/// `n` rows of `m` columns, by default `n` of float32, with ones where `column - row == offset`.
/// It takes the device and the kind of array of `like`.
Tensor eye(std::int64_t n, std::optional<std::int64_t> m = {}, const EyeOptions& options = {});

struct OneHotOptions {
  Tensor on_value = 1;
  Tensor off_value = 0;
  std::int64_t dim = -1;
  std::optional<DType> dtype = {};
  bool wrap_negative = false;
  bool ignore_invalid = false;
};

/// A new axis `dim` of `num_classes`, with the number `on_value` at each index in `x` and
/// `off_value` elsewhere. With -1 classes, there are as many as `x` needs. An index out of range is
/// an error, or with `ignore_invalid` leaves all off. With `wrap_negative`, -1 is the last class.
Tensor one_hot(const Tensor& x, std::int64_t num_classes = -1, const OneHotOptions& options = {});

}  // namespace eaves

#pragma GCC visibility pop
