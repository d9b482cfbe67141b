// The scatter kernel. The indices are sorted by their target, so that each target has one thread,
// which takes its sources in order. An index that repeats along an axis is sorted only once.
// Where one target has a whole stretch of the sorted indices, other threads combine that
// beforehand.
#include "platform/cuda/scatter.h"

#include <bit>
#include <cstdlib>
#include <numeric>

#include "platform/cuda/combining.h"
#include "platform/cuda/indices.h"
#include "platform/cuda/pairs.h"
#include "platform/register.h"

namespace eaves::cuda {
namespace {

constexpr std::int64_t kStretch = 64;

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

// `kLine` is the number of the line's first sorted key. `kKey` is an output's key, or for a
// stretch the number of its first key.
enum Slot { kSource, kKey, kBase, kStretches, kLine, kOut, kSlots };

struct CombineArguments {
  Operands<kSlots> operands;
  Keys keys;
  const std::int64_t* starts;
  std::int64_t source_step;
  std::int64_t stretch_step;
  CombineKernel job;
  bool in_place;
};

// A product of some of the factors might overflow where that of all, in order, does not.
constexpr bool has_stretches(Combine combine) { return combine != Combine::prod; }

// Takes in the sources of the sorted keys from `begin` to `end - 1`.
template <class V>
EAVES_DEVICE void take_sources(Totals<V>& totals, const CombineArguments& a,
                               const Place<kSlots>& place, std::int64_t begin, std::int64_t end) {
  const auto* weights = static_cast<const typename V::Element*>(a.job.weights);
  totals.take_rows(a.operands.format(kSource), place.count, begin, end, [&](std::int64_t k) {
    const std::int64_t i = a.keys.sources[k];
    return Member<V>{
        place.at[kSource] + (a.job.rows == nullptr ? i : a.job.rows[i]) * a.source_step,
        weights == nullptr ? static_cast<typename V::Element>(a.job.weight) : weights[i], true};
  });
}

template <class V>
EAVES_KERNEL(kBlock)
stretch_kernel(const __grid_constant__ CombineArguments a) {
  if (thread_number() >= a.operands.space.positions) return;
  const Place<kSlots> place = a.operands.locate(thread_number());
  const std::int64_t begin = place.at[kKey];
  if (a.keys.keys[begin] != a.keys.keys[begin + kStretch - 1]) return;
  Totals<V> totals(a.job.combine);
  take_sources<V>(totals, a, place, begin, begin + kStretch);
  const Format& format = a.operands.format(kOut);
  store_sums(place.at[kOut], format.step, format.dtype, place.count,
             Values<V>::of([&](int i) { return totals.item[i]; }));
}

template <class V>
EAVES_KERNEL(kBlock)
combine_kernel(const __grid_constant__ CombineArguments a) {
  using T = typename V::Element;
  const Operands<kSlots>& operands = a.operands;
  if (thread_number() >= operands.space.positions) return;
  const Place<kSlots> place = operands.locate(thread_number());
  std::int64_t begin = a.starts[place.at[kKey]];
  const std::int64_t end = a.starts[place.at[kKey] + 1];
  if (begin == end && a.in_place) return;
  const Values<V> base = load_values<V>(operands.format(kBase), place.at[kBase], place.count);
  if (begin == end) return Run<V>::store(operands.format(kOut), place.at[kOut], place.count, base);

  const std::int64_t members = end - begin + (a.job.with_base ? 1 : 0);
  Totals<V> totals(a.job.combine);
  if (a.job.with_base) totals.take(base);
  EAVES_ROLLED
  while (begin < end) {
    const std::int64_t stretch = (begin - place.at[kLine]) / kStretch;
    const std::int64_t next = place.at[kLine] + (stretch + 1) * kStretch;
    if (next - begin == kStretch && next <= end && has_stretches(a.job.combine)) {
      const Address from = place.at[kStretches] + stretch * a.stretch_step;
      const std::int64_t step = operands.format(kStretches).step;
      totals.take(Values<V>::of(
          [&](int i) { return i < place.count ? memory_at<const T>(from + i * step) : 0; }));
    } else {
      take_sources<V>(totals, a, place, begin, next < end ? next : end);
    }
    begin = next;
  }
  totals.store(operands.format(kOut), place.at[kOut], place.count, members);
}

// Operands: base; output.
template <class T>
EAVES_KERNEL(kBlock)
base_kernel(const __grid_constant__ Operands<2> operands) {
  if (thread_number() >= operands.space.positions) return;
  const Place<2> place = operands.locate(thread_number());
  store_items<T>(place.at[1], operands.format(1).step, place.count,
                 load_items<T>(place.at[0], operands.format(0).step, place.count));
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
  Scatterer(const Plan& plan, const CombineKernel& job) : plan_(plan), job_(job) {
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
    launch(plan, key_kernel, grid_for(count_), Operands<1>(lay_out(distinct, {})), keys(),
           Divider(plan.shape[0]), job.indexing);
    pairs_->sort(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(key_count() - 1))));
  }

  void combine() const {
    const Scratch starts(plan_, key_count() * static_cast<std::int64_t>(sizeof(std::int64_t)));
    launch(plan_, start_kernel, grid_for(key_count()), keys(), starts.get<std::int64_t>(),
           key_count());
    Plan work = plan_;
    work.inputs = kOut;
    work.shape[0] = has_stretches(job_.combine) ? plan_.shape[0] / kStretch : 0;
    work.in[kSource].stride[0] = 0;
    work.in[kLine] = numbering(0, plan_.shape[0]);

    // The totals of stretches lie as [stretches, the other axes].
    Operand stretches = {nullptr, plan_.compute, false, {}};
    std::int64_t step = size_of(plan_.compute);
    for (int a = 1; a < plan_.rank; step *= plan_.shape[a++]) stretches.stride[a] = step;
    const Scratch sums(plan_, work.shape[0] * step);
    stretches.data = sums.get();
    work.in[kStretches] = stretches;
    const CombineArguments arguments = {Operands<kSlots>(),
                                        keys(),
                                        starts.get<std::int64_t>(),
                                        plan_.in[kSource].stride[0],
                                        step,
                                        job_,
                                        is_in_place()};
    if (work.shape[0] > 0) {
      Plan first = work;
      first.in[kKey] = numbering(kStretch, plan_.shape[0]);
      first.out[0] = stretches;
      first.out[0].stride[0] = step;
      start_combining<true>(first, arguments);
    }
    work.shape[0] = job_.length;
    work.in[kKey] = numbering(1, job_.length + 1);
    start_combining<false>(work, arguments);
  }

  void put() const {
    if (!is_in_place()) copy_base();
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
  bool is_in_place() const { return plan_.in[kBase].data == plan_.out[0].data; }

  void copy_base() const {
    Plan work = plan_;
    work.inputs = 1;
    work.in[0] = plan_.in[kBase];
    work.shape[0] = job_.length;
    put_in_order(work);
    math::visit_size(size_of(work.out[0].dtype), [&]<class T>(T) {
      const Operands<2> operands = lay_out(work, {.width = kItems<T>});
      launch(work, base_kernel<T>, grid_for(operands.space.positions), operands);
    });
  }

  Keys keys() const { return {pairs_->keys(), pairs_->values(), count_, job_.length}; }
  std::int64_t key_count() const { return lines_ * (job_.length + 1); }

  template <bool Stretches>
  void start_combining(Plan work, CombineArguments a) const {
    const bool has_runs = put_in_order(work);
    const auto is_narrow = [](const Operand& x) { return x.dtype == DType::bfloat16; };
    const bool coarse = has_runs && is_narrow(plan_.in[kSource]) && is_narrow(plan_.out[0]);
    visit_compute<true>(work, coarse, [&]<class V>(V) {
      Layout layout = lay_out_as<V>(work, {.width = has_runs ? kRun<V> : 1});
      keep_aligned<V>(layout.ports[kSource].format, a.source_step);
      a.operands = layout;
      launch(work, Stretches ? stretch_kernel<V> : combine_kernel<V>,
             grid_for(layout.space.positions), a);
    });
  }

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
  const CombineKernel& job_;
  std::int64_t line_stride_[kMaxAxes] = {};
  std::int64_t lines_ = 1;
  std::int64_t count_;
  std::optional<Pairs> pairs_;
};

const Register<CombineKernel, scatter> registered;

}  // namespace

void scatter(const Plan& plan, const CombineKernel& job) {
  const Scatterer scatterer(plan, job);
  job.combine == Combine::last ? scatterer.put() : scatterer.combine();
}

}  // namespace eaves::cuda
