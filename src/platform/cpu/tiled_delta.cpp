// The jobs of the gated delta rule. A single token has a forward of its own.
#include "platform/attention/delta_chunks.h"
#include "platform/cpu/tile_team.h"

namespace eaves::cpu {
namespace {

using namespace tiles::delta;

// One token is bound by moving the state, so that is read and written where it lies.
struct Recurrent : RecurrentKernel<false> {
  static constexpr int kVectors = 4;
  static constexpr int64_t kColumns = int64_t{kVectors} * kLanes;
  static constexpr int64_t kMostChannels = 256;  // They are added one after another.

  template <class V>
  void operator()(int64_t number, TileTeam<V>& team, const Tiles<V>& t) const {
    if constexpr (std::is_same_v<V, FineLanes>) {
      if (const Task task = task_of(number); suits(task)) {
        read_block(team, t, task.all, task.own);
        for (int64_t j = 0; j < task.own.count; j += kColumns) advance(t, task, j);
        return write_tokens(team, t.in[0][kV], out[kY], task.all, task.own);
      }
    }
    RecurrentKernel::operator()(number, team, t);
  }

  bool suits(const Task& task) const {
    const auto is_plain = [](const tiles::Array& x) {
      return x && x.dtype == DType::float32 && x.stride[0] == sizeof(float);
    };
    return task.all.tokens.count == 1 && task.start >= 0 && pool.columns == 1 &&
           task.own.count % kColumns == 0 && channels <= kMostChannels && is_plain(in[kState]) &&
           is_plain(out[kLast]);
  }

  // The first pass asks for the lines that the second writes, and the second for the next head's.
  void advance(const Tiles<FineLanes>& t, const Task& task, int64_t column) const {
    using V = FineLanes;
    const auto corner = [&](const tiles::Array& x) {
      return x.data + (task.own.first + column) * x.stride[0] + task.all.head * x.stride[2] +
             task.start * x.stride[3];
    };
    const auto each = [](auto f) EAVES_INLINE { math::unrolled<kVectors>(f); };
    const char* const from = corner(in[kState]);
    char* const to = corner(out[kLast]);
    const int64_t from_step = in[kState].stride[1];
    const int64_t to_step = out[kLast].stride[1];
    const int64_t next_head = in[kState].stride[2];
    const int64_t rows = channels;
    const float* q = t.in[0][kQ].data;
    const float* k = t.in[0][kK].data;
    const float* decay = t.in[0][kDecay].data;
    const int64_t decay_step = decays_channels ? 1 : 0;
    const Tile<V> v = t.in[0][kV].from(0, column);
    const auto kept = [&](int64_t i, int64_t n) EAVES_INLINE {
      const auto* row = reinterpret_cast<const float*>(from + i * from_step);
      return V(decay[i * decay_step]) * V::load(row + n * kLanes);
    };
    V update[kVectors];
    V y[kVectors];
    each([&](int64_t n) EAVES_INLINE { update[n] = y[n] = 0; });
    for (int64_t i = 0; i < rows; ++i) {
      prefetch<kColumns * sizeof(float)>(to, i * to_step);
      each([&](int64_t n) EAVES_INLINE { update[n] = mul_add(V(k[i]), kept(i, n), update[n]); });
    }
    const V beta = t.in[0][kBeta].at(0, 0);
    each([&](int64_t n) EAVES_INLINE { update[n] = beta * (v(0, n * kLanes) - update[n]); });
    for (int64_t i = 0; i < rows; ++i) {
      prefetch<kColumns * sizeof(float)>(from, i * from_step + next_head);
      each([&](int64_t n) EAVES_INLINE {
        const V next = mul_add(V(k[i]), update[n], kept(i, n));
        next.store(reinterpret_cast<float*>(to + i * to_step) + n * kLanes);
        y[n] = mul_add(V(q[i]), next, y[n]);
      });
    }
    each([&](int64_t n) EAVES_INLINE { v.set(0, n * kLanes, V(scale) * y[n]); });
  }
};

const RegisterTiled<RecurrentKernel<false>, Recurrent> recurrent;
const RegisterTiled<RecurrentKernel<true>> jvp;
const RegisterTiled<ChunkKernel<false>> chunked;
const RegisterTiled<ChunkKernel<true>> backward;

}  // namespace
}  // namespace eaves::cpu
