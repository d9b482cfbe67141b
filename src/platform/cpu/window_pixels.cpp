// The outer taps mix a strip of a row, with all its channels as one run. Each output pixel then
// takes its own taps from that strip, which is in L1.
#include "platform/cpu/window_pixels.h"

#include "math/composite.h"
#include "math/pack.h"
#include "platform/cpu/window_outlet.h"
#include "platform/cpu/window_terms.h"

namespace eaves::cpu {
namespace {

constexpr std::int64_t kStrip = 2048;            // Values that are read, or written.
constexpr std::int64_t kLongestStrip = 1 << 16;  // Where one output needs more than that.
constexpr std::int64_t kMostTaps = 256;          // More would need a sum in float64.

struct PixelTap {
  std::int32_t offset;  // In the mixed values.
  float weight;
};

// Each of its outputs has `taps`. Those with fewer read a pixel that changes nothing.
struct Strip {
  std::int64_t output;
  std::int64_t outputs;
  std::int64_t input;
  std::int64_t inputs;
  std::int64_t taps;
  std::size_t first_tap;
};

// The mixed values start with such a pixel, and then one of zeros for outputs with no tap at all.
struct Strips {
  Strips(const TapTable& table, std::int64_t count, std::int64_t channels)
      : channels(channels), spacing(round_up(channels, 16)) {
    for (std::int64_t i = 0; i < count && fits(); i += strips.back().outputs) add(table, i, count);
  }

  bool fits() const { return read <= kLongestStrip && most_taps <= kMostTaps; }

  void add(const TapTable& table, std::int64_t first, std::int64_t count) {
    Strip strip = {first, 0, table.input_size, 0, 1, taps.size()};
    for (std::int64_t i = first, end = 0; i < count; ++i, ++strip.outputs) {
      std::int64_t low = strip.input;
      for (std::int64_t k = table.begin[i]; k < table.begin[i + 1]; ++k) {
        low = std::min(low, table.position[k]);
        end = std::max(end, table.position[k] + 1);
      }
      // Strips of only a few outputs would mix what they share again and again.
      const std::int64_t span = std::max(end - low, i + 1 - first);
      if (i > first && span * channels > kStrip && span > 4 * strip.taps) break;
      strip.input = low;
      strip.inputs = std::max<std::int64_t>(end - low, 0);
      strip.taps = std::max(strip.taps, table.begin[i + 1] - table.begin[i]);
    }
    strips.push_back(strip);
    read = std::max(read, strip.inputs * channels);
    written = std::max(written, strip.outputs * channels);
    most_taps = std::max(most_taps, strip.taps);
    for (std::int64_t i = first; i < first + strip.outputs && fits(); ++i) {
      for (std::int64_t k = table.begin[i]; k < table.begin[i] + strip.taps; ++k) {
        const bool is_own = k < table.begin[i + 1];
        const std::int64_t other = table.begin[i] == table.begin[i + 1] ? spacing : 0;
        const std::int64_t offset =
            is_own ? 2 * spacing + (table.position[k] - strip.input) * channels : other;
        taps.push_back(
            {static_cast<std::int32_t>(offset), is_own ? static_cast<float>(table.weight[k]) : 1});
      }
    }
  }

  std::int64_t channels;
  std::int64_t spacing;
  std::vector<Strip> strips;
  std::vector<PixelTap> taps;
  std::int64_t read = 0;
  std::int64_t written = 0;
  std::int64_t most_taps = 0;
};

template <bool Max>
EAVES_FN FineLanes taken(FineLanes total, FineLanes x, float weight, bool first) {
  if (first) return Max ? x : x * weight;
  return Max ? maximum(total, x) : mul_add(x, weight, total);
}

// `Vectors` of a pixel's channels.
template <bool Max, int Vectors, class Count>
EAVES_FN void take_vectors(float* to, const float* mixed, const PixelTap* taps, Count count) {
  FineLanes totals[Vectors];
  const auto take = [&](PixelTap tap, bool first) EAVES_INLINE {
    math::unrolled<Vectors>([&](auto v) EAVES_INLINE {
      const FineLanes x = FineLanes::load(mixed + tap.offset + v * kLanes);
      totals[v] = taken<Max>(first ? x : totals[v], x, tap.weight, first);
    });
  };
  take(taps[0], true);
  for (int k = 1; k < count; ++k) take(taps[k], false);
  math::unrolled<Vectors>([&](auto v) EAVES_INLINE { totals[v].store(to + v * kLanes); });
}

// What a pixel's last vector writes past it, the next pixel replaces.
template <bool Max, class Count>
void take_pixels(float* to, const float* mixed, const PixelTap* taps, Count count,
                 std::int64_t pixels, std::int64_t channels) {
  if (channels <= kLanes) {
    for (std::int64_t i = 0; i < pixels; ++i, to += channels, taps += count)
      take_vectors<Max, 1>(to, mixed, taps, count);
    return;
  }
  for (std::int64_t i = 0; i < pixels; ++i, to += channels, taps += count) {
    std::int64_t c = 0;
    for (; c + 3 * kLanes < channels; c += 4 * kLanes)
      take_vectors<Max, 4>(to + c, mixed + c, taps, count);
    for (; c < channels; c += kLanes) take_vectors<Max, 1>(to + c, mixed + c, taps, count);
  }
}

template <bool Max>
void run_rows(const Plan& plan, const WindowKernel& job, const Strips& all, std::int64_t first,
              std::int64_t last) {
  const std::int64_t channels = all.channels;
  const std::int64_t each = std::ssize(all.strips);
  Mixer mixer(DType::float32, job.fold, all.read);
  WindowOutlet outlet(plan, job.fold, DType::float32, all.written);
  const Scratch memory((2 * all.spacing + all.read) * sizeof(float));
  float* const mixed = memory.get<float>();
  std::fill_n(mixed, all.spacing, Max ? -math::kInfinity : -0.0);
  WindowTerms rows(plan, job, 2, first / each);
  for (std::int64_t task = first, number = first % each; task < last; ++task, ++number) {
    if (number == each) number = 0, rows.advance();
    const Strip& strip = all.strips[number];
    std::vector<Term>& terms = rows.terms();
    float* const to = outlet.claim<float>(rows.target() + strip.output * plan.out[0].stride[1],
                                          strip.outputs * channels);
    if (terms.empty() || strip.inputs == 0) {
      std::fill_n(to, strip.outputs * channels, 0.0F);
      continue;
    }
    const std::int64_t start = strip.input * plan.in[0].stride[1];
    for (Term& term : terms) term.row += start, term.later += start;
    mixer.mix(reinterpret_cast<char*>(mixed + 2 * all.spacing), terms, strip.inputs * channels);
    const auto take = [&](auto count) {
      take_pixels<Max>(to, mixed, &all.taps[strip.first_tap], count, strip.outputs, channels);
    };
    if (strip.taps > 4) take(static_cast<int>(strip.taps));
    math::unrolled<4>([&](auto k) {
      if (strip.taps == k + 1) take(math::Index<decltype(k)::kValue + 1>{});
    });
  }
}

}  // namespace

bool try_pixel_rows(const Plan& plan, const WindowKernel& job) {
  const TapTable* table = job.tables[1];
  const std::int64_t channels = plan.shape[0];
  const std::int64_t width = plan.shape[1];
  const auto is_dense = [&](const Operand& x) { return x.stride[1] == channels * x.stride[0]; };
  if (job.tables[0] != nullptr || table == nullptr || plan.compute != DType::float32 ||
      !is_dense(plan.in[0]) || !is_dense(plan.out[0]) || channels > kStrip / 4) {
    return false;
  }
  if (channels >= 4 * kLanes && 2 * table->begin[width] < table->input_size)
    return false;  // Most are skipped.
  const Strips strips(*table, width, channels);
  if (!strips.fits()) return false;
  const std::int64_t rows = plan.count(2, plan.rank);
  parallel(plan, rows * std::ssize(strips.strips),
           4 * rows * channels * std::max(width, table->input_size),
           [&](std::int64_t first, std::int64_t last) {
             (job.fold == Fold::max ? run_rows<true> : run_rows<false>)(plan, job, strips, first,
                                                                        last);
           });
  return true;
}

}  // namespace eaves::cpu
