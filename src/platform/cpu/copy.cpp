// The copy kernel. The output is cut into tiles that have long runs on both sides. A tile is put
// together in the cache, and while it is written out, the next one's sources are fetched.
#include <algorithm>
#include <numeric>
#include <vector>

#include "math/pack.h"
#include "platform/cpu/box.h"
#include "platform/cpu/forecast.h"
#include "platform/cpu/parallel.h"
#include "platform/cpu/shuffles.h"
#include "platform/cpu/transfer.h"
#include "platform/layout_jobs.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

using Piece = CopyKernel::Piece;

constexpr std::int64_t kTileBytes = 16384;

struct Tile {
  std::int64_t start[kMaxAxes];
  std::int64_t size[kMaxAxes];
};

class Tiling {
 public:
  Tiling(const Plan& plan, std::span<const Piece> pieces)
      : plan_(plan), size_(size_of(plan.out[0].dtype)) {
    const auto volume = [&](const Piece& p) {
      return std::accumulate(p.size, p.size + plan.rank, std::int64_t{1}, std::multiplies());
    };
    const Piece& main = *std::ranges::max_element(pieces, {}, volume);
    int target_order[kMaxAxes];
    std::iota(target_order, target_order + plan.rank, 0);
    std::vector<int> source_order;
    for (int a = 0; a < plan.rank; ++a) {
      // A tile holds several repeats of its source, which is then read once for all of them.
      extent_[a] = main.stride[a] == 0 ? std::min<std::int64_t>(plan.shape[a], 8) : 1;
      if (main.stride[a] != 0 && main.size[a] > 1) source_order.push_back(a);
    }
    std::ranges::sort(source_order, {}, [&](int a) { return std::abs(main.stride[a]); });
    source_axis_ = source_order.empty() ? 0 : source_order[0];
    // Shorter runs waste DRAM pages. More rows a power of two apart would crowd the L2 cache's
    // sets.
    grow({target_order, target_order + plan.rank},
         source_axis_ == 0 ? 512 : (std::abs(main.stride[0]) >= 8192 ? 128 : 256));
    grow(source_order, 1024);
    // Each piece costs a tile something, so a bordered one is larger.
    std::int64_t wanted = pieces.size() > 2 && source_axis_ == 0 ? 4 * kTileBytes : kTileBytes;
    if (source_axis_ == 0 && std::abs(main.stride[0]) >= 4096) cost_ = 32, wanted = 1024;
    for (std::int64_t run = 1024; run <= wanted && bytes() < wanted; run *= 2) {
      grow({target_order, target_order + plan.rank}, run);
    }
    // Each tile fetches the next, for which a sliver would leave no time.
    for (int a = 1; a < plan.rank && source_axis_ == 0; ++a)
      extent_[a] = ceil_div(plan.shape[a], ceil_div(plan.shape[a], extent_[a]));
    for (int a = 0; a < plan.rank; ++a) count_ *= ceil_div(plan.shape[a], extent_[a]);
  }

  /// The axis along which the largest piece is read.
  int source_axis() const { return source_axis_; }
  std::int64_t count() const { return count_; }
  /// In elements of a plain copy. Those of a diagonal each have a page to themselves.
  std::int64_t work() const { return cost_ * plan_.count(0, plan_.rank); }
  std::int64_t bytes() const {
    return std::accumulate(extent_, extent_ + plan_.rank, size_, std::multiplies());
  }

  Tile tile(std::int64_t number) const {
    Tile tile;
    for (int a = 0; a < plan_.rank; ++a) {
      const std::int64_t across = ceil_div(plan_.shape[a], extent_[a]);
      tile.start[a] = number % across * extent_[a];
      tile.size[a] = std::min(extent_[a], plan_.shape[a] - tile.start[a]);
      number /= across;
    }
    return tile;
  }

 private:
  // Extends tiles along `order` until they have runs of `bytes`.
  void grow(std::span<const int> order, std::int64_t bytes) {
    std::int64_t run = size_;
    for (const int a : order) {
      // An axis that is nearly covered is taken whole, rather than leaving a sliver.
      const std::int64_t needed = ceil_div(bytes, run);
      extent_[a] =
          std::max(extent_[a], 2 * plan_.shape[a] < 3 * needed ? plan_.shape[a]
                                                               : std::min(needed, plan_.shape[a]));
      run *= extent_[a];
      if (extent_[a] < plan_.shape[a]) return;
    }
  }

  const Plan& plan_;
  std::int64_t size_;
  std::int64_t extent_[kMaxAxes];
  std::int64_t count_ = 1;
  std::int64_t cost_ = 1;
  int source_axis_;
};

void foresee(Forecast& forecast, const Box& box, std::int64_t size) {
  Box::Axis axes[kMaxAxes];
  Box::Axis* end = axes;
  Box source = {nullptr, box.from};
  for (const Box::Axis& a : std::span(box.axes, box.rank)) {
    if (a.from != 0) *end++ = {a.size, 0, std::abs(a.from)};
    if (a.from < 0) source.from += (a.size - 1) * a.from;
  }
  std::partial_sort(axes, end, end, [](auto a, auto b) { return a.from < b.from; });
  // Axes that skip no whole line make one run, so that overlapping windows are asked for once.
  std::int64_t run = size;
  const Box::Axis* a = axes;
  for (; a != end && a->from < run + 64; ++a) run += (a->size - 1) * a->from;
  // A lone column, or a mirrored border, lies beside another piece's rows.
  if (run == size || (run < 64 && box.axes[0].from < 0)) return;
  for (; a != end; ++a) source.add(*a);
  source.for_each(0, [&](char* /*to*/, const char* from) { forecast.add(from, run); });
}

class Copier {
 public:
  Copier(const Plan& plan, std::span<const Piece> pieces, const Tiling& tiling, bool streams)
      : plan_(plan),
        out_(plan.out[0]),
        pieces_(pieces),
        tiling_(tiling),
        size_(size_of(out_.dtype)) {
    const bool dense = out_.stride[0] == size_;
    streams_ = dense && streams;
    long_runs_ = dense && std::ranges::all_of(pieces, [&](const Piece& p) {
                   return p.stride[0] == size_ && p.size[0] * size_ >= 4096;
                 });
    // Two sources that are zipped write their target in order already.
    const bool large = tiling.count() > 8 && plan.shape[0] > 2;
    stages_ = dense && !long_runs_ && (streams_ || (large && tiling.source_axis() != 0));
    if (stages_) stage_ = Scratch(tiling.bytes(), Scratch::uninitialised);
    for (int a = 0; a < plan.rank; ++a) {
      const auto crowds = [&](const Piece& p, const Piece& q) {
        return p.start[a] + p.size[a] > q.start[a];
      };
      if (std::ranges::adjacent_find(pieces, crowds) == pieces.end()) sorted_axis_ = a;
    }
  }

  /// Tiles up to `horizon` will follow. The caller finishes streaming.
  void run(std::int64_t first, std::int64_t last, std::int64_t horizon) {
    for (std::int64_t number = first; number < last; ++number) {
      if ((streams_ || stages_) && number + 1 < horizon) {
        for_boxes(tiling_.tile(number + 1), out_.data, out_.stride,
                  [&](const Box& box) { foresee(forecast_, box, size_); });
      }
      Tile tile = tiling_.tile(number);
      if (!stages_) {
        for_boxes(tile, target_of(tile), out_.stride,
                  [&](const Box& box) { streams_ ? emit(box) : move_box(box, size_); });
      } else if (const int a = tiling_.source_axis(); a == 0 || tiling_.bytes() <= 2 * kTileBytes) {
        stage(tile);
      } else {
        // A large tile goes a line of each source row at a time, so that the stage stays in L1.
        const std::int64_t end = tile.start[a] + tile.size[a];
        const std::int64_t strip =
            round_up(ceil_div(tile.size[a] * kTileBytes / 2, tiling_.bytes()), 64 / size_);
        for (; tile.start[a] < end; tile.start[a] += tile.size[a]) {
          tile.size[a] = end - tile.start[a] < 2 * strip ? end - tile.start[a] : strip;
          stage(tile);
        }
      }
      forecast_.finish();
    }
  }

 private:
  void stage(const Tile& tile) {
    Box whole = {target_of(tile), stage_.get()};
    std::int64_t strides[kMaxAxes];
    std::int64_t step = size_;
    for (int a = 0; a < plan_.rank; step *= tile.size[a++])
      whole.add({tile.size[a], out_.stride[a], strides[a] = step});
    // One value need only be staged again for a larger tile.
    if (step > staged_) {
      for_boxes(tile, stage_.get(), strides,
                [&](const Box& box) { move_box(box, size_, &forecast_); });
      if (is_fill()) staged_ = step;
    }
    emit(whole);
  }

  bool is_fill() const {
    const std::int64_t* stride = pieces_[0].stride;
    return pieces_.size() == 1 && std::count(stride, stride + plan_.rank, 0) == plan_.rank;
  }

  char* target_of(const Tile& tile) const {
    return out_.data +
           std::inner_product(tile.start, tile.start + plan_.rank, out_.stride, std::int64_t{0});
  }

  // Calls f for the part of each piece that falls in the tile, which lies at `target`.
  template <class F>
  void for_boxes(const Tile& tile, char* target, const std::int64_t* stride, F f) const {
    std::span<const Piece> near = pieces_;
    if (const int a = sorted_axis_; a >= 0) {
      near = {std::ranges::partition_point(
                  near, [&](const Piece& p) { return p.start[a] + p.size[a] <= tile.start[a]; }),
              std::ranges::partition_point(
                  near, [&](const Piece& p) { return p.start[a] < tile.start[a] + tile.size[a]; })};
    }
    for (const Piece& piece : near) {
      Box box;
      box.to = target;
      box.from = piece.data;
      int a = 0;
      for (; a < plan_.rank; ++a) {
        const std::int64_t begin = std::max(tile.start[a], piece.start[a]);
        const std::int64_t end =
            std::min(tile.start[a] + tile.size[a], piece.start[a] + piece.size[a]);
        if (begin >= end) break;
        box.to += (begin - tile.start[a]) * stride[a];
        box.from += (begin - piece.start[a]) * piece.stride[a];
        box.add({end - begin, stride[a], piece.stride[a]});
      }
      if (a == plan_.rank) f(box);
    }
  }

  void emit(const Box& box) {
    if (box.rank == 0 || box.axes[0].to != size_ || box.axes[0].from != size_)
      return move_box(box, size_);
    const std::int64_t bytes = box.axes[0].size * size_;
    box.for_each(1, [this, bytes](char* to, const char* from) {
      const bool streams = streams_;
      // A line that is written in part has to be read, and later stores would wait for that.
      if ((reinterpret_cast<std::intptr_t>(to + bytes) & 63) != 0) prefetch<1>(to, bytes);
      std::int64_t i = std::min(-reinterpret_cast<std::intptr_t>(to) & 63, bytes);
      copy_bytes(to, from, i);
      const auto lines = [&](auto count) EAVES_INLINE {
        for (; i + 64 * count <= bytes; i += 64 * count) {
          forecast_.step(count);
          math::unrolled<count.kValue>([&](auto k) EAVES_INLINE {
            const std::int64_t at = i + 64 * k;
            streams ? stream_line(to + at, from + at) : copy_bytes(to + at, from + at, 64);
          });
        }
      };
      lines(math::Index<4>{});
      lines(math::Index<1>{});
      copy_bytes(to + i, from + i, bytes - i);
    });
  }

  const Plan& plan_;
  const Operand& out_;
  std::span<const Piece> pieces_;
  const Tiling& tiling_;
  std::int64_t size_;
  int sorted_axis_ = -1;  // One along which the pieces follow each other.
  bool streams_;
  bool long_runs_;
  bool stages_;
  Scratch stage_;
  std::int64_t staged_ = 0;  // Bytes of it that hold a fill's value.
  Forecast forecast_;
};

void copy(const Plan& plan, const CopyKernel& job) {
  const Tiling tiling(plan, job.pieces);
  const bool streams = should_stream(plan);
  parallel(plan, tiling.count(), tiling.work(), [&](std::int64_t first, std::int64_t last) {
    Copier(plan, job.pieces, tiling, streams).run(first, last, last);
    if (streams) finish_streaming();
  });
}

// The tiles of all copies are shared out together, and together they decide whether to stream.
void copy_list(const Plan& plan, const CopyListKernel& job) {
  const std::size_t count = job.plans.size();
  std::vector<Tiling> tilings;
  std::vector<std::int64_t> starts = {0};
  std::int64_t elements = 0;
  tilings.reserve(count);
  for (std::size_t k = 0; k < count; ++k) {
    const Plan& own = job.plans[k];
    starts.push_back(starts.back() + tilings.emplace_back(own, job.pieces.subspan(k, 1)).count());
    elements += own.count(0, own.rank);
  }
  const std::int64_t size = size_of(plan.out[0].dtype);
  const bool streams = elements * size > plan.cache_bytes;
  const auto copier = [&](std::size_t k) {
    const bool is_long = tilings[k].bytes() >= kTileBytes / 4;
    return Copier(job.plans[k], job.pieces.subspan(k, 1), tilings[k], streams && is_long);
  };
  const auto one_by_one = [&](std::int64_t first, std::int64_t last) {
    for (std::size_t k = std::ranges::upper_bound(starts, first) - starts.begin() - 1;
         starts[k] < last; ++k) {
      const std::int64_t end = std::min(last, starts[k + 1]) - starts[k];
      copier(k).run(std::max(first, starts[k]) - starts[k], end, end);
    }
    if (streams) finish_streaming();
  };

  // Parts of the same rows take turns, so that their source is read once and in order.
  const std::int64_t turns = ceil_div(starts.back(), std::ssize(tilings));
  const auto in_turns = [&](std::int64_t first, std::int64_t last) {
    std::vector<Copier> copiers;
    copiers.reserve(count);
    for (std::size_t k = 0; k < count; ++k) copiers.push_back(copier(k));
    for (std::int64_t turn = first; turn < last; ++turn) {
      for (std::size_t k = 0; k < count; ++k) {
        const auto tile = [&](std::int64_t t) { return tilings[k].count() * t / turns; };
        copiers[k].run(tile(turn), tile(turn + 1), tile(last));
      }
    }
    if (streams) finish_streaming();
  };
  const auto has_gaps = [&](const Piece& p) {
    return p.stride[0] != 0 && (p.stride[0] != size || p.size[1] > 1);
  };
  if (count <= 16 && turns > 16 && std::ranges::all_of(job.pieces, has_gaps)) {
    parallel(plan, turns, elements, in_turns);
  } else {
    parallel(plan, starts.back(), elements, one_by_one);
  }
}

const Register<CopyKernel, copy> registered;
const Register<CopyListKernel, copy_list> registered_list;

}  // namespace
}  // namespace eaves::cpu
