// The sort kernel. In a short line each element counts those that come before it. Long lines are
// sorted all at once, by line and key.
#include <bit>

#include "platform/cuda/pairs.h"
#include "platform/cuda/run.h"
#include "platform/keys.h"
#include "platform/register.h"

namespace eaves::cuda {
namespace {

enum Slot { kX, kValues, kIndices, kSlots };

// Up to here, counting costs less than the launches of a radix sort.
constexpr std::int64_t kLongestCounted = 256;

struct SortArguments {
  Operands<kSlots> operands;
  SortKernel job;
  Divider length;
  std::int64_t lines;
};

template <class S>
class Line {
 public:
  using Key = std::make_unsigned_t<KeyOf<S>>;
  static constexpr int kBits = 8 * sizeof(Key);

  EAVES_DEVICE Line(const SortArguments& a, std::int64_t number)
      : a_(a), place_(a.operands.template locate<1>(number)) {}

  EAVES_DEVICE Key key(std::int64_t position) const { return ordered(key_of(value(position))); }

  /// Whether NaN wins, and this is its key.
  EAVES_DEVICE bool wins(Key key) const {
    return kIsReal<S> && a_.job.nan_wins && key == nan_key();
  }
  EAVES_DEVICE Key nan_key() const { return ordered(std::numeric_limits<KeyOf<S>>::max()); }

  EAVES_DEVICE void emit(std::int64_t slot, std::int64_t position) const {
    const Format& values = a_.operands.format(kValues);
    const Format& indices = a_.operands.format(kIndices);
    if (values.access != Access::none)
      memory_at<S>(place_.at[kValues] + slot * values.step) = value(position);
    store_one(place_.at[kIndices] + slot * indices.step, indices.dtype, Integer(position));
  }

 private:
  EAVES_DEVICE S value(std::int64_t position) const {
    return memory_at<const S>(place_.at[kX] + position * a_.operands.format(kX).step);
  }

  EAVES_DEVICE Key ordered(KeyOf<S> key) const {
    return static_cast<Key>(a_.job.descending ? ~key : key) ^ Key { 1 } << (kBits - 1);
  }

  const SortArguments& a_;
  Place<kSlots> place_;
};

template <class S>
EAVES_KERNEL(kBlock)
count_kernel(const __grid_constant__ SortArguments a) {
  std::int64_t number = thread_number();
  const auto mine = static_cast<int>(a.length.take(number));
  if (number >= a.lines) return;
  const Line<S> line(a, number);
  const auto key = line.key(mine);
  std::int64_t slot = -a.job.first;
  int winner = -1;
  for (int i = static_cast<int>(a.length.value()) - 1; i >= 0; --i) {
    const auto other = line.key(i);
    slot += other < key || (other == key && i < mine) ? 1 : 0;
    if (line.wins(other)) winner = i;
  }
  if (slot >= 0 && slot < a.job.count) line.emit(slot, winner >= 0 ? winner : mine);
}

// A value is an element's number among all. With `joined`, the line's number leads the key.
template <class S>
EAVES_KERNEL(kBlock)
key_kernel(const __grid_constant__ SortArguments a, std::uint64_t* keys, std::int64_t* values,
           bool joined) {
  std::int64_t number = thread_number();
  const std::int64_t position = a.length.take(number);
  if (number >= a.lines) return;
  keys[thread_number()] = (joined ? number << 32 : 0) | Line<S>(a, number).key(position);
  values[thread_number()] = thread_number();
}

EAVES_KERNEL(kBlock)
line_key_kernel(Divider length, std::int64_t count, std::uint64_t* keys,
                const std::int64_t* values) {
  if (thread_number() >= count) return;
  std::int64_t number = values[thread_number()];
  length.take(number);
  keys[thread_number()] = number;
}

template <class S>
EAVES_KERNEL(kBlock)
emit_kernel(const __grid_constant__ SortArguments a, Divider count, const std::int64_t* order) {
  std::int64_t number = thread_number();
  const std::int64_t slot = count.take(number);
  if (number >= a.lines) return;
  const Line<S> line(a, number);
  const std::int64_t length = a.length.value();
  const auto position = [&](std::int64_t rank) {
    return order[number * length + rank] - number * length;
  };
  std::int64_t rank = a.job.first + slot;
  if (line.wins(line.key(position(a.job.descending ? 0 : length - 1)))) {
    rank = partition_point(length,
                           [&](std::int64_t i) { return line.key(position(i)) < line.nan_key(); });
  }
  line.emit(slot, position(rank));
}

template <class S>
void sort_lines(const Plan& plan, const SortArguments& a) {
  const std::int64_t count = a.lines * plan.shape[0];
  if (plan.shape[0] <= kLongestCounted) return launch(plan, count_kernel<S>, grid_for(count), a);
  const auto line_bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(a.lines - 1)));
  const bool joined = Line<S>::kBits + line_bits <= 64;
  Pairs pairs(plan, count);
  launch(plan, key_kernel<S>, grid_for(count), a, pairs.keys(), pairs.values(), joined);
  pairs.sort(Line<S>::kBits + (joined ? line_bits : 0));
  if (!joined) {
    launch(plan, line_key_kernel, grid_for(count), a.length, count, pairs.keys(), pairs.values());
    pairs.sort(line_bits);
  }
  launch(plan, emit_kernel<S>, grid_for(a.lines * a.job.count), a, Divider(a.job.count),
         pairs.values());
}

void sort(const Plan& plan, const SortKernel& job) {
  const SortArguments a = {lay_out(plan, {.first = 1}), job, Divider(plan.shape[0]),
                           plan.count(1, plan.rank)};
  math::visit_storage(plan.in[0].dtype, [&]<class S>(S) { sort_lines<S>(plan, a); });
}

const Register<SortKernel, sort> registered;

}  // namespace
}  // namespace eaves::cuda
