// The scatter kernel. Every output element belongs to one task, which takes its sources in order,
// so the bits do not depend on the threads. Plan axes: the line, columns, and slabs of those.
#include <numeric>
#include <vector>

#include "platform/cpu/box.h"
#include "platform/cpu/cursor.h"
#include "platform/cpu/indices.h"
#include "platform/cpu/mixer.h"
#include "platform/cpu/outlet.h"
#include "platform/cpu/strips.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

class Scatterer {
 public:
  Scatterer(const Plan& plan, const ScatterKernel& job)
      : plan_(plan),
        job_(job),
        source_(plan.in[0]),
        index_(plan.in[1]),
        base_(plan.in[2]),
        out_(plan.out[0]),
        count_(plan.shape[0]),
        columns_(plan.shape[1]),
        slabs_(plan.count(2, plan.rank)) {}

  void run() const {
    const std::int64_t work = (count_ + (job_.adds ? job_.length : 0)) * columns_ * slabs_;
    const bool lines_are_inner =
        std::abs(out_.stride[0]) < std::abs(out_.stride[1]) && job_.length > 1;
    const bool by_rows = index_.stride[1] == 0 && columns_ > 1 && !lines_are_inner;
    // Threads share the positions, and each reads all the indices of its slabs.
    const Sharing sharing =
        index_.stride[1] == 0 && columns_ >= 64 ? Sharing::balanced : Sharing::once;
    if (!job_.adds) {
      parallel(
          plan_, slabs_ * job_.length, work, [&](auto first, auto last) { store(first, last); },
          sharing);
    } else if (by_rows) {
      const std::int64_t rows = job_.length * slabs_;
      const std::int64_t strip = strip_for_team(plan_, ceil_div(rows, 4), columns_, columns_);
      parallel(
          plan_, ceil_div(columns_, strip) * rows, work,
          [&](auto first, auto last) { add_rows(first, last, strip); }, sharing);
    } else {
      const std::int64_t strip = lines_are_inner ? 1 : 16;
      parallel(plan_, ceil_div(columns_, strip) * slabs_, work, [&](auto first, auto last) {
        is_floating(out_.dtype) ? add_elements<Real>(first, last, strip)
                                : add_elements<Integer>(first, last, strip);
      });
    }
  }

 private:
  char* start(const Operand& x, std::int64_t slab, std::int64_t column = 0) const {
    Cursor cursor(plan_.shape + 2, plan_.rank - 2);
    cursor.seek(slab);
    return x.data + cursor.offset(x.stride + 2) + column * x.stride[1];
  }

  // Calls f(i, position) for each index of a line that is in range.
  template <class F>
  void for_indices(IndexReader& reader, const char* line, F f) const {
    for (std::int64_t done = 0; done < count_; done += reader.kBatch) {
      const std::int64_t batch = std::min(reader.kBatch, count_ - done);
      const std::int64_t* values =
          reader.read(line + done * index_.stride[0], batch, index_.stride[0]);
      for (std::int64_t i = 0; i < batch; ++i) {
        if (const std::int64_t position = job_.indexing.resolve(values[i]); position >= 0)
          f(done + i, position);
      }
    }
  }

  // Calls f(group, low, high) for the positions of each group that the tasks cover.
  template <class F>
  void for_ranges(std::int64_t first, std::int64_t last, F f) const {
    const std::int64_t length = job_.length;
    for (std::int64_t group = first / length; group * length < last; ++group) {
      f(group, std::max<std::int64_t>(first - group * length, 0),
        std::min(last - group * length, length));
    }
  }

  void store(std::int64_t first, std::int64_t last) const {
    IndexReader reader(index_);
    const std::int64_t size = size_of(out_.dtype);
    const std::int64_t width = index_.stride[1] == 0 ? columns_ : 1;
    const bool dense = width == 1 || (source_.stride[1] == size && out_.stride[1] == size);
    Courier courier(false);
    for_ranges(first, last, [&](std::int64_t slab, std::int64_t low, std::int64_t high) {
      for (std::int64_t column = 0; column < columns_; column += width) {
        char* target = start(out_, slab, column);
        const char* source = start(source_, slab, column);
        for_indices(reader, start(index_, slab, column),
                    [&](std::int64_t i, std::int64_t position) {
                      if (position < low || position >= high) return;
                      char* to = target + position * out_.stride[0];
                      const char* from = source + i * source_.stride[0];
                      if (dense) return courier.send(to, from, width * size);
                      Box box = {to, from};
                      box.add({width, out_.stride[1], source_.stride[1]});
                      move_box(box, size);
                    });
      }
    });
  }

  bool base_is_zero() const {
    return std::all_of(base_.stride, base_.stride + plan_.rank, [](auto s) { return s == 0; }) &&
           std::all_of(base_.data, base_.data + size_of(base_.dtype),
                       [](char c) { return c == 0; });
  }

  // The sources are sorted by position, and each output row is then made once, in order.
  void add_rows(std::int64_t first, std::int64_t last, std::int64_t strip) const {
    const std::int64_t longest = round_up(ceil_div(strip, ceil_div(strip, 4096)), 32);
    const bool from_zero = base_is_zero();
    const bool in_place = base_.data == out_.data;
    const bool large = job_.length * columns_ * slabs_ * size_of(out_.dtype) > plan_.cache_bytes;
    IndexReader reader(index_);
    Mixer mixer(plan_.compute, Fold::sum, longest);
    ValueOutlet outlet(out_, 1, plan_.compute, longest, large && !in_place);
    // A row with one source and nothing to add it to is a copy. Short rows all take one way out,
    // since a cache line that two ways share has to be read first.
    const std::int64_t size = size_of(out_.dtype);
    const bool copies = from_zero && source_.dtype == out_.dtype && source_.stride[1] == size &&
                        out_.stride[1] == size &&
                        (!large || columns_ * size % 64 == 0 || columns_ * size >= 2048);
    Courier courier(large);
    std::vector<std::int64_t> begin;
    std::vector<std::int64_t> sources;
    std::tuple<char*, std::int64_t, std::int64_t> sorted;
    std::vector<Term> terms = {{nullptr, nullptr, 1, base_.stride[1], base_.dtype}};
    const std::int64_t skipped = from_zero ? 1 : 0;
    for_ranges(first, last, [&](std::int64_t group, std::int64_t low, std::int64_t high) {
      const std::int64_t slab = group % slabs_;
      const std::int64_t column = group / slabs_ * strip;
      const std::int64_t width = std::min(strip, columns_ - column);
      // Slabs often share one index.
      const auto wanted = std::tuple(start(index_, slab), low, high);
      if (std::exchange(sorted, wanted) != wanted)
        sort_sources(reader, start(index_, slab), low, high, begin, sources);
      const char* source = start(source_, slab, column);
      const char* base = start(base_, slab, column);
      char* target = start(out_, slab, column);
      const std::int64_t ahead = ceil_div(kPrefetchBytes, width * size_of(source_.dtype));
      const auto source_row = [source, rows = sources.data(), final = std::ssize(sources) - 1,
                               step = source_.stride[0]](std::int64_t k) {
        return source + rows[std::min(k, final)] * step;
      };
      for (std::int64_t position = low; position < high; ++position) {
        const std::int64_t* range = &begin[position - low];
        if (in_place && range[0] == range[1]) continue;
        if (copies && range[1] - range[0] <= 1) {
          char* to = target + position * out_.stride[0];
          range[0] == range[1] ? courier.send_zeros(to, width * size)
                               : courier.send(to, source_row(range[0]), width * size);
          continue;
        }
        const std::int64_t count = range[1] - range[0];
        const std::int64_t distance = std::max(ahead, std::min<std::int64_t>(count, 4));
        if (std::ssize(terms) <= count)
          terms.resize(count + 1, {nullptr, nullptr, 1, source_.stride[1], source_.dtype});
        for (std::int64_t j = 0; j < width; j += longest) {
          terms[0].row = base + position * base_.stride[0] + j * base_.stride[1];
          terms[0].later = terms[0].row + kPrefetchBytes;
          const std::int64_t shift = j * source_.stride[1];
          for (std::int64_t k = 0; k < count; ++k) {
            terms[k + 1].row = source_row(range[0] + k) + shift;
            terms[k + 1].later = source_row(range[0] + k + distance) + shift;
          }
          const std::int64_t run = std::min(longest, width - j);
          char* to = target + position * out_.stride[0] + j * out_.stride[1];
          mixer.mix(outlet.claim_bytes(to, run),
                    std::span(terms).subspan(skipped, count + 1 - skipped), run);
        }
      }
    });
  }

  // A counting sort: position `low + p` gets `sources` from begin[p] to begin[p + 1] - 1.
  void sort_sources(IndexReader& reader, const char* line, std::int64_t low, std::int64_t high,
                    std::vector<std::int64_t>& begin, std::vector<std::int64_t>& sources) const {
    begin.assign(high - low + 2, 0);
    for_indices(reader, line, [&](std::int64_t /*i*/, std::int64_t position) {
      if (position >= low && position < high) ++begin[position - low + 2];
    });
    std::partial_sum(begin.begin(), begin.end(), begin.begin());
    sources.resize(begin.back());
    for_indices(reader, line, [&](std::int64_t i, std::int64_t position) {
      if (position >= low && position < high) sources[begin[position - low + 1]++] = i;
    });
  }

  // A strip of whole lines is added up in wide numbers.
  template <class V>
  void add_elements(std::int64_t first, std::int64_t last, std::int64_t strip) const {
    using T = typename V::Element;
    constexpr DType kWide = dtype_of<T>();
    constexpr std::int64_t kBatch = 512;
    const Scratch totals(job_.length * std::min(strip, columns_) * sizeof(T),
                         Scratch::uninitialised);
    V values[kBatch + kTileSlack / 8];
    std::int64_t indices[kBatch + kTileSlack / 8];
    const std::int64_t strips = ceil_div(columns_, strip);
    const Indexing indexing = job_.indexing;
    for (std::int64_t task = first; task < last; ++task) {
      const std::int64_t column = task % strips * strip;
      const std::int64_t width = std::min(strip, columns_ - column);
      const auto line = [&](const Operand& x) { return start(x, task / strips, column); };
      const auto block = [&](const Operand& x, std::int64_t rows) {
        return width == 1 ? Block{1, rows, 0, x.stride[0]}
                          : Block{rows, width, x.stride[0], x.stride[1]};
      };
      const auto read = [&](void* to, DType dtype, const Operand& x, std::int64_t row,
                            std::int64_t rows) {
        gather_for(x.dtype, dtype)(static_cast<char*>(to), line(x) + row * x.stride[0],
                                   block(x, rows));
      };
      read(totals.get(), kWide, base_, 0, job_.length);
      V* sums = totals.get<V>();
      for (std::int64_t row = 0; row < count_; row += kBatch / width) {
        const std::int64_t rows = std::min(kBatch / width, count_ - row);
        read(values, kWide, source_, row, rows);
        read(indices, DType::int64, index_, row, rows);
        for (std::int64_t i = 0; i < rows * width; i += width) {
          for (std::int64_t j = 0; j < width; ++j) {
            const std::int64_t position = indexing.resolve(indices[i + j]);
            if (position >= 0)
              sums[position * width + j] = sums[position * width + j] + values[i + j];
          }
        }
      }
      scatter_for(out_.dtype, kWide)(line(out_), totals.get(), block(out_, job_.length));
    }
  }

  const Plan& plan_;
  const ScatterKernel& job_;
  const Operand& source_;
  const Operand& index_;
  const Operand& base_;
  const Operand& out_;
  std::int64_t count_;
  std::int64_t columns_;
  std::int64_t slabs_;
};

void scatter(const Plan& plan, const ScatterKernel& job) { Scatterer(plan, job).run(); }

const Register<ScatterKernel, scatter> registered;

}  // namespace
}  // namespace eaves::cpu
