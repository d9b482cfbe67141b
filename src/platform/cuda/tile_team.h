// Runs tile jobs: see platform/tiles/tile.h. A team is a block, which takes its tasks in turn.
// Tiles lie in shared memory as far as that goes.
#pragma once

#include <new>

#include "platform/cuda/tile_product.h"
#include "platform/register.h"

namespace eaves::cuda {

using std::int64_t;
using tiles::Tile;

/// Neighbouring threads that share a line. There are 2^bits of them.
struct Crew {
  int bits = 0;

  /// As many as a line of `length` occupies, up to `most`.
  EAVES_DEVICE Crew(int64_t length, int most) {
    while (size() < length && size() < most) ++bits;
  }

  EAVES_DEVICE int size() const { return 1 << bits; }
  EAVES_DEVICE int member() const { return static_cast<int>(threadIdx.x) & (size() - 1); }
  EAVES_DEVICE int number() const { return static_cast<int>(threadIdx.x) >> bits; }
  EAVES_DEVICE int count() const { return kBlock >> bits; }
};

template <class T>
EAVES_OUTLINED void read_line(T* to, const char* from, tiles::Format format, int64_t count,
                              Crew crew) {
  int64_t done = 0;
  const auto in_words = [&](auto value) {
    constexpr int64_t kEach = sizeof(uint4) / sizeof value;
    done = count / kEach * kEach;
    for (int64_t j = crew.member(); j < count / kEach; j += crew.size()) {
      const uint4 word = reinterpret_cast<const uint4*>(from)[j];
      decltype(value) values[kEach];
      memcpy(values, &word, sizeof word);
      EAVES_UNROLL
      for (int i = 0; i < kEach; ++i) to[j * kEach + i] = math::convert<T>(values[i]);
    }
  };
  if (from != nullptr && reinterpret_cast<std::uintptr_t>(from) % sizeof(uint4) == 0) {
    if (format.dtype == DType::bfloat16 && format.step == 2) in_words(math::BFloat16{});
    if (format.dtype == DType::float16 && format.step == 2) in_words(math::Float16{});
    if (format.dtype == DType::float32 && format.step == 4) in_words(float{});
    if (format.dtype == DType::int8 && format.step == 1) in_words(std::int8_t{});
    if (format.dtype == DType::float8_e4m3fn && format.step == 1) in_words(math::Float8E4M3{});
  }
  for (int64_t j = done + crew.member(); j < count; j += crew.size())
    to[j] = from == nullptr ? 0 : tiles::value_at<T>(from, format, j);
}

template <class T>
EAVES_OUTLINED void write_line(char* to, const T* from, tiles::Format format, int64_t count,
                               Crew crew) {
  if (is_paired(format.packing)) {
    for (int64_t j = crew.member(); j < count / 2; j += crew.size()) {
      const unsigned low = tiles::four_bits(static_cast<float>(from[2 * j]), format.packing);
      const unsigned high = tiles::four_bits(static_cast<float>(from[2 * j + 1]), format.packing);
      to[j * format.step] = static_cast<char>(low | high << 4);
    }
    return;
  }
  math::visit_convertible(format.dtype, [&](auto value) {
    using S = decltype(value);
    EAVES_ROLLED
    for (int64_t j = crew.member(); j < count; j += crew.size())
      *reinterpret_cast<S*>(to + j * format.step) = tiles::saturated<S>(from[j]);
  });
}

template <class V>
class TileTeam {
 public:
  using T = typename V::Element;

  tiles::Kept kept;

  template <class F>
  static EAVES_DEVICE void each(int64_t rows, int64_t columns, F f) {
    const Crew crew(columns, kBlock);
    EAVES_ROLLED
    for (int64_t i = crew.number(); i < rows; i += crew.count()) {
      EAVES_ROLLED
      for (int64_t j = crew.member(); j < columns; j += crew.size()) f(i, j);
    }
    __syncthreads();
  }

  template <class F>
  static EAVES_DEVICE void cells(int64_t rows, int64_t columns, F f) {
    each(rows, columns, f);
  }

  template <class F>
  static EAVES_DEVICE void items(int64_t count, F f) {
    EAVES_ROLLED
    for (int64_t i = threadIdx.x; i < count; i += kBlock) f(i);
    __syncthreads();
  }

  template <class Op, class F, class Done>
  static EAVES_DEVICE void down(int64_t rows, int64_t columns, Op op, F f, Done done) {
    const Crew crew(tiles::lesser(rows, kBlock / tiles::greater(columns, 1)), kWarp);
    EAVES_ROLLED
    for (int64_t j = crew.number(); j < columns + crew.number(); j += crew.count()) {
      const V x = fold(crew, j < columns ? rows : 0, op, [&](int64_t i) { return f(i, j); });
      if (j < columns && crew.member() == 0) done(j, x);
    }
    __syncthreads();
  }

  template <class Op, class F, class Done>
  static EAVES_DEVICE void runs(int64_t rows, int64_t columns, int64_t width, Op op, F f,
                                Done done) {
    const int64_t across = tiles::greater(ceil_div(columns, width), 1);
    const Crew crew(width / 4, kWarp);
    EAVES_ROLLED
    for (int64_t n = crew.number(); n < rows * across + crew.number(); n += crew.count()) {
      const int64_t i = n / across;
      const tiles::Range run = tiles::Range{0, columns}.piece(n % across, width);
      const V x =
          fold(crew, i < rows ? run.count : 0, op, [&](int64_t j) { return f(i, run.first + j); });
      if (i < rows && crew.member() == 0) done(i, n % across, x.raw);
    }
    __syncthreads();
  }

  // All rows are under way at once, since each waits long for its memory.
  template <class Line>
  static EAVES_DEVICE void read(Tile<V> to, int64_t rows, int64_t columns, tiles::Format format,
                                Line line) {
    const Crew crew(tiles::greater(kBlock / tiles::greater(rows, 1), 2), kBlock);
    EAVES_ROLLED
    for (int64_t i = crew.number(); i < rows && columns > 0; i += crew.count())
      read_line(&to.at(i, 0), line(i), format, columns, crew);
    __syncthreads();
  }

  template <class Line>
  static EAVES_DEVICE void write(Tile<V> from, int64_t rows, int64_t columns, tiles::Format format,
                                 Line line) {
    const Crew crew(columns, rows < kBlock / kWarp ? kBlock : kWarp);
    EAVES_ROLLED
    for (int64_t i = crew.number(); i < rows && columns > 0; i += crew.count()) {
      if (char* to = line(i)) write_line(to, &from.at(i, 0), format, columns, crew);
    }
    __syncthreads();
  }

  static EAVES_DEVICE void transpose(Tile<V> to, Tile<V> from, int64_t rows, int64_t columns) {
    each(rows, columns, [=](int64_t i, int64_t j) { to.at(j, i) = from.at(i, j); });
  }

  static EAVES_DEVICE void spread(Tile<V> to, Tile<V> from, int64_t rows, int64_t columns,
                                  int64_t phase, int64_t width) {
    each(rows, columns,
         [=](int64_t i, int64_t j) { to.at(i, j) = from.at(i, (phase + j) / width); });
  }

  static EAVES_DEVICE void product(Tile<V> c, tiles::Factor<T> a, tiles::Factor<T> b, int64_t rows,
                                   int64_t columns, int64_t depth, bool fresh) {
    multiply_tiles(c, a, b, {static_cast<int>(rows), static_cast<int>(columns), depth, fresh});
    __syncthreads();
  }

  template <class U>
  static EAVES_DEVICE U agree(const U* p) {
    const U x = *p;
    __syncthreads();
    return x;
  }

 private:
  // Bands keep a long sum's rounding errors small.
  template <class Op, class F>
  static EAVES_DEVICE V fold(Crew crew, int64_t count, Op op, F f) {
    V total = Op::kIdentity;
    EAVES_ROLLED
    for (int64_t i = crew.member(); i < count;) {
      V part = Op::kIdentity;
      EAVES_ROLLED
      for (int n = 0; n < 32 && i < count; ++n, i += crew.size()) part = op(part, V(f(i)));
      total = op(total, part);
    }
    for (int distance = 1; distance < crew.size(); distance *= 2)
      total = op(total, V(__shfl_xor_sync(kWholeWarp, total.raw, distance)));
    return total;
  }
};

/// Every GPU from sm_80 on gives a block this much.
inline constexpr int64_t kTileBytes = 96 << 10;

// The table of tiles stands first in shared memory, which spares the registers.
template <class Tiles>
inline constexpr int64_t kTableBytes = round_up(sizeof(Tiles), 64);

template <class V, class Job>
EAVES_KERNEL(kBlock)
tile_kernel(const __grid_constant__ Job job, char* far, int64_t far_bytes, int64_t teams) {
  using Tiles = typename Job::template Tiles<V>;
  if (threadIdx.x == 0) {
    tiles::Arena arena(false, kTileBytes - kTableBytes<Tiles>, shared<char>() + kTableBytes<Tiles>,
                       far + blockIdx.x * far_bytes);
    new (shared<char>()) Tiles(job, arena);
  }
  __syncthreads();
  TileTeam<V> team;
  for (int64_t task = blockIdx.x; task < job.work.tasks; task += teams) {
    job(task, team, *shared<Tiles>());
    __syncthreads();
  }
}

template <class V, class Job>
void run_tiles_in(const Plan& plan, const Job& job) {
  using Tiles = typename Job::template Tiles<V>;
  constexpr int64_t kMostFarBytes = int64_t{1} << 28;
  tiles::Arena counter(false, kTileBytes - kTableBytes<Tiles>);
  static_cast<void>(Tiles(job, counter));
  const int64_t far_bytes = counter.used(tiles::Arena::far);
  const int64_t most =
      far_bytes == 0 ? 1 << 20
                     : std::min(kResidentThreads / kBlock, ceil_div(kMostFarBytes, far_bytes));
  const int64_t teams = std::min(job.work.tasks, most);
  const Scratch far = far_bytes == 0 ? Scratch() : Scratch(plan, teams * far_bytes);
  const DeviceScope scope(plan.device);
  check(cudaFuncSetAttribute(tile_kernel<V, Job>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             kTileBytes));
  const auto bytes =
      static_cast<std::size_t>(kTableBytes<Tiles> + counter.used(tiles::Arena::near));
  launch(plan, tile_kernel<V, Job>, {teams, kBlock, bytes}, job, far.get(), far_bytes, teams);
}

template <class Job>
void run_tiles(const Plan& plan, const Job& job) {
  job.work.compute == DType::float32 ? run_tiles_in<Fine>(plan, job)
                                     : run_tiles_in<Real>(plan, job);
}

template <class Job>
using RegisterTiled = Register<Job, run_tiles<Job>>;

}  // namespace eaves::cuda
