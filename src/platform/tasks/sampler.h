// Reads images between their pixels. A run is a list of points in one image, and a point is the
// weighted sum of some samples. Positions are float64, in which any narrower coordinate is exact.
#pragma once

#include <cmath>

#include "math/filters.h"
#include "platform/task.h"

namespace eaves::tasks {

enum class Filter : std::uint8_t { nearest, linear, cubic };

/// What lies outside an image. `margin` repeats its edge for one pixel, and is zero beyond.
enum class Border : std::uint8_t { zeros, edge, reflection, margin };

EAVES_FN constexpr int taps_of(Filter filter) { return 1 << static_cast<int>(filter); }

// `D` is double, or one of the compiler's vectors of them.

/// A position on one axis.
template <class D>
struct Spot {
  D cell;
  D fraction;
  D gain;  ///< How fast it moves with its coordinate.
};

template <class D>
struct Tap {
  D pixel;  ///< -1 where the image is zero.
  D weight;
  D slope;  ///< Of the weight, along the coordinate.
};

/// Down, or with `nearest` to the nearest even.
template <class D>
EAVES_FN D whole(D x, bool nearest = false) {
  if constexpr (std::is_same_v<D, double>) {
    return nearest ? std::rint(x) : std::floor(x);
  } else {
    for (unsigned i = 0; i < sizeof x / sizeof(double); ++i) x[i] = whole<double>(x[i], nearest);
    return x;
  }
}

/// It keeps a NaN.
template <class D>
EAVES_FN D limited(D x, double low, double high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}

/// One axis of the images.
struct Ruler {
  double size = 1;
  double scale = 0;  ///< A position is `coordinate * scale + shift`.
  double shift = 0;
  double mirror = 0;  ///< Where reflections turn, this side of the image.
  int column = 0;     ///< Of its coordinate.

  template <class D>
  EAVES_FN Spot<D> locate(D coordinate, Filter filter, Border border) const {
    D x = coordinate * scale + shift;
    D gain = D{} + scale;
    if (border == Border::margin) {
      x = x < -1.0 || x > size ? -2.0 : limited(x, 0, size - 1);
    } else if (border == Border::zeros || (border == Border::edge && filter == Filter::cubic)) {
      x = limited(x, -4, size + 3);
    } else if (filter != Filter::cubic) {  // A cubic filter meets the border tap by tap.
      if (border == Border::reflection) x = reflected(x, gain);
      gain = x > 0.0 && x < size - 1 ? gain : 0.0;
      x = inside(x);
    }
    if (filter == Filter::nearest) return {x > -2.0 ? whole(x, true) : -2.0, D{}, D{}};
    const D cell = whole(x);
    return {cell >= -math::kInfinity ? cell : 0.0, x - cell, gain};  // A NaN shows in the weights.
  }

  template <class D>
  EAVES_FN Tap<D> tap(const Spot<D>& spot, int k, Filter filter, Border border) const {
    Tap<D> found = {spot.cell + static_cast<double>(k), D{} + 1.0, D{}};
    if (filter == Filter::linear) {
      found.weight = k == 0 ? 1.0 - spot.fraction : spot.fraction;
      found.slope = k == 0 ? -spot.gain : spot.gain;
    } else if (filter == Filter::cubic) {
      const double side = k < 2 ? 1 : -1;
      const D distance = side * (spot.fraction + (1.0 - k));
      const bool is_near = k == 1 || k == 2;
      found = {found.pixel - 1.0, math::cubic_weight(distance, is_near, math::kCubicCoefficient),
               math::cubic_slope(distance, is_near, math::kCubicCoefficient) * side * spot.gain};
      D unused = {};
      if (border == Border::reflection) found.pixel = reflected(found.pixel, unused);
      if (border != Border::zeros) found.pixel = inside(found.pixel);
    }
    found.pixel = found.pixel >= 0.0 && found.pixel < size ? found.pixel : -1.0;
    return found;
  }

  // NaN becomes 0, as in PyTorch.
  template <class D>
  EAVES_FN D inside(D x) const {
    x = x > 0.0 ? x : 0.0;
    return x < size - 1 ? x : size - 1;
  }

  template <class D>
  EAVES_FN D reflected(D x, D& gain) const {
    const double span = size - 1 - 2 * mirror;
    const D away = x < mirror ? mirror - x : x - mirror;
    const D turn = away - 2 * span * whole(away / (2 * span));
    gain = x < mirror ? -gain : gain;
    gain = turn > span ? -gain : gain;
    return mirror + (turn > span ? 2 * span - turn : turn);
  }
};

/// A box, as a lattice of samples. Each pair is along x and then y.
struct Frame {
  double corner[2];
  double across[2];  ///< From one sample to the next.
  double down[2];
  double columns;  ///< Of samples, in each cell.
  double rows;

  /// Of the sample in `row` and `column` of the whole lattice.
  EAVES_FN double coordinate(int axis, double row, double column) const {
    return corner[axis] + (row + 0.5) * down[axis] + (column + 0.5) * across[axis];
  }
};

struct Samples {
  Filter filter;
  Border border;
  int axes;
  Ruler rulers[3];  ///< Innermost first.
  std::int64_t images;
  std::int64_t channels;
  std::int64_t pixels;
  std::int64_t runs;
  std::int64_t points;
  std::int64_t repeats;
  const std::int64_t* owners;  ///< Each run's image. Without them, run i reads image i.
  Stack<1> coordinates;        ///< [runs, points * repeats, axes]
  Table weights;               ///< [runs, points * repeats], or without data for ones.
  const Frame* frames;         ///< One for each run, in place of those two and `repeats`.
  std::int64_t frame_width;    ///< In points.
  /// Tangents of the coordinates and the weights. With either, a read gives the tangent along them.
  Stack<1> moves;
  Table weight_moves;

  EAVES_FN bool has_moves() const {
    return moves.first.data != nullptr || weight_moves.data != nullptr;
  }

  /// Clamped, since a GPU's check has not been waited for.
  EAVES_FN std::int64_t image_of(std::int64_t run) const {
    if (owners == nullptr) return run;
    return owners[run] < 0 || owners[run] >= images ? 0 : owners[run];
  }

  EAVES_FN std::int64_t repeats_of(std::int64_t run) const {
    if (frames == nullptr) return repeats;
    return static_cast<std::int64_t>(frames[run].columns * frames[run].rows);
  }

  EAVES_FN double weight_of(std::int64_t run, std::int64_t sample) const {
    if (frames != nullptr) return 1 / (frames[run].columns * frames[run].rows);
    return weights.data != nullptr ? weights.at<double>(run, sample) : 1;
  }

  EAVES_FN double coordinate_of(std::int64_t run, std::int64_t sample, int axis) const {
    if (frames == nullptr || axis > 1)
      return coordinates(run).at<double>(sample, rulers[axis].column);
    const auto columns = static_cast<std::int64_t>(frames[run].columns);
    const auto rows = static_cast<std::int64_t>(frames[run].rows);
    const std::int64_t column = take_digit(sample, columns);
    const std::int64_t row = take_digit(sample, rows);
    const std::int64_t cell = take_digit(sample, frame_width);
    return frames[run].coordinate(axis, static_cast<double>(sample * rows + row),
                                  static_cast<double>(cell * columns + column));
  }

  /// Calls f(pixel, share, and its slope along each axis) for a sample's taps within the image.
  template <class F>
  EAVES_FN void for_each_tap(std::int64_t run, std::int64_t sample, F f) const {
    const auto spot_on = [&](int axis) {
      if (axis >= axes) return Spot<double>{};
      return rulers[axis].locate(coordinate_of(run, sample, axis), filter, border);
    };
    const Spot<double> spots[] = {spot_on(0), spot_on(1), spot_on(2)};
    const int bits = static_cast<int>(filter);
    for (int t = 0; t < 1 << bits * axes; ++t) {
      const auto tap_on = [&](int axis) {
        if (axis >= axes) return Tap<double>{0, 1, 0};
        return rulers[axis].tap(spots[axis], (t >> bits * axis) % (1 << bits), filter, border);
      };
      const Tap<double> x = tap_on(0);
      const Tap<double> y = tap_on(1);
      const Tap<double> z = tap_on(2);
      if (x.pixel < 0 || y.pixel < 0 || z.pixel < 0) continue;
      f(static_cast<std::int64_t>((z.pixel * rulers[1].size + y.pixel) * rulers[0].size + x.pixel),
        x.weight * y.weight * z.weight, x.slope * y.weight * z.weight,
        x.weight * y.slope * z.weight, x.weight * y.weight * z.slope);
    }
  }
};

/// A task for each value of `y`, [runs, channels, points]. `x` is [images, channels, pixels].
struct ReadPoint : Samples {
  Stack<1> x;
  Stack<1> y;

  EAVES_FN void operator()(std::int64_t task) const {
    const std::int64_t point = take_digit(task, points);
    const std::int64_t channel = take_digit(task, channels);
    const std::int64_t run = task;
    const Table image = x(image_of(run));
    const std::int64_t count = repeats_of(run);
    double total = 0;
    for (std::int64_t sample = point * count; sample < (point + 1) * count; ++sample) {
      const double weight = weight_of(run, sample);
      const auto move_on = [&](int axis) {
        if (axis >= axes || moves.first.data == nullptr) return 0.0;
        return weight * moves(run).at<double>(sample, rulers[axis].column);
      };
      const double along[] = {move_on(0), move_on(1), move_on(2)};
      double factor = has_moves() ? 0 : weight;
      if (weight_moves.data != nullptr) factor = weight_moves.at<double>(run, sample);
      for_each_tap(run, sample,
                   [&](std::int64_t pixel, double share, double a, double b, double c) {
                     total += image.at<double>(channel, pixel) *
                              (share * factor + a * along[0] + b * along[1] + c * along[2]);
                   });
    }
    y(run).put(channel, point, total);
  }
};

/// The transpose. A task adds a slice of an image's points into one channel of `sums`, which are
/// [slices, images, pixels, channels] and start as zeros. So no two write to one place.
struct SpreadPlane : Samples {
  Stack<1> grad;
  Spans slices;  ///< Of a run's points, or with owners, of all runs'.
  double* sums;

  EAVES_FN void operator()(std::int64_t task) const {
    const std::int64_t channel = take_digit(task, channels);
    double* const plane = sums + task * pixels * channels + channel;
    const std::int64_t image = take_digit(task, images);
    for (std::int64_t i = slices.begin(task); i < slices.end(task); ++i) {
      const std::int64_t run = owners != nullptr ? i / points : image;
      if (image_of(run) != image) continue;
      const std::int64_t point = i % points;
      const std::int64_t count = repeats_of(run);
      for (std::int64_t sample = point * count; sample < (point + 1) * count; ++sample) {
        const double term = grad(run).at<double>(channel, point) * weight_of(run, sample);
        for_each_tap(run, sample, [&](std::int64_t pixel, double share, double, double, double) {
          plane[pixel * channels] += term * share;
        });
      }
    }
  }
};

/// A task for each sample. `slopes` is [axes + 1, runs * points * repeats]: the gradients of the
/// coordinates, in their own order, and then that of the weight.
struct SlopeSample : Samples {
  Stack<1> x;
  Stack<1> grad;
  Stack<1> slopes;  ///< A matrix for each block of channels, of which the tasks have one.

  EAVES_FN void operator()(std::int64_t task) const {
    const std::int64_t run = task / (points * repeats);
    const std::int64_t sample = task % (points * repeats);
    const Table image = x(image_of(run));
    double totals[4] = {};
    for_each_tap(run, sample, [&](std::int64_t pixel, double share, double a, double b, double c) {
      double dot = 0;
      const Spans blocks = {channels, 128};
      for (std::int64_t block = 0; block < blocks.count(); ++block) {
        double part = 0;
        for (std::int64_t i = blocks.begin(block); i < blocks.end(block); ++i)
          part += image.at<double>(i, pixel) * grad(run).at<double>(i, sample / repeats);
        dot += part;
      }
      totals[0] += dot * a;
      totals[1] += dot * b;
      totals[2] += dot * c;
      totals[3] += dot * share;
    });
    const double weight = weight_of(run, sample);
    slopes.first.put(rulers[0].column, task, totals[0] * weight);
    if (axes > 1) slopes.first.put(rulers[1].column, task, totals[1] * weight);
    if (axes > 2) slopes.first.put(rulers[2].column, task, totals[2] * weight);
    slopes.first.put(axes, task, totals[3]);
  }
};

}  // namespace eaves::tasks

namespace eaves {

/// The work of those three bodies in float32, for images of under 2^31 pixels. A platform may lack
/// it.
struct SamplerKernel : tasks::Samples {
  enum Pass { read, spread, slope };
  static constexpr int kBlock = 16;  ///< So many channels share a matrix of `slopes`.

  Pass pass;
  Stack<1> x;  ///< Written by `spread`.
  Stack<1> y;  ///< Written by `read`, and otherwise the grad.
  Stack<1> slopes;
};

}  // namespace eaves
