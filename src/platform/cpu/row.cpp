#include "platform/cpu/row.h"

#include <optional>

#include "platform/cpu/cursor.h"
#include "platform/cpu/parallel.h"
#include "platform/cpu/row_worker.h"

namespace eaves::cpu {
namespace {

// One thread's share. A task is one chunk of the rows that share parameters.
class RowTasks {
 public:
  RowTasks(const Plan& plan, const RowLoops& loops, const void* functor)
      : plan_(plan), loops_(loops), functor_(functor), worker_(plan, loops, functor, false) {
    for_summed([&](int k) { totals_[k] = Scratch(plan.shape[0] * sizeof(double)); });
  }

  // Rows count in the flat order of axes 1 and up.
  void run(std::int64_t first, std::int64_t count, std::int64_t chunk) {
    // Rows that a parameter's gradient takes in the compute type before they go to the total.
    constexpr std::int64_t kBlock = 256;
    Cursor cursor(plan_.shape + 1, plan_.rank - 1);
    cursor.seek(first);
    const RowAddresses start = addresses(cursor);
    for (std::int64_t held = 0; count > 0;) {
      const std::int64_t rows =
          std::min({count, worker_.capacity(), plan_.shape[1] - cursor.index(0)});
      const std::int64_t done = worker_.run(addresses(cursor), rows);
      cursor.advance(done);
      const std::int64_t redone = std::min(rows - done, worker_.group());
      for (std::int64_t i = 0; i < redone; ++i, cursor.advance(1))
        widened().run(addresses(cursor), 1);
      count -= done + redone;
      held += done + redone;
      if (held >= kBlock || count == 0) drain(), held = 0;
    }
    for_summed([&](int k) {
      const Operand& y = plan_.out[k];
      scatter_for(y.dtype, DType::float64)(start.out[k] + chunk * plan_.chunk_stride,
                                           totals_[k].get(), {1, plan_.shape[0], 0, y.stride[0]});
      std::fill_n(totals_[k].get<double>(), plan_.shape[0], 0.0);
    });
  }

 private:
  template <class F>
  void for_summed(F f) const {
    for (unsigned rest = plan_.summed; rest != 0; rest &= rest - 1) f(__builtin_ctz(rest));
  }

  RowAddresses addresses(const Cursor& cursor) const {
    const auto address = [&](const Operand& x) { return x.data + cursor.offset(x.stride + 1); };
    RowAddresses at;
    std::transform(plan_.in, plan_.in + plan_.inputs, at.in, address);
    std::transform(plan_.out, plan_.out + plan_.outputs, at.out, address);
    return at;
  }

  RowWorker& widened() {
    if (!widened_) widened_.emplace(plan_, loops_, functor_, true);
    return *widened_;
  }

  void drain() {
    for_summed([&](int k) {
      worker_.drain(k, totals_[k].get<double>());
      if (widened_) widened_->drain(k, totals_[k].get<double>());
    });
  }

  const Plan& plan_;
  const RowLoops& loops_;
  const void* functor_;
  RowWorker worker_;
  std::optional<RowWorker> widened_;  // For rows that float32 cannot hold.
  Scratch totals_[kMaxOutputs];
};

}  // namespace

void run_rows(const Plan& plan, const RowLoops& loops, const void* functor) {
  const std::int64_t length = plan.shape[0];
  const std::int64_t shared = plan.folded_count();
  std::int64_t chunk = plan.summed != 0 ? plan.chunk_rows : ceil_div(kGrain, length);
  const bool contiguous = plan.in[0].stride[0] == size_of(plan.in[0].dtype);
  // Whole tiles, and long runs where rows lie side by side.
  if (plan.summed == 0 && (chunk > 64 || (!contiguous && shared >= 4096)))
    chunk = round_up(chunk, 256);
  const std::int64_t chunks = ceil_div(shared, chunk);
  const std::int64_t tasks = plan.outer_count() * chunks;
  parallel(plan, tasks, plan.count(0, plan.rank), [&](std::int64_t first, std::int64_t last) {
    RowTasks mine(plan, loops, functor);
    for (std::int64_t task = first; task < last; ++task) {
      const std::int64_t start = task % chunks * chunk;
      mine.run(task / chunks * shared + start, std::min(chunk, shared - start), task % chunks);
    }
  });
}

}  // namespace eaves::cpu
