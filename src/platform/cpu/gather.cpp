// The gather kernel, and the check of an index.
#include <atomic>
#include <mutex>

#include "platform/cpu/box.h"
#include "platform/cpu/cursor.h"
#include "platform/cpu/indices.h"
#include "platform/cpu/outlet.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

void check_range(const Plan& plan, const CheckRangeKernel& job) {
  const Operand& index = plan.in[0];
  const std::int64_t total = plan.count(0, plan.rank);
  const auto is_outside = [low = job.low, high = job.high](std::int64_t value) {
    return value < low || value > high;
  };
  std::mutex lock;
  std::int64_t earliest = total;
  parallel(plan, total, total, [&](std::int64_t first, std::int64_t last) {
    IndexReader reader(index);
    for_runs(plan.shape, plan.rank, first, last, [&](const Cursor& at, std::int64_t count) {
      const std::int64_t* values =
          reader.read(index.data + at.offset(index.stride), count, index.stride[0]);
      if (std::count_if(values, values + count, is_outside) == 0) return;
      const std::scoped_lock held(lock);
      if (first >= earliest) return;
      earliest = first;
      *job.found = *std::find_if(values, values + count, is_outside);
    });
  });
}

class Gatherer {
 public:
  Gatherer(const Plan& plan, const GatherKernel& job)
      : plan_(plan),
        job_(job),
        x_(plan.in[0]),
        index_(plan.in[1]),
        out_(plan.out[0]),
        other_(plan.inputs > 2 ? &plan.in[2] : nullptr),
        size_(size_of(out_.dtype)),
        streams_(out_.stride[0] == size_ && should_stream(plan)) {}

  void run() {
    const std::int64_t total = plan_.count(0, plan_.rank);
    if (index_.stride[0] == 0) {
      // Few long rows are shared out in strips.
      const std::int64_t rows = plan_.count(1, plan_.rank);
      const std::int64_t strip = rows < 256 ? kGrain : plan_.shape[0];
      parallel(plan_, ceil_div(plan_.shape[0], strip) * rows, total,
               [&](std::int64_t first, std::int64_t last) {
                 for (std::int64_t k = first / rows; k * rows < last; ++k) {
                   move_rows(std::max<std::int64_t>(first - k * rows, 0),
                             std::min(last - k * rows, rows), k * strip,
                             std::min(strip, plan_.shape[0] - k * strip));
                 }
               });
    } else {
      parallel(plan_, total, total, [&](std::int64_t first, std::int64_t last) {
        visit_size(size_, [&]<class T>(T) { move_elements<T>(first, last); });
      });
    }
    *job_.failed = failed_;
  }

 private:
  void move_rows(std::int64_t first, std::int64_t last, std::int64_t column, std::int64_t width) {
    if (other_ == nullptr && width * size_ <= 256 && x_.stride[0] == size_ &&
        out_.stride[0] == size_ && out_.stride[1] == width * size_ && width == plan_.shape[0]) {
      return move_short_rows(first, last);
    }
    IndexReader reader(index_);
    Courier courier(streams_);
    const bool by_courier = streams_ || width * size_ < kLongRun;
    for_runs(
        plan_.shape + 1, plan_.rank - 1, first, last, [&](const Cursor& at, std::int64_t count) {
          const auto start = [&](const Operand& a) {
            return a.data + at.offset(a.stride + 1) + column * a.stride[0];
          };
          const std::int64_t* indices = reader.read(start(index_), count, index_.stride[1]);
          const char* sources = start(x_);
          const char* others = other_ != nullptr ? start(*other_) : nullptr;
          char* to = start(out_);
          for (std::int64_t i = 0; i < count; ++i, to += out_.stride[1]) {
            const std::int64_t position = job_.indexing.resolve(indices[i]);
            if (position < 0 && other_ == nullptr) return failed_.store(true);
            const Operand& source = position >= 0 ? x_ : *other_;
            const char* from =
                (position >= 0 ? sources + position * job_.step : others) + i * source.stride[1];
            if (from == to) continue;
            if (by_courier && source.stride[0] == size_ && out_.stride[0] == size_) {
              courier.send(to, from, width * size_);
            } else if (source.stride[0] == 0 && out_.stride[0] == size_ &&
                       std::count(from, from + size_, 0) == size_) {
              courier.send_zeros(to, width * size_);
            } else {
              Box box = {to, from};
              box.add({width, out_.stride[0], source.stride[0]});
              move_box(box, size_);
            }
          }
        });
  }

  // Into consecutive rows, a group at a time. A courier would take longer than the copies.
  void move_short_rows(std::int64_t first, std::int64_t last) {
    constexpr std::int64_t kAhead = 16;
    IndexReader reader(index_);
    Outlet outlet(streams_);
    const std::int64_t bytes = out_.stride[1];
    const std::int64_t group = Outlet::kLongestRun / bytes;
    for_runs(
        plan_.shape + 1, plan_.rank - 1, first, last, [&](const Cursor& at, std::int64_t count) {
          const auto start = [&](const Operand& a) { return a.data + at.offset(a.stride + 1); };
          const std::int64_t* indices = reader.read(start(index_), count, index_.stride[1]);
          const char* sources[IndexReader::kBatch + kAhead];
          const char* const base = start(x_);
          for (std::int64_t i = 0; i < count; ++i) {
            const std::int64_t position = job_.indexing.resolve(indices[i]);
            if (position < 0) return failed_.store(true);
            sources[i] = base + position * job_.step + i * x_.stride[1];
          }
          std::fill_n(sources + count, kAhead, base);
          const auto ask = [bytes](const char* row) { prefetch_run(row, 0, bytes + 63); };
          std::for_each(sources, sources + std::min(count, kAhead), ask);
          char* const target = start(out_);
          for (std::int64_t i = 0; i < count;) {
            const std::int64_t end = std::min(count, i + group);
            for (char* to = outlet.claim(target + i * bytes, (end - i) * bytes); i < end;
                 ++i, to += bytes) {
              ask(sources[i + kAhead]);
              copy_bytes(to, sources[i], bytes);
            }
          }
        });
  }

  template <class T>
  void move_elements(std::int64_t first, std::int64_t last) {
    IndexReader reader(index_);
    const Indexing indexing = job_.indexing;
    const std::uint64_t bound = indexing.bound;
    const std::int64_t turn = -indexing.lowest();
    const std::int64_t step = job_.step;
    const std::int64_t along = x_.stride[0];
    const std::int64_t apart = out_.stride[0];
    for_runs(plan_.shape, plan_.rank, first, last, [&](const Cursor& at, std::int64_t count) {
      const auto start = [&](const Operand& a) { return a.data + at.offset(a.stride); };
      const std::int64_t* indices = reader.read(start(index_), count, index_.stride[0]);
      const char* sources = start(x_);
      char* to = start(out_);
      // Where a line's own elements are picked, the next line's are wanted soon.
      const bool picks_in_line = along == 0 && at.index(0) < indexing.bound;
      const Stream later[] = {
          {start(index_) + kPrefetchBytes, index_.stride[0]},
          {to + kPrefetchBytes, apart},
          {picks_in_line ? sources + x_.stride[1] + at.index(0) * step : sources,
           picks_in_line && step == sizeof(T) ? step : 0}};
      if (other_ != nullptr) {
        const char* others = start(*other_);
        const std::int64_t between = other_->stride[0];
        return for_elements(count, later, [=](std::int64_t i) EAVES_INLINE {
          const std::uint64_t position = indices[i] + (indices[i] < 0 ? turn : 0);
          // An array, as compilers would branch on a choice.
          const std::uintptr_t both[] = {
              reinterpret_cast<std::uintptr_t>(others + i * between),
              reinterpret_cast<std::uintptr_t>(sources + i * along) + position * step};
          const std::uintptr_t from = both[position < bound];
          // NOLINTNEXTLINE(performance-no-int-to-ptr)
          std::memmove(to + i * apart, reinterpret_cast<const char*>(from), sizeof(T));
        });
      }
      bool bad = false;
      for_elements(count, later, [=, &bad](std::int64_t i) EAVES_INLINE {
        std::uint64_t position = indices[i] + (indices[i] < 0 ? turn : 0);
        if (position >= bound) [[unlikely]]
          bad = true, position = 0;
        std::memcpy(to + i * apart,
                    sources + static_cast<std::int64_t>(position) * step + i * along, sizeof(T));
      });
      if (bad) failed_.store(true);
    });
  }

  const Plan& plan_;
  const GatherKernel& job_;
  const Operand& x_;
  const Operand& index_;
  const Operand& out_;
  const Operand* other_;
  std::int64_t size_;
  bool streams_;
  std::atomic<bool> failed_ = false;
};

void gather(const Plan& plan, const GatherKernel& job) { Gatherer(plan, job).run(); }

const Register<CheckRangeKernel, check_range> registered_check;
const Register<GatherKernel, gather> registered;

}  // namespace
}  // namespace eaves::cpu
