// Max pooling with indices. The rows under a window are compared a vector at a time: along the
// channels if those are innermost, and otherwise along the width, whose taps then follow by
// shuffles. Positions travel as floats, counted from the window's first row.
#include <vector>

#include "platform/cpu/cursor.h"
#include "platform/cpu/outlet.h"
#include "platform/register.h"
#include "platform/tasks/pooling.h"

namespace eaves::cpu {
namespace {

using Job = WinnersKernel;

// A value, and where it lies.
template <class V>
struct Candidate {
  V value;
  V place;

  // `later` lies after this one.
  template <bool LastNan>
  EAVES_FN void take_later(Candidate later) {
    take(tasks::beats(later.value, value, LastNan), later);
  }

  template <bool LastNan>
  EAVES_FN void take_any(Candidate other) {
    const auto wins_nan = LastNan ? other.place > place : other.place < place;
    take(other.value > value || (other.value == value && other.place < place) ||
             (isnan(other.value) && (wins_nan || !isnan(value))),
         other);
  }

 private:
  template <class Mask>
  EAVES_FN void take(Mask wins, Candidate other) {
    value = select(wins, other.value, value);
    place = select(wins, other.place, place);
  }
};

struct Row {
  const char* data;
  float place;
};

// A side's windows, worked out once.
struct Ranges {
  explicit Ranges(const Side& side) : step(side.dilation) {
    for (std::int64_t i = 0; i < side.count; ++i) {
      begin.push_back(side.begin(i));
      end.push_back(side.end(i));
    }
  }

  std::int64_t taps(std::int64_t i) const { return ceil_div(end[i] - begin[i], step); }

  std::vector<std::int64_t> begin;
  std::vector<std::int64_t> end;
  std::int64_t step;
};

// One tap of a vector of outputs. A window with fewer taps repeats its last, which changes nothing.
struct Shuffle {
  std::int32_t lanes[kLanes];
  std::int32_t base;
  std::int32_t reach;
  bool finishes;
};

struct Layout {
  explicit Layout(const Job& job)
      : depth(job.depth),
        height(job.height),
        width(job.width),
        along_channels(job.channels >= kLanes && job.x.steps[1] == size_of(job.x.first.dtype)) {
    const std::int64_t count = job.width.count;
    if (along_channels || 2 * count < kLanes || count * width.taps(count / 2) > 1 << 22) return;
    for (std::int64_t first = 0; first < count; first += kLanes) {
      for (std::int64_t k = 0; add_shuffle(first, std::min(first + kLanes, count), k);) ++k;
    }
  }

  // False if it is the last of these outputs.
  bool add_shuffle(std::int64_t first, std::int64_t last, std::int64_t k) {
    Shuffle& shuffle = shuffles.emplace_back(Shuffle{{}, INT32_MAX, 0, true});
    for (int lane = 0; lane < kLanes; ++lane) {
      const std::int64_t i = std::min(first + lane, last - 1);
      shuffle.lanes[lane] = width.begin[i] + std::min(k, width.taps(i) - 1) * width.step;
      shuffle.base = std::min(shuffle.base, shuffle.lanes[lane]);
      shuffle.finishes = shuffle.finishes && k + 1 >= width.taps(i);
    }
    for (std::int32_t& lane : shuffle.lanes)
      shuffle.reach = std::max(shuffle.reach, (lane -= shuffle.base) + 1);
    return !shuffle.finishes;
  }

  Ranges depth;
  Ranges height;
  Ranges width;
  bool along_channels;
  std::vector<Shuffle> shuffles;
};

// One thread's share of the rows of outputs.
template <bool LastNan>
class Finder {
 public:
  Finder(const Job& job, const Layout& layout, bool streams)
      : job_(job),
        layout_(layout),
        read_(layout.along_channels ? job.channels : job.width.size),
        written_(layout.along_channels ? job.channels : job.width.count),
        read_step_(layout.along_channels ? job.x.steps[1] : job.x.first.step),
        index_step_(layout.along_channels ? job.indices.steps[1] : job.indices.first.step),
        best_(read_ * sizeof(float)),
        best_places_(read_ * sizeof(float)),
        places_(written_ * sizeof(float)),
        values_(run_of(job.values), 0, DType::float32, written_, streams),
        indices_(streams) {}

  void run(std::int64_t first, std::int64_t last) {
    const std::int64_t shape[] = {job_.height.count, job_.depth.count,
                                  layout_.along_channels ? 1 : job_.channels, job_.batch};
    Cursor at(shape, 4);
    at.seek(first);
    for (std::int64_t row = first; row < last; ++row, at.advance(1)) {
      const std::int64_t j = at.index(0);
      const std::int64_t i = at.index(1);
      const auto start = [&](const Stack<3>& y) {
        return y(at.index(3), at.index(2), i).data + j * y.first.row_step;
      };
      const std::int64_t origin = list_rows(at.index(3), at.index(2), i, j);
      if (layout_.along_channels) {
        across_pixels(start(job_.values), start(job_.indices), origin);
      } else {
        compare(best_.get<float>(), best_places_.get<float>(), rows_, 1);
        across_columns(values_.claim<float>(start(job_.values), written_));
        write_indices(start(job_.indices), origin, at.index(2), 0);
      }
    }
  }

 private:
  Operand run_of(const Stack<3>& y) const {
    return {
        y.first.data, y.first.dtype, true, {layout_.along_channels ? y.steps[1] : y.first.step}};
  }

  // Gives the position of the first.
  std::int64_t list_rows(std::int64_t image, std::int64_t channel, std::int64_t i, std::int64_t j) {
    const Ranges& depth = layout_.depth;
    const Ranges& height = layout_.height;
    const auto position = [&](std::int64_t d, std::int64_t h) {
      return (d * job_.height.size + h) * job_.width.size;
    };
    const std::int64_t origin = position(depth.begin[i], height.begin[j]);
    rows_.clear();
    for (std::int64_t d = depth.begin[i]; d < depth.end[i]; d += depth.step) {
      for (std::int64_t h = height.begin[j]; h < height.end[j]; h += height.step) {
        rows_.push_back({job_.x(image, channel, d).data + h * job_.x.first.row_step,
                         static_cast<float>(position(d, h) - origin)});
      }
    }
    return origin;
  }

  // The best of `rows` at each of their elements, whose own places are `spacing` apart.
  void compare(float* values, float* places, std::vector<Row>& rows, int spacing) {
    const DType dtype = job_.x.first.dtype;
    if (read_ >= kLanes && read_step_ == size_of(dtype)) {
      if (dtype == DType::float32) return compare_as<float>(values, places, rows, read_, spacing);
      if (dtype == DType::bfloat16)
        return compare_as<BFloat16>(values, places, rows, read_, spacing);
    }
    const std::int64_t padded = round_up(read_, kLanes);
    staged_.resize(rows.size() * padded + kTileSlack);
    auto* to = reinterpret_cast<char*>(staged_.data());
    for (Row& row : rows) {
      gather_(to, row.data, {1, read_, 0, read_step_});
      row.data = std::exchange(to, to + padded * sizeof(float));
    }
    compare_as<float>(values, places, rows, padded, spacing);
  }

  template <class S>
  static void compare_as(float* values, float* places, std::span<const Row> rows,
                         std::int64_t count, int spacing) {
    const FineLanes own = FineLanes::iota() * spacing;
    cover<kLanes>(0, count, [=](std::int64_t i) EAVES_INLINE {
      const auto read = [&](const Row& row) EAVES_INLINE {
        const S* from = reinterpret_cast<const S*>(row.data) + i;
        prefetch<1>(from);
        return Candidate<FineLanes>{FineLanes::load(from), row.place};
      };
      Candidate<FineLanes> best = read(rows[0]);
      for (const Row& row : rows.subspan(1)) best.take_later<LastNan>(read(row));
      best.value.store(values + i);
      (best.place + own + i * spacing).store(places + i);
    });
  }

  void across_pixels(char* values, char* indices, std::int64_t origin) {
    const Ranges& width = layout_.width;
    for (std::int64_t k = 0; k < job_.width.count; ++k) {
      pixels_.clear();
      for (const Row& row : rows_) {
        for (std::int64_t w = width.begin[k]; w < width.end[k]; w += width.step)
          pixels_.push_back({row.data + w * job_.x.first.step, row.place + static_cast<float>(w)});
      }
      compare(values_.claim<float>(values + k * job_.values.first.step, written_),
              places_.get<float>(), pixels_, 0);
      write_indices(indices + k * job_.indices.first.step, origin, 0, 1);
    }
  }

  void across_columns(float* values) {
    const float* from = best_.get<float>();
    const float* from_places = best_places_.get<float>();
    float* places = places_.get<float>();
    const Ranges& width = layout_.width;
    for (std::int64_t k = 0; layout_.shuffles.empty() && k < written_; ++k) {
      Candidate<math::Single<float>> best = {from[width.begin[k]], from_places[width.begin[k]]};
      for (std::int64_t w = width.begin[k] + width.step; w < width.end[k]; w += width.step)
        best.take_any<LastNan>({from[w], from_places[w]});
      values[k] = best.value.raw;
      places[k] = best.place.raw;
    }
    const Shuffle* next = layout_.shuffles.data();
    const auto read = [&]() EAVES_INLINE {
      const Shuffle& shuffle = *next++;
      const auto pick = [&](const float* p) EAVES_INLINE {
        if (shuffle.reach <= 2 * kLanes)
          return look_up(p + shuffle.base, shuffle.lanes, shuffle.reach > kLanes);
        float items[kLanes];
        for (int j = 0; j < kLanes; ++j) items[j] = p[shuffle.base + shuffle.lanes[j]];
        return FineLanes::load(items);
      };
      return Candidate<FineLanes>{pick(from), pick(from_places)};
    };
    for (std::int64_t k = 0; !layout_.shuffles.empty() && k < written_; k += kLanes) {
      Candidate<FineLanes> best = read();
      while (!next[-1].finishes) best.take_any<LastNan>(read());
      best.value.store(values + k);
      best.place.store(places + k);
    }
  }

  // The first is of that `channel`, and each next of `channel_step` more.
  void write_indices(char* target, std::int64_t origin, std::int64_t channel, int channel_step) {
    const float* places = places_.get<float>();
    const std::int64_t count = written_;
    if (job_.index_channels || index_step_ != sizeof(std::int64_t)) {
      const Table to = {target, DType::int64, 0, index_step_};
      for (std::int64_t i = 0; i < count; ++i, channel += channel_step) {
        const std::int64_t position = origin + static_cast<std::int32_t>(places[i]);
        to.put(0, i, job_.index_channels ? position * job_.channels + channel : position);
      }
      return;
    }
    constexpr std::int64_t kRun = Outlet::kLongestRun / sizeof(std::int64_t);
    for (std::int64_t first = 0; first < count; first += kRun) {
      const std::int64_t size = std::min(kRun, count - first);
      auto* to = reinterpret_cast<std::int64_t*>(indices_.claim(target + 8 * first, 8 * size));
      for (std::int64_t i = 0; i < size; ++i)
        to[i] = origin + static_cast<std::int32_t>(places[first + i]);
    }
  }

  const Job& job_;
  const Layout& layout_;
  const std::int64_t read_;
  const std::int64_t written_;
  const std::int64_t read_step_;
  const std::int64_t index_step_;
  const Gather gather_ = gather_for(job_.x.first.dtype, DType::float32);
  Scratch best_;
  Scratch best_places_;
  Scratch places_;
  std::vector<Row> rows_;
  std::vector<Row> pixels_;
  std::vector<float> staged_;
  ValueOutlet values_;
  Outlet indices_;
};

void find_winners(const Plan& plan, const Job& job) {
  const Layout layout(job);
  const std::int64_t planes = job.batch * job.channels;
  const std::int64_t rows =
      (layout.along_channels ? job.batch : planes) * job.depth.count * job.height.count;
  const std::int64_t read = planes * job.depth.size * job.height.size * job.width.size;
  const bool streams = job.outputs() * (8 + size_of(job.values.first.dtype)) > plan.cache_bytes;
  parallel(plan, rows, read + 4 * job.outputs(), [&](std::int64_t first, std::int64_t last) {
    job.last_nan ? Finder<true>(job, layout, streams).run(first, last)
                 : Finder<false>(job, layout, streams).run(first, last);
  });
}

const Register<Job, find_winners> registered;

}  // namespace
}  // namespace eaves::cpu
