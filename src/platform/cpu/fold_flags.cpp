#include "platform/cpu/fold_flags.h"

#include <vector>

#include "platform/batch.h"
#include "platform/cpu/cursor.h"
#include "platform/cpu/strips.h"
#include "platform/cpu/vector.h"

namespace eaves::cpu {
namespace {

using Byte = std::uint8_t;

// It stops at the first block that has one.
bool holds(const char* flags, std::int64_t count, bool wanted) {
  if (!wanted) return std::memchr(flags, 0, count) != nullptr;
  constexpr std::int64_t kBlock = 512;
  for (std::int64_t i = 0; i < count; i += kBlock) {
    char seen = 0;
    for (std::int64_t j = i; j < std::min(count, i + kBlock); ++j)
      seen = static_cast<char>(seen | flags[j]);
    if (seen != 0) return true;
    prefetch<kBlock>(flags + i);
  }
  return false;
}

// One flag that is `wanted` settles a row.
void search_rows(const Plan& plan, bool wanted) {
  constexpr std::int64_t kChunk = 1 << 18;
  const Operand& x = plan.in[0];
  const Operand& y = plan.out[0];
  const std::int64_t length = plan.shape[0];
  const std::int64_t rows = plan.outer_count();
  const std::int64_t chunks = ceil_div(length, kChunk);
  std::vector<char> found(chunks > 1 ? rows * chunks : 0);
  parallel(plan, rows * chunks, rows * length / 4, [&](std::int64_t first, std::int64_t last) {
    Cursor cursor(plan.shape + 1, plan.rank - 1);
    cursor.seek(first / chunks);
    bool hit = false;
    for (std::int64_t task = first, at = first % chunks * kChunk; task < last; ++task) {
      const char* flags = x.data + cursor.offset(x.stride + 1) + at;
      hit = hit || holds(flags, std::min(kChunk, length - at), wanted);
      if (chunks > 1) {
        found[task] = hit ? 1 : 0;
      } else {
        y.data[cursor.offset(y.stride + 1)] = hit == wanted ? 1 : 0;
      }
      at += kChunk;
      if (at >= length) at = 0, hit = false, cursor.advance(1);
    }
  });
  for (std::int64_t row = 0; chunks > 1 && row < rows; ++row)
    *batch_item(plan, y, 1, row) = holds(&found[row * chunks], chunks, true) == wanted ? 1 : 0;
}

template <bool Up>
void combine_rows(const Plan& plan) {
  constexpr std::int64_t kStrip = 8192;
  const Operand& x = plan.in[0];
  const Operand& y = plan.out[0];
  const std::int64_t strip = strip_for_team(plan, plan.outer_count(), plan.shape[0], kStrip);
  const std::int64_t strips = ceil_div(plan.shape[0], strip);
  const auto body = [&](std::int64_t first, std::int64_t last) {
    Byte best[kStrip];
    for (std::int64_t task = first; task < last; ++task) {
      const std::int64_t start = task % strips * strip;
      const std::int64_t width = std::min(strip, plan.shape[0] - start);
      const auto* row =
          reinterpret_cast<const Byte*>(batch_item(plan, x, 2, task / strips)) + start;
      std::fill_n(best, width, Up ? 0 : 1);
      for (std::int64_t r = 0; r < plan.shape[1]; ++r, row += x.stride[1]) {
        prefetch_run(row, ceil_div(kPrefetchBytes, strip) * x.stride[1], width);
        for (std::int64_t i = 0; i < width; ++i)
          best[i] = Up ? std::max(best[i], row[i]) : std::min(best[i], row[i]);
      }
      const std::int64_t step = y.stride[0];
      char* target = batch_item(plan, y, 2, task / strips) + start * step;
      for (std::int64_t i = 0; i < width; ++i) target[i * step] = best[i] != 0 ? 1 : 0;
    }
  };
  parallel(plan, plan.outer_count() * strips, plan.count(0, plan.rank) / 4, body);
}

}  // namespace

bool try_fold_flags(const Plan& plan) {
  if (plan.out[0].dtype != DType::boolean || plan.inner > 1) return false;
  const bool up = plan.fold == Fold::max;
  if (plan.inner == 0) {
    search_rows(plan, up);
  } else {
    up ? combine_rows<true>(plan) : combine_rows<false>(plan);
  }
  return true;
}

}  // namespace eaves::cpu
