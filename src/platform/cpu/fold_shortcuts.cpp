#include "platform/cpu/fold_shortcuts.h"

#include <vector>

#include "platform/cpu/cursor.h"
#include "platform/cpu/fold_flags.h"
#include "platform/cpu/mixer.h"
#include "platform/cpu/outlet.h"
#include "platform/cpu/run_sums.h"
#include "platform/cpu/strips.h"

namespace eaves::cpu {
namespace {

constexpr std::int64_t kStrip = 4096;

// With this many tasks no fold needs to be split between threads.
constexpr std::int64_t kEnoughTasks = 32;

// Axis 0 is kept and contiguous, and axis 1 is summed: whole rows are added, several at a time.
void sum_rows(const Plan& plan) {
  const Operand& x = plan.in[0];
  const Operand& y = plan.out[0];
  const std::int64_t outer = plan.outer_count();
  const std::int64_t strip = strip_for_team(plan, outer, plan.shape[0], kStrip);
  const std::int64_t strips = ceil_div(plan.shape[0], strip);
  const bool large = outer * plan.shape[0] * size_of(y.dtype) * plan.shape[1] > plan.cache_bytes;
  parallel(plan, outer * strips, plan.count(0, plan.rank),
           [&](std::int64_t first, std::int64_t last) {
             Mixer mixer(DType::float32, Fold::sum, kStrip);
             ValueOutlet outlet(y, 0, DType::float32, kStrip, large);
             Cursor cursor(plan.shape + 2, plan.rank - 2);
             std::vector<Term> terms(plan.shape[1], {nullptr, nullptr, 1, x.stride[0], x.dtype});
             // Rows are read four abreast, so what is fetched meanwhile is the rows after those.
             const std::int64_t abreast = std::min<std::int64_t>(plan.shape[1], 4) * x.stride[1];
             const std::int64_t ahead =
                 strips > 1 && plan.shape[1] <= 4
                     ? kPrefetchBytes
                     : round_up(kPrefetchBytes, std::max<std::int64_t>(abreast, 1));
             cursor.seek(first / strips);
             std::int64_t start = first % strips * strip;
             for (std::int64_t task = first; task < last; ++task, start += strip) {
               if (start >= plan.shape[0]) start = 0, cursor.advance(1);
               const std::int64_t count = std::min(strip, plan.shape[0] - start);
               const auto address = [&](const Operand& a) {
                 return a.data + cursor.offset(a.stride + 2) + start * a.stride[0];
               };
               const char* row = address(x);
               for (Term& term : terms)
                 term.row = row, term.later = row + ahead, row += x.stride[1];
               auto* sums = outlet.claim<float>(address(y), count);
               mixer.mix(reinterpret_cast<char*>(sums), terms, count);
               for (std::int64_t i = 0; plan.divisor != 1 && i < count; ++i)
                 sums[i] = static_cast<float>(sums[i] / plan.divisor);
             }
           });
}

// One pass finds the extreme and a second, in the cache, where it first is.
template <class T, bool Up>
std::int64_t first_extreme(const T* p, std::int64_t count) {
  constexpr int kBlock = 256 / sizeof(T);
  const auto better = [](T a, T b) { return Up ? std::max(a, b) : std::min(a, b); };
  T lanes[kBlock];
  std::fill_n(lanes, kBlock, p[0]);
  std::int64_t i = 0;
  for (; i + kBlock <= count; i += kBlock) {
    prefetch<256>(p + i);
    for (int j = 0; j < kBlock; ++j) lanes[j] = better(lanes[j], p[i + j]);
  }
  prefetch<256>(p + i);
  T best = p[0];
  for (const T lane : lanes) best = better(best, lane);
  for (; i < count; ++i) best = better(best, p[i]);
  for (i = 0; i + kBlock <= count; i += kBlock) {
    T found = 0;
    for (int j = 0; j < kBlock; ++j) found |= p[i + j] == best ? 1 : 0;
    if (found != 0) break;
  }
  return std::find(p + i, p + count, best) - p;
}

template <bool Up>
std::int64_t first_extreme(const math::Boolean* p, std::int64_t count) {
  const auto* bytes = &p->bits;
  std::int64_t i = 0;
  for (std::uint64_t eight = 0; Up && i + 8 <= count; i += 8) {
    std::memcpy(&eight, bytes + i, 8);
    if (eight != 0) break;
  }
  const auto* found = Up ? std::find_if(bytes + i, bytes + count, [](auto b) { return b != 0; })
                         : static_cast<const std::uint8_t*>(std::memchr(bytes, 0, count));
  return found == nullptr || found == bytes + count ? 0 : found - bytes;
}

// Integers have no lanes in the general fold.
template <class T>
void choose_in_rows(const Plan& plan) {
  const Operand& x = plan.in[0];
  const Operand& values = plan.out[0];
  const Operand& indices = plan.out[1];
  parallel(plan, plan.outer_count(), plan.count(0, plan.rank),
           [&](std::int64_t first, std::int64_t last) {
             Cursor cursor(plan.shape + 1, plan.rank - 1);
             cursor.seek(first);
             for (std::int64_t row = first; row < last; ++row, cursor.advance(1)) {
               const auto address = [&](const Operand& a) {
                 return a.data + cursor.offset(a.stride + 1);
               };
               const auto* p = reinterpret_cast<const T*>(address(x));
               std::int64_t i = 0;
               if constexpr (std::is_class_v<T>) {
                 prefetch<1>(p, 8 * x.stride[1]);
                 i = plan.fold == Fold::argmax ? first_extreme<true>(p, plan.shape[0])
                                               : first_extreme<false>(p, plan.shape[0]);
               } else {
                 i = plan.fold == Fold::argmax ? first_extreme<T, true>(p, plan.shape[0])
                                               : first_extreme<T, false>(p, plan.shape[0]);
               }
               if (values.data != nullptr) std::memcpy(address(values), p + i, sizeof(T));
               const auto narrow = static_cast<std::int32_t>(i);
               indices.dtype == DType::int32 ? std::memcpy(address(indices), &narrow, 4)
                                             : std::memcpy(address(indices), &i, 8);
             }
           });
}

}  // namespace

bool try_fold_shortcut(const Plan& plan) {
  const Operand& x = plan.in[0];
  if (plan.folded != 1 || x.stride[0] != size_of(x.dtype) || plan.shape[0] < 32) return false;
  if (try_sum_rows(plan, Summand::value)) return true;
  if (plan.fold == Fold::sum && plan.inner == 1 && plan.compute == DType::float32) {
    const std::int64_t tasks = plan.outer_count() * ceil_div(plan.shape[0], kNarrowestStrip);
    const bool fits = plan.shape[1] <= 16 ||
                      (plan.shape[1] <= 4096 && plan.shape[0] >= 256 && tasks >= kEnoughTasks);
    if (fits) sum_rows(plan);
    return fits;
  }
  if (x.dtype == DType::boolean && (plan.fold == Fold::max || plan.fold == Fold::min))
    return try_fold_flags(plan);
  const bool indexed = plan.fold == Fold::argmax || plan.fold == Fold::argmin;
  if (!indexed || plan.inner != 0 || plan.outer_count() < kEnoughTasks || plan.shape[0] > kGrain)
    return false;
  if (x.dtype == DType::boolean) return choose_in_rows<math::Boolean>(plan), true;
  if (x.dtype == DType::int32) return choose_in_rows<std::int32_t>(plan), true;
  if (x.dtype == DType::int64) return choose_in_rows<std::int64_t>(plan), true;
  return false;
}

}  // namespace eaves::cpu
