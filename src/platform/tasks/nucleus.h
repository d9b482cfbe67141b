// Top-k, top-p and min-p filters over rows of logits that fall from the largest. Each filter keeps
// a row's first few. Probabilities are float64, and are added in segments of a fixed length.
#pragma once

#include "platform/task.h"

namespace eaves::tasks {

struct Candidates {
  static constexpr std::int64_t kSegment = 256;

  Table values;
  Table indices;
  Spans segments;  ///< Of one row.
  const std::int64_t* k;
  const double* p;
  const double* min_p;
  bool samples;        ///< If so, k cuts ties, and the probabilities must exceed p.
  double* masses;      ///< For each segment.
  std::int64_t* kept;  ///< For each row.

  /// A probability, as a share of the largest.
  EAVES_FN double weight(std::int64_t row, std::int64_t i, double top) const {
    const auto value = values.at<double>(row, i);
    return value == top ? 1 : ::exp(value - top);
  }

  EAVES_FN bool in_top_k(std::int64_t row, std::int64_t i) const {
    if (k[row] < 1 || i < k[row]) return true;
    return !samples && !(values.at<double>(row, i) < values.at<double>(row, k[row] - 1));
  }
};

struct WeighSegment : Candidates {
  EAVES_FN void operator()(std::int64_t task) const {
    const std::int64_t row = task / segments.count();
    const std::int64_t segment = task % segments.count();
    const auto top = values.at<double>(row, 0);
    const std::int64_t end = p[row] < 1 ? segments.end(segment) : 0;
    double mass = 0;
    for (std::int64_t i = segments.begin(segment); i < end && in_top_k(row, i); ++i)
      mass += weight(row, i, top);
    masses[task] = mass;
  }
};

struct CutRow : Candidates {
  EAVES_FN void operator()(std::int64_t row) const {
    const double* mass = masses + row * segments.count();
    double total = 0;
    for (std::int64_t s = 0; s < segments.count(); ++s) total += mass[s];
    const double enough = p[row] < 1 ? p[row] * total : math::kInfinity;
    const auto top = values.at<double>(row, 0);
    const auto stays = [&](std::int64_t i, double before) {
      const bool is_late = samples ? before > enough : before >= enough;
      return i < segments.length && !is_late && in_top_k(row, i) &&
             !(weight(row, i, top) < min_p[row]);
    };
    std::int64_t last = 0;
    double before = 0;
    for (; stays(last + kSegment, before + *mass); last += kSegment) before += *mass++;
    while (stays(last + 1, before += weight(row, last, top))) ++last;
    kept[row] = last + 1;
  }
};

/// Writes what is kept to `logits`, and finds the segment's best score under `noise`. Either may be
/// without data.
struct KeepSegment : Candidates {
  std::int64_t width;
  Table logits;
  Table noise;
  double eps;
  double* scores;
  std::int64_t* winners;

  EAVES_FN void operator()(std::int64_t task) const {
    const std::int64_t row = task / segments.count();
    const std::int64_t segment = task % segments.count();
    const std::int64_t end = kept[row] < segments.end(segment) ? kept[row] : segments.end(segment);
    const auto top = values.at<double>(row, 0);
    double best = -math::kInfinity;
    std::int64_t winner = -1;
    for (std::int64_t i = segments.begin(segment); i < end; ++i) {
      const auto index = indices.at<std::int64_t>(row, i);
      if (index < 0 || index >= width) continue;  // A GPU's check has not been waited for.
      if (logits.data != nullptr) logits.put(row, index, values.at<double>(row, i));
      if (noise.data == nullptr) continue;
      const double score = weight(row, i, top) / (noise.at<double>(row, index) + eps);
      if (i == 0 || score > best) best = score, winner = index;
    }
    if (noise.data != nullptr) scores[task] = best, winners[task] = winner;
  }
};

/// A task for each row.
struct PickWinner {
  std::int64_t segments;
  const double* scores;
  const std::int64_t* winners;
  std::int64_t* result;

  EAVES_FN void operator()(std::int64_t row) const {
    std::int64_t best = row * segments;
    for (std::int64_t s = best + 1; s < (row + 1) * segments; ++s)
      best = scores[s] > scores[best] ? s : best;
    result[row] = winners[best];
  }
};

}  // namespace eaves::tasks
