// The histogram kernel. The line is cut into parts by its sizes alone. Each has tables of its own,
// and those are added in order.
#include "platform/histogram.h"

#include <algorithm>
#include <vector>

#include "platform/cpu/parallel.h"
#include "platform/cpu/transfer.h"
#include "platform/cpu/vector.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

constexpr std::int64_t kTile = 512;
constexpr std::int64_t kMostParts = 64;

// Neighbours take turns with this many tables, so that a run of one bin does not wait on itself.
constexpr int kTurns = 4;
constexpr std::int64_t kMostBinsInTurns = 1024;

// Each table has one more slot, for what has no bin. `pitch` is zero if there is only one.
template <class Total>
struct Tables {
  Total* slots;
  std::int64_t pitch;

  template <class Bin, class Weight>
  EAVES_FN void add(std::int64_t count, Bin bin, Weight weight) const {
    Total* const first = slots;
    const std::int64_t apart = pitch;
    std::int64_t i = 0;
    for (; i + kTurns <= count; i += kTurns) {
      for (int k = 0; k < kTurns; ++k) first[k * apart + bin(i + k)] += weight(i + k);
    }
    for (; i < count; ++i) first[bin(i)] += weight(i);
  }
};

constexpr auto kOne = [](std::int64_t /*i*/) { return 1; };

template <class T>
void count_reals(const HistogramKernel& job, Tables<std::int64_t> tables, std::int64_t first,
                 std::int64_t last) {
  const EqualBins<T> bin_of(job);
  const Gather gather = gather_for(job.x.dtype, dtype_of<T>());
  alignas(64) T tile[kTile + kTileSlack / sizeof(T)];
  alignas(64) int bins[kTile];
  for (; first < last; first += kTile) {
    const std::int64_t count = std::min(kTile, last - first);
    gather(reinterpret_cast<char*>(tile), job.x.data + first * job.x.stride[0],
           {1, count, 0, job.x.stride[0]});
    for (std::int64_t i = 0; i < count; ++i) bins[i] = bin_of(tile[i]);
    tables.add(
        count, [&](std::int64_t i) { return bins[i]; }, kOne);
  }
}

// Gives whether every integer had a bin.
template <class S, class Total>
bool add_integers(const HistogramKernel& job, Tables<Total> tables, std::int64_t first,
                  std::int64_t last) {
  const std::int64_t step = job.x.stride[0];
  const auto bins = static_cast<std::uint64_t>(job.bins);
  bool strays = false;
  for (; first < last; first += kTile) {
    const std::int64_t count = std::min(kTile, last - first);
    const char* x = job.x.data + first * step;
    const auto bin = [&](std::int64_t i) EAVES_INLINE {
      const auto value = math::convert<std::uint64_t>(*reinterpret_cast<const S*>(x + i * step));
      if (value < bins) [[likely]]
        return value;
      return strays = true, bins;
    };
    if constexpr (std::is_same_v<Total, double>) {
      const Operand& w = job.weights;
      alignas(64) double tile[kTile + kTileSlack / sizeof(double)];
      gather_for(w.dtype, DType::float64)(reinterpret_cast<char*>(tile),
                                          w.data + first * w.stride[0], {1, count, 0, w.stride[0]});
      tables.add(count, bin, [&](std::int64_t i) { return tile[i]; });
    } else {
      tables.add(count, bin, kOne);
    }
  }
  return !strays;
}

template <class Total>
bool add_part(const HistogramKernel& job, Tables<Total> tables, std::int64_t first,
              std::int64_t last) {
  if constexpr (std::is_integral_v<Total>) {
    if (job.x.dtype == DType::float64) return count_reals<double>(job, tables, first, last), true;
    if (is_floating(job.x.dtype)) return count_reals<float>(job, tables, first, last), true;
  }
  return math::visit_storage(job.x.dtype, [&]<class S>(S) {
    if constexpr (std::is_integral_v<S>) return add_integers<S>(job, tables, first, last);
    return false;
  });
}

template <class Total>
void histogram_in(const Plan& plan, const HistogramKernel& job) {
  const std::int64_t parts =
      std::clamp<std::int64_t>(job.length / std::max(kGrain, 8 * job.bins), 1, kMostParts);
  const std::int64_t share = ceil_div(job.length, parts);
  const std::int64_t turns = job.bins <= kMostBinsInTurns ? kTurns : 1;
  const std::int64_t pitch = round_up(job.bins + 1, 8);
  const Scratch memory(parts * turns * pitch * sizeof(Total), Scratch::uninitialised);
  std::vector<char> sound(parts);
  parallel(plan, parts, job.length, [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t part = first; part < last; ++part) {
      Total* const own = memory.get<Total>() + part * turns * pitch;
      std::fill_n(own, turns * pitch, 0);
      sound[part] = add_part<Total>(job, {own, turns > 1 ? pitch : 0}, part * share,
                                    std::min((part + 1) * share, job.length));
    }
  });
  *job.strays = std::ranges::count(sound, 0) > 0;
  if (*job.strays) return;
  auto* const totals = static_cast<Total*>(job.totals);
  parallel(plan, job.bins, parts * turns * job.bins, [&](std::int64_t first, std::int64_t last) {
    std::copy(memory.get<Total>() + first, memory.get<Total>() + last, totals + first);
    for (std::int64_t table = 1; table < parts * turns; ++table) {
      const Total* more = memory.get<Total>() + table * pitch;
      for (std::int64_t i = first; i < last; ++i) totals[i] += more[i];
    }
  });
}

void histogram(const Plan& plan, const HistogramKernel& job) {
  job.weights.data != nullptr ? histogram_in<double>(plan, job)
                              : histogram_in<std::int64_t>(plan, job);
}

const Register<HistogramKernel, histogram> registered;

}  // namespace
}  // namespace eaves::cpu
