#include "platform/cpu/channel_runs.h"

namespace eaves::cpu {
namespace {

// Rows that are added up in registers.
constexpr int kAtOnce = 4;

// Which of ChannelSums a pass takes. A gate's slope needs the statistics, so its grads come later.
enum Taken { kMoments = 1, kGrads = 2 };

// A piece of a matrix. Rows are `step` elements apart.
struct Rectangle {
  std::int64_t first;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t step;
  std::int64_t ahead;  // In bytes: what to prefetch.
};

// Sums down the columns of a block of rows, in float32.
template <class S>
class BlockSums {
 public:
  static constexpr std::int64_t kRows = 64;

  // Adds them to `totals`, about `origins`.
  template <int What>
  void add(RunWorker<S>& worker, const Rectangle r, const Swish gate,
           const ChannelTerms<const float*> t, const float* origins, ChannelSums* totals) {
    const float* pivots = t.center;
    if constexpr ((What & kMoments) != 0) pivots = choose_pivots(worker.x, r);
    for (float* sums : {x_, xx_, g_, gx_}) std::fill_n(sums, round_up(r.columns, kLanes), 0.0F);
    for (std::int64_t row = 0; row < r.rows;) {
      const std::int64_t first = r.first + row * r.step;
      const S* x = worker.x.run(first, r.columns);
      const S* grad = What == kMoments ? x : worker.grad.run(first, r.columns);
      const std::int64_t end = first + (kAtOnce - 1) * r.step + r.columns;
      if (row + kAtOnce <= r.rows && worker.x.is_in_place(end) && worker.grad.is_in_place(end)) {
        add_rows<What, kAtOnce>(x, grad, r, gate, t, pivots);
        row += kAtOnce;
      } else {
        add_rows<What, 1>(x, grad, r, gate, t, pivots);
        ++row;
      }
    }
    const double count = (What & kMoments) != 0 ? static_cast<double>(r.rows) : 0;
    for (std::int64_t i = 0; i < r.columns; ++i) {
      totals[i] += ChannelSums{x_[i], xx_[i], g_[i], gx_[i]}.moved(
          static_cast<double>(pivots[i]) - origins[i], count);
    }
  }

 private:
  using V = LanesFor<S>;

  template <int What, int Rows>
  EAVES_FN void add_rows(const S* x, const S* grad, const Rectangle& r, const Swish& gate,
                         const ChannelTerms<const float*>& t, const float* pivots) {
    for (std::int64_t i = 0; i < r.columns; i += kLanes) {
      const V pivot = V::load(pivots + i);
      V sums[] = {V::load(x_ + i), V::load(xx_ + i), V::load(g_ + i), V::load(gx_ + i)};
      math::unrolled<Rows>([&](auto row) EAVES_INLINE {
        const std::int64_t at = i + row * r.step;
        const V d = V::load(x + at) - pivot;
        prefetch<1>(x + at, r.ahead);
        sums[0] = sums[0] + d;
        sums[1] = mul_add(d, d, sums[1]);
        if constexpr ((What & kGrads) != 0) {
          prefetch<1>(grad + at, r.ahead);
          V g = V::load(grad + at);
          if (What == kGrads)
            g = gate.along(g, mul_add(d, V::load(t.scale + i), V::load(t.shift + i)));
          sums[2] = sums[2] + g;
          sums[3] = mul_add(g, d, sums[3]);
        }
      });
      if constexpr ((What & kMoments) != 0) sums[0].store(x_ + i), sums[1].store(xx_ + i);
      if constexpr ((What & kGrads) != 0) sums[2].store(g_ + i), sums[3].store(gx_ + i);
    }
  }

  // The mean of the first eighth of the rows. That lies within three deviations of the block's own,
  // so little cancels.
  const float* choose_pivots(RunSource<S>& source, const Rectangle& r) {
    const std::int64_t sample = ceil_div(r.rows, 8);
    const S* first = source.run(r.first, r.columns);
    for (std::int64_t i = 0; i < r.columns; i += kLanes) {
      V::load(first + i).store(x_ + i);
      V::load(first + i).store(pivots_ + i);
    }
    const V share = 1 / static_cast<double>(sample);
    for (std::int64_t row = 1; row < sample; ++row) {
      const S* x = source.run(r.first + row * r.step, r.columns);
      for (std::int64_t i = 0; i < r.columns; i += kLanes) {
        prefetch<1>(x + i, r.ahead);
        mul_add(V::load(x + i) - V::load(x_ + i), share, V::load(pivots_ + i)).store(pivots_ + i);
      }
    }
    return pivots_;
  }

  // The extra line keeps them out of each other's cache sets.
  static constexpr std::int64_t kRoom = kLongestChannelRun + 16;
  alignas(64) float pivots_[kRoom];
  alignas(64) float x_[kRoom];
  alignas(64) float xx_[kRoom];
  alignas(64) float g_[kRoom];
  alignas(64) float gx_[kRoom];
};

// A unit is a matrix in which each column lies in one channel. Narrow rows are joined, several to a
// line. A task is one strip of one chunk of the lines.
template <class S>
class Columns {
 public:
  Columns(const Plan& plan, const ChannelNormKernel& job, ChannelGroups& groups, Crew<S>& crew)
      : job_(job),
        groups_(groups),
        crew_(crew),
        writes_(plan.out[0].data != nullptr),
        room_(plan.cache_bytes / (team_size(plan) * (job.backward ? 4 : 2))),
        span_(job.channels_last ? 1 : job.positions),
        width_(job.channels * span_),
        elements_(plan.shape[0] / (job.norm.across_batch ? 1 : job.samples)),
        line_(width_ * std::max<std::int64_t>(std::min(512 / width_, elements_ / width_ / 32), 1)),
        lines_(elements_ / line_),
        strip_(round_up(ceil_div(line_, ceil_div(line_, kLongestChannelRun)), 32)),
        strips_(ceil_div(line_, strip_)),
        chunk_(round_up(std::max<std::int64_t>(lines_ / 64, 256), BlockSums<S>::kRows)),
        chunks_(ceil_div(lines_, chunk_)),
        tables_(kTables * line_ * sizeof(float)),
        sums_(chunks_ * line_),
        channels_(job.channels),
        moments_(job.norm.groups) {}

  void run(std::int64_t unit) {
    const std::int64_t start = unit * elements_;
    const std::int64_t groups = job_.norm.groups;
    const std::int64_t width = groups_.width();
    const bool given = job_.given_statistics;
    float* origins = table(kOrigin);
    for (std::int64_t g = 0, run = width * span_; g < groups; ++g) {
      std::fill_n(origins + g * run, run,
                  given ? groups_.given(g).center : crew_.own.x.at(start + g * run));
    }
    repeat(origins);
    const bool at_once = job_.backward && !job_.norm.gate.on;
    if (job_.backward || !given) at_once ? sum<kMoments | kGrads>(start) : sum<kMoments>(start);
    for (std::int64_t g = 0; g < groups; ++g) {
      ChannelSums all;
      for (std::int64_t c = 0; c < width; ++c) all += channels_[g * width + c];
      moments_[g] = given ? groups_.given(g)
                          : groups_.settle(unit * groups + g, origins[g * width * span_], all);
    }
    if (job_.backward) {
      if (!at_once) fill_tables(), sum<kGrads>(start);
      for (std::int64_t g = 0; g < groups; ++g)
        groups_.pull(unit * groups + g, &channels_[g * width], moments_[g]);
    }
    if (!writes_) return;
    fill_tables();
    // While a sample is written from the cache, the next is fetched, if there is room for both.
    const std::int64_t bytes = elements_ * sizeof(S);
    const bool fetches = !job_.norm.across_batch && bytes > kPrefetchBytes && bytes <= room_;
    for_blocks(start, true,
               [&](RunWorker<S>& worker, const Rectangle& r, std::int64_t column, std::int64_t) {
                 const ChannelTerms<const float*> t = terms(column);
                 for (std::int64_t row = 0; row < r.rows; ++row)
                   worker.write(r.first + row * r.step, r.columns, t, fetches ? bytes : r.ahead);
               });
  }

 private:
  enum Table { kCenter, kScale, kShift, kTilt, kLift, kOrigin, kTables };

  float* table(int which) const { return tables_.get<float>() + which * line_; }

  ChannelTerms<const float*> terms(std::int64_t column) const {
    return {table(kCenter) + column, table(kScale) + column, table(kShift) + column,
            table(kTilt) + column, table(kLift) + column};
  }

  // Copies a table's first row along the line.
  void repeat(float* values) const {
    for (std::int64_t i = width_; i < line_; i += width_) std::copy_n(values, width_, values + i);
  }

  void fill_tables() {
    for (std::int64_t g = 0, c = 0; g < job_.norm.groups; ++g) {
      for (const std::int64_t end = c + groups_.width(); c < end; ++c) {
        const ChannelTerms<float> t = groups_.terms(c, moments_[g]);
        const float values[] = {t.center, t.scale, t.shift, t.tilt, t.lift};
        for (int k = 0; k < kOrigin; ++k) std::fill_n(table(k) + c * span_, span_, values[k]);
      }
    }
    for (int k = 0; k < kOrigin; ++k) repeat(table(k));
  }

  // Calls f(worker, block, its first column, its chunk).
  template <class F>
  void for_blocks(std::int64_t start, bool backward, const F& f) {
    constexpr std::int64_t kSize = sizeof(S);
    const std::int64_t lines_ahead =
        std::max<std::int64_t>(ceil_div(kPrefetchBytes, strip_ * kSize), kAtOnce);
    const std::int64_t ahead = lines_ahead * line_ * kSize;
    crew_.share(
        chunks_ * strips_,
        [&](RunWorker<S>& worker, std::int64_t task) {
          const std::int64_t chunk = task / strips_;
          const std::int64_t column = task % strips_ * strip_;
          const std::int64_t end = std::min(lines_, (chunk + 1) * chunk_);
          const auto block = [&](std::int64_t line, std::int64_t rows, std::int64_t length) {
            f(worker,
              Rectangle{start + line * line_ + column, rows, std::min(strip_, length - column),
                        line_, ahead},
              column, chunk);
          };
          for (std::int64_t line = chunk * chunk_; line < end; line += BlockSums<S>::kRows) {
            block(line, std::min(BlockSums<S>::kRows, end - line), line_);
          }
          // The rows that do not fill a line.
          if (const std::int64_t rest = elements_ - lines_ * line_; end == lines_ && rest > column)
            block(end, 1, rest);
        },
        backward);
  }

  // Sets `channels_`.
  template <int What>
  void sum(std::int64_t start) {
    std::ranges::fill(sums_, ChannelSums{});
    for_blocks(
        start, false,
        [&](RunWorker<S>& worker, const Rectangle& r, std::int64_t column, std::int64_t chunk) {
          BlockSums<S> block;
          block.template add<What>(worker, r, job_.norm.gate, terms(column),
                                   table(kOrigin) + column, &sums_[chunk * line_ + column]);
        });
    std::ranges::fill(channels_, ChannelSums{});
    for (auto next = sums_.begin(); next != sums_.end();) {
      for (ChannelSums& channel : channels_) {
        for (std::int64_t i = 0; i < span_; ++i) channel += *next++;
      }
    }
  }

  const ChannelNormKernel& job_;
  ChannelGroups& groups_;
  Crew<S>& crew_;
  bool writes_;
  std::int64_t room_;      // In the cache, for a unit.
  std::int64_t span_;      // Neighbouring columns of one channel.
  std::int64_t width_;     // Of a row.
  std::int64_t elements_;  // Of a unit.
  std::int64_t line_;
  std::int64_t lines_;
  std::int64_t strip_;
  std::int64_t strips_;
  std::int64_t chunk_;
  std::int64_t chunks_;
  Scratch tables_;                 // Each has a value for each column of a line.
  std::vector<ChannelSums> sums_;  // For each column of each chunk.
  std::vector<ChannelSums> channels_;
  std::vector<GroupMoments> moments_;
};

}  // namespace

void normalize_columns(const Plan& plan, const ChannelNormKernel& job) {
  run_units<Columns>(plan, job, job.norm.across_batch ? 1 : job.samples);
}

}  // namespace eaves::cpu
