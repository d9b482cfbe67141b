// The sort kernel. Values become integer keys in the order wanted, and positions break ties.
#include <numeric>
#include <optional>
#include <vector>

#include "platform/cpu/cursor.h"
#include "platform/cpu/parallel.h"
#include "platform/cpu/radix.h"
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
  Ranker(const Plan& plan, const SortKernel& job)
      : plan_(plan),
        length_(plan.shape[0]),
        first_(job.first),
        end_(job.first + job.count),
        memory_(length_ * sizeof(Key), Scratch::uninitialised),
        keys_(memory_.get<Key>()) {
    std::fill_n(keys_ + length_, kLanes, 0);  // The last vector of count_ranks.
  }

  Key* keys() { return keys_; }

  const std::int64_t* positions() {
    if (end_ == 1) {
      Key least = keys_[0];
      for (std::int64_t i = 0; i < length_; ++i) least = std::min(least, keys_[i]);
      return same(least);
    }
    if (length_ >= kLongLine && end_ * 16 <= length_) return sift(), &order_[first_];
    if constexpr (sizeof(Key) == 4) {
      if (length_ <= kLanes * std::min<std::int64_t>(32, 4 * end_))
        return count_ranks(), &order_[first_];
    }
    if (length_ >= kLongLine && (end_ - first_) * 32 >= length_) {
      const bool is_alone = plan_.count(1, plan_.rank) == 1 && length_ >= kGrain;
      if (!radix_) radix_.emplace(plan_, length_, is_alone ? team_size(plan_) : 1);
      return radix_->sort(keys_) + first_;
    }
    order_.resize(length_);
    if constexpr (sizeof(Key) == 4) {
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
    if (end_ < length_) std::nth_element(p, p + end_, p + length_, less);
    if (first_ > 0) std::nth_element(p, p + first_, p + end_, less);
    std::sort(p + first_, p + end_, less);
  }

  // A key that at least `end_` keys do not exceed, and seldom many more. It is found among the
  // minima of the line's columns, when that is folded.
  Key likely_bound() {
    const std::int64_t columns = round_up(2 * end_, 16);
    minima_.assign(keys_, keys_ + columns);
    Key* const least = minima_.data();
    for (std::int64_t i = columns; i < length_; i += columns) {
      const Key* row = keys_ + i;
      const std::int64_t count = std::min(columns, length_ - i);
      for (std::int64_t k = 0; k < count; ++k) least[k] = std::min(least[k], row[k]);
    }
    std::nth_element(least, least + end_ - 1, least + columns);
    return least[end_ - 1];
  }

  // For the first few ranks. Keys within a bound are collected, and most batches have none. Where
  // they are many, as with ties, they are cut back and the bound falls.
  void sift() {
    constexpr std::int64_t kBatch = 32;
    Key bound = likely_bound();
    best_.clear();
    for (std::int64_t i = 0; i < length_; i += kBatch) {
      const Key* batch = keys_ + i;
      const auto count = static_cast<std::uint32_t>(std::min(kBatch, length_ - i));
      std::uint32_t within = 0;
      for (std::uint32_t k = 0; k < count; ++k) within |= std::uint32_t{batch[k] <= bound} << k;
      for (; within != 0; within &= within - 1)
        best_.emplace_back(batch[std::countr_zero(within)], i + std::countr_zero(within));
      if (std::ssize(best_) < 3 * end_) continue;
      std::nth_element(best_.begin(), best_.begin() + end_ - 1, best_.end());
      best_.resize(end_);
      if (best_.back().first == std::numeric_limits<Key>::min()) break;
      bound = best_.back().first - 1;
    }
    std::ranges::sort(best_);
    order_.resize(end_);
    for (std::int64_t i = 0; i < end_; ++i) order_[i] = best_[i].second;
  }

  // Each key's rank is the number that come before it. For a short line, comparing all pairs in
  // vectors costs less than a sort's mispredicted branches.
  void count_ranks() {
    order_.resize(length_);
    const std::int32_t* keys = keys_;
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

  static constexpr std::int64_t kLongLine = 128;

  const Plan& plan_;
  std::int64_t length_;
  std::int64_t first_;
  std::int64_t end_;
  Scratch memory_;
  Key* keys_;
  std::vector<std::int64_t> order_;
  std::vector<Key> minima_;
  std::vector<std::pair<Key, std::int64_t>> best_;
  std::optional<RadixSorter> radix_;
};

template <class S, class Key>
EAVES_FN void read_keys(const char* source, std::int64_t step, std::int64_t begin, std::int64_t end,
                        Key flip, Key* keys) {
  for (std::int64_t i = begin; i < end; ++i) {
    S value;
    std::memcpy(&value, source + i * step, sizeof value);
    keys[i] = key_of(value) ^ flip;
  }
}

template <class S>
void sort_lines(const Plan& plan, const SortKernel& job, std::int64_t first, std::int64_t last) {
  using Key = KeyOf<S>;
  const Operand& x = plan.in[0];
  const Operand& values = plan.out[0];
  const Operand& indices = plan.out[1];
  const std::int64_t length = plan.shape[0];
  const Key flip = job.descending ? ~Key{0} : 0;
  const Scatter scatter = scatter_for(indices.dtype, DType::int64);
  Ranker<Key> ranker(plan, job);
  // The threads share a line that is the only one.
  const auto share = [&, is_alone = plan.count(1, plan.rank) == 1](std::int64_t count, auto f) {
    parallel(plan, count, is_alone ? count : 0, f);
  };
  Cursor cursor(plan.shape + 1, plan.rank - 1);
  cursor.seek(first);
  for (std::int64_t line = first; line < last; ++line, cursor.advance(1)) {
    const auto start = [&](const Operand& a) { return a.data + cursor.offset(a.stride + 1); };
    const char* source = start(x);
    share(length, [=, keys = ranker.keys(), step = x.stride[0]](auto begin, auto end) {
      step == sizeof(S) ? read_keys<S>(source, sizeof(S), begin, end, flip, keys)
                        : read_keys<S>(source, step, begin, end, flip, keys);
    });
    const std::int64_t* positions = nullptr;
    if (kIsReal<S> && job.nan_wins) positions = ranker.same(std::numeric_limits<Key>::max() ^ flip);
    if (positions == nullptr) positions = ranker.positions();
    share(job.count, [&](std::int64_t begin, std::int64_t end) {
      scatter(start(indices) + begin * indices.stride[0],
              reinterpret_cast<const char*>(positions + begin),
              {1, end - begin, 0, indices.stride[0], false});
      if (values.data == nullptr) return;
      char* target = start(values);
      for (std::int64_t i = begin; i < end; ++i)
        std::memcpy(target + i * values.stride[0], source + positions[i] * x.stride[0], sizeof(S));
    });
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
