// The sampler kernel. A few channels of an image are packed side by side, so that a tap is one
// cache line and a few vectors, however the image lies and wherever the points fall.
#include <algorithm>
#include <array>
#include <memory>
#include <unordered_map>
#include <vector>

#include "math/pack.h"
#include "platform/cpu/box.h"
#include "platform/cpu/parallel.h"
#include "platform/cpu/tap_batch.h"
#include "platform/cpu/transfer.h"
#include "platform/cpu/vector.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

using Job = SamplerKernel;

constexpr int kBatch = TapBatch::kSize;
constexpr std::int64_t kStrip = 256;  // Points, or pixels, that are packed at once.

// The N channels of one pixel.
template <int N>
struct Pixel {
  static constexpr int kWidth = std::min(N, kLanes);
  static constexpr int kParts = N / kWidth;
  using Part = Vector<float, kWidth>;

  Part parts[kParts];

  // Adding to it keeps the sign of a zero.
  static EAVES_FN Pixel nothing() {
    Pixel zeros;
    math::unrolled<kParts>([&](auto k) EAVES_INLINE { zeros.parts[k] = -Part{}; });
    return zeros;
  }

  EAVES_FN void add(const Pixel& x, float share) {
    math::unrolled<kParts>([&](auto k) EAVES_INLINE { parts[k] += x.parts[k] * share; });
  }

  EAVES_FN float dot(const Pixel& x) const {
    Part sum = {};
    math::unrolled<kParts>([&](auto k) EAVES_INLINE { sum += parts[k] * x.parts[k]; });
    const auto fours = math::bits_as<std::array<Vector<float, 4>, kWidth / 4>>(sum);
    Vector<float, 4> four = fours[0];
    for (int k = 1; k < kWidth / 4; ++k) four += fours[k];
    return (four[0] + four[2]) + (four[1] + four[3]);
  }

  float* items() { return reinterpret_cast<float*>(parts); }
};

// Where the samples of each image are.
struct Owned {
  explicit Owned(const Job& job) : runs(job.images), samples(job.images) {
    for (std::int64_t run = 0; run < job.runs; ++run) {
      runs[job.image_of(run)].push_back(run);
      samples[job.image_of(run)] += job.points * job.repeats_of(run);
    }
  }

  std::vector<std::vector<std::int64_t>> runs;
  std::vector<std::int64_t> samples;
};

// One thread's work, on N channels of one image at a time.
template <int N>
class Channels {
 public:
  Channels(const Job& job, const Owned& owned) : job_(job), owned_(owned), batch_(job) {}

  void choose(std::int64_t image, std::int64_t channel) {
    if (image == image_ && channel == channel_) return;
    image_ = image;
    channel_ = channel;
    channels_ = std::min<std::int64_t>(N, job_.channels - channel);
    is_sparse_ =
        job_.pass != Job::spread && 3 * owned_.samples[image] * batch_.taps() < job_.pixels;
    if (is_sparse_) return;
    if (packed_.get() == nullptr)
      packed_ = Scratch((job_.pixels + 1) * sizeof(Pixel<N>), Scratch::uninitialised);
    if (job_.pass == Job::spread) return;
    for (std::int64_t i = 0; i < job_.pixels; i += kStrip)
      pack(packed() + i, job_.x(image), i, std::min(kStrip, job_.pixels - i));
    packed()[job_.pixels] = {};
  }

  // The next three take a strip of a run's points.

  void read(std::int64_t run, std::int64_t first, std::int64_t count) {
    const std::int64_t repeats = job_.repeats_of(run);
    if (repeats == 0) std::fill_n(strip_, count, Pixel<N>{});
    double totals[N] = {};
    for_batches(run, first, count, [&](std::int64_t sample, int size) {
      job_.has_moves() ? batch_.weigh_moves() : batch_.weigh();
      const Pixel<N>* image = image_for(size);
      Pixel<N>* to = strip_ + sample / repeats;
      if (repeats <= kBatch) return mix(to, image, size / repeats, repeats);
      mix(to, image, 1, size);
      const bool ends = (sample + size) % repeats == 0;
      for (int c = 0; c < N; ++c) {
        to->items()[c] = static_cast<float>(totals[c] += to->items()[c]);
        if (ends) totals[c] = 0;
      }
    });
    unpack(job_.y(run), strip_, first, count);
  }

  void slope(std::int64_t run, std::int64_t first, std::int64_t count) {
    pack(strip_, job_.y(run), first, count);
    const int repeats = static_cast<int>(std::min<std::int64_t>(job_.repeats, kBatch));
    const Table slopes = job_.slopes(channel_ / Job::kBlock);
    for_batches(run, first, count, [&](std::int64_t sample, int size) {
      const Pixel<N>* image = image_for(size);
      for (int axis = 0; axis <= job_.axes; ++axis) {
        const int row = axis < job_.axes ? job_.rulers[axis].column : axis;
        float* to = reinterpret_cast<float*>(slopes.data + row * slopes.row_step) +
                    (run * job_.points + first) * job_.repeats + sample;
        const bool is_flat =
            axis < job_.axes ? job_.filter == tasks::Filter::nearest : job_.weights.data == nullptr;
        if (is_flat) {
          std::fill_n(to, size, 0.0F);
          continue;
        }
        Pixel<N> changes[kBatch];
        batch_.weigh_slope(axis);
        mix(changes, image, size, 1);
        for_each_sample(strip_ + sample / job_.repeats, size, repeats,
                        [&](int i, const Pixel<N>& grad)
                            EAVES_INLINE { to[i] = changes[i].dot(grad); });
      }
    });
  }

  void spread(std::int64_t run, std::int64_t first, std::int64_t count) {
    pack(strip_, job_.y(run), first, count);
    const std::int64_t repeats = job_.repeats_of(run);
    for_batches(run, first, count, [&](std::int64_t sample, int size) {
      batch_.weigh();
      Pixel<N>* const sums = packed();
      std::uint8_t* const hits = hits_.data();
      with_taps([&](auto taps) EAVES_INLINE {
        for_each_sample(strip_ + sample / repeats, size, std::min<std::int64_t>(repeats, kBatch),
                        [&](int i, Pixel<N> grad) EAVES_INLINE {
                          for (int t = 0; t < taps; ++t) {
                            const std::int32_t pixel = batch_.pixels[t][i];
                            sums[pixel].add(grad, batch_.shares[t][i]);
                            if (++hits[pixel] == 0) [[unlikely]]
                              spill(pixel);
                          }
                        });
      });
    });
  }

  void start_sums() {
    std::fill_n(packed(), job_.pixels + 1, Pixel<N>{});
    hits_.assign(job_.pixels + 1, 0);
    spilled_.clear();
  }

  void finish_sums() {
    for (const auto& [pixel, totals] : spilled_) {
      float* sums = packed()[pixel].items();
      for (int c = 0; c < N; ++c) sums[c] = static_cast<float>(totals[c] + sums[c]);
    }
    for (std::int64_t i = 0; i < job_.pixels; i += kStrip)
      unpack(job_.x(image_), packed() + i, i, std::min(kStrip, job_.pixels - i));
  }

 private:
  Pixel<N>* packed() const { return packed_.get<Pixel<N>>(); }

  // A sum goes on in float64 after every 256 terms.
  __attribute__((noinline)) void spill(std::int32_t pixel) {
    std::array<double, N>& totals = spilled_[pixel];
    for (int c = 0; c < N; ++c) totals[c] += std::exchange(packed()[pixel].items()[c], 0.0F);
  }

  // Calls f(first sample within the strip, count) once the batch is located. A batch is whole
  // points, or part of one.
  template <class F>
  void for_batches(std::int64_t run, std::int64_t first, std::int64_t count, F f) {
    const std::int64_t repeats = job_.repeats_of(run);
    for (std::int64_t sample = 0, size = 0; sample < count * repeats; sample += size) {
      size = repeats <= kBatch ? std::min(kBatch / repeats * repeats, count * repeats - sample)
                               : std::min<std::int64_t>(kBatch, repeats - sample % repeats);
      batch_.locate(run, first * repeats + sample, static_cast<int>(size));
      f(sample, static_cast<int>(size));
    }
  }

  // Calls f(sample, its point's grad).
  template <class F>
  static EAVES_FN void for_each_sample(const Pixel<N>* grads, int size, int repeats, F f) {
    for (int i = 0, left = repeats; i < size; ++i) {
      f(i, *grads);
      if (--left == 0) left = repeats, ++grads;
    }
  }

  // With a constant for the usual numbers.
  template <class F>
  EAVES_FN void with_taps(F f) const {
    if (batch_.taps() == 1) return f(math::Index<1>{});
    if (batch_.taps() == 4) return f(math::Index<4>{});
    f(batch_.taps());
  }

  void mix(Pixel<N>* to, const Pixel<N>* image, int points, int repeats) const {
    with_taps([&](auto taps) EAVES_INLINE {
      for (int point = 0, i = 0; point < points; ++point) {
        Pixel<N> sum = Pixel<N>::nothing();
        for (const int end = i + repeats; i < end; ++i) {
          for (int t = 0; t < taps; ++t) sum.add(image[batch_.pixels[t][i]], batch_.shares[t][i]);
        }
        to[point] = sum;
      }
    });
  }

  // What the batch's pixels index. Of an image with few samples, only their own taps are packed.
  const Pixel<N>* image_for(int size) {
    if (!is_sparse_) return packed();
    picked_.resize(batch_.taps() * kBatch + kTileSlack / sizeof(Pixel<N>));
    const Table image = job_.x(image_);
    const Gather gather = gather_for(image.dtype, DType::float32);
    std::int32_t next = 0;
    for (int i = 0; i < size; ++i) {
      for (int t = 0; t < batch_.taps(); ++t, ++next) {
        const std::int64_t pixel = std::exchange(batch_.pixels[t][i], next);
        const std::int64_t count = pixel < job_.pixels ? channels_ : 0;
        if (count > 0) {
          gather(reinterpret_cast<char*>(&picked_[next]), start_of(image, pixel),
                 {1, count, 0, image.row_step, false});
        }
        std::fill(picked_[next].items() + count, picked_[next].items() + N, 0.0F);
      }
    }
    return picked_.data();
  }

  char* start_of(const Table& planes, std::int64_t first) const {
    return planes.data + channel_ * planes.row_step + first * planes.step;
  }

  bool lies_packed(const Table& planes) const {
    return channels_ == N && planes.row_step == size_of(planes.dtype);
  }

  void pack(Pixel<N>* to, const Table& planes, std::int64_t first, std::int64_t count) {
    const Gather gather = gather_for(planes.dtype, DType::float32);
    const char* from = start_of(planes, first);
    if (lies_packed(planes))
      return gather(reinterpret_cast<char*>(to), from, {count, N, planes.step, planes.row_step});
    for (std::int64_t c = 0; c < channels_; ++c)
      prefetch_run(from + c * planes.row_step, kStrip * planes.step,
                   kStrip * size_of(planes.dtype));
    gather(tile_.get(), from, {channels_, count, planes.row_step, planes.step, false});
    std::fill(tile_.get<float>() + channels_ * count, tile_.get<float>() + N * count, 0.0F);
    Box box = {reinterpret_cast<char*>(to), tile_.get()};
    box.add({N, 4, 4 * count});
    box.add({count, 4 * N, 4});
    move_box(box, 4);
  }

  void unpack(const Table& planes, const Pixel<N>* from, std::int64_t first, std::int64_t count) {
    const Scatter scatter = scatter_for(planes.dtype, DType::float32);
    const auto* values = reinterpret_cast<const char*>(from);
    char* to = start_of(planes, first);
    if (lies_packed(planes)) return scatter(to, values, {count, N, planes.step, planes.row_step});
    Box box = {tile_.get(), values};
    box.add({count, 4, 4 * N});
    box.add({N, 4 * count, 4});
    move_box(box, 4);
    scatter(to, tile_.get(), {channels_, count, planes.row_step, planes.step, false});
    for (std::int64_t c = 0; c < channels_ && count == kStrip; ++c)
      prefetch_run(to + c * planes.row_step, kStrip * planes.step, kStrip * size_of(planes.dtype));
  }

  const Job& job_;
  const Owned& owned_;
  TapBatch batch_;
  Pixel<N> strip_[kStrip + kTileSlack / sizeof(Pixel<N>)] = {};
  Scratch tile_{N * kStrip * sizeof(float)};
  Scratch packed_;
  std::vector<Pixel<N>> picked_;
  std::vector<std::uint8_t> hits_;
  std::unordered_map<std::int32_t, std::array<double, N>> spilled_;
  std::int64_t image_ = -1;
  std::int64_t channel_ = 0;
  std::int64_t channels_ = 0;
  bool is_sparse_ = false;
};

// A task is a block of an image, since its sums must be made in order.
template <int N>
void spread_blocks(const Plan& plan, const Job& job, const Owned& owned, std::int64_t work) {
  const std::int64_t blocks = ceil_div(job.channels, N);
  const auto body = [&](std::int64_t first, std::int64_t last) {
    const auto block = std::make_unique<Channels<N>>(job, owned);
    for (std::int64_t task = first; task < last; ++task) {
      block->choose(task / blocks, task % blocks * N);
      block->start_sums();
      for (const std::int64_t run : owned.runs[task / blocks]) {
        for (std::int64_t i = 0; i < job.points; i += kStrip)
          block->spread(run, i, std::min(kStrip, job.points - i));
      }
      block->finish_sums();
    }
  };
  parallel(plan, job.images * blocks, work, body, Sharing::once);
}

// A task is a strip of a block. They are in order of image, then of block, so few blocks are packed
// by two threads.
template <int N>
void read_blocks(const Plan& plan, const Job& job, const Owned& owned, std::int64_t work) {
  const std::int64_t strips = ceil_div(job.points, kStrip);
  const std::int64_t per_run = strips * ceil_div(job.channels, N);
  const auto body = [&](std::int64_t first, std::int64_t last) {
    const auto block = std::make_unique<Channels<N>>(job, owned);
    std::int64_t start = 0;
    for (std::int64_t image = 0; start < last; ++image) {
      const std::vector<std::int64_t>& runs = owned.runs[image];
      const std::int64_t end = start + std::ssize(runs) * per_run;
      for (std::int64_t task = std::max(first, start); task < std::min(last, end); ++task) {
        std::int64_t rest = task - start;
        const std::int64_t point = take_digit(rest, strips) * kStrip;
        const std::int64_t run = runs[take_digit(rest, std::ssize(runs))];
        const std::int64_t count = std::min(kStrip, job.points - point);
        block->choose(image, rest * N);
        job.pass == Job::read ? block->read(run, point, count) : block->slope(run, point, count);
      }
      start = end;
    }
  };
  parallel(plan, job.runs * per_run, work, body, Sharing::once);
}

void sample(const Plan& plan, const Job& job) {
  const Owned owned(job);
  std::int64_t work = job.pass == Job::spread ? job.images * job.pixels * job.channels : 0;
  for (const std::int64_t count : owned.samples) work += 4 * count * (job.channels + 4);
  const auto run = [&]<int N>(math::Index<N>) {
    (job.pass == Job::spread ? spread_blocks<N> : read_blocks<N>)(plan, job, owned, work);
  };
  // A channel's sums do not depend on its block, so those may be narrowed to give each thread some.
  const std::int64_t channels = job.pass == Job::spread
                                    ? ceil_div(job.channels, ceil_div(team_size(plan), job.images))
                                    : job.channels;
  if (channels <= 4) return run(math::Index<4>{});
  channels <= 8 ? run(math::Index<8>{}) : run(math::Index<Job::kBlock>{});
}

const Register<Job, sample> registered;

}  // namespace
}  // namespace eaves::cpu
