// The scatter kernel. The indices are sorted by their target, so that each target has one thread,
// which takes its sources in order. An index that repeats along an axis is sorted only once.
#include <bit>
#include <cstdlib>
#include <numeric>

#include "platform/cuda/indices.h"
#include "platform/cuda/pairs.h"
#include "platform/register.h"

namespace eaves::cuda {
namespace {

// A key is `line * (length + 1) + target`, with `length` as the target of a skipped index.
struct Keys {
  std::uint64_t* keys;
  std::int64_t* sources;
  std::int64_t count;
  std::int64_t length;
};

EAVES_KERNEL(kBlock)
key_kernel(const __grid_constant__ Operands<1> index, Keys keys, Divider per_line,
           Indexing indexing) {
  const std::int64_t i = thread_number();
  if (i >= keys.count) return;
  const std::int64_t target =
      indexing.resolve(load_index(index.format(0).dtype, index.locate(i).at[0]));
  std::int64_t line = i;
  keys.sources[i] = per_line.take(line);
  keys.keys[i] = line * (keys.length + 1) + (target < 0 ? keys.length : target);
}

EAVES_KERNEL(kBlock)
start_kernel(Keys keys, std::int64_t* starts, std::int64_t count) {
  const std::int64_t key = thread_number();
  if (key >= count) return;
  starts[key] = partition_point(
      keys.count, [&](std::int64_t i) { return static_cast<std::int64_t>(keys.keys[i]) < key; });
}

// Operands: source, the key of each output, base; output.
template <class V>
EAVES_KERNEL(kBlock)
add_kernel(const __grid_constant__ Operands<4> operands, const std::int64_t* sources,
           const std::int64_t* starts, std::int64_t source_step) {
  if (thread_number() >= operands.space.positions) return;
  const Place<4> place = operands.locate(thread_number());
  const std::int64_t begin = starts[place.at[1]];
  const std::int64_t end = starts[place.at[1] + 1];
  Values<V> result = load_values<V>(operands.format(2), place.at[2], place.count);
  if (begin < end) {
    Wide<V> sums[kRun<V>];
    EAVES_UNROLL
    for (int i = 0; i < kRun<V>; ++i) sums[i] = result[i].raw;
    EAVES_ROLLED
    for (std::int64_t k = begin; k < end; ++k) {
      const Values<V> x =
          load_values<V>(operands.format(0), place.at[0] + sources[k] * source_step, place.count);
      EAVES_UNROLL
      for (int i = 0; i < kRun<V>; ++i) sums[i] = sums[i] + x[i].raw;
    }
    const bool rounds_again = operands.format(3).dtype != DType::float32;
    result = Values<V>::of([&](int i) -> V {
      if constexpr (kIsFloat<V>) {
        if (rounds_again) return math::round_to_odd(sums[i].raw);
      }
      return sums[i].raw;
    });
  }
  Run<V>::store(operands.format(3), place.at[3], place.count, result);
}

// Operands: source, the number of a sorted key, its line's first key; output.
template <class T>
EAVES_KERNEL(kBlock)
put_kernel(const __grid_constant__ Operands<4> operands, Keys keys, std::int64_t source_step,
           std::int64_t target_step) {
  if (thread_number() >= operands.space.positions) return;
  const Place<4> place = operands.locate(thread_number());
  const std::int64_t k = place.at[1];
  const std::int64_t target = static_cast<std::int64_t>(keys.keys[k]) - place.at[2];
  if (target == keys.length || (k + 1 < keys.count && keys.keys[k + 1] == keys.keys[k])) return;
  store_items<T>(place.at[3] + target * target_step, operands.format(3).step, place.count,
                 load_items<T>(place.at[0] + keys.sources[k] * source_step, operands.format(0).step,
                               place.count));
}

class Scatterer {
 public:
  Scatterer(const Plan& plan, const ScatterKernel& job) : plan_(plan), job_(job) {
    Plan distinct = plan_beside(plan);
    distinct.rank = plan.rank;
    distinct.inputs = 1;
    distinct.in[0] = plan_.in[1];
    distinct.shape[0] = plan.shape[0];
    for (int a = 1; a < plan.rank; ++a) {
      distinct.shape[a] = plan_.in[1].stride[a] == 0 ? 1 : plan.shape[a];
      line_stride_[a] = distinct.shape[a] == 1 ? 0 : lines_;
      lines_ *= distinct.shape[a];
    }
    count_ = lines_ * plan.shape[0];
    pairs_.emplace(plan, count_);
    if (count_ == 0) return;
    launch(plan, key_kernel, grid_for(count_), Operands<1>(lay_out(distinct, {})), keys(),
           Divider(plan.shape[0]), job.indexing);
    pairs_->sort(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(key_count() - 1))));
  }

  void add() const {
    const Scratch starts(plan_, key_count() * static_cast<std::int64_t>(sizeof(std::int64_t)));
    launch(plan_, start_kernel, grid_for(key_count()), keys(), starts.get<std::int64_t>(),
           key_count());
    Plan work = plan_;
    work.shape[0] = job_.length;
    work.in[0].stride[0] = 0;
    work.in[1] = numbering(1, job_.length + 1);
    const bool has_runs = put_in_order(work);
    const std::int64_t step = plan_.in[0].stride[0];
    visit_compute<true>(work, has_runs && suits_coarse(work), [&]<class V>(V) {
      // Moving along the lines must keep the source's runs aligned.
      Layout layout = lay_out_as<V>(work, {.width = has_runs ? kRun<V> : 1});
      Format& source = layout.ports[0].format;
      if (source.access > Access::single && step % (kRun<V> * size_of(source.dtype)) != 0)
        source.access = Access::other;
      launch(work, add_kernel<V>, grid_for(layout.space.positions), Operands<4>(layout),
             pairs_->values(), starts.get<std::int64_t>(), step);
    });
  }

  void put() const {
    if (count_ == 0) return;
    Plan work = plan_;
    work.inputs = 3;
    work.in[0].stride[0] = 0;
    work.in[1] = numbering(1, plan_.shape[0]);
    work.in[2] = numbering(0, job_.length + 1);
    const bool has_runs = put_in_order(work, true);
    math::visit_size(size_of(work.out[0].dtype), [&]<class T>(T) {
      const Operands<4> operands = lay_out(work, {.width = has_runs ? kItems<T> : 1});
      launch(work, put_kernel<T>, grid_for(operands.space.positions), operands, keys(),
             plan_.in[0].stride[0], plan_.out[0].stride[0]);
    });
  }

 private:
  Keys keys() const { return {pairs_->keys(), pairs_->values(), count_, job_.length}; }
  std::int64_t key_count() const { return lines_ * (job_.length + 1); }

  // Counts `along` for each step on axis 0, and `per_line` for each distinct line of indices.
  Operand numbering(std::int64_t along, std::int64_t per_line) const {
    Operand x = counter();
    x.stride[0] = along;
    for (int a = 1; a < plan_.rank; ++a) x.stride[a] = line_stride_[a] * per_line;
    return x;
  }

  // Moves axis 0 to its place in the output's memory order. True if a run then shares its index.
  static bool put_in_order(Plan& work, bool is_indexed = false) {
    const std::int64_t pace = work.shape[0] > 1 ? std::abs(work.out[0].stride[0]) : INT64_MAX;
    if (is_indexed) work.out[0].stride[0] = 0;
    int place = 0;
    while (place + 1 < work.rank && work.shape[place + 1] > 1 &&
           std::abs(work.out[0].stride[place + 1]) < pace)
      ++place;
    const auto move = [&](std::int64_t* items) {
      std::rotate(items, items + 1, items + place + 1);
    };
    move(work.shape);
    move(work.out[0].stride);
    for (int i = 0; i < work.inputs; ++i) move(work.in[i].stride);
    return work.in[1].stride[0] == 0;
  }

  ResidentPlan plan_;
  const ScatterKernel& job_;
  std::int64_t line_stride_[kMaxAxes] = {};
  std::int64_t lines_ = 1;
  std::int64_t count_;
  std::optional<Pairs> pairs_;
};

void scatter(const Plan& plan, const ScatterKernel& job) {
  const Scatterer scatterer(plan, job);
  job.adds ? scatterer.add() : scatterer.put();
}

const Register<ScatterKernel, scatter> registered;

}  // namespace
}  // namespace eaves::cuda
