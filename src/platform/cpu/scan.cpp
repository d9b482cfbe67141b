// The scan kernel. A task is a bundle of neighbouring lines, which it takes a tile at a time.
#include "platform/cpu/cursor.h"
#include "platform/cpu/outlet.h"
#include "platform/cpu/vector.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

constexpr std::int64_t kTileBytes = 16384;
constexpr std::int64_t kMostLines = 2048;

// Scans [kLanes, count] with a line in each lane, which keeps the order of a line's additions.
// Gives how many elements of each line that was.
std::int64_t scan_lanes(float* tile, Real* carry, std::int64_t count) {
  FineLanes::Wide sums = 0;
  std::memcpy(static_cast<void*>(&sums), carry, sizeof sums);
  std::int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    FineLanes four[4];
    FineLanes::load_columns(tile + i, count, four);
    for (FineLanes& column : four) {
      sums = sums + FineLanes::Wide(column);
      column = sums.narrow();
    }
    FineLanes::store_columns(tile + i, count, four);
  }
  std::memcpy(static_cast<void*>(carry), &sums, sizeof sums);
  return i;
}

// Gives the last sum.
template <class V, class S>
EAVES_FN V scan_line(S* to, const S* from, V sum, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    sum = sum + from[i];
    to[i] = static_cast<S>(sum.raw);
  }
  return sum;
}

// The tile is [lines, count].
template <class V, class S>
void scan_along(S* tile, V* carry, std::int64_t lines, std::int64_t count) {
  std::int64_t done = 0;
  for (std::int64_t j = 0; j < lines; ++j, tile += count) {
    if constexpr (std::is_same_v<S, float>) {
      if (j % kLanes == 0) done = j + kLanes <= lines ? scan_lanes(tile, carry + j, count) : 0;
    }
    carry[j] = scan_line(tile + done, tile + done, carry[j], count - done);
  }
}

// The tile is [count, lines].
template <class V, class S>
void scan_across(S* tile, V* carry, std::int64_t lines, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i, tile += lines) {
    for (std::int64_t j = 0; j < lines; ++j) {
      carry[j] = carry[j] + tile[j];
      tile[j] = static_cast<S>(carry[j].raw);
    }
  }
}

// Asks for the tile after one that is several contiguous runs, which no prefetcher follows in time.
void fetch_next(const char* start, const Block& block, const Operand& x, bool across) {
  const std::int64_t run = block.columns * block.column_step;
  if (block.column_step != size_of(x.dtype) || block.rows == 1 || block.row_step == run) return;
  for (std::int64_t r = 0; r < block.rows; ++r)
    prefetch_run(start + r * block.row_step, across ? block.rows * block.row_step : run, run);
}

// For a block whose rows are contiguous and of the tile's type.
void write_rows(Outlet& outlet, char* target, const char* tile, Block block) {
  std::int64_t run = block.columns * block.column_step;
  if (block.row_step == run) run *= std::exchange(block.rows, 1);
  for (std::int64_t r = 0; r < block.rows; ++r, target += block.row_step, tile += run) {
    for (std::int64_t i = 0; i < run; i += Outlet::kLongestRun)
      outlet.write(target + i, tile + i, std::min(Outlet::kLongestRun, run - i));
  }
}

// Adds as V, and stages the elements as S.
template <class V, class S>
void scan_in(const Plan& plan) {
  constexpr std::int64_t kTile = kTileBytes / sizeof(S);
  const Operand& x = plan.in[0];
  const Operand& y = plan.out[0];
  const std::int64_t length = plan.shape[0];
  // Lines that lie side by side fill the vectors; others are added one after another.
  const bool across = plan.shape[1] > 1 && std::abs(x.stride[1]) < std::abs(x.stride[0]);
  const std::int64_t abreast = std::is_same_v<S, float> && plan.shape[1] >= 2 * kLanes ? kLanes : 1;
  const std::int64_t fitting = std::clamp(kTile / length, abreast, kMostLines) / abreast * abreast;
  const std::int64_t bundle = std::min(plan.shape[1], across ? kTile / 8 : fitting);
  const std::int64_t bundles = ceil_div(plan.shape[1], bundle);
  const Gather gather = gather_for(x.dtype, dtype_of<S>());
  const Scatter scatter = scatter_for(y.dtype, dtype_of<S>());
  const auto lies_as_tile = [&](const Operand& a) {
    return a.dtype == dtype_of<S>() && a.stride[across ? 1 : 0] == sizeof(S);
  };
  // One line is bound by the latency of its additions, behind which its memory is hidden.
  const bool direct = bundle == 1 && lies_as_tile(x) && lies_as_tile(y);
  const bool streams = !direct && lies_as_tile(y) && should_stream(plan);
  const auto body = [&](std::int64_t first, std::int64_t last) {
    S tile[kTile + kTileSlack / sizeof(S)];
    V carry[kMostLines];
    Outlet outlet(streams);
    Cursor cursor(plan.shape + 2, plan.rank - 2);
    for (std::int64_t task = first; task < last; ++task) {
      cursor.seek(task / bundles);
      const std::int64_t line = task % bundles * bundle;
      const std::int64_t lines = std::min(bundle, plan.shape[1] - line);
      std::fill_n(carry, lines, V(0));
      for (std::int64_t done = 0; done < length; done += kTile / bundle) {
        const std::int64_t count = std::min(kTile / bundle, length - done);
        const auto start = [&](const Operand& a) {
          return a.data + cursor.offset(a.stride + 2) + line * a.stride[1] + done * a.stride[0];
        };
        const auto block = [&](const Operand& a) {
          return across ? Block{count, lines, a.stride[0], a.stride[1]}
                        : Block{lines, count, a.stride[1], a.stride[0]};
        };
        if (direct) {
          carry[0] = scan_line(reinterpret_cast<S*>(start(y)), reinterpret_cast<const S*>(start(x)),
                               carry[0], count);
          continue;
        }
        gather(reinterpret_cast<char*>(tile), start(x), block(x));
        fetch_next(start(x), block(x), x, across);
        if (!streams) fetch_next(start(y), block(y), y, across);
        across ? scan_across(tile, carry, lines, count) : scan_along(tile, carry, lines, count);
        const auto* sums = reinterpret_cast<const char*>(tile);
        streams ? write_rows(outlet, start(y), sums, block(y)) : scatter(start(y), sums, block(y));
      }
    }
  };
  parallel(plan, bundles * plan.count(2, plan.rank), plan.count(0, plan.rank), body);
}

void scan(const Plan& plan, const ScanKernel& /*job*/) {
  if (plan.compute == DType::int64) return scan_in<Integer, std::int64_t>(plan);
  const auto fits = [](DType dtype) { return is_floating(dtype) && dtype != DType::float64; };
  fits(plan.in[0].dtype) && fits(plan.out[0].dtype) ? scan_in<Real, float>(plan)
                                                    : scan_in<Real, double>(plan);
}

const Register<ScanKernel, scan> registered;

}  // namespace
}  // namespace eaves::cpu
