// Finding points near a point, and rows in a table.
#pragma once

#include "platform/task.h"

namespace eaves::tasks {

/// A task for each centre.
struct BallQuery {
  static constexpr int kBatch = 64;

  const double* points;  ///< [3, all_points]
  std::int64_t all_points;
  Table centres;
  std::int64_t clouds;
  /// Where each cloud ends. Null if all have `cloud_points` and `cloud_centres`.
  const std::int64_t* point_ends;
  const std::int64_t* centre_ends;
  std::int64_t cloud_points;
  std::int64_t cloud_centres;
  double squared_radius;
  std::int64_t k;
  std::int64_t* result;

  EAVES_FN void operator()(std::int64_t centre) const {
    const std::int64_t cloud = centre_ends != nullptr
                                   ? count_below(centre_ends, clouds - 1, centre + 1)
                                   : centre / cloud_centres;
    const std::int64_t first = start_of(cloud);
    const std::int64_t count = start_of(cloud + 1) - first;
    const double* xs = points + first;
    const double* ys = xs + all_points;
    const double* zs = ys + all_points;
    const auto x = centres.at<double>(centre, 0);
    const auto y = centres.at<double>(centre, 1);
    const auto z = centres.at<double>(centre, 2);
    std::int64_t* const to = result + centre * k;
    std::int64_t found = 0;
    for (std::int64_t done = 0; done < count && found < k; done += kBatch) {
      const std::uint64_t batch = count - done < kBatch ? count - done : kBatch;
      std::uint64_t near = 0;  // A loop without branches, which the CPU takes in vectors.
      for (std::uint64_t i = 0; i < batch; ++i) {
        const double dx = xs[done + i] - x;
        const double dy = ys[done + i] - y;
        const double dz = zs[done + i] - z;
        near |= std::uint64_t{dx * dx + dy * dy + dz * dz < squared_radius} << i;
      }
      for (; near != 0 && found < k; near &= near - 1) to[found++] = done + lowest_bit(near);
    }
    const std::int64_t filler = found > 0 ? to[0] : -1;
    while (found < k) to[found++] = filler;
  }

  // Clamped, since a GPU's check of the counts has not been waited for.
  EAVES_FN std::int64_t start_of(std::int64_t cloud) const {
    if (point_ends == nullptr || cloud == 0) return cloud * cloud_points;
    const std::int64_t start = point_ends[cloud - 1];
    return start < 0 ? 0 : (start < all_points ? start : all_points);
  }

  static EAVES_FN int lowest_bit(std::uint64_t x) {
#ifdef __CUDA_ARCH__
    return __ffsll(static_cast<long long>(x)) - 1;
#else
    return __builtin_ctzll(x);
#endif
  }
};

/// Contiguous rows of int64.
struct Rows {
  const std::int64_t* data;
  std::int64_t width;

  EAVES_FN const std::int64_t* operator[](std::int64_t row) const { return data + row * width; }

  EAVES_FN std::int64_t hash(std::int64_t row) const {
    std::uint64_t state = 0;
    for (std::int64_t i = 0; i < width; ++i) {
      state = (state ^ static_cast<std::uint64_t>((*this)[row][i])) * 0x9E3779B97F4A7C15;
      state ^= state >> 29;
    }
    return static_cast<std::int64_t>(state);
  }
};

struct HashRow {
  Rows rows;
  std::int64_t* hashes;

  EAVES_FN void operator()(std::int64_t row) const { hashes[row] = rows.hash(row); }
};

/// A task for each key. The table's `hashes` are sorted stably, and `order` has their rows.
struct FindRow {
  Rows keys;
  Rows table;
  std::int64_t entries;
  const std::int64_t* hashes;
  const std::int64_t* order;
  std::int64_t* result;

  EAVES_FN void operator()(std::int64_t key) const {
    const std::int64_t hash = keys.hash(key);
    std::int64_t found = -1;
    for (std::int64_t i = count_below(hashes, entries, hash);
         found < 0 && i < entries && hashes[i] == hash; ++i) {
      std::int64_t same = 0;
      while (same < keys.width && keys[key][same] == table[order[i]][same]) ++same;
      if (same == keys.width) found = order[i];
    }
    result[key] = found;
  }
};

}  // namespace eaves::tasks
