#include "platform/cpu/map_words.h"

#include <algorithm>

#include "platform/cpu/parallel.h"
#include "platform/cpu/transfer.h"

namespace eaves::cpu {
namespace {

constexpr std::int64_t kLine = 64;
constexpr int kVector = 4 * kLanes;
using Bits [[gnu::vector_size(kVector)]] = std::uint64_t;

// A bitwise functor of two is its truth table.
class Truth {
 public:
  Truth(const MapLoops& loops, const void* functor) {
    const std::int64_t operands[] = {0b1100, 0b1010};
    std::int64_t table = 0;
    MapPiece piece = {.count = 1, .out = {reinterpret_cast<char*>(&table)}};
    for (int i = 0; i < 2; ++i) {
      piece.in[i] = reinterpret_cast<const char*>(operands + i);
      piece.in_access[i] = Access::wide;
    }
    loops.integer(functor, piece);
    for (int k = 0; k < 4; ++k) masks_[k] = Bits{} - static_cast<std::uint64_t>((table >> k) & 1);
  }

  EAVES_FN Bits operator()(Bits x, Bits y) const {
    return (x & ((y & masks_[3]) | (~y & masks_[2]))) | (~x & ((y & masks_[1]) | (~y & masks_[0])));
  }

 private:
  Bits masks_[4];
};

// A dense run, or a line of one value.
struct Source {
  const char* data;
  std::int64_t moves;

  const char* at(std::int64_t byte) const { return data + byte * moves; }
};

// At most a vector.
EAVES_FN void combine(const Truth& f, const Source (&in)[2], char* out, std::int64_t at,
                      std::int64_t bytes, bool streams) {
  Bits x[2] = {};
  for (int i = 0; i < 2; ++i) std::memcpy(x + i, in[i].at(at), bytes);
  const Bits y = f(x[0], x[1]);
  if (bytes == kVector) {
    math::copy_vector<kVector>(out + at, reinterpret_cast<const char*>(&y), streams);
  } else {
    std::memcpy(out + at, &y, bytes);
  }
}

}  // namespace

bool try_words(const Plan& plan, const MapLoops& loops, const void* functor) {
  const Operand& y = plan.out[0];
  const std::int64_t size = size_of(y.dtype);
  const std::int64_t total = plan.shape[0] * size;
  if (!loops.bitwise || plan.inputs != 2 || plan.rank != 2 || plan.shape[1] != 1 ||
      total < 2 * kLine || y.stride[0] != size ||
      reinterpret_cast<std::intptr_t>(y.data) % size != 0) {
    return false;
  }
  char repeated[2][kLine];
  Source in[2];
  for (int i = 0; i < 2; ++i) {
    const Operand& x = plan.in[i];
    in[i] = {x.data, 1};
    if (x.stride[0] == size && x.dtype == y.dtype) continue;
    if (x.stride[0] != 0) return false;
    std::int64_t value[8];
    gather_for(x.dtype, DType::int64)(reinterpret_cast<char*>(value), x.data, {1, 1, 0, 1});
    for (std::int64_t at = 0; at < kLine; at += size) std::memcpy(repeated[i] + at, value, size);
    in[i] = {repeated[i], 0};
  }
  const Truth truth(loops, functor);
  const auto edge = [&](std::int64_t first, std::int64_t last) {
    for (; first < last; first += kVector)
      combine(truth, in, y.data, first, std::min<std::int64_t>(kVector, last - first), false);
  };
  const std::int64_t head = -reinterpret_cast<std::intptr_t>(y.data) & (kLine - 1);
  const std::int64_t lines = (total - head) / kLine;
  const bool streams = should_stream(plan);
  edge(0, head);
  parallel(plan, lines, total / 4, [&](std::int64_t first, std::int64_t last) {
    // Local copies, which the stores cannot alias.
    const Truth f = truth;
    const Source own[] = {in[0], in[1]};
    char* const out = y.data;
    for (std::int64_t at = head + first * kLine; at < head + last * kLine; at += kLine) {
      for (const Source& x : own) prefetch<kLine>(x.at(at));
      for (int k = 0; k < kLine; k += kVector) combine(f, own, out, at + k, kVector, streams);
    }
    if (streams) finish_streaming();
  });
  edge(head + lines * kLine, total);
  return true;
}

}  // namespace eaves::cpu
