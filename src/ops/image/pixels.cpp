// Operators on the colours of each pixel.
#include "eaves/ops/image.h"
#include "ops/operator.h"
#include "skeleton/named.h"

namespace eaves {
namespace {

struct Blend {
  double full;  // The alpha that stands for one.
  bool rounds;

  // From the nearer end, so that both ends are exact.
  EAVES_FN auto operator()(auto image, auto alpha, auto background) const {
    const auto change = (image - background) * (1 / full);
    const auto y =
        select(alpha < full / 2, background + change * alpha, image - change * (full - alpha));
    return rounds ? round(at_most(at_least(y, 0), 255)) : y;
  }
};

struct Affine {
  static constexpr bool kDifferentiable = false;
  double factors[3];
  double shift;

  EAVES_FN auto operator()(auto a) const { return a * factors[0] + shift; }
  EAVES_FN auto operator()(auto a, auto b, auto c) const {
    return a * factors[0] + b * factors[1] + c * factors[2] + shift;
  }
};

void require_colours(const Tensor& x, std::string_view argument, Site site = EAVES_CALLER) {
  require_defined(x, argument, site);
  require_dtype(x, is_floating(x.dtype()) || x.dtype() == DType::uint8, argument,
                "a floating dtype or uint8", site);
}

constexpr Site kPreprocess = "image_preprocess";

Tensor cropped(const Tensor& x, const Dims& crop) {
  if (crop.empty()) return x;
  const auto fits = [&](int k) {
    return crop[k] >= 0 && crop[k + 2] >= 0 && crop[k + 2] <= x.size(k - 3) - crop[k];
  };
  require(crop.size() == 4 && fits(0) && fits(1), "crop",
          "a top, left, height and width within " + text(x.shape()), crop, kPreprocess);
  return x.narrow(-3, crop[0], crop[2]).narrow(-2, crop[1], crop[3]);
}

std::int64_t count_planes(std::int64_t channels, const PreprocessOptions& options) {
  const std::vector<double>& matrix = options.matrix;
  require(matrix.size() % 3 == 0 && (matrix.empty() || channels >= 3), "matrix",
          "rows of three values, for an x with three channels or more", std::ssize(matrix),
          kPreprocess);
  const std::int64_t count = matrix.empty() ? channels : std::ssize(matrix) / 3;
  const auto check = [&](const std::vector<double>& list, const char* name) {
    require(list.size() <= 1 || std::ssize(list) == count, name, "one value, or " + text(count),
            std::ssize(list), kPreprocess);
  };
  check(options.bias, "bias");
  check(options.mean, "mean");
  check(options.inv_std, "inv_std");
  return count;
}

Affine affine_for(std::int64_t plane, const PreprocessOptions& options) {
  const auto own = [&](const std::vector<double>& list, double fallback) {
    return list.empty() ? fallback : list[list.size() > 1 ? plane : 0];
  };
  const double scale = own(options.inv_std, 1);
  Affine affine = {};
  for (int c = 0; c < 3; ++c)
    affine.factors[c] = scale * (options.matrix.empty() ? 1 : options.matrix[3 * plane + c]);
  affine.shift = (own(options.bias, 0) - own(options.mean, 0)) * scale;
  return affine;
}

// Fills the ends of `y` along `axis`, and gives what lies between.
Tensor within_border(const Tensor& y, int axis, std::int64_t before, std::int64_t after,
                     double value) {
  assign(y.narrow(axis, 0, before), value);
  assign(y.narrow(axis, y.size(axis) - after, after), value);
  return y.narrow(axis, before, y.size(axis) - before - after);
}

}  // namespace

Tensor alpha_blend(const Tensor& image, const Tensor& alpha, const Tensor& background) {
  require_colours(image, "image");
  require_colours(alpha, "alpha");
  if (background.defined() && !background.is_number()) require_colours(background, "background");
  const bool rounds = image.dtype() == DType::uint8;
  return map(
      Blend{alpha.dtype() == DType::uint8 ? 255.0 : 1.0, rounds},
      {image, alpha, value_or(background, 0.0)},
      {.dtype = image.dtype(), .compute = rounds ? DType::float32 : compute_type(image.dtype())});
}
EAVES_OP(alpha_blend);

Tensor image_preprocess(const Tensor& x, const PreprocessOptions& options) {
  require_colours(x, "x");
  require(x.rank() >= 3, "x", "a height, a width and channels", x.shape());
  require_floating(options.dtype, kPreprocess);
  const Dims pad = options.pad.empty() ? Dims::filled(4, 0) : options.pad;
  require(
      pad.size() == 4 && std::ranges::all_of(pad, [](auto n) { return n >= 0 && n <= INT32_MAX; }),
      "pad", "four widths of zero or more", pad);
  const Tensor pixels = transposed(transposed(cropped(x, options.crop)), -3, -2);
  const std::int64_t planes = count_planes(x.size(-1), options);
  Dims shape = with_item(pixels.shape(), x.rank() - 3, planes);
  shape[x.rank() - 2] += pad[2] + pad[3];
  shape[x.rank() - 1] += pad[0] + pad[1];
  const auto forward = [&](Launch& launch, const Tensors& /*in*/) {
    const Tensor y = launch.exact_output(0, shape, contiguous_order(x.rank()), options.dtype);
    const Tensor rows = within_border(y, -2, pad[2], pad[3], options.pad_value);
    const Tensor inner = within_border(rows, -1, pad[0], pad[1], options.pad_value);
    const auto channel = [&](std::int64_t c) { return pixels.narrow(-3, c, 1); };
    for (std::int64_t k = 0; k < planes && Launch::computes() && y.numel() > 0; ++k) {
      const Tensor plane = inner.narrow(-3, k, 1);
      const MapOptions how = {.compute = compute_type(options.dtype), .out = &plane};
      options.matrix.empty()
          ? map(affine_for(k, options), {channel(k)}, how, kPreprocess)
          : map(affine_for(k, options), {channel(0), channel(1), channel(2)}, how, kPreprocess);
    }
    return Tensors{y};
  };
  return launch_named(kPreprocess, {{x, "x"}}, forward)[0];
}
EAVES_OP(image_preprocess);

}  // namespace eaves
