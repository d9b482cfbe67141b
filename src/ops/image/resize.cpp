#include <cmath>

#include "eaves/ops/conversion.h"
#include "eaves/ops/image.h"
#include "math/filters.h"
#include "ops/choice.h"
#include "ops/image/resampling.h"
#include "ops/operator.h"

namespace eaves {
namespace {

constexpr Site kSite = "interpolate";

Resampling::Filter filter_for(const std::string& mode, int axes) {
  if (mode == "bicubic" && axes == 2) return Resampling::cubic;
  const std::string linear = std::array{"linear", "bilinear", "trilinear"}[axes - 1];
  const std::string names[] = {"nearest", "nearest-exact", "area", linear, "cubic", "lanczos"};
  const auto* found = std::ranges::find(names, mode);
  require(found != std::end(names), "mode",
          "nearest, nearest-exact, area, lanczos, cubic" +
              text(axes == 2 ? ", bicubic or " : " or ") + linear + " for this rank",
          mode, kSite);
  return static_cast<Resampling::Filter>(found - names);
}

Resampling resampling_for(Resampling::Filter filter, std::optional<bool> align_corners,
                          bool antialias, const InterpolateOptions& options) {
  const bool is_smooth = filter >= Resampling::linear;
  const bool is_pytorchs = options.coordinates.empty();
  require(!align_corners || (is_smooth && is_pytorchs), "align_corners",
          is_pytorchs ? "none in this mode" : "none with coordinates", "a value", kSite);
  require(!antialias || is_smooth, "antialias", "false in this mode", "true", kSite);
  require(is_pytorchs || is_smooth || filter == Resampling::nearest, "coordinates",
          "none in this mode", options.coordinates, kSite);
  Resampling how = {filter, align_corners == true ? Resampling::corners : Resampling::centres};
  if (!is_pytorchs) {
    how.coordinates = static_cast<Resampling::Coordinates>(
        Resampling::half_pixel +
        choice_of(options.coordinates,
                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                   "asymmetric", "tf_crop_and_resize"},
                  "coordinates", kSite));
  }
  how.rounding = static_cast<Resampling::Rounding>(
      choice_of(options.nearest_mode, {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"},
                "nearest_mode", kSite));
  require(!is_pytorchs || how.rounding == Resampling::round_prefer_floor, "nearest_mode",
          "the default without coordinates", options.nearest_mode, kSite);
  how.antialias = antialias;
  how.exclude_outside = options.exclude_outside.value_or(antialias && is_pytorchs);
  how.cubic_coefficient =
      options.cubic_coefficient.value_or(antialias && is_pytorchs ? -0.5 : math::kCubicCoefficient);
  require(std::isfinite(how.cubic_coefficient), "cubic_coefficient", "a finite number",
          how.cubic_coefficient, kSite);
  return how;
}

// The tables take memory in proportion to the sides.
void require_side(double size, std::string_view argument, Site site = EAVES_CALLER) {
  require(size >= 1 && size <= 0x1p31, argument, "sides of 1 to 2^31", size, site);
}

}  // namespace

namespace extended {
Tensor interpolate(const Tensor& x, const Dims& size, const std::vector<double>& scale_factor,
                   const std::string& mode, std::optional<bool> align_corners,
                   std::optional<bool> recompute_scale_factor, bool antialias,
                   const InterpolateOptions& options) {
  require_dtype(x, is_floating(x.dtype()) || x.dtype() == DType::uint8, "x",
                "a floating dtype or uint8");
  require(x.rank() >= 3 && x.rank() <= 5, "x", "a batch, channels and one to three more axes",
          x.shape());
  const int axes = x.rank() - 2;
  const Resampling how = resampling_for(filter_for(mode, axes), align_corners, antialias, options);
  require(size.empty() != scale_factor.empty(), "size or scale_factor", "one of them",
          size.empty() ? "neither" : "both");
  const std::string_view argument = size.empty() ? "scale_factor" : "size";
  const int given = size.empty() ? static_cast<int>(scale_factor.size()) : size.size();
  require(given == 1 || given == axes, argument, "one value, or " + text(axes), given);
  const std::vector<double>& roi = options.roi;
  const int ends = how.coordinates == Resampling::tf_crop_and_resize ? 2 * axes : 0;
  require(std::ssize(roi) == ends, "roi", text(ends) + " values for these coordinates",
          std::ssize(roi));
  for (const double end : roi) require(std::abs(end) < 0x1p64, "roi", "finite values", end);

  Window taps;
  Dims borders = Dims::filled(2 * axes, 0);
  for (int i = 0; i < axes; ++i) {
    require(x.size(2 + i) > 0, "x", "at least one element on each side", x.shape());
    const double scale = size.empty() ? scale_factor[i % given] : 0;
    const double to = size.empty() ? std::floor(static_cast<double>(x.size(2 + i)) * scale)
                                   : static_cast<double>(size[i % given]);
    require_side(to, argument);
    Stretch stretch = {x.size(2 + i), static_cast<std::int64_t>(to)};
    if (recompute_scale_factor != true) stretch.scale = scale;
    if (ends > 0) stretch.start = roi[i], stretch.end = roi[axes + i];
    Resampled found = resample(2 + i, stretch, how);
    borders[2 * (axes - i) - 2] = found.before;
    borders[2 * (axes - i) - 1] = found.after;
    taps.push_back(std::move(found.taps));
  }
  const double value = options.extrapolation_value;
  require(is_floating(x.dtype()) || (value >= 0 && value <= 255), "extrapolation_value",
          "0 to 255 for uint8", value);
  const Tensor y = window_sum(x, taps, image_order(x));
  return borders == Dims::filled(2 * axes, 0) ? y : pad(y, borders, "constant", value);
}
EAVES_OP(interpolate);
}  // namespace extended

Tensor interpolate(const Tensor& x, const Dims& size, const std::vector<double>& scale_factor,
                   const std::string& mode, std::optional<bool> align_corners) {
  return extended::interpolate(x, size, scale_factor, mode, align_corners);
}

Tensor interpolate_pos_embed(const Tensor& table, std::int64_t h, std::int64_t w) {
  require_floating(table, "table");
  const std::int64_t side = table.rank() == 2 ? std::llround(std::sqrt(table.size(0))) : 0;
  require(side > 0 && side * side == table.size(0), "table",
          "shape [S * S, D], with at least one element in S", table.shape());
  require_side(static_cast<double>(h), "h");
  require_side(static_cast<double>(w), "w");
  const std::int64_t count = checked_product(h, w, "w");
  const Resampling how = {Resampling::linear, Resampling::corners};
  const Window taps = {resample(0, {side, h}, how).taps, resample(1, {side, w}, how).taps};
  return window_sum(table.view({side, side, table.size(1)}), taps, contiguous_order(3))
      .view({count, table.size(1)});
}
EAVES_OP(interpolate_pos_embed);

}  // namespace eaves
