// The scatter kernel. The indices are sorted by their target, so that each target has one thread,
// which takes its sources in order. An index that repeats along an axis is sorted only once.
// Where one target has a whole stretch of the sorted indices, other threads add that up beforehand.
#include <bit>
#include <cstdlib>
#include <numeric>

#include "platform/cuda/indices.h"
#include "platform/cuda/pairs.h"
#include "platform/register.h"

namespace eaves::cuda {
namespace {

constexpr std::int64_t kStretch = 64;
constexpr int kInFlight = 4;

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

struct AddArguments {
  Operands<kSlots> operands;
  Keys keys;
  const std::int64_t* starts;
  std::int64_t source_step;
  std::int64_t stretch_step;
};

// Adds the sources of the sorted keys from `begin` to `end - 1`.
template <class V>
EAVES_DEVICE void add_sources(Wide<V> (&sums)[kRun<V>], const AddArguments& a,
                              const Place<kSlots>& place, std::int64_t begin, std::int64_t end) {
  const Format& format = a.operands.format(kSource);
  EAVES_ROLLED
  for (; begin < end; begin += kInFlight) {
    Address from[kInFlight];
    Run<V> runs[kInFlight];
    EAVES_UNROLL
    for (int u = 0; u < kInFlight; ++u)
      from[u] =
          place.at[kSource] + (begin + u < end ? a.keys.sources[begin + u] : 0) * a.source_step;
    EAVES_UNROLL
    for (int u = 0; u < kInFlight; ++u)
      runs[u] = Run<V>::load(format, from[u], begin + u < end ? place.count : 0);
    EAVES_UNROLL
    for (int u = 0; u < kInFlight; ++u) {
      if (begin + u >= end) break;
      const Values<V> x = runs[u].values(format);
      EAVES_UNROLL
      for (int i = 0; i < kRun<V>; ++i) sums[i] = sums[i] + x[i].raw;
    }
  }
}

template <class V>
EAVES_KERNEL(kBlock)
stretch_kernel(const __grid_constant__ AddArguments a) {
  if (thread_number() >= a.operands.space.positions) return;
  const Place<kSlots> place = a.operands.locate(thread_number());
  const std::int64_t begin = place.at[kKey];
  if (a.keys.keys[begin] != a.keys.keys[begin + kStretch - 1]) return;
  Wide<V> sums[kRun<V>];
  EAVES_UNROLL
  for (Wide<V>& sum : sums) sum = -0.0;
  add_sources<V>(sums, a, place, begin, begin + kStretch);
  const Format& format = a.operands.format(kOut);
  store_sums(place.at[kOut], format.step, format.dtype, place.count,
             Values<V>::of([&](int i) { return sums[i].raw; }));
}

template <class V>
EAVES_KERNEL(kBlock)
add_kernel(const __grid_constant__ AddArguments a) {
  using T = typename V::Element;
  const Operands<kSlots>& operands = a.operands;
  if (thread_number() >= operands.space.positions) return;
  const Place<kSlots> place = operands.locate(thread_number());
  std::int64_t begin = a.starts[place.at[kKey]];
  const std::int64_t end = a.starts[place.at[kKey] + 1];
  Values<V> result = load_values<V>(operands.format(kBase), place.at[kBase], place.count);
  if (begin == end)
    return Run<V>::store(operands.format(kOut), place.at[kOut], place.count, result);

  Wide<V> sums[kRun<V>];
  EAVES_UNROLL
  for (int i = 0; i < kRun<V>; ++i) sums[i] = result[i].raw;
  EAVES_ROLLED
  while (begin < end) {
    const std::int64_t stretch = (begin - place.at[kLine]) / kStretch;
    const std::int64_t next = place.at[kLine] + (stretch + 1) * kStretch;
    if (next - begin == kStretch && next <= end) {
      const Address from = place.at[kStretches] + stretch * a.stretch_step;
      EAVES_UNROLL
      for (int i = 0; i < kRun<V>; ++i) {
        sums[i] =
            sums[i] +
            (i < place.count ? memory_at<const T>(from + i * operands.format(kStretches).step) : 0);
      }
    } else {
      add_sources<V>(sums, a, place, begin, next < end ? next : end);
    }
    begin = next;
  }
  const bool rounds_again = operands.format(kOut).dtype != DType::float32;
  result = Values<V>::of([&](int i) -> V {
    if constexpr (kIsFloat<V>) {
      if (rounds_again) return math::round_to_odd(sums[i].raw);
    }
    return sums[i].raw;
  });
  Run<V>::store(operands.format(kOut), place.at[kOut], place.count, result);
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
    work.inputs = kOut;
    work.shape[0] = plan_.shape[0] / kStretch;
    work.in[kSource].stride[0] = 0;
    work.in[kLine] = numbering(0, plan_.shape[0]);

    // The sums of stretches lie as [stretches, the other axes].
    Operand stretches = {nullptr, plan_.compute, false, {}};
    std::int64_t step = size_of(plan_.compute);
    for (int a = 1; a < plan_.rank; step *= plan_.shape[a++]) stretches.stride[a] = step;
    const Scratch sums(plan_, work.shape[0] * step);
    stretches.data = sums.get();
    work.in[kStretches] = stretches;
    const AddArguments arguments = {Operands<kSlots>(), keys(), starts.get<std::int64_t>(),
                                    plan_.in[kSource].stride[0], step};
    if (work.shape[0] > 0) {
      Plan first = work;
      first.in[kKey] = numbering(kStretch, plan_.shape[0]);
      first.out[0] = stretches;
      first.out[0].stride[0] = step;
      start_adding<true>(first, arguments);
    }
    work.shape[0] = job_.length;
    work.in[kKey] = numbering(1, job_.length + 1);
    start_adding<false>(work, arguments);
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

  template <bool Stretches>
  void start_adding(Plan work, AddArguments a) const {
    const bool has_runs = put_in_order(work);
    const auto is_narrow = [](const Operand& x) { return x.dtype == DType::bfloat16; };
    const bool coarse = has_runs && is_narrow(plan_.in[kSource]) && is_narrow(plan_.out[0]);
    visit_compute<true>(work, coarse, [&]<class V>(V) {
      Layout layout = lay_out_as<V>(work, {.width = has_runs ? kRun<V> : 1});
      // Moving along the lines must keep the source's runs aligned.
      Format& source = layout.ports[kSource].format;
      if (source.access > Access::single && a.source_step % (kRun<V> * size_of(source.dtype)) != 0)
        source.access = Access::other;
      a.operands = layout;
      launch(work, Stretches ? stretch_kernel<V> : add_kernel<V>, grid_for(layout.space.positions),
             a);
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
