// Scatters single elements. A task has a patch of the output, and reads all indices of its columns.
#include <span>
#include <utility>

#include "platform/cpu/box.h"
#include "platform/cpu/indices.h"
#include "platform/cpu/parallel.h"
#include "platform/cpu/scatter.h"
#include "platform/cpu/vector.h"

namespace eaves::cpu {
namespace {

constexpr std::int64_t kBatch = IndexReader::kBatch;
constexpr std::int64_t kAhead = 32;
constexpr std::int64_t kCached = 8192;  // So many elements need no prefetching of their own.
constexpr std::int64_t kNowhere = INT64_MIN;

// Some columns of a slab, and the positions from `low` to `high - 1`.
struct Patch {
  std::int64_t slab;
  std::int64_t column;
  std::int64_t width;
  std::int64_t low;
  std::int64_t high;

  std::int64_t span() const { return high - low; }
  char* in(const Scattering& s, const Operand& x) const {
    return s.start(x, slab, column) + low * x.stride[0];
  }
};

// How the elements of a patch are numbered. Those that fall outside it get `none`.
struct Numbering {
  std::int64_t per_position;
  std::int64_t per_column;
  std::int64_t none;
};

// `along` positions by `across` columns, with rows that run as the output's do.
Block block_of(const Scattering& s, const Operand& x, std::int64_t along, std::int64_t across) {
  return s.lines_are_inner ? Block{across, along, x.stride[1], x.stride[0], false}
                           : Block{along, across, x.stride[0], x.stride[1], false};
}

struct Batch {
  const std::int64_t* cells;  // The number of each source's target. kAhead more may be read.
  const char* sources;
  Block block;
  Stream later[4];

  std::int64_t size() const { return block.rows * block.columns; }
};

// Calls f(batch) for batches of sources, in order.
template <class F>
void for_batches(const Scattering& s, const Patch& patch, Numbering numbering, F f) {
  const std::int64_t run = std::min(s.lines_are_inner ? s.count : patch.width, kBatch);
  const std::int64_t along = s.lines_are_inner ? run : kBatch / run;
  const std::int64_t across = s.lines_are_inner ? kBatch / run : run;
  const std::int64_t per_row = s.lines_are_inner ? numbering.per_column : 0;
  const std::int64_t per_item = s.lines_are_inner ? 0 : numbering.per_column;
  const char* index = s.start(s.index, patch.slab, patch.column);
  const char* source = s.start(s.source, patch.slab, patch.column);
  const char* base = patch.in(s, s.base);
  const char* out = patch.in(s, s.out);
  const bool is_short = !s.sparse && patch.span() <= kCached;
  IndexReader reader(s.index);
  Share share(s.job.indexing, patch.low, patch.high);
  std::int64_t cells[kBatch + kAhead];
  for (std::int64_t j = 0; j < patch.width; j += across) {
    for (std::int64_t i = 0; i < s.count; i += along) {
      const auto at = [&](const Operand& x) { return i * x.stride[0] + j * x.stride[1]; };
      const auto block = [&](const Operand& x) {
        return block_of(s, x, std::min(along, s.count - i), std::min(across, patch.width - j));
      };
      const Block sources = block(s.source);
      const std::int64_t* values = reader.read(index + at(s.index), block(s.index));
      std::int64_t* cell = cells;
      for (std::int64_t row = 0; row < sources.rows; ++row) {
        std::int64_t origin = j * numbering.per_column + row * per_row;
        for (std::int64_t k = 0; k < sources.columns; ++k, origin += per_item) {
          const std::int64_t offset = share.offset_of(*values++);
          *cell++ = share.has(offset) ? origin + offset * numbering.per_position : numbering.none;
        }
        // The hardware does not foresee the rows of a strip.
        if (s.lines_are_inner || patch.width == s.columns) continue;
        for (const auto& [x, start] : {std::pair(&s.index, index), {&s.source, source}}) {
          prefetch_run(start, at(*x) + (along + row) * x->stride[0],
                       sources.columns * size_of(x->dtype) + 63);
        }
      }
      std::fill_n(cell, kAhead, 0);
      Batch batch = {cells, source + at(s.source), sources, {}};
      const auto ahead = [&](const Operand& x, const char* start, std::int64_t bytes) {
        const std::int64_t size = size_of(x.dtype);
        return s.lines_are_inner ? Stream{start + bytes + (j * s.count + i) * size, size}
                                 : Stream{start, 0};
      };
      // The next patch's base and output follow this one's.
      const std::int64_t next = patch.width * patch.span() * size_of(s.out.dtype);
      batch.later[0] = ahead(s.index, index, kBatch * 8);
      batch.later[1] = ahead(s.source, source, kBatch * 8);
      batch.later[2] = is_short ? ahead(s.base, base, next) : Stream{base, 0};
      batch.later[3] = is_short ? ahead(s.out, out, next) : Stream{out, 0};
      f(batch);
    }
  }
  if (share.saw_bad_index()) s.note_bad_index();
}

// Calls f(i, is_far), with a constant for the last.
template <class F>
EAVES_FN void for_cells(std::int64_t count, const Batch& batch, bool is_far, F f) {
  const Batch own = batch;  // Stores might alias the caller's.
  is_far ? for_elements(count, own.later, [&](std::int64_t i) EAVES_INLINE { f(i, true); })
         : for_elements(count, own.later, [&](std::int64_t i) EAVES_INLINE { f(i, false); });
}

template <class Bits>
void put(const Scattering& s, const Patch& patch) {
  char* const target = patch.in(s, s.out);
  if (!s.in_place) {
    const Block to = block_of(s, s.out, patch.span(), patch.width);
    const Block from = block_of(s, s.base, patch.span(), patch.width);
    Box box = {target, patch.in(s, s.base)};
    box.add({to.columns, to.column_step, from.column_step});
    box.add({to.rows, to.row_step, from.row_step});
    move_box(box, sizeof(Bits));
  }
  char sink[sizeof(Bits)];
  const bool is_far = s.sparse || patch.span() * patch.width > kCached;
  for_batches(s, patch, {s.out.stride[0], s.out.stride[1], kNowhere}, [&](const Batch& batch) {
    const Block block = batch.block;
    const bool is_flat = block.row_step == block.columns * block.column_step;
    for (std::int64_t row = 0; row < (is_flat ? 1 : block.rows); ++row) {
      const auto move = [target, &sink, cells = batch.cells + row * block.columns,
                         from = batch.sources + row * block.row_step,
                         step = block.column_step](std::int64_t i, bool far) EAVES_INLINE {
        if (far) prefetch<1>(target, cells[i + kAhead]);
        std::memcpy(cells[i] == kNowhere ? sink : target + cells[i], from + i * step, sizeof(Bits));
      };
      for_cells(is_flat ? batch.size() : block.columns, batch, is_far, move);
    }
  });
}

// Combines in totals of type T, which are converted from the base and to the output in bulk.
template <class T>
class Totals {
 public:
  explicit Totals(const Scattering& s)
      : s_(s), is_counted_(s.job.combine == Combine::mean || !s.job.with_base) {}

  void combine(const Patch& patch) { s_.sparse ? combine_few(patch) : combine_all(patch); }

 private:
  static constexpr DType kType = dtype_of<T>();

  void combine_all(const Patch& patch) {
    const std::int64_t cells = patch.span() * patch.width;
    const auto block = [&](const Operand& x) { return block_of(s_, x, patch.span(), patch.width); };
    start(cells, patch.in(s_, s_.base), block(s_.base));
    const Numbering numbering = {s_.lines_are_inner ? 1 : patch.width,
                                 s_.lines_are_inner ? patch.span() : 1, cells};
    if (!add_directly(patch))
      for_batches(s_, patch, numbering, [&](const Batch& batch) { take(batch); });
    finish(cells, patch.in(s_, s_.out), block(s_.out));
  }

  // Plain sums along dense lines that stay in the cache need nothing staged. False for others.
  bool add_directly(const Patch& patch) {
    if constexpr (std::is_same_v<T, double>) {
      const CombineKernel& job = s_.job;
      const bool fits = job.combine == Combine::sum && !is_counted_ && job.weight == 1 &&
                        s_.lines_are_inner && s_.count >= 32 && job.length <= kCached &&
                        job.indexing.bound == patch.span() && s_.index.dtype == DType::int64 &&
                        s_.index.stride[0] == 8 && s_.source.stride[0] == size_of(s_.source.dtype);
      if (fits && s_.source.dtype == DType::float32) return add_lines<float>(patch), true;
      if (fits && s_.source.dtype == DType::bfloat16) return add_lines<BFloat16>(patch), true;
    }
    return false;
  }

  template <class S>
  void add_lines(const Patch& patch) {
    const Indexing indexing = s_.job.indexing;
    const char* const starts[] = {s_.start(s_.index, patch.slab, patch.column),
                                  s_.start(s_.source, patch.slab, patch.column),
                                  patch.in(s_, s_.base), patch.in(s_, s_.out)};
    const std::int64_t size = s_.count <= 2 * indexing.bound ? size_of(s_.out.dtype) : 0;
    for (std::int64_t j = 0; j < patch.width; ++j) {
      const auto* index = reinterpret_cast<const std::int64_t*>(starts[0] + j * s_.index.stride[1]);
      const auto* source = reinterpret_cast<const S*>(starts[1] + j * s_.source.stride[1]);
      double* const totals = totals_.get<double>() + j * indexing.bound;
      const Stream later[] = {{reinterpret_cast<const char*>(index) + kPrefetchBytes, 8},
                              {reinterpret_cast<const char*>(source) + kPrefetchBytes, sizeof(S)},
                              {starts[2] + (patch.width + j) * s_.base.stride[1], size},
                              {starts[3] + j * s_.out.stride[1], size}};
      for_elements(s_.count, later, [=, this](std::int64_t i) EAVES_INLINE {
        std::int64_t position = index[i];
        if (static_cast<std::uint64_t>(position) >= static_cast<std::uint64_t>(indexing.bound))
            [[unlikely]] {
          if ((position = indexing.resolve(position)) < 0) return s_.note_bad_index();
        }
        totals[position] += math::convert<double>(source[i]);
      });
    }
  }

  // Only the elements that indices name have totals. Their keys are offsets in the output.
  void combine_few(const Patch& patch) {
    const Numbering numbering = {s_.out.stride[0], s_.out.stride[1], kNowhere};
    slots_.clear(s_.count * patch.width);
    found_.clear();
    for_batches(s_, patch, numbering, [&](const Batch& batch) {
      for (const std::int64_t cell : std::span(batch.cells, batch.size()))
        found_.push_back(cell == kNowhere ? -1 : slots_.slot_of(cell));
    });
    const std::int64_t count = std::ssize(slots_.keys());
    const std::int64_t size = size_of(s_.out.dtype);
    std::ranges::replace(found_, -1, count);
    found_.resize(found_.size() + kAhead);
    picked_.resize(count * size + 1);
    const auto exchange = [&, target = patch.in(s_, s_.out)](bool back) {
      math::visit_size(size, [&]<class Bits>(Bits) {
        char* own = picked_.data();
        for (const std::int64_t key : slots_.keys()) {
          std::memcpy(back ? target + key : own, back ? own : target + key, sizeof(Bits));
          own += sizeof(Bits);
        }
      });
    };
    exchange(false);
    start(count, picked_.data(), {1, count, 0, size, false});
    const std::int64_t* next = found_.data();
    for_batches(s_, patch, numbering, [&](Batch batch) {
      batch.cells = std::exchange(next, next + batch.size());
      take(batch);
    });
    finish(count, picked_.data(), {1, count, 0, size, false});
    exchange(true);
  }

  // One more total takes what falls outside.
  void start(std::int64_t cells, const char* base, const Block& block) {
    if (cells >= room_) {
      room_ = cells + 1;
      totals_ = Scratch(room_ * std::int64_t{sizeof(T)}, Scratch::uninitialised);
    }
    gather_for(s_.base.dtype, kType)(totals_.get(), base, block);
    totals_.get<T>()[cells] = 0;
    if (is_counted_) counts_.assign(cells + 1, 0);
  }

  void finish(std::int64_t cells, char* target, const Block& block) {
    T* totals = totals_.get<T>();
    const std::int64_t own = s_.job.with_base ? 1 : 0;
    for (std::int64_t i = 0; s_.job.combine == Combine::mean && i < cells; ++i)
      totals[i] = mean_of(totals[i], std::max<std::int64_t>(counts_[i] + own, 1));
    scatter_for(s_.out.dtype, kType)(target, totals_.get(), block);
  }

  void take(const Batch& batch) {
    T values[kBatch + kTileSlack / sizeof(T)];
    const std::int64_t count = batch.size();
    gather_for(s_.source.dtype, kType)(reinterpret_cast<char*>(values), batch.sources, batch.block);
    if (const double weight = s_.job.weight; weight != 1) {
      for (std::int64_t i = 0; i < count; ++i) values[i] *= static_cast<T>(weight);
    }
    const Combine kind = s_.job.combine;
    if (kind == Combine::max) return take_as<Combine::max>(batch, values);
    if (kind == Combine::min) return take_as<Combine::min>(batch, values);
    if constexpr (!std::is_same_v<T, float>) {
      kind == Combine::prod ? take_as<Combine::prod>(batch, values)
                            : take_as<Combine::sum>(batch, values);
    }
  }

  template <Combine Kind>
  void take_as(const Batch& batch, const T* values) {
    const std::int64_t* cells = batch.cells;
    T* const totals = totals_.get<T>();
    if (!is_counted_) {
      return for_cells(batch.size(), batch, room_ > kCached,
                       [=](std::int64_t i, bool far) EAVES_INLINE {
                         if (far) prefetch<1>(totals + cells[i + kAhead], 0);
                         totals[cells[i]] = unbranched<Kind>(totals[cells[i]], values[i]);
                       });
    }
    std::int64_t* const counts = counts_.data();
    const std::int64_t replaced = s_.job.with_base ? -1 : 0;
    for_elements(batch.size(), batch.later, [=](std::int64_t i) EAVES_INLINE {
      prefetch<1>(totals + cells[i + kAhead], 0);
      // An array, as compilers would branch on a choice.
      const T both[] = {unbranched<Kind>(totals[cells[i]], values[i]), values[i]};
      totals[cells[i]] = both[counts[cells[i]]++ == replaced];
    });
  }

  // Compilers branch on scalar comparisons, and those of random values cannot be predicted.
  template <Combine Kind>
  static EAVES_FN T unbranched(T total, T value) {
    if constexpr (std::is_same_v<T, float>) {
      const FineLanes a = total;
      const FineLanes b = value;
      return (Kind == Combine::max ? maximum(a, b) : minimum(a, b)).first();
    } else {
      return taken_in(Kind, total, value);
    }
  }

  const Scattering& s_;
  bool is_counted_;
  Scratch totals_;
  std::int64_t room_ = 0;
  std::vector<std::int64_t> counts_;
  Slots slots_;
  std::vector<std::int64_t> found_;
  std::vector<char> picked_;
};

// Enough columns that a task is worth starting, and few enough that its patch stays in the cache.
std::int64_t strip_width(const Scattering& s) {
  const std::int64_t length = s.sparse ? s.count : s.job.length;
  if (s.lines_are_inner) return std::max<std::int64_t>(2048 / std::max(s.count, length), 1);
  const std::int64_t for_team = ceil_div(s.columns * s.slabs, team_size(s.plan));
  const std::int64_t cached = (s.job.combine == Combine::last ? 1 << 18 : 1 << 16) / length;
  return round_up(std::clamp<std::int64_t>(std::min(for_team, cached), 1, kBatch), 16);
}

}  // namespace

void scatter_elements(const Scattering& s) {
  const std::int64_t length = s.job.length;
  const std::int64_t strip = strip_width(s);
  const std::int64_t strips = ceil_div(s.columns, strip);
  // Long lines are cut too, if there are not enough of them.
  const std::int64_t parts = std::min({ceil_div(team_size(s.plan), strips * s.slabs),
                                       ceil_div(length, kGrain), ceil_div(s.work(), kGrain)});
  const auto patch_of = [&](std::int64_t task) {
    const std::int64_t part = task % parts;
    const std::int64_t column = task / parts % strips * strip;
    const auto cut = [&](std::int64_t i) {
      return length / parts * i + std::min(i, length % parts);
    };
    return Patch{task / parts / strips, column, std::min(strip, s.columns - column), cut(part),
                 cut(part + 1)};
  };
  parallel(s.plan, parts * strips * s.slabs, s.work(), [&](std::int64_t first, std::int64_t last) {
    const Combine kind = s.job.combine;
    if (kind == Combine::last) {
      return math::visit_size(size_of(s.out.dtype), [&]<class Bits>(Bits) {
        for (std::int64_t task = first; task < last; ++task) put<Bits>(s, patch_of(task));
      });
    }
    const auto combine = [&](auto totals) {
      for (std::int64_t task = first; task < last; ++task) totals.combine(patch_of(task));
    };
    if (s.plan.compute == DType::int64) return combine(Totals<std::int64_t>(s));
    const bool only_compares = kind == Combine::max || kind == Combine::min;
    only_compares&& s.plan.compute == DType::float32 ? combine(Totals<float>(s))
                                                     : combine(Totals<double>(s));
  });
}

}  // namespace eaves::cpu
