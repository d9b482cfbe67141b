// Regions of interest, as lattices of samples.
#pragma once

#include "platform/tasks/sampler.h"

namespace eaves::tasks {

/// A task for each box, whose first column is its image.
struct FrameBox {
  static constexpr double kMostSamples = 1024;

  Table boxes;
  double turn;  ///< The sign of the angle; 0 for boxes that are two corners.
  double scale;
  bool aligned;
  double ratio;
  double width;  ///< In cells.
  double height;
  Frame* frames;
  std::int64_t* owners;

  EAVES_FN void operator()(std::int64_t box) const {
    const auto at = [&](int i) { return boxes.at<double>(box, i) * scale; };
    const auto extent = [&](int axis) {
      const double length = turn != 0 ? at(axis + 3) : at(axis + 3) - at(axis + 1);
      return !aligned && length < 1 ? 1 : length;
    };
    // A box of NaN has one sample, so that its cells are NaN too.
    const auto samples = [&](double length) {
      if (ratio > 0) return ratio;
      return std::isnan(length) ? 1 : limited(std::ceil(length), 0, kMostSamples);
    };
    const double w = extent(0);
    const double h = extent(1);
    const double columns = samples(w / width);
    const double rows = samples(h / height);
    const double angle = turn != 0 ? turn * boxes.at<double>(box, 5) : 0;
    const double cos = std::cos(angle);
    const double sin = std::sin(angle);
    const double across = w / (width * columns);
    const double down = h / (height * rows);
    const double shift = aligned ? 0.5 : 0;
    const double back = turn != 0 ? 0.5 : 0;  // From the centre to the corner.
    frames[box] = {
        {at(1) - shift - back * (w * cos + h * sin), at(2) - shift - back * (h * cos - w * sin)},
        {across * cos, -across * sin},
        {down * sin, down * cos},
        columns,
        rows};
    owners[box] = boxes.at<std::int64_t>(box, 0);
  }
};

}  // namespace eaves::tasks
