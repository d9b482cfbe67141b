#include "skeleton/fourier.h"

#include <cmath>

#include "eaves/ops/conversion.h"
#include "eaves/ops/spectral.h"
#include "ops/operator.h"
#include "skeleton/storage.h"

namespace eaves {
namespace {

struct Blend {
  static constexpr bool kDifferentiable = false;
  double first;
  double second;
  EAVES_FN auto operator()(auto x, auto y) const { return first * x + second * y; }
};

struct ScaledProduct {
  static constexpr bool kDifferentiable = false;
  double scale;
  EAVES_FN auto operator()(auto x, auto y) const { return x * y * scale; }
};

void blend(const Tensor& out, double first, const Tensor& x, double second, const Tensor& y) {
  map(Blend{first, second}, {x, y}, {.compute = out.dtype(), .out = &out});
}

// A transform of lines of `length` along `axis`, which is linear in the signal and in the window.
struct Spectrum {
  Site site;
  int axis;
  std::int64_t length;
  double scale;
  DType compute;
  std::int64_t hop = 0;  // If it is not zero, lines are frames of the last axis, this far apart.
  bool onesided = true;

  Tensor operator()(const Tensor& x, const Tensor& window) const {
    if (!is_variable(x) && !is_variable(window)) return forward(x, window);
    const Input inputs[] = {x, {window, "window"}};
    const Rules rules = {std::bind_front(&Spectrum::jvp, *this),
                         std::bind_front(&Spectrum::vjp, *this)};
    const auto step = [&](const Tensors& in) { return Tensors{forward(in[0], in[1])}; };
    return Launch(site, inputs).trace(step, rules)[0];
  }

  // Terms 1 to `pairs()` have a conjugate twin, counted from the end.
  std::int64_t pairs() const { return (length - 1) / 2; }
  Tensor paired(const Tensor& x) const { return x.narrow(axis, 1, pairs()); }
  Tensor twins(const Tensor& x) const {
    return flipped(x.narrow(axis, length - pairs(), pairs()), axis);
  }
  Tensor half(const Tensor& x) const { return x.narrow(axis, 0, length / 2 + 1); }

  Tensor lines_like(const Tensor& x, std::int64_t size, DType dtype) const {
    const Dims shape = with_item(x.shape(), axis, size);
    return allocate(shape, dense_strides(shape, line_order(x, axis)), dtype, x.device());
  }

  Tensor lines_of(const Tensor& x) const {
    if (hop == 0) return x;
    const std::int64_t frames = (x.size(-1) - length) / hop + 1;
    const std::int64_t step = frames > 1 ? hop * x.strides()[axis] : 0;
    return {x.data(),
            x.dtype(),
            inserted(with_item(x.shape(), axis, length), axis + 1, frames),
            inserted(x.strides(), axis + 1, step),
            x.device(),
            x.owner()};
  }

  Tensor forward(const Tensor& x, const Tensor& window) const {
    const auto terms = [&] { return fourier(lines_of(x), axis, window, scale, compute, site); };
    if (onesided) return terms();
    const Tensor known = [&] {
      const Aside aside;
      return terms();
    }();
    Tensor all = lines_like(known, length, known.dtype());
    copy_into(half(all), known, site);
    assign(real_part(twins(all)), real_part(paired(known)));
    blend(imaginary_part(twins(all)), -1, imaginary_part(paired(known)), 0, -0.0);
    return all;
  }

  // Lines whose even part is that of the real parts of `z`, and whose odd part that of the others.
  Tensor unfolded(const Tensor& z, double factor) const {
    Tensor lines = lines_like(z, length, compute);
    const Tensor real = real_part(z);
    const Tensor imaginary = imaginary_part(z);
    assign(lines.narrow(axis, 0, 1), real.narrow(axis, 0, 1));
    if (length % 2 == 0)
      assign(lines.narrow(axis, length / 2, 1), real.narrow(axis, length / 2, 1));
    blend(paired(lines), factor, paired(real), factor, paired(imaginary));
    blend(twins(lines), factor, paired(real), -factor, paired(imaginary));
    return lines;
  }

  // The transpose of the transform, by way of the transform itself (Hartley, 1942).
  Tensor transposed_lines(const Tensor& grad) const {
    const Aside aside;
    Tensor folded = grad;
    if (!onesided) {
      folded = arranged(half(grad), line_order(grad, axis));
      blend(real_part(paired(folded)), 1, real_part(paired(grad)), 1, real_part(twins(grad)));
      blend(imaginary_part(paired(folded)), 1, imaginary_part(paired(grad)), -1,
            imaginary_part(twins(grad)));
    }
    return unfolded(fourier(unfolded(folded, 0.5), axis, 1, 1, compute, site), 1);
  }

  // Adds frames up where they overlap, `hop` values of each at a time.
  Tensor overlapped(const Tensor& frames, const Tensor& window, const Tensor& x) const {
    const Aside aside;
    Tensor total = Tensor::empty(x.shape(), compute, x.device());
    assign(total, 0);
    const Tensor places = lines_of(total);
    map(ScaledProduct{scale}, {frames, window}, {.compute = compute, .out = &frames});
    for (std::int64_t start = 0; start < length; start += hop) {
      const std::int64_t count = std::min(hop, length - start);
      const Tensor part = places.narrow(axis, start, count);
      into(part, [&] { return plus(part, frames.narrow(axis, start, count)); });
    }
    return total;
  }

  Jvp jvp(const Tensors& in, const Tensors& tangents, bool values) const {
    Tensor change = tangents[0].defined() ? forward(tangents[0], in[1]) : Tensor();
    if (tangents[1].defined()) {
      const Tensor other = forward(in[0], tangents[1]);
      change = change.defined() ? plus(change, other) : other;
    }
    return {{values ? forward(in[0], in[1]) : Tensor()}, {change}};
  }

  Tensors vjp(const Tensors& in, const Tensors& grads, unsigned wanted) const {
    const Tensor back = transposed_lines(grads[0]);
    Tensors gradients(2);
    if (has(wanted, 1)) {
      gradients[1] = map(ScaledProduct{scale}, {back, lines_of(in[0])},
                         {.dtype = in[1].dtype(), .compute = compute, .sum_to = in[1].shape()});
    }
    if (has(wanted, 0)) {
      gradients[0] = hop != 0 ? converted(overlapped(back, in[1], in[0]), in[0].dtype())
                              : map(ScaledProduct{scale}, {back, in[1]},
                                    {.dtype = in[0].dtype(), .compute = compute});
    }
    return gradients;
  }
};

// `x` with `before` zeros ahead of it along `axis`, and enough after it to make `length`.
Tensor padded(const Tensor& x, int axis, std::int64_t before, std::int64_t length) {
  if (x.size(axis) == length) return x;
  const Tensor zeros = filled(0, with_item(x.shape(), axis, length), x.dtype(), x.device());
  return overlaid(zeros, x, with_item(Dims::filled(x.rank(), 0), axis, before), memory_order(x));
}

void require_signal(const Tensor& x, Site site = EAVES_CALLER) {
  require_array(x, "x", site);
  if (is_storage(x.dtype())) fail_storage(x.dtype(), "x", site);
  require(x.rank() > 0, "x", "at least one axis", x.shape(), site);
}

}  // namespace

Tensor rfft(const Tensor& x, std::optional<std::int64_t> n, std::int64_t dim,
            const std::string& norm) {
  require_signal(x);
  const int along = axis(dim, x.rank());
  const std::int64_t length = n.value_or(x.size(along));
  require(length > 0 && length <= 1 << 28, n ? "n" : "x", "a length from 1 to 2^28", length);
  require(norm == "backward" || norm == "forward" || norm == "ortho", "norm",
          "backward, forward or ortho", norm);
  const double share = 1 / static_cast<double>(length);
  const double scale = norm == "backward" ? 1 : (norm == "forward" ? share : std::sqrt(share));
  const Tensor kept = length < x.size(along) ? x.narrow(along, 0, length) : x;
  const Tensor real = is_floating(x.dtype()) ? kept : converted(kept, DType::float32);
  const Spectrum spectrum = {"rfft", along, length, scale, compute_type(real.dtype())};
  return spectrum(padded(real, along, 0, length), 1);
}
EAVES_OP(rfft);

Tensor stft(const Tensor& x, std::int64_t n_fft, std::optional<std::int64_t> hop_length,
            std::optional<std::int64_t> win_length, const Tensor& window, bool center,
            const std::string& pad_mode, bool normalized, bool onesided) {
  require_signal(x);
  require_floating(x, "x");
  require(n_fft > 0 && n_fft <= 1 << 28, "n_fft", "a length from 1 to 2^28", n_fft);
  const std::int64_t hop = hop_length.value_or(n_fft / 4);
  require(hop > 0, "hop_length", "a positive integer", hop);
  const std::int64_t width = win_length.value_or(n_fft);
  require(width > 0 && width <= n_fft, "win_length", "an integer from 1 to n_fft", width);
  if (window.defined()) {
    require_floating(window, "window");
    require_shape(window, width, "window", "win_length");
  }
  const std::int64_t border = center ? n_fft / 2 : 0;
  require(pad_mode == "constant" || pad_mode == "reflect" || pad_mode == "replicate" ||
              pad_mode == "circular",
          "pad_mode", "constant, reflect, replicate or circular", pad_mode);
  std::int64_t fewest = std::max<std::int64_t>(n_fft - 2 * border, 1);
  if (pad_mode == "reflect" || pad_mode == "circular") {
    fewest = std::max(fewest, border + (pad_mode == "reflect" ? 1 : 0));
  }
  require(x.size(-1) >= fewest, "x", "at least " + text(fewest) + " samples", x.shape());

  const Tensor signal = border > 0 ? pad(x, {border, border}, pad_mode) : x;
  Tensor weights = 1;
  if (window.defined() || width < n_fft) {
    const Tensor given = window.defined() ? window : filled(1, width, x.dtype(), x.device());
    weights = unsqueezed(padded(given, 0, (n_fft - width) / 2, n_fft), 1);
  }
  const double scale = normalized ? 1 / std::sqrt(static_cast<double>(n_fft)) : 1;
  const DType compute = compute_type(result_type(x, window));
  return Spectrum{"stft", x.rank() - 1, n_fft, scale, compute, hop, onesided}(signal, weights);
}
EAVES_OP(stft);

}  // namespace eaves
