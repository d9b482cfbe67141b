// Complex numbers and Fourier transforms. Results are complex128 for float64, and otherwise
// complex64. Derivatives treat a complex value as a pair of reals, as PyTorch does.
#pragma once

#include <optional>
#include <string>

#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

/// `real + 1j * imag`. They broadcast.
Tensor complex(const Tensor& real, const Tensor& imag);

/// The argument of each complex number, from -pi to pi. For a real one it is pi or 0.
Tensor angle(const Tensor& x);

/// The first `n / 2 + 1` terms of the Fourier transform of real lines along `dim`, which are first
/// cut, or padded with zeros, to length `n`. `norm` is "backward" for no factor, "forward" for
/// `1 / n`, or "ortho" for `1 / sqrt(n)`.
Tensor rfft(const Tensor& x, std::optional<std::int64_t> n = {}, std::int64_t dim = -1,
            const std::string& norm = "backward");

/// The Fourier transforms of frames of the last axis of real `x`: `[..., frequencies, frames]`.
/// By default `hop_length` is `n_fft / 4` and `win_length` is `n_fft`. `window`, or ones, lies in
/// the middle of a frame. `center` first pads both ends by `n_fft / 2`. Frames are not stored.
Tensor stft(const Tensor& x, std::int64_t n_fft, std::optional<std::int64_t> hop_length = {},
            std::optional<std::int64_t> win_length = {}, const Tensor& window = {},
            bool center = true, const std::string& pad_mode = "reflect", bool normalized = false,
            bool onesided = true);

}  // namespace eaves

#pragma GCC visibility pop
