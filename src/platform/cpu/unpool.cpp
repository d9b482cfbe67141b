// The gradient of max pooling. Its indices move through a slab together, so the sums live in a ring
// that stays in the cache, and what falls behind it is written out for good.
#include <atomic>
#include <bit>

#include "platform/cpu/outlet.h"
#include "platform/register.h"
#include "platform/tasks/pooling.h"

namespace eaves::cpu {
namespace {

constexpr std::int64_t kBatch = 512;

// Each float64 sum is kept rounded to `S` too, ready to be copied out. Only those are cleared: a
// sum counts as zero where its copy is.
template <class S>
class Ring {
 public:
  Ring(const UnpoolKernel& job, bool streams)
      : job_(job), total_(job.length * job.columns), outlet_(streams) {}

  // Indices that reach further back make it start again, with a longer ring.
  void run(std::int64_t first, std::int64_t last) {
    std::int64_t size =
        std::bit_ceil<std::uint64_t>(std::max(std::min(job_.reach, total_), 2 * kBatch));
    for (std::int64_t slab = first; slab < last; size *= 2) {
      sums_ = Scratch(size * sizeof(double));
      size_ = size;
      rounded_ = Scratch(size * sizeof(S));
      while (slab < last && add_slab(slab)) ++slab;
    }
  }

 private:
  using Bits = std::conditional_t<sizeof(S) == 2, std::uint16_t, std::uint32_t>;

  bool add_slab(std::int64_t slab) {
    const auto start_of = [&](const Table& x, std::int64_t i) {
      return x.data + slab * x.row_step + i * x.step;
    };
    const Gather gather = gather_for(job_.grad.dtype, DType::float32);
    const Gather widen = gather_for(job_.indices.dtype, DType::int64);
    const std::int64_t count = job_.count * job_.columns;
    std::int64_t written = 0;
    const auto write = [&] {
      const std::int64_t size = std::min(kBatch, total_ - written);
      S* const from = rounded_.get<S>() + (written & (size_ - 1));
      outlet_.write(start_of(job_.result, written), reinterpret_cast<char*>(from),
                    size * sizeof(S));
      std::memset(from, 0, kBatch * sizeof(S));
      written += size;
    };
    alignas(64) float terms[kBatch + kTileSlack / sizeof(float)];
    alignas(64) std::int64_t copied[kBatch + kTileSlack / sizeof(std::int64_t)];
    for (std::int64_t first = 0; first < count; first += kBatch) {
      const std::int64_t size = std::min(kBatch, count - first);
      const auto* indices = reinterpret_cast<const std::int64_t*>(start_of(job_.indices, first));
      if (job_.indices.dtype != DType::int64 || job_.indices.step != sizeof *indices) {
        widen(reinterpret_cast<char*>(copied), start_of(job_.indices, first),
              {1, size, 0, job_.indices.step});
        indices = copied;
      }
      gather(reinterpret_cast<char*>(terms), start_of(job_.grad, first),
             {1, size, 0, job_.grad.step});
      for (std::int64_t i = 0; (i = add(indices, terms, first, i, size, written)) < size;) {
        if (indices[i] < 0 || indices[i] >= job_.length) {
          std::atomic_ref(*job_.failed).store(true, std::memory_order_relaxed);
          ++i;
        } else if (indices[i] * job_.columns + (first + i) % job_.columns < written) {
          return false;
        } else {
          write();
        }
      }
    }
    while (written < total_) write();
    return true;
  }

  // Adds terms from `i` on, and gives the first whose place is not in the ring.
  std::int64_t add(const std::int64_t* indices, const float* terms, std::int64_t first,
                   std::int64_t i, std::int64_t size, std::uint64_t written) const {
    double* const sums = sums_.get<double>();
    S* const rounded = rounded_.get<S>();
    const std::uint64_t length = job_.length;
    const std::uint64_t mask = size_ - 1;
    const auto with = [&](auto columns) EAVES_INLINE {
      for (std::uint64_t column = (first + i) % columns; i < size; ++i) {
        const std::uint64_t index = indices[i];
        const std::uint64_t place = index * columns + column;
        if (index >= length || place - written > mask) break;
        prefetch<1>(indices + i);
        const std::uint64_t at = place & mask;
        // Without a branch, which could not be predicted.
        const std::uint64_t kept = math::bits_as<Bits>(rounded[at]) != 0 ? ~0ULL : 0;
        sums[at] = math::bits_as<double>(math::bits_as<std::uint64_t>(sums[at]) & kept) + terms[i];
        rounded[at] = math::convert<S>(static_cast<float>(sums[at]));
        column = column + 1 < std::uint64_t{columns} ? column + 1 : 0;
      }
      return i;
    };
    return job_.columns == 1 ? with(std::integral_constant<std::uint64_t, 1>{})
                             : with(static_cast<std::uint64_t>(job_.columns));
  }

  const UnpoolKernel& job_;
  std::int64_t total_;
  Outlet outlet_;
  Scratch sums_;
  Scratch rounded_;
  std::int64_t size_ = 0;
};

void unpool(const Plan& plan, const UnpoolKernel& job) {
  const std::int64_t written = job.slabs * job.length * job.columns;
  const bool streams = written * size_of(job.result.dtype) > plan.cache_bytes;
  parallel(plan, job.slabs, written + 4 * job.slabs * job.count * job.columns,
           [&](std::int64_t first, std::int64_t last) {
             job.result.dtype == DType::float32 ? Ring<float>(job, streams).run(first, last)
                                                : Ring<BFloat16>(job, streams).run(first, last);
           });
}

const Register<UnpoolKernel, unpool> registered;

}  // namespace
}  // namespace eaves::cpu
