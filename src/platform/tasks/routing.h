// Sorts the entries of a routing by expert, stably, by counting. An entry is a token's choice.
#pragma once

#include "platform/task.h"

namespace eaves::tasks {

struct Routing {
  Table ids;  ///< [tokens, choices]. If they are bool, each expert is a choice.
  std::int64_t choices;
  Spans chunks;
  std::int64_t first_expert;
  std::int64_t experts;
  std::int64_t* counts;      ///< [experts, chunks], zero at first.
  const std::int64_t* ends;  ///< Their running sums.
  std::int64_t capacity;     ///< Of each expert, or -1. Without one, only these rows are kept:
  std::int64_t first_row;
  std::int64_t rows;

  /// Calls f(entry, expert) for a chunk's entries. Experts that are not served are -1.
  template <class F>
  EAVES_FN void for_each_entry(std::int64_t chunk, F f) const {
    std::int64_t token = chunks.begin(chunk) / choices;
    std::int64_t choice = chunks.begin(chunk) % choices;
    for (std::int64_t entry = chunks.begin(chunk); entry < chunks.end(chunk); ++entry) {
      auto id = ids.at<std::int64_t>(token, choice);
      if (ids.dtype == DType::boolean) id = id != 0 ? choice : -1;
      f(entry, id >= first_expert && id - first_expert < experts ? id - first_expert : -1);
      if (++choice == choices) choice = 0, ++token;
    }
  }

  EAVES_FN std::int64_t start_of(std::int64_t expert) const {
    return expert == 0 || chunks.length == 0 ? 0 : ends[expert * chunks.count() - 1];
  }
};

struct CountChunk : Routing {
  EAVES_FN void operator()(std::int64_t chunk) const {
    const std::int64_t step = chunks.count();
    for_each_entry(chunk, [&](std::int64_t, std::int64_t expert) {
      if (expert >= 0) ++counts[expert * step + chunk];
    });
  }
};

/// It uses the counts up. `order` and `owners` have a place for each row, and start as -1.
struct PlaceChunk : Routing {
  std::int64_t* row_map;
  std::int64_t* order;
  std::int64_t* owners;

  EAVES_FN void operator()(std::int64_t chunk) const {
    const std::int64_t step = chunks.count();
    for_each_entry(chunk, [&](std::int64_t entry, std::int64_t expert) {
      row_map[entry] = -1;
      if (expert < 0) return;
      const std::int64_t sorted = ends[expert * step + chunk] - counts[expert * step + chunk]--;
      std::int64_t row = sorted - first_row;
      if (capacity >= 0) {
        const std::int64_t rank = sorted - start_of(expert);
        row = rank < capacity ? expert * capacity + rank : -1;
      }
      if (row < 0 || row >= rows) return;
      row_map[entry] = row;
      order[row] = entry;
      owners[row] = first_expert + expert;
    });
  }
};

struct TallyExpert : Routing {
  std::int64_t* kept;
  std::int64_t* offsets;

  EAVES_FN void operator()(std::int64_t expert) const {
    const auto within = [](std::int64_t x, std::int64_t most) {
      return x < 0 ? 0 : (x < most ? x : most);
    };
    const std::int64_t start = start_of(expert);
    const std::int64_t end = start_of(expert + 1);
    offsets[expert] = capacity >= 0 ? (expert + 1) * capacity : within(end - first_row, rows);
    kept[expert] = capacity >= 0 ? within(end - start, capacity)
                                 : offsets[expert] - within(start - first_row, rows);
  }
};

}  // namespace eaves::tasks
