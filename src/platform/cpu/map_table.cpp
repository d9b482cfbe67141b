#include "platform/cpu/map_table.h"

#include <numeric>

#include "platform/cpu/parallel.h"
#include "platform/cpu/shuffles.h"
#include "platform/cpu/transfer.h"

namespace eaves::cpu {
namespace {

constexpr std::int64_t kEntries = 1 << 16;
// It does not depend on the threads, since the bits must not.
constexpr std::int64_t kFewest = 32 * kEntries;
constexpr std::int64_t kLine = 32;

// Scalar loads measure faster than gather instructions.
void look_up_lines(const std::uint16_t* table, const char* x, char* y, std::int64_t lines,
                   bool streams) {
  using Line [[gnu::vector_size(16)]] = std::uint64_t;
  const auto four = [&](const char* p) EAVES_INLINE {
    std::uint64_t keys = 0;
    std::memcpy(&keys, p, 8);
    std::uint64_t found = 0;
    math::unrolled<4>([&](auto k) EAVES_INLINE {
      found |= std::uint64_t{table[keys >> 16 * k & 0xFFFF]} << 16 * k;
    });
    asm("" : "+r"(found));  // GCC would join them in vectors, at twice the cost.
    return found;
  };
  for (; lines > 0; --lines, x += 64, y += 64) {
    prefetch<64>(x);
    Line parts[4];
    math::unrolled<4>([&](auto k) EAVES_INLINE {
      parts[k] = Line{four(x + 16 * k), four(x + 16 * k + 8)};
    });
    math::unrolled<4>([&](auto k) EAVES_INLINE {
      math::copy_vector<16>(y + 16 * k, reinterpret_cast<const char*>(parts + k), streams);
    });
  }
}

}  // namespace

bool try_table(const Plan& plan, const MapLoops& loops, const void* functor) {
  const Operand& x = plan.in[0];
  const Operand& y = plan.out[0];
  const std::int64_t count = plan.shape[0];
  if (loops.cost == nullptr || plan.outputs != 1 || plan.next != nullptr || plan.rank != 2 ||
      plan.shape[1] != 1 || count < kFewest || x.stride[0] != 2 || y.stride[0] != 2 ||
      x.dtype != y.dtype || size_of(x.dtype) != 2 || !is_floating(x.dtype)) {
    return false;
  }
  // A lookup takes about as long as one function on the widest vectors.
  if (loops.cost(functor) < (kLanes == 16 && x.dtype == DType::bfloat16 ? 2 : 1)) return false;

  const Scratch memory(2 * kEntries, Scratch::uninitialised);
  auto* table = memory.get<std::uint16_t>();
  std::iota(table, table + kEntries, 0);
  Plan all = plan;
  all.shape[0] = kEntries;
  all.in[0].data = all.out[0].data = memory.get();
  run_map(all, loops, functor);

  const auto singly = [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t i = first; i < last; ++i) {
      reinterpret_cast<std::uint16_t*>(y.data)[i] =
          table[reinterpret_cast<std::uint16_t*>(x.data)[i]];
    }
  };
  const std::int64_t head = (-reinterpret_cast<std::intptr_t>(y.data) & 63) / 2;
  const std::int64_t lines = (count - head) / kLine;
  const bool streams = should_stream(plan) && reinterpret_cast<std::intptr_t>(y.data) % 2 == 0;
  singly(0, head);
  parallel(plan, lines, count, [&](std::int64_t first, std::int64_t last) {
    const std::int64_t start = 2 * (head + first * kLine);
    look_up_lines(table, x.data + start, y.data + start, last - first, streams);
    if (streams) finish_streaming();
  });
  singly(head + lines * kLine, count);
  return true;
}

}  // namespace eaves::cpu
