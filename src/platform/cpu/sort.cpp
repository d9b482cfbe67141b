// The sort kernel. Values become integer keys in the order wanted, and positions break ties.
#include <numeric>
#include <vector>

#include "platform/cpu/cursor.h"
#include "platform/cpu/parallel.h"
#include "platform/cpu/shuffles.h"
#include "platform/keys.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

using Keys [[gnu::vector_size(kVectorBytes)]] = std::int32_t;

// Finds the positions of the wanted ranks of one line's keys.
template <class Key>
class Ranker {
 public:
  Ranker(std::int64_t length, const SortKernel& job)
      : length_(length), first_(job.first), end_(job.first + job.count), keys_(length + kLanes) {}

  Key* keys() { return keys_.data(); }

  const std::int64_t* positions() {
    if (end_ == 1) {
      Key least = keys_[0];
      for (std::int64_t i = 0; i < length_; ++i) least = std::min(least, keys_[i]);
      return same(least);
    }
    order_.resize(length_);
    if constexpr (sizeof(Key) == 4) {
      if (length_ <= kLanes * std::min<std::int64_t>(32, 4 * end_))
        return count_ranks(), &order_[first_];
      if (length_ <= UINT32_MAX) {
        for (std::int64_t i = 0; i < length_; ++i) order_[i] = std::int64_t{keys_[i]} << 32 | i;
        select(std::less());
        for (std::int64_t i = first_; i < end_; ++i) order_[i] &= UINT32_MAX;
        return &order_[first_];
      }
    }
    std::iota(order_.begin(), order_.end(), 0);
    select([&](auto a, auto b) { return std::pair(keys_[a], a) < std::pair(keys_[b], b); });
    return &order_[first_];
  }

  /// The first position of `key` for every rank, or null if there is none.
  const std::int64_t* same(Key key) {
    const std::int64_t position = std::find(keys(), keys() + length_, key) - keys();
    order_.assign(end_ - first_, position);
    return position < length_ ? order_.data() : nullptr;
  }

 private:
  template <class Less>
  void select(Less less) {
    std::int64_t* p = order_.data();
    if (end_ * 32 < length_) return std::partial_sort(p, p + end_, p + length_, less);
    if (end_ < length_) std::nth_element(p, p + end_, p + length_, less);
    if (first_ > 0) std::nth_element(p, p + first_, p + end_, less);
    std::sort(p + first_, p + end_, less);
  }

  // Each key's rank is the number that come before it. For a short line, comparing all pairs in
  // vectors costs less than a sort's mispredicted branches.
  void count_ranks() {
    const std::int32_t* keys = keys_.data();
    const int length = static_cast<int>(length_);
    Keys lanes;
    for (int k = 0; k < kLanes; ++k) lanes[k] = k;
    for (int i = 0; i < length; i += kLanes) {
      Keys mine;
      std::memcpy(&mine, keys + i, sizeof mine);
      Keys ranks = {};
      int j = 0;
#pragma GCC unroll 4
      for (; j < i; ++j) ranks += (mine < keys[j]);
      ranks += i;
      for (; j < std::min(length, i + kLanes); ++j)
        ranks -= (mine > keys[j]) | ((mine == keys[j]) & (lanes > j - i));
#pragma GCC unroll 4
      for (; j < length; ++j) ranks -= (mine > keys[j]);
      for (int k = 0; k < std::min(kLanes, length - i); ++k) order_[ranks[k]] = i + k;
    }
  }

  std::int64_t length_;
  std::int64_t first_;
  std::int64_t end_;
  std::vector<Key> keys_;
  std::vector<std::int64_t> order_;
};

template <class S>
void sort_lines(const Plan& plan, const SortKernel& job, std::int64_t first, std::int64_t last) {
  using Key = KeyOf<S>;
  const Operand& x = plan.in[0];
  const Operand& values = plan.out[0];
  const Operand& indices = plan.out[1];
  const std::int64_t length = plan.shape[0];
  const Key flip = job.descending ? ~Key{0} : 0;
  const Scatter scatter = scatter_for(indices.dtype, DType::int64);
  Ranker<Key> ranker(length, job);
  Cursor cursor(plan.shape + 1, plan.rank - 1);
  cursor.seek(first);
  for (std::int64_t line = first; line < last; ++line, cursor.advance(1)) {
    const auto start = [&](const Operand& a) { return a.data + cursor.offset(a.stride + 1); };
    const char* source = start(x);
    const auto read_keys = [&](std::int64_t step) EAVES_INLINE {
      Key* keys = ranker.keys();
      for (std::int64_t i = 0; i < length; ++i) {
        S value;
        std::memcpy(&value, source + i * step, sizeof value);
        keys[i] = key_of(value) ^ flip;
      }
    };
    x.stride[0] == sizeof(S) ? read_keys(sizeof(S)) : read_keys(x.stride[0]);
    const std::int64_t* positions = nullptr;
    if (kIsReal<S> && job.nan_wins) positions = ranker.same(std::numeric_limits<Key>::max() ^ flip);
    if (positions == nullptr) positions = ranker.positions();
    scatter(start(indices), reinterpret_cast<const char*>(positions),
            {1, job.count, 0, indices.stride[0], false});
    if (values.data == nullptr) continue;
    char* target = start(values);
    for (std::int64_t i = 0; i < job.count; ++i) {
      std::memcpy(target + i * values.stride[0], source + positions[i] * x.stride[0], sizeof(S));
    }
  }
}

constexpr int kShortLine = 32;

// For each rank, its position in each lane's line.
void rank_across(const Keys* keys, int length, const SortKernel& job, std::int32_t nan,
                 std::int32_t (*positions)[kLanes]) {
  Keys ranks[kShortLine];
  for (int i = 0; i < length; ++i) {
    Keys rank = Keys{} + i;
    for (int j = 0; j < i; ++j) {
      const Keys overtakes = keys[i] < keys[j];  // -1 or 0
      rank += overtakes;
      ranks[j] -= overtakes;
    }
    ranks[i] = rank;
  }
  for (int k = 0; k < job.count; ++k) {
    const auto wanted = static_cast<std::int32_t>(job.first + k);
    Keys found = {};
    for (int i = 1; i < length; ++i) found = ranks[i] == wanted ? i : found;
    for (int i = length - 1; i >= 0 && job.nan_wins; --i) found = keys[i] == nan ? i : found;
    std::memcpy(positions[k], &found, sizeof found);
  }
}

// Short lines, one to a lane, with no branch on a value.
template <class S>
void sort_short_lines(const Plan& plan, SortKernel job, std::int64_t first, std::int64_t last) {
  const Operand x = plan.in[0];
  const Operand values = plan.out[0];
  const Operand indices = plan.out[1];
  const auto length = static_cast<int>(plan.shape[0]);
  const std::int32_t flip = job.descending ? ~0 : 0;
  job.nan_wins = job.nan_wins && kIsReal<S>;
  Cursor cursor(plan.shape + 1, plan.rank - 1);
  cursor.seek(first);
  while (first < last) {
    const auto lines =
        std::min<std::int64_t>({kLanes, last - first, plan.shape[1] - cursor.index(0)});
    const auto start = [&](const Operand& a) { return a.data + cursor.offset(a.stride + 1); };
    const char* source = start(x);
    S items[kShortLine][kLanes];
    Keys keys[kShortLine];
    for (int lane = 0; lane < kLanes; ++lane) {  // Spare lanes repeat the last line.
      const char* line = source + std::min<std::int64_t>(lane, lines - 1) * x.stride[1];
      for (int i = 0; i < length; ++i)
        std::memcpy(&items[i][lane], line + i * x.stride[0], sizeof(S));
    }
    for (int i = 0; i < length; ++i) {
      std::int32_t own[kLanes];
#pragma omp simd
      for (int lane = 0; lane < kLanes; ++lane) own[lane] = key_of(items[i][lane]) ^ flip;
      std::memcpy(keys + i, own, sizeof own);
    }
    std::int32_t positions[kShortLine][kLanes];
    rank_across(keys, length, job, std::numeric_limits<std::int32_t>::max() ^ flip, positions);
    const auto write = [&](const Operand& y, auto item) EAVES_INLINE {
      char* target = start(y);
      for (int k = 0; k < job.count; ++k) {
        for (int lane = 0; lane < lines; ++lane) {
          const auto found = item(positions[k][lane], lane);
          std::memcpy(target + k * y.stride[0] + lane * y.stride[1], &found, sizeof found);
        }
      }
    };
    write(indices, [](std::int64_t i, int /*lane*/) { return i; });
    if (values.data != nullptr) write(values, [&](int i, int lane) { return items[i][lane]; });
    first += lines;
    cursor.advance(lines);
  }
}

void sort(const Plan& plan, const SortKernel& job) {
  constexpr std::int64_t kCost = 8;  // Of an element, beside one of a map.
  const bool is_short = plan.shape[0] <= kShortLine && plan.shape[1] >= kLanes / 4 &&
                        plan.out[1].dtype == DType::int64;
  const auto body = [&](std::int64_t first, std::int64_t last) {
    math::visit_storage(plan.in[0].dtype, [&]<class S>(S) {
      if constexpr (sizeof(KeyOf<S>) == 4) {
        if (is_short) return sort_short_lines<S>(plan, job, first, last);
      }
      sort_lines<S>(plan, job, first, last);
    });
  };
  parallel(plan, plan.count(1, plan.rank), kCost * plan.count(0, plan.rank), body);
}

const Register<SortKernel, sort> registered;

}  // namespace
}  // namespace eaves::cpu
