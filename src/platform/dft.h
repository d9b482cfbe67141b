// Complex Fourier transforms of any length, from Eigen's KissFFT. It is given packets in place of
// numbers, so that each lane of a vector takes a transform of its own.
#pragma once

#include <bit>
#include <complex>
#include <cstdint>
#include <numbers>
#include <vector>

#include "math/number.h"

namespace eaves::dft {

template <class T, int Width>
struct Packet {
  using Element = T;
  using Raw [[gnu::vector_size(Width * sizeof(T))]] = T;
  static constexpr int kWidth = Width;

  Raw raw;

  Packet() = default;
  EAVES_FN Packet(Raw lanes) : raw(lanes) {}
  template <class U, std::enable_if_t<std::is_arithmetic_v<U>, int> = 0>
  EAVES_FN Packet(U x) : raw(static_cast<T>(x) - Raw{}) {}

  friend EAVES_FN Packet operator+(Packet a, Packet b) { return a.raw + b.raw; }
  friend EAVES_FN Packet operator-(Packet a, Packet b) { return a.raw - b.raw; }
  friend EAVES_FN Packet operator*(Packet a, Packet b) { return a.raw * b.raw; }
  friend EAVES_FN Packet operator-(Packet a) { return -a.raw; }
};

}  // namespace eaves::dft

/// The standard leaves the general template to the three built-in types.
template <class T, int Width>
class std::complex<eaves::dft::Packet<T, Width>> {
 public:
  using value_type = eaves::dft::Packet<T, Width>;

  complex() = default;
  EAVES_FN complex(value_type real, value_type imag) : real_(real), imag_(imag) {}
  EAVES_FN explicit complex(const complex<double>& z) : real_(z.real()), imag_(z.imag()) {}

  EAVES_FN value_type real() const { return real_; }
  EAVES_FN value_type imag() const { return imag_; }

  friend EAVES_FN complex conj(const complex& a) { return {a.real_, -a.imag_}; }
  friend EAVES_FN complex operator+(const complex& a, const complex& b) {
    return {a.real_ + b.real_, a.imag_ + b.imag_};
  }
  friend EAVES_FN complex operator-(const complex& a, const complex& b) {
    return {a.real_ - b.real_, a.imag_ - b.imag_};
  }
  friend EAVES_FN complex operator*(const complex& a, const complex& b) {
    return {a.real_ * b.real_ - a.imag_ * b.imag_, a.real_ * b.imag_ + a.imag_ * b.real_};
  }
  EAVES_FN complex& operator+=(const complex& a) { return *this = *this + a; }
  EAVES_FN complex& operator*=(value_type a) { return *this = {real_ * a, imag_ * a}; }

 private:
  value_type real_;
  value_type imag_;
};

#include <unsupported/Eigen/FFT>

namespace eaves::dft {

/// The powers of exp(-2 pi i / n), from two tables of about sqrt(n) each.
class Roots {
 public:
  explicit Roots(std::int64_t n) : shift_((std::bit_width(static_cast<std::uint64_t>(n)) + 1) / 2) {
    // Whole quarter turns come off as integers, which leaves a small angle little to round.
    const auto exact = [n](std::int64_t k) {
      const std::int64_t quarters = (4 * k + n / 2) / n;
      const double rest = static_cast<double>(4 * k - quarters * n) / static_cast<double>(n);
      std::complex<double> root = std::polar(1.0, -std::numbers::pi / 2 * rest);
      for (int i = 0; i < quarters % 4; ++i) root = {root.imag(), -root.real()};
      return root;
    };
    for (std::int64_t k = 0; k >> shift_ == 0; ++k) low_.push_back(exact(k));
    for (std::int64_t k = 0; k << shift_ < n; ++k) high_.push_back(exact(k << shift_));
  }

  /// For `k` from 0 to `n - 1`.
  std::complex<double> operator()(std::int64_t k) const {
    const std::complex<double> a = high_[k >> shift_];
    const std::complex<double> b = low_[k & ((std::int64_t{1} << shift_) - 1)];
    return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
  }

 private:
  std::uint64_t shift_;
  std::vector<std::complex<double>> low_;
  std::vector<std::complex<double>> high_;
};

/// A transform of one length, for one thread.
template <class P>
class Transform {
 public:
  using Complex = std::complex<P>;

  explicit Transform(std::int64_t n) : n_(n) {
    if (is_smooth(n)) return;
    const auto size = std::bit_ceil(static_cast<std::uint64_t>(2 * n - 1));
    for (auto* part : {&filter_, &padded_, &spectrum_}) part->assign(size, {0, 0});
    const Roots roots(2 * n);
    for (std::int64_t j = 0; j < n; ++j) {
      chirp_.push_back(roots(j * j % (2 * n)));
      padded_[j] = padded_[(size - j) % size] =
          Complex(conj(chirp_[j]) / static_cast<double>(size));
    }
    library_.fwd(filter_.data(), padded_.data(), std::ssize(padded_));
  }

  /// `out` and `in` lie apart.
  void operator()(Complex* out, const Complex* in) {
    if (n_ == 1) {
      *out = *in;
    } else if (chirp_.empty()) {
      library_.fwd(out, in, n_);
    } else {
      convolve(out, in);
    }
  }

 private:
  // A prime factor costs the library its own size for each element.
  static bool is_smooth(std::int64_t n) {
    for (int factor = 2; factor < 32; ++factor) {
      while (n % factor == 0) n /= factor;
    }
    return n == 1;
  }

  // The transform as a convolution with a chirp (Bluestein, 1970).
  void convolve(Complex* out, const Complex* in) {
    const std::int64_t size = std::ssize(padded_);
    for (std::int64_t j = 0; j < n_; ++j) padded_[j] = in[j] * Complex(chirp_[j]);
    std::fill(padded_.begin() + n_, padded_.end(), Complex(0, 0));
    library_.fwd(spectrum_.data(), padded_.data(), size);
    for (std::int64_t k = 0; k < size; ++k) padded_[k] = conj(spectrum_[k] * filter_[k]);
    library_.fwd(spectrum_.data(), padded_.data(), size);
    for (std::int64_t k = 0; k < n_; ++k) out[k] = conj(spectrum_[k]) * Complex(chirp_[k]);
  }

  std::int64_t n_;
  Eigen::FFT<P> library_;
  std::vector<std::complex<double>> chirp_;
  std::vector<Complex> filter_;
  std::vector<Complex> padded_;
  std::vector<Complex> spectrum_;
};

/// The first `n / 2 + 1` terms of a transform of reals.
template <class P>
class RealTransform {
 public:
  using Complex = std::complex<P>;

  explicit RealTransform(std::int64_t n) : n_(n), transform_(n % 2 == 0 ? n / 2 : n) {
    if (n % 2 != 0) return;
    const Roots roots(n);
    for (std::int64_t k = 0; 4 * k <= n; ++k) turns_.emplace_back(roots(k) * 0.5);
  }

  /// How many complex packets each side needs room for.
  std::int64_t room() const { return n_ % 2 == 0 ? n_ / 2 + 1 : n_; }

  /// `in` starts with the `n` real packets, and is overwritten.
  void operator()(Complex* out, Complex* in) {
    if (n_ % 2 != 0) {
      for (std::int64_t j = n_ - 1; j >= 0; --j) in[j] = {reinterpret_cast<const P*>(in)[j], 0};
      transform_(out, in);
      out[0] = {out[0].real(), 0};
      return;
    }
    // The even and the odd values go through as one complex line, and are then told apart.
    const std::int64_t half = n_ / 2;
    transform_(out, in);
    out[half] = {out[0].real() - out[0].imag(), 0};
    out[0] = {out[0].real() + out[0].imag(), 0};
    for (std::int64_t k = 1; 2 * k <= half; ++k) {
      const Complex a = out[k];
      const Complex b = out[half - k];
      const Complex even = {(a.real() + b.real()) * 0.5, (a.imag() - b.imag()) * 0.5};
      const Complex odd = Complex(a.imag() + b.imag(), b.real() - a.real()) *
                          Complex(turns_[k].real(), turns_[k].imag());
      out[k] = even + odd;
      out[half - k] = {even.real() - odd.real(), odd.imag() - even.imag()};
    }
  }

 private:
  std::int64_t n_;
  Transform<P> transform_;
  std::vector<std::complex<typename P::Element>> turns_;
};

}  // namespace eaves::dft
