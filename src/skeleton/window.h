// The window skeleton: resampling and pooling. Each axis says for itself which inputs an output
// reads; a window over several axes is the product of those.
#pragma once

#include <functional>
#include <vector>

#include "core/check.h"
#include "platform/jobs.h"

namespace eaves {

/// The taps of one axis.
class Taps {
 public:
  explicit Taps(std::int64_t input_size) : input_size_(input_size) {}

  /// Adds a tap to the current output. Taps of no weight are dropped, and repeats joined.
  void add(std::int64_t position, double weight = 1);

  /// Ends the current output.
  void finish() { begin_.push_back(std::ssize(positions_)); }

  TapTable table() const {
    return {input_size_, begin_.data(), positions_.data(), weights_.data()};
  }

  /// The taps that carry a gradient back.
  Taps transposed() const;

 private:
  std::int64_t input_size_;
  std::vector<std::int64_t> begin_ = {0};
  std::vector<std::int64_t> positions_;
  std::vector<double> weights_;
};

/// What the outputs along one axis read. Taps take time and memory, so they are only asked for once
/// the result has been allocated, and never in shape-only mode.
struct WindowAxis {
  int axis;
  std::int64_t inputs;
  std::int64_t outputs;
  std::function<void(Taps& taps, std::int64_t output)> add_taps;  ///< It may outlive the call.
  bool transposed = false;
};

using Window = std::vector<WindowAxis>;

/// Weighted sums, in float32 or wider and rounded once; uint8 rounds half up, and saturates.
/// The result has its axes in `order`.
Tensor window_sum(const Tensor& x, const Window& window, const Dims& order,
                  Site site = EAVES_CALLER);

/// The gradient of window_sum's `x`.
Tensor window_gradient(const Tensor& x, const Tensor& grad, const Window& window,
                       Site site = EAVES_CALLER);

/// Maxima, with no derivative. Every output needs a tap.
Tensor window_max(const Tensor& x, const Window& window, const Dims& order,
                  Site site = EAVES_CALLER);

}  // namespace eaves
