#include "platform/cpu/map.h"

#include <numeric>

#include "platform/cpu/fold.h"
#include "platform/cpu/map_table.h"
#include "platform/cpu/map_words.h"
#include "platform/cpu/parallel.h"
#include "platform/cpu/walker.h"

namespace eaves::cpu {
namespace {

// One plan's elements, cut into tasks.
class Tasks {
 public:
  explicit Tasks(const Plan& plan) : total_(plan.count(0, plan.rank)) {
    if (Walker::wants_whole_rows(plan)) {
      task_ = std::lcm<std::int64_t>(plan.shape[0], kStep<FineLanes>);
      return;
    }
    const Operand& out = *std::find_if(plan.out, plan.out + plan.outputs - 1,
                                       [](const Operand& y) { return y.data != nullptr; });
    const auto before_line = -reinterpret_cast<std::intptr_t>(out.data) & 63;
    head_ = total_ < kGrain ? 0 : before_line / size_of(out.dtype);
  }

  std::int64_t count() const { return ceil_div(total_ - head_, task_); }

  void run(Walker& walker, std::int64_t first, std::int64_t last) const {
    if (first == 0) {
      walker.walk(head_);
    } else {
      walker.seek(head_ + first * task_);
    }
    walker.walk(std::min(total_ - head_, last * task_) - first * task_);
  }

 private:
  std::int64_t total_;
  std::int64_t task_ = 1024;
  // Those before the output's first cache line, so that all tasks start on one.
  std::int64_t head_ = 0;
};

// The last `count` elements of a piece, which do not fill a step, by way of padded copies.
[[gnu::noinline]] void run_tail(const Plan& plan, MapLoop loop, const void* functor,
                                MapPiece& piece, std::int64_t count) {
  const std::int64_t size = plan.out[0].stride[0];
  const std::int64_t done = piece.count * size;
  alignas(64) char padded[kMaxInputs + 1][kStep<FineLanes> * sizeof(float)];
  for (int i = 0; i < plan.inputs; ++i) {
    if (piece.in_access[i] == Access::uniform) continue;
    std::memset(padded[i], 0, sizeof padded[i]);
    piece.in[i] = static_cast<char*>(std::memcpy(padded[i], piece.in[i] + done, count * size));
  }
  piece.count = kStep<FineLanes>;
  piece.out[0] = padded[kMaxInputs];
  loop(functor, piece);
  std::memcpy(plan.out[0].data + done, piece.out[0], count * size);
}

// One short run of float32 or of bfloat16, and single values, takes less time than a Walker takes
// to start. False for any other plan.
bool run_short(const Plan& plan, const MapLoops& loops, const void* functor) {
  const Operand& y = plan.out[0];
  const bool coarse = y.dtype == DType::bfloat16;
  const std::int64_t size = coarse ? 2 : 4;
  if (plan.rank != 2 || plan.shape[1] != 1 || plan.shape[0] >= kGrain || plan.outputs != 1 ||
      plan.compute != DType::float32 || y.stride[0] != size ||
      !(coarse || y.dtype == DType::float32)) {
    return false;
  }
  const Access access = coarse ? Access::bfloat16 : Access::wide;
  MapPiece piece;
  float values[kMaxInputs];
  for (int i = 0; i < plan.inputs; ++i) {
    const Operand& x = plan.in[i];
    piece.in[i] = x.data;
    piece.in_access[i] = access;
    if (x.stride[0] == size && x.dtype == y.dtype) continue;
    if (x.stride[0] != 0) return false;
    gather_for(x.dtype, DType::float32)(reinterpret_cast<char*>(values + i), x.data, {1, 1, 0, 1});
    clear_nan_payloads(values + i, 1);
    piece.in[i] = reinterpret_cast<char*>(values + i);
    piece.in_access[i] = Access::uniform;
  }
  piece.count = plan.shape[0] & -kStep<FineLanes>;
  piece.out[0] = y.data;
  piece.out_access[0] = access;
  piece.stream[0] = false;
  const MapLoop loop = coarse ? loops.coarse : loops.fine;
  loop(functor, piece);
  if (piece.count < plan.shape[0])
    run_tail(plan, loop, functor, piece, plan.shape[0] - piece.count);
  return true;
}

[[gnu::noinline]] void run_tasks(const Plan& plan, const MapLoops& loops, const void* functor) {
  std::int64_t tasks = 0;
  std::int64_t elements = 0;
  for (const Plan* part = &plan; part != nullptr; part = part->next) {
    tasks += Tasks(*part).count();
    elements += part->count(0, part->rank);
  }
  parallel(plan, tasks, elements, [&](std::int64_t first, std::int64_t last) {
    for (const Plan* part = &plan; part != nullptr && last > 0; part = part->next) {
      const Tasks own(*part);
      const bool is_whole = first <= 0 && last >= own.count();
      if (first < own.count() && !(is_whole && run_short(*part, loops, functor))) {
        Walker walker(*part, &loops, functor);
        own.run(walker, std::max<std::int64_t>(first, 0), std::min(last, own.count()));
      }
      first -= own.count();
      last -= own.count();
    }
  });
}

}  // namespace

void run_map(const Plan& plan, const MapLoops& loops, const void* functor) {
  if (plan.summed != 0) return run_fold(plan, &loops, functor);
  if ((plan.next == nullptr && run_short(plan, loops, functor)) ||
      try_table(plan, loops, functor) || try_words(plan, loops, functor))
    return;
  run_tasks(plan, loops, functor);
}

}  // namespace eaves::cpu
