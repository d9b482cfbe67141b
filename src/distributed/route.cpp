#include "distributed/route.h"

#include <algorithm>
#include <numeric>

namespace eaves {
namespace {

using std::int64_t;

// `total * k / n`, without overflow.
int64_t share(int64_t total, int64_t k, int64_t n) { return total / n * k + total % n * k / n; }

void append(End& end, int peer, int64_t part, int64_t start, int64_t rows, int64_t pieces) {
  for (int64_t k = 0; k < pieces && rows > 0; ++k)
    end.segments[peer].push_back({part, {start + k * (rows / pieces), rows / pieces}});
  end.rows = std::max(end.rows, start + rows);
}

End blank(const Party& party, const Counts& counts) {
  return {std::vector<std::vector<End::Segment>>(party.size()), counts.parts};
}

End by_part(const Party& party, const Counts& counts, bool by_columns, int64_t pieces) {
  End end = blank(party, counts);
  end.by_columns = by_columns;
  for (int64_t part = 0; part < counts.parts; ++part) {
    const int64_t first = end.rows;
    for (int peer = 0; peer < party.size(); ++peer)
      append(end, peer, part, by_columns ? first : end.rows, counts.at(peer, part), pieces);
  }
  return end;
}

std::uint64_t digest_of(int sender, int receiver, const std::vector<End::Segment>& segments) {
  std::uint64_t digest = 0;
  const auto mix = [&](int64_t x) {
    digest = (digest + static_cast<std::uint64_t>(x) + 1) * 0x9e3779b97f4a7c15;
    digest ^= digest >> 29;
  };
  mix(sender);
  mix(receiver);
  for (const auto& [part, span] : segments) mix(part), mix(span.rows);
  return digest;
}

}  // namespace

Counts Counts::even(int ranks, int64_t parts, int64_t rows) {
  return {Integers(ranks * parts, rows), parts};
}

Integers Counts::totals() const {
  Integers sums(parts);
  for (int64_t i = 0; i < std::ssize(items); ++i) sums[i % parts] += items[i];
  return sums;
}

Integers ends_of(Integers counts) {
  std::partial_sum(counts.begin(), counts.end(), counts.begin());
  return counts;
}

Spans End::spans(int peer, Stage stage) const {
  const int64_t cuts = std::max<int64_t>(stage.count / std::max<int64_t>(parts, 1), 1);
  const int64_t first = share(parts, stage.index, stage.count);
  const int64_t end = cuts > 1 ? first + 1 : share(parts, stage.index + 1, stage.count);
  Spans found;
  for (const auto& [part, span] : segments[peer]) {
    if (part < first || part >= end) continue;
    const int64_t low = share(span.rows, stage.index % cuts, cuts);
    const int64_t high = share(span.rows, stage.index % cuts + 1, cuts);
    if (high > low) found.push_back({span.start + low, high - low});
  }
  return joined(found);
}

int64_t Route::width_after(int64_t width) const {
  return from.by_columns ? width / party.size() : width * (to.by_columns ? party.size() : 1);
}

std::uint64_t Route::balance() const {
  std::uint64_t sum = 0;
  for (int peer = 0; peer < party.size(); ++peer) {
    if (!party.has(peer)) continue;
    sum += digest_of(party.rank(), peer, from.segments[peer]);
    sum -= digest_of(peer, party.rank(), to.segments[peer]);
  }
  return sum;
}

Routes reversed(const Routes& routes) {
  Routes back;
  for (auto route = routes.rbegin(); route != routes.rend(); ++route)
    back.push_back(route->reversed());
  return back;
}

Route gathering(const Party& party, const Counts& counts, bool by_columns, int64_t pieces) {
  End own = blank(party, counts);
  own.is_shared = true;
  for (int64_t part = 0; part < counts.parts; ++part) {
    const int64_t first = own.rows;
    for (int peer = 0; peer < party.size(); ++peer)
      append(own, peer, part, first, counts.at(party.rank(), part), pieces);
  }
  return {party, own, by_part(party, counts, by_columns, pieces)};
}

Route scattering(const Party& party, const Counts& sent, const Counts& received, bool by_columns) {
  End own = blank(party, sent);
  for (int peer = 0; peer < party.size(); ++peer) {
    for (int64_t part = 0; part < sent.parts; ++part)
      append(own, peer, part, own.rows, sent.at(peer, part), 1);
  }
  return {party, own, by_part(party, received, by_columns, 1)};
}

Routes all_reducing(const Party& party, int64_t rows, int64_t parts) {
  Counts counts = {{}, parts};
  const int64_t shares = parts * party.size();
  for (int peer = 0; peer < party.size(); ++peer) {
    for (int64_t k = peer; k < shares; k += party.size())
      counts.items.push_back(share(rows, k + 1, shares) - share(rows, k, shares));
  }
  Route spread = gathering(party, counts);
  for (auto& segments : spread.from.segments) segments = spread.to.segments[party.rank()];
  spread.from.rows = rows;
  return {spread.reversed(), spread};
}

Spans joined(Spans spans) {
  std::ranges::sort(spans, {}, &Span::start);
  Spans runs;
  for (const Span& span : spans) {
    if (runs.empty() || runs.back().start + runs.back().rows < span.start) {
      runs.push_back(span);
    } else {
      runs.back().rows = std::max(runs.back().rows, span.start + span.rows - runs.back().start);
    }
  }
  return runs;
}

}  // namespace eaves
