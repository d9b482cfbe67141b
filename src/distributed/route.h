// Which rows of a matrix go to which rank, and where they lie there. Every collective is one route
// or two, and its transpose is the same routes taken backward.
#pragma once

#include "distributed/collective.h"

namespace eaves {

struct Span {
  std::int64_t start;
  std::int64_t rows;

  Tensor of(const Tensor& x) const { return x.narrow(0, start, rows); }
};

using Spans = std::vector<Span>;

/// The same number for each rank and part, or a list of them with those of rank 0 first.
struct Counts {
  Integers items;
  std::int64_t parts;

  static Counts even(int ranks, std::int64_t parts, std::int64_t rows);
  std::int64_t at(int peer, std::int64_t part) const { return items[peer * parts + part]; }
  /// Over all ranks, for each part.
  Integers totals() const;
};

/// Running sums.
Integers ends_of(Integers counts);

/// A step of a pipeline. It takes whole parts, or an equal share of each segment of one part.
struct Stage {
  std::int64_t index;
  std::int64_t count;  ///< At most the number of parts, or a multiple of it.
};

/// One end of a route, on this rank.
struct End {
  struct Segment {
    std::int64_t part;
    Span span;
  };

  std::vector<std::vector<Segment>> segments;  ///< For each rank, in the order of its other end.
  std::int64_t parts = 1;                      ///< Such as experts.
  std::int64_t rows = 0;
  bool is_shared = false;   ///< All ranks have the same rows, so what arrives is added up.
  bool by_columns = false;  ///< They have the same rows, but each its own block of columns.

  Spans spans(int peer, Stage stage) const;
};

struct Route {
  Party party;
  End from;
  End to;
  /// What values are narrowed to on the way, and on the way back.
  std::optional<DType> transfer = {};
  std::optional<DType> transfer_back = {};

  Route reversed() const { return {party, to, from, transfer_back, transfer}; }
  std::int64_t width_after(std::int64_t width) const;
  /// See Greeting.
  std::uint64_t balance() const;
};

using Routes = std::vector<Route>;

Routes reversed(const Routes& routes);

/// Every rank gets all ranks' rows, by part and then by rank, or else side by side. Each count is
/// made of equal `pieces`, which stages cut one by one.
Route gathering(const Party& party, const Counts& counts, bool by_columns = false,
                std::int64_t pieces = 1);

/// Rows that lie by rank and then by part arrive by part and then by rank, or else side by side.
Route scattering(const Party& party, const Counts& sent, const Counts& received,
                 bool by_columns = false);

/// Sums of `rows` on every rank: each adds up a share of each of the `parts`, and passes it on.
/// Rows keep their places throughout, so one matrix may serve as all three ends.
Routes all_reducing(const Party& party, std::int64_t rows, std::int64_t parts);

/// In order, with neighbours joined and repeats dropped.
Spans joined(Spans spans);

}  // namespace eaves
