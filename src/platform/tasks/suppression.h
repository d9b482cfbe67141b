// Non-maximum suppression.
#pragma once

#include "platform/task.h"

namespace eaves::tasks {

/// Rows of x1, y1, x2, y2 and the area, each `stride` long.
struct Boxes {
  double* data;
  std::int64_t stride;

  EAVES_FN double& at(int row, std::int64_t box) const { return data[row * stride + box]; }

  /// Bit i says whether the IoU of `box` with box `first + i` of `others` exceeds the threshold.
  EAVES_FN std::uint64_t overlaps(std::int64_t box, const Boxes& others, std::int64_t first,
                                  std::int64_t count, double threshold) const {
    const auto shared = [&](int axis, std::int64_t other) {
      const double low = others.at(axis, other);
      const double high = others.at(axis + 2, other);
      const double length = (high < at(axis + 2, box) ? high : at(axis + 2, box)) -
                            (low > at(axis, box) ? low : at(axis, box));
      return length > 0 ? length : 0;
    };
    std::uint64_t bits = 0;  // A loop without branches, which the CPU takes in vectors.
    for (std::uint64_t i = 0; i < static_cast<std::uint64_t>(count < 64 ? count : 64); ++i) {
      const auto other = static_cast<std::int64_t>(first + i);
      const double both = shared(0, other) * shared(1, other);
      bits |= std::uint64_t{both / (others.at(4, other) + at(4, box) - both) > threshold} << i;
    }
    return bits;
  }
};

/// A task for each box.
struct RankBox {
  Table boxes;
  const std::int64_t* order;
  Boxes ranked;

  EAVES_FN void operator()(std::int64_t rank) const {
    for (int i = 0; i < 4; ++i) ranked.at(i, rank) = boxes.at<double>(order[rank], i);
    ranked.at(4, rank) =
        (ranked.at(2, rank) - ranked.at(0, rank)) * (ranked.at(3, rank) - ranked.at(1, rank));
  }
};

/// Boxes are taken a chunk at a time, in order of rank.
struct Suppression {
  static constexpr int kWords = 4;
  static constexpr int kChunk = 64 * kWords;

  Boxes ranked;
  Boxes kept;
  std::int64_t* kept_count;
  std::int64_t first;
  std::int64_t count;
  double threshold;
  /// [kChunk, kWords + 1]: the earlier boxes of the chunk that a box overlaps, and then whether it
  /// overlaps one that was kept before.
  std::uint64_t* rivals;
};

/// A task for each box of the chunk.
struct FindRivals : Suppression {
  EAVES_FN void operator()(std::int64_t i) const {
    std::uint64_t* const own = rivals + i * (kWords + 1);
    std::uint64_t lost = 0;
    for (std::int64_t k = 0; k < *kept_count && lost == 0; k += 64)
      lost = ranked.overlaps(first + i, kept, k, *kept_count - k, threshold);
    own[kWords] = lost;
    for (std::int64_t k = 0; k < i && lost == 0; k += 64)
      own[k / 64] = ranked.overlaps(first + i, ranked, first + k, i - k, threshold);
  }
};

/// One task. It lists the boxes that are kept in `indices`, and flags each box in `mask`.
struct KeepBoxes : Suppression {
  const std::int64_t* order;
  std::int64_t* indices;
  Table mask;
  std::uint64_t* winners;  ///< [kWords]

  EAVES_FN void operator()(std::int64_t /*task*/) const {
    for (int k = 0; k < kWords; ++k) winners[k] = 0;
    for (std::int64_t i = 0; i < count; ++i) {
      const std::uint64_t* const own = rivals + i * (kWords + 1);
      std::uint64_t lost = own[kWords];
      for (std::int64_t k = 0; k < i && lost == 0; k += 64) lost = own[k / 64] & winners[k / 64];
      if (mask.data != nullptr) mask.put(order[first + i], 0, lost == 0 ? 1 : 0);
      if (lost != 0) continue;
      winners[i / 64] |= std::uint64_t{1} << i % 64;
      for (int row = 0; row < 5; ++row) kept.at(row, *kept_count) = ranked.at(row, first + i);
      indices[(*kept_count)++] = order[first + i];
    }
  }
};

}  // namespace eaves::tasks
