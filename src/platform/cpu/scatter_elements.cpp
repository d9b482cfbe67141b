// Scatters single elements. A task has a patch of the output, and reads all indices of its columns.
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
  return s.lines_are_inner ? Block{across, along, x.stride[1], x.stride[0]}
                           : Block{along, across, x.stride[0], x.stride[1]};
}

// Calls f(cells, sources, block) for batches of sources, in order. `cells` has the number of each
// one's target, and may be read kAhead further.
template <class F>
void for_batches(const Scattering& s, const Patch& patch, Numbering numbering, F f) {
  const std::int64_t run = std::min(s.lines_are_inner ? s.count : patch.width, kBatch);
  const std::int64_t along = s.lines_are_inner ? run : kBatch / run;
  const std::int64_t across = s.lines_are_inner ? kBatch / run : run;
  const std::int64_t per_row = s.lines_are_inner ? numbering.per_column : 0;
  const std::int64_t per_item = s.lines_are_inner ? 0 : numbering.per_column;
  const char* index = s.start(s.index, patch.slab, patch.column);
  const char* source = s.start(s.source, patch.slab, patch.column);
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
      f(cells, source + at(s.source), sources);
    }
  }
  if (share.saw_bad_index()) s.note_bad_index();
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
  for_batches(s, patch, {s.out.stride[0], s.out.stride[1], kNowhere},
              [&, target](const std::int64_t* cell, const char* from, Block block) {
                for (std::int64_t row = 0; row < block.rows; ++row, from += block.row_step) {
                  for (std::int64_t k = 0; k < block.columns; ++k, ++cell) {
                    prefetch<1>(target, cell[kAhead]);
                    std::memcpy(*cell == kNowhere ? sink : target + *cell,
                                from + k * block.column_step, sizeof(Bits));
                  }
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
    for_batches(s_, patch, numbering, [&](auto... batch) { take(batch...); });
    finish(cells, patch.in(s_, s_.out), block(s_.out));
  }

  // Only the elements that indices name have totals. Their keys are offsets in the output.
  void combine_few(const Patch& patch) {
    const Numbering numbering = {s_.out.stride[0], s_.out.stride[1], kNowhere};
    slots_.clear(s_.count * patch.width);
    found_.clear();
    for_batches(s_, patch, numbering, [&](const std::int64_t* cells, auto, const Block& block) {
      for (std::int64_t k = 0; k < block.rows * block.columns; ++k)
        found_.push_back(cells[k] == kNowhere ? -1 : slots_.slot_of(cells[k]));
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
    for_batches(s_, patch, numbering, [&](auto, const char* from, const Block& block) {
      take(std::exchange(next, next + block.rows * block.columns), from, block);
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

  void take(const std::int64_t* cells, const char* from, const Block& block) {
    T values[kBatch + kTileSlack / sizeof(T)];
    const std::int64_t count = block.rows * block.columns;
    gather_for(s_.source.dtype, kType)(reinterpret_cast<char*>(values), from, block);
    if (const double weight = s_.job.weight; weight != 1) {
      for (std::int64_t i = 0; i < count; ++i) values[i] *= static_cast<T>(weight);
    }
    const Combine kind = s_.job.combine;
    if (kind == Combine::max) return take_as<Combine::max>(cells, values, count);
    if (kind == Combine::min) return take_as<Combine::min>(cells, values, count);
    if constexpr (!std::is_same_v<T, float>) {
      kind == Combine::prod ? take_as<Combine::prod>(cells, values, count)
                            : take_as<Combine::sum>(cells, values, count);
    }
  }

  template <Combine Kind>
  void take_as(const std::int64_t* cells, const T* values, std::int64_t count) {
    T* const totals = totals_.get<T>();
    std::int64_t* const counts = is_counted_ ? counts_.data() : nullptr;
    const std::int64_t replaced = s_.job.with_base ? -1 : 0;
    for (std::int64_t i = 0; i < count; ++i) {
      prefetch<1>(totals + cells[i + kAhead], 0);
      // An array, as compilers would branch on a choice.
      const T both[] = {unbranched<Kind>(totals[cells[i]], values[i]), values[i]};
      totals[cells[i]] = counts == nullptr ? both[0] : both[counts[cells[i]]++ == replaced];
    }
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
  if (s.lines_are_inner) return std::max<std::int64_t>(4096 / std::max(s.count, length), 1);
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
  const std::int64_t parts =
      std::min({ceil_div(team_size(s.plan), strips * s.slabs), ceil_div(length, kGrain),
                ceil_div(s.work(), kGrain)});
  const auto patch_of = [&](std::int64_t task) {
    const std::int64_t part = task % parts;
    const std::int64_t column = task / parts % strips * strip;
    const auto cut = [&](std::int64_t i) { return length / parts * i + std::min(i, length % parts); };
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
    only_compares && s.plan.compute == DType::float32 ? combine(Totals<float>(s))
                                                      : combine(Totals<double>(s));
  });
}

}  // namespace eaves::cpu
