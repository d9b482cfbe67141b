// Scatters whole rows. Threads share the positions, and each reads all the indices of its slabs.
#include <numeric>

#include "platform/cpu/box.h"
#include "platform/cpu/combiner.h"
#include "platform/cpu/indices.h"
#include "platform/cpu/outlet.h"
#include "platform/cpu/scatter.h"
#include "platform/cpu/strips.h"

namespace eaves::cpu {
namespace {

// Calls f(i, position - low) for each index of a line that names a position from low to high - 1.
template <class F>
void for_indices(const Scattering& s, const char* line, std::int64_t low, std::int64_t high, F f) {
  IndexReader reader(s.index);
  Share share(s.job.indexing, low, high);
  std::int64_t numbers[IndexReader::kBatch];
  std::int64_t offsets[IndexReader::kBatch];
  for (std::int64_t done = 0; done < s.count; done += IndexReader::kBatch) {
    const std::int64_t batch = std::min(IndexReader::kBatch, s.count - done);
    const std::int64_t* values =
        reader.read(line + done * s.index.stride[0], batch, s.index.stride[0]);
    std::int64_t kept = 0;
    for (std::int64_t i = 0; i < batch; ++i) {
      numbers[kept] = done + i;
      offsets[kept] = share.offset_of(values[i]);
      kept += share.has(offsets[kept]) ? 1 : 0;
    }
    for (std::int64_t k = 0; k < kept; ++k) f(numbers[k], offsets[k]);
  }
  if (share.saw_bad_index()) s.note_bad_index();
}

// Calls f(group, low, high) for the positions of each group that the tasks cover.
template <class F>
void for_ranges(std::int64_t length, std::int64_t first, std::int64_t last, F f) {
  for (std::int64_t group = first / length; group * length < last; ++group) {
    f(group, std::max<std::int64_t>(first - group * length, 0),
      std::min(last - group * length, length));
  }
}

bool is_constant(const Scattering& s, const Operand& x) {
  return std::all_of(x.stride, x.stride + s.plan.rank, [](auto step) { return step == 0; });
}

bool is_large(const Scattering& s) {
  return !s.in_place &&
         s.job.length * s.columns * s.slabs * size_of(s.out.dtype) > s.plan.cache_bytes;
}

// Copies one operand's rows to the output.
class RowSender {
 public:
  RowSender(const Scattering& s, const Operand& x)
      : size_(size_of(s.out.dtype)),
        row_({s.columns, s.out.stride[1], x.stride[1]}),
        repeats_(is_constant(s, x)) {
    for (std::int64_t i = 0; repeats_ && i < kPattern; i += size_)
      std::memcpy(pattern_ + i, x.data, size_);
  }

  void send(Courier& courier, char* to, const char* from) const {
    const std::int64_t bytes = row_.size * size_;
    if (row_.to == size_ && row_.from == size_) return courier.send(to, from, bytes);
    if (row_.to == size_ && repeats_) {
      for (std::int64_t i = 0; i < bytes; i += kPattern)
        courier.send(to + i, pattern_, std::min(kPattern, bytes - i));
      return;
    }
    Box box = {to, from};
    box.add(row_);
    move_box(box, size_);
  }

 private:
  static constexpr std::int64_t kPattern = 512;

  alignas(64) char pattern_[kPattern];
  std::int64_t size_;
  Box::Axis row_;
  bool repeats_;
};

void put_rows(const Scattering& s, std::int64_t first, std::int64_t last) {
  const RowSender sources(s, s.source);
  const RowSender bases(s, s.base);
  Courier courier(is_large(s));  // Last, as it still reads the senders when it is destroyed.
  std::vector<std::int64_t> winners;
  for_ranges(s.job.length, first, last, [&](auto slab, auto low, auto high) {
    char* target = s.start(s.out, slab) + low * s.out.stride[0];
    const char* source = s.start(s.source, slab);
    const auto put = [&](std::int64_t i, std::int64_t offset) {
      sources.send(courier, target + offset * s.out.stride[0], source + i * s.source.stride[0]);
    };
    if (s.sparse) return for_indices(s, s.start(s.index, slab), low, high, put);
    winners.assign(high - low, -1);
    for_indices(s, s.start(s.index, slab), low, high,
                [&](std::int64_t i, std::int64_t offset) { winners[offset] = i; });
    const char* base = s.start(s.base, slab) + low * s.base.stride[0];
    for (std::int64_t offset = 0; offset < high - low; ++offset) {
      if (winners[offset] >= 0) {
        put(winners[offset], offset);
      } else if (!s.in_place) {
        bases.send(courier, target + offset * s.out.stride[0], base + offset * s.base.stride[0]);
      }
    }
  });
}

// A line's indices, sorted by position with a counting sort.
class Groups {
 public:
  explicit Groups(const Scattering& s) : s_(s) {}

  void sort(const char* line, std::int64_t low, std::int64_t high) {
    // Slabs often share one index.
    const auto wanted = std::tuple(line, low, high);
    if (std::exchange(sorted_, wanted) == wanted) return;
    if (s_.sparse) slots_.clear(s_.count);
    const auto group = [&](std::int64_t offset) {
      return s_.sparse ? slots_.slot_of(offset) : offset;
    };
    begin.assign((s_.sparse ? s_.count : high - low) + 2, 0);
    for_indices(s_, line, low, high, [&](auto /*i*/, auto offset) { ++begin[group(offset) + 2]; });
    std::partial_sum(begin.begin(), begin.end(), begin.begin());
    members.resize(begin.back());
    for_indices(s_, line, low, high,
                [&](auto i, auto offset) { members[begin[group(offset) + 1]++] = i; });
    size = s_.sparse ? std::ssize(slots_.keys()) : high - low;
  }

  /// Of a group's position, from `low`.
  std::int64_t offset(std::int64_t group) const {
    return s_.sparse ? slots_.keys()[std::min(group, size - 1)] : group;
  }

  std::int64_t size = 0;
  std::vector<std::int64_t> begin;  ///< Group g has the members from begin[g] to begin[g + 1] - 1.
  std::vector<std::int64_t> members;

 private:
  const Scattering& s_;
  Slots slots_;
  std::tuple<const char*, std::int64_t, std::int64_t> sorted_;
};

double weight_of(const Scattering& s, std::int64_t i) {
  if (s.job.weights == nullptr) return s.job.weight;
  return s.plan.compute == DType::float32 ? static_cast<const float*>(s.job.weights)[i]
                                          : static_cast<const double*>(s.job.weights)[i];
}

// Each output row is made once, from its sources in order.
void combine_rows(const Scattering& s, std::int64_t first, std::int64_t last, std::int64_t strip) {
  const CombineKernel& job = s.job;
  const Operand& out = s.out;
  const std::int64_t longest = longest_part(strip);
  const std::int64_t size = size_of(out.dtype);
  const bool from_zero =
      is_constant(s, s.base) && std::count(s.base.data, s.base.data + size, 0) == size;
  const bool needs_base = job.with_base && !(from_zero && job.combine == Combine::sum);
  const bool large = is_large(s);
  // A row with one source and nothing to combine it with is a copy. Short rows all take one way
  // out, since a cache line that two ways share has to be read first.
  const bool copies = from_zero && !needs_base && job.weight == 1 && job.weights == nullptr &&
                      s.source.dtype == out.dtype && s.source.stride[1] == size &&
                      out.stride[1] == size &&
                      (!large || s.columns * size % 64 == 0 || s.columns * size >= 2048);
  Combiner combiner(s.plan.compute, job.combine, longest);
  ValueOutlet outlet(out, 1, s.plan.compute, longest, large);
  Courier courier(large);
  Groups groups(s);
  std::vector<Term> terms = {{nullptr, nullptr, 1, s.base.stride[1], s.base.dtype}};
  for_ranges(job.length, first, last, [&](auto task, auto low, auto high) {
    const std::int64_t slab = task % s.slabs;
    const std::int64_t column = task / s.slabs * strip;
    const std::int64_t width = std::min(strip, s.columns - column);
    groups.sort(s.start(s.index, slab), low, high);
    const char* base = s.start(s.base, slab, column) + low * s.base.stride[0];
    char* target = s.start(out, slab, column) + low * out.stride[0];
    const std::int64_t ahead = ceil_div(kPrefetchBytes, width * size_of(s.source.dtype));
    const auto source_row =
        [source = s.start(s.source, slab, column), rows = job.rows, members = groups.members.data(),
         final = std::ssize(groups.members) - 1, step = s.source.stride[0]](std::int64_t k) {
          const std::int64_t i = members[std::min(k, final)];
          return source + (rows == nullptr ? i : rows[i]) * step;
        };
    for (std::int64_t group = 0; group < groups.size; ++group) {
      const std::int64_t begin = groups.begin[group];
      const std::int64_t count = groups.begin[group + 1] - begin;
      if (s.in_place && count == 0) continue;
      const std::int64_t offset = groups.offset(group);
      char* to = target + offset * out.stride[0];
      if (copies && count <= 1) {
        count == 0 ? courier.send_zeros(to, width * size)
                   : courier.send(to, source_row(begin), width * size);
        continue;
      }
      const std::int64_t distance = std::max(ahead, std::min<std::int64_t>(count, 4));
      const std::int64_t skipped = needs_base || (count == 0 && !from_zero) ? 0 : 1;
      if (std::ssize(terms) <= count)
        terms.resize(count + 1, {nullptr, nullptr, 1, s.source.stride[1], s.source.dtype});
      for (std::int64_t j = 0; j < width; j += longest) {
        terms[0].row = base + offset * s.base.stride[0] + j * s.base.stride[1];
        terms[0].later =
            terms[0].row + (s.sparse ? (groups.offset(group + ahead) - offset) * s.base.stride[0]
                                     : kPrefetchBytes);
        const std::int64_t shift = j * s.source.stride[1];
        for (std::int64_t k = 0; k < count; ++k) {
          terms[k + 1].row = source_row(begin + k) + shift;
          terms[k + 1].later = source_row(begin + k + distance) + shift;
          terms[k + 1].weight = weight_of(s, groups.members[begin + k]);
        }
        const std::int64_t run = std::min(longest, width - j);
        combiner.combine(outlet.claim_bytes(to + j * out.stride[1], run),
                         std::span(terms).subspan(skipped, count + 1 - skipped), run);
      }
    }
  });
}

}  // namespace

void scatter_rows(const Scattering& s) {
  const Sharing sharing = s.columns >= 64 ? Sharing::balanced : Sharing::once;
  const std::int64_t rows = s.job.length * s.slabs;
  if (s.job.combine == Combine::last) {
    return parallel(
        s.plan, rows, s.work(), [&](auto first, auto last) { put_rows(s, first, last); }, sharing);
  }
  const std::int64_t strip = strip_for_team(s.plan, ceil_div(rows, 4), s.columns, s.columns);
  parallel(
      s.plan, ceil_div(s.columns, strip) * rows, s.work(),
      [&](auto first, auto last) { combine_rows(s, first, last, strip); }, sharing);
}

}  // namespace eaves::cpu
