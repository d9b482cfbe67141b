#include <cmath>

#include "eaves/ops/image.h"
#include "ops/operator.h"
#include "skeleton/window.h"

namespace eaves {
namespace {

enum class Filter { nearest, nearest_exact, linear, cubic };

// Keys' cubic convolution, with PyTorch's a = -0.75.
double cubic_weight(double distance) {
  const double d = std::abs(distance);
  return d <= 1 ? (1.25 * d - 2.25) * d * d + 1 : ((-0.75 * d + 3.75) * d - 6) * d + 3;
}

// `step` is the distance between outputs, in inputs.
Taps resampling(int axis, std::int64_t from, std::int64_t to, double step, Filter filter,
                bool align_corners) {
  Taps taps(axis, from);
  if (align_corners)
    step = to > 1 ? static_cast<double>(from - 1) / static_cast<double>(to - 1) : 0;
  const auto add = [&](double position, double weight) {
    taps.add(std::clamp<std::int64_t>(static_cast<std::int64_t>(position), 0, from - 1), weight);
  };
  for (std::int64_t i = 0; i < to; ++i, taps.finish()) {
    const auto at = static_cast<double>(i);
    if (filter == Filter::nearest || filter == Filter::nearest_exact) {
      // PyTorch rounds to float32 here, which decides the positions that fall on a boundary.
      const double centre = filter == Filter::nearest ? at : at + 0.5;
      const bool is_long = std::max(from, to) > 1 << 23;
      add(is_long ? centre * step : static_cast<float>(centre * static_cast<float>(step)), 1);
      continue;
    }
    double source = align_corners ? at * step : std::fma(at + 0.5, step, -0.5);
    if (filter == Filter::linear) source = from == to ? at : std::max(source, 0.0);
    const double below = std::floor(source);
    if (filter == Filter::linear) {
      add(below, 1 - (source - below));
      add(below + 1, source - below);
    } else {
      for (int k = -1; k <= 2; ++k) add(below + k, cubic_weight(source - below - k));
    }
  }
  return taps;
}

Filter filter_for(const std::string& mode, int axes, Site site = EAVES_CALLER) {
  if (mode == "nearest" || mode == "nearest-exact")
    return mode == "nearest" ? Filter::nearest : Filter::nearest_exact;
  if (mode == "bicubic" && axes == 2) return Filter::cubic;
  const std::string linear = std::array{"linear", "bilinear", "trilinear"}[axes - 1];
  require(mode == linear, "mode",
          "nearest, nearest-exact" + text(axes == 2 ? ", bicubic or " : " or ") + linear +
              " for this rank",
          mode, site);
  return Filter::linear;
}

// The tables take memory in proportion to the sides.
void require_side(double size, std::string_view argument, Site site = EAVES_CALLER) {
  require(size >= 1 && size <= 0x1p31, argument, "sides of 1 to 2^31", size, site);
}

}  // namespace

Tensor interpolate(const Tensor& x, const Dims& size, const std::vector<double>& scale_factor,
                   const std::string& mode, std::optional<bool> align_corners) {
  require_floating(x, "x");
  require(x.rank() >= 3 && x.rank() <= 5, "x", "a batch, channels and one to three more axes",
          x.shape());
  const int axes = x.rank() - 2;
  const Filter filter = filter_for(mode, axes);
  require(!align_corners || filter >= Filter::linear, "align_corners", "none in this mode",
          "a value");
  require(size.empty() != scale_factor.empty(), "size or scale_factor", "one of them",
          size.empty() ? "neither" : "both");
  const std::string_view argument = size.empty() ? "scale_factor" : "size";
  const int given = size.empty() ? static_cast<int>(scale_factor.size()) : size.size();
  require(given == 1 || given == axes, argument, "one value, or " + text(axes), given);
  std::vector<Taps> taps;
  for (int i = 0; i < axes; ++i) {
    require(x.size(2 + i) > 0, "x", "at least one element on each side", x.shape());
    const auto from = static_cast<double>(x.size(2 + i));
    const double to = size.empty() ? std::floor(from * scale_factor[i % given])
                                   : static_cast<double>(size[i % given]);
    require_side(to, argument);
    const double step = size.empty() ? 1 / scale_factor[i % given] : from / to;
    taps.push_back(resampling(2 + i, x.size(2 + i), static_cast<std::int64_t>(to), step, filter,
                              align_corners.value_or(false)));
  }
  return window_sum(x, taps, image_order(x));
}
EAVES_OP(interpolate);

Tensor interpolate_pos_embed(const Tensor& table, std::int64_t h, std::int64_t w) {
  require_floating(table, "table");
  const std::int64_t side = table.rank() == 2 ? std::llround(std::sqrt(table.size(0))) : 0;
  require(side > 0 && side * side == table.size(0), "table",
          "shape [S * S, D], with at least one element in S", table.shape());
  require_side(static_cast<double>(h), "h");
  require_side(static_cast<double>(w), "w");
  const std::int64_t count = checked_product(h, w, "w");
  const std::vector<Taps> taps = {resampling(0, side, h, 0, Filter::linear, true),
                                  resampling(1, side, w, 0, Filter::linear, true)};
  return window_sum(table.view({side, side, table.size(1)}), taps, contiguous_order(3))
      .view({count, table.size(1)});
}
EAVES_OP(interpolate_pos_embed);

}  // namespace eaves
