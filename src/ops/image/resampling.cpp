#include "ops/image/resampling.h"

#include <cmath>
#include <numbers>

#include "math/filters.h"
#include "ops/image/sides.h"

namespace eaves {
namespace {

using enum Resampling::Filter;
using enum Resampling::Coordinates;

double sinc(double x) {
  return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x);
}

class Resampler {
 public:
  Resampler(const Stretch& stretch, const Resampling& how)
      : stretch_(stretch),
        how_(how),
        from_(static_cast<double>(stretch.from)),
        to_(static_cast<double>(stretch.to)),
        length_(stretch.scale > 0 ? from_ * stretch.scale : to_),
        step_(stretch.scale > 0 ? 1 / stretch.scale : from_ / to_) {
    if (how.coordinates == corners) step_ = to_ > 1 ? (from_ - 1) / (to_ - 1) : 0;
  }

  Resampled run(int axis) const {
    std::int64_t first = 0;
    std::int64_t end = stretch_.to;
    if (how_.coordinates == tf_crop_and_resize) {
      const bool rises = stretch_.end >= stretch_.start;
      first = leading([&](double source) { return rises ? source < 0 : source > from_ - 1; });
      end = leading([&](double source) { return rises ? source <= from_ - 1 : source >= 0; });
    }
    const auto add_taps = [*this, first](Taps& taps, std::int64_t i) {
      add_output(taps, static_cast<double>(first + i));
    };
    return {{axis, stretch_.from, end - first, add_taps}, first, stretch_.to - end};
  }

 private:
  // How many outputs pass `test`, which only the first ones do.
  template <class Test>
  std::int64_t leading(Test test) const {
    std::int64_t count = 0;
    for (std::int64_t step = std::int64_t{1} << 31; step > 0; step /= 2) {
      if (count + step <= stretch_.to && test(source_of(static_cast<double>(count + step - 1))))
        count += step;
    }
    return count;
  }

  void add_output(Taps& taps, double at) const {
    const double source = source_of(at);
    if (how_.filter <= nearest_exact) {
      add(taps, is_pytorchs() ? nearest_in_float32(at) : rounded(source), 1);
    } else if (is_pytorchs() && from_ == to_ && (how_.filter == linear || how_.antialias)) {
      add(taps, at, 1);
    } else if (how_.filter == linear && !how_.antialias) {
      const double within = std::max(source, 0.0);
      add(taps, std::floor(within), 1 - (within - std::floor(within)));
      add(taps, std::floor(within) + 1, within - std::floor(within));
    } else {
      add_filtered(taps, source);
    }
  }

  bool is_pytorchs() const { return how_.coordinates <= corners; }

  // In ONNX's, products come before the division, so that a tie for the nearest is exact.
  double source_of(double at) const {
    const double centred = (at + 0.5) * from_ / length_ - 0.5;
    const double span = (stretch_.end - stretch_.start) * (from_ - 1);
    switch (how_.coordinates) {
      case centres:
      case corners:
        // These round as PyTorch's do. Its antialiasing takes only the step from the corners.
        if (how_.antialias) return (at + 0.5) * step_ - 0.5;
        return how_.coordinates == corners ? at * step_ : std::fma(at + 0.5, step_, -0.5);
      case half_pixel:
        return centred;
      case half_pixel_symmetric:
        return centred + from_ / 2 * (1 - to_ / length_);
      case pytorch_half_pixel:
        return to_ > 1 ? centred : 0;
      case align_corners:
        return to_ > 1 ? at * (from_ - 1) / (to_ - 1) : 0;
      case asymmetric:
        return at * from_ / length_;
      default:
        return stretch_.start * (from_ - 1) + (to_ > 1 ? at * span / (to_ - 1) : span / 2);
    }
  }

  // PyTorch rounds to float32 here, which decides the positions that fall on a boundary.
  double nearest_in_float32(double at) const {
    const double centre = how_.filter == nearest ? at : at + 0.5;
    if (std::max(from_, to_) > 1 << 23) return centre * step_;
    return static_cast<float>(centre * static_cast<float>(step_));
  }

  double rounded(double source) const {
    if (how_.rounding == Resampling::floor) return std::floor(source);
    if (how_.rounding == Resampling::ceil) return std::ceil(source);
    return how_.rounding == Resampling::round_prefer_ceil ? std::floor(source + 0.5)
                                                          : std::ceil(source - 0.5);
  }

  double weight_at(double distance) const {
    if (how_.filter == linear) return 1 - distance;
    if (how_.filter == cubic)
      return math::cubic_weight(distance, distance <= 1, how_.cubic_coefficient);
    return sinc(distance) * sinc(distance / 3);
  }

  // Antialiasing widens the filter to the distance between outputs.
  void add_filtered(Taps& taps, double source) const {
    const double width = how_.antialias ? std::max(step_, 1.0) : 1;
    const double reach = width * (1 + how_.filter - linear);
    const auto for_each_tap = [&](auto f) {
      const auto last = static_cast<std::int64_t>(std::ceil(source + reach));
      for (auto i = static_cast<std::int64_t>(std::floor(source - reach)); i <= last; ++i) {
        const double distance = std::abs(source - static_cast<double>(i));
        const bool is_excluded = how_.exclude_outside && (i < 0 || i >= stretch_.from);
        if (distance < reach && !is_excluded)
          f(static_cast<double>(i), weight_at(distance / width));
      }
    };
    double total = 0;
    for_each_tap([&](double /*position*/, double weight) { total += weight; });
    // Lanczos' weights do not add up to one by themselves.
    if (total == 0 || !(how_.antialias || how_.exclude_outside || how_.filter == lanczos))
      total = 1;
    for_each_tap([&](double position, double weight) { add(taps, position, weight / total); });
  }

  void add(Taps& taps, double position, double weight) const {
    taps.add(static_cast<std::int64_t>(std::clamp(position, 0.0, from_ - 1)), weight);
  }

  Stretch stretch_;
  Resampling how_;
  double from_;
  double to_;
  double length_;  // Before it is rounded down.
  double step_;    // Between outputs, in inputs.
};

}  // namespace

Resampled resample(int axis, const Stretch& stretch, const Resampling& how) {
  if (how.filter != area) return Resampler(stretch, how).run(axis);
  return {mean_taps(axis, adaptive_side(stretch.from, stretch.to, "size", "interpolate"))};
}

}  // namespace eaves
