// Multi-scale deformable attention. A thread has a run of one query's channels, or for the points'
// gradients one point. The values' gradient is a scatter of every tap, a level at a time.
#include <numeric>

#include "platform/cuda/combining.h"
#include "platform/cuda/scatter.h"
#include "platform/deformable.h"
#include "platform/register.h"

namespace eaves::cuda {
namespace {

enum Slot { kValue, kLocations, kWeights, kGrad, kTangents = kGrad, kSlots = 2 * kTangents };

// An operand, with the format of runs along its axis 3.
struct Array {
  Address data;
  Format format;
  std::int64_t stride[6];

  EAVES_DEVICE Address at(std::int64_t batch, std::int64_t second, std::int64_t head) const {
    return data + batch * stride[0] + second * stride[1] + head * stride[2];
  }
};

template <class V>
Array array_of(const Operand& x) {
  Array array = {address_of(x.data), {x.stride[3], x.dtype, Access::other}, {}};
  std::copy_n(x.stride, 6, array.stride);
  if (x.stride[3] == size_of(x.dtype) && x.dtype == DType::float32)
    array.format.access = Access::native;
  if (x.stride[3] == size_of(x.dtype) && x.dtype == DType::bfloat16)
    array.format.access = Access::narrow;
  keep_aligned<V>(array.format, array.data | x.stride[0] | x.stride[1] | x.stride[2]);
  return array;
}

struct Point {
  std::int64_t batch;
  std::int64_t query;
  std::int64_t head;
  int level;
  std::int64_t number;

  EAVES_DEVICE Address in(const Array& x) const {
    return x.at(batch, query, head) + level * x.stride[3] + number * x.stride[4];
  }

  // Its weight, or with locations its x or y.
  EAVES_DEVICE double read(const Array& x, int coordinate = 0) const {
    const Address from = in(x) + coordinate * x.stride[5];
    const DType dtype = x.format.dtype;
    return dtype == DType::float64 ? memory_at<const double>(from)
                                   : load_one<Fine>(from, dtype).raw;
  }
};

struct Arguments {
  Array in[kSlots];
  Array out[3];
  DeformableKernel job;
  std::int64_t channels;
  std::int64_t threads;
  Divider runs;
  Divider points;
  Divider levels;
  Divider heads;
  Divider queries;

  // From a flat number of a batch entry, query and head.
  EAVES_DEVICE Point query_at(std::int64_t flat) const {
    Point point = {};
    point.head = heads.take(flat);
    point.query = queries.take(flat);
    point.batch = flat;
    return point;
  }

  template <class T>
  EAVES_DEVICE Corners<T> corners(const Point& point) const {
    return {job.level[point.level], point.read(in[kLocations]), point.read(in[kLocations], 1)};
  }

  template <class V>
  EAVES_DEVICE int run_at(std::int64_t channel) const {
    return channels - channel < kRun<V> ? static_cast<int>(channels - channel) : kRun<V>;
  }

  // Zeros for a pixel outside.
  template <class V>
  EAVES_DEVICE Run<V> pixel(int slot, const Point& point, std::int64_t pixel,
                            std::int64_t channel) const {
    const Array& x = in[slot];
    const Address from = x.at(point.batch, job.level[point.level].start + pixel, point.head);
    return Run<V>::load(x.format, from + channel * x.stride[3], pixel < 0 ? 0 : run_at<V>(channel));
  }
};

template <class V, bool Jvp>
EAVES_KERNEL(kBlock)
sample_kernel(const __grid_constant__ Arguments a) {
  using T = typename V::Element;
  std::int64_t flat = thread_number();
  if (flat >= a.threads) return;
  const std::int64_t channel = a.runs.take(flat) * kRun<V>;
  Point point = a.query_at(flat);
  Values<V> sums = Values<V>::all(0);
  const auto add = [&](int slot, const Corners<T>& corners, auto weight_of) {
    Run<V> runs[4];
    EAVES_UNROLL
    for (int c = 0; c < 4; ++c) runs[c] = a.pixel<V>(slot, point, corners.pixel[c], channel);
    EAVES_UNROLL
    for (int c = 0; c < 4; ++c) {
      const V weight = weight_of(c);
      const Values<V> x = runs[c].values(a.in[slot].format);
      EAVES_UNROLL
      for (int i = 0; i < kRun<V>; ++i) sums[i] = mul_add(x[i], weight, sums[i]);
    }
  };
  EAVES_ROLLED
  for (point.level = 0; point.level < a.job.levels; ++point.level) {
    EAVES_ROLLED
    for (point.number = 0; point.number < a.job.points; ++point.number) {
      const Corners<T> corners = a.corners<T>(point);
      const auto weight = static_cast<T>(point.read(a.in[kWeights]));
      add(Jvp ? kTangents : kValue, corners, [&](int c) { return weight * corners.share[c]; });
      if constexpr (Jvp) {
        const auto dx = static_cast<T>(point.read(a.in[kTangents + kLocations]));
        const auto dy = static_cast<T>(point.read(a.in[kTangents + kLocations], 1));
        const auto dw = static_cast<T>(point.read(a.in[kTangents + kWeights]));
        add(kValue, corners, [&](int c) {
          return weight * (corners.along_x[c] * dx + corners.along_y[c] * dy) +
                 dw * corners.share[c];
        });
      }
    }
  }
  const Array& y = a.out[0];
  Run<V>::store(y.format, y.at(point.batch, point.query, point.head) + channel * y.stride[3],
                a.run_at<V>(channel), sums);
}

template <class V>
EAVES_KERNEL(kBlock)
point_kernel(const __grid_constant__ Arguments a) {
  using T = typename V::Element;
  std::int64_t flat = thread_number();
  if (flat >= a.threads) return;
  const std::int64_t number = a.points.take(flat);
  const auto level = static_cast<int>(a.levels.take(flat));
  Point point = a.query_at(flat);
  point.level = level;
  point.number = number;
  const Corners<T> corners = a.corners<T>(point);
  const Array& grad = a.in[kGrad];
  const Address row = grad.at(point.batch, point.query, point.head);
  double dots[4] = {};
  EAVES_ROLLED
  for (std::int64_t channel = 0; channel < a.channels; channel += kRun<V>) {
    const int count = a.run_at<V>(channel);
    const Values<V> g = load_values<V>(grad.format, row + channel * grad.stride[3], count);
    EAVES_UNROLL
    for (int c = 0; c < 4; ++c) {
      const Values<V> x =
          a.pixel<V>(kValue, point, corners.pixel[c], channel).values(a.in[kValue].format);
      V dot = 0;
      EAVES_UNROLL
      for (int i = 0; i < kRun<V>; ++i) dot = i < count ? mul_add(x[i], g[i], dot) : dot;
      dots[c] += dot.raw;
    }
  }
  const auto store = [&](const Array& to, int coordinate, const T(&by)[4], double weight) {
    if (to.data == 0) return;
    const Real total =
        weight * (dots[0] * by[0] + dots[1] * by[1] + dots[2] * by[2] + dots[3] * by[3]);
    store_one(point.in(to) + coordinate * to.stride[5], to.format.dtype, total);
  };
  const double weight = point.read(a.in[kWeights]);
  store(a.out[kLocations], 0, corners.along_x, weight);
  store(a.out[kLocations], 1, corners.along_y, weight);
  store(a.out[kWeights], 0, corners.share, 1);
}

// For each corner of each point of one level of one batch entry.
template <class T>
struct Taps {
  std::int64_t batch;
  int level;
  std::int64_t* targets;  // Among the level's pixels and heads.
  std::int64_t* rows;     // Of the grad, in steps of:
  std::int64_t per_query;
  std::int64_t per_head;
  T* weights;
};

template <class T>
EAVES_KERNEL(kBlock)
tap_kernel(const __grid_constant__ Arguments a, Taps<T> taps) {
  std::int64_t flat = thread_number();
  if (flat >= a.threads) return;
  const std::int64_t number = a.points.take(flat);
  Point point = a.query_at(flat);
  point.batch = taps.batch;
  point.level = taps.level;
  point.number = number;
  const Corners<T> corners = a.corners<T>(point);
  const auto weight = static_cast<T>(point.read(a.in[kWeights]));
  EAVES_UNROLL
  for (int c = 0; c < 4; ++c) {
    const std::int64_t i = 4 * thread_number() + c;
    taps.targets[i] = corners.pixel[c] < 0 ? -1 : corners.pixel[c] * a.heads.value() + point.head;
    taps.rows[i] = point.query * taps.per_query + point.head * taps.per_head;
    taps.weights[i] = weight * corners.share[c];
  }
}

template <class T>
void pull_values(const Plan& plan, Arguments a) {
  const Operand& grad = plan.in[kGrad];
  const Operand& out = plan.out[kValue];
  a.threads = plan.count(1, 3) * a.job.points;
  const std::int64_t count = 4 * a.threads;
  const Scratch lists(plan, count * 16);
  const Scratch weights(plan, count * size_of(plan.compute));
  const Scratch zero(plan, 8);
  clear(plan, zero.get(), 8);
  const std::int64_t step = std::max<std::int64_t>(std::gcd(grad.stride[1], grad.stride[2]), 1);
  Taps<T> taps = {0,
                  0,
                  lists.get<std::int64_t>(),
                  lists.get<std::int64_t>() + count,
                  grad.stride[1] / step,
                  grad.stride[2] / step,
                  weights.get<T>()};

  Plan work = plan_beside(plan);
  work.compute = plan.compute;
  work.rank = work.inputs = 3;
  work.outputs = 1;
  work.shape[0] = count;
  work.shape[1] = a.channels;
  work.shape[2] = 1;
  work.in[1] = {lists.get(), DType::int64, false, {8}};
  work.in[2] = {zero.get(), out.dtype, false, {}};
  for (taps.batch = 0; taps.batch < plan.shape[0]; ++taps.batch) {
    for (taps.level = 0; taps.level < a.job.levels; ++taps.level) {
      launch(plan, tap_kernel<T>, grid_for(a.threads), a, taps);
      const Level& level = a.job.level[taps.level];
      const std::int64_t size = size_of(out.dtype);
      work.in[0] = {
          grad.data + taps.batch * grad.stride[0], grad.dtype, false, {step, grad.stride[3]}};
      work.out[0] = {out.data + taps.batch * out.stride[0] + level.start * out.stride[1],
                     out.dtype,
                     false,
                     {a.channels * size, size}};
      const std::int64_t length = level.height * level.width * plan.shape[2];
      scatter(work, {{length}, length, Combine::sum, true, 1, taps.rows, taps.weights});
    }
  }
}

template <class V>
void run(const Plan& plan, const DeformableKernel& job) {
  Arguments a = {};
  for (int i = 0; i < plan.inputs; ++i) a.in[i] = array_of<V>(plan.in[i]);
  for (int i = 0; i < plan.outputs; ++i) a.out[i] = array_of<V>(plan.out[i]);
  a.job = job;
  a.channels = plan.shape[3];
  a.runs = Divider(ceil_div(a.channels, kRun<V>));
  a.points = Divider(job.points);
  a.levels = Divider(job.levels);
  a.heads = Divider(plan.shape[2]);
  a.queries = Divider(plan.shape[1]);
  if (job.direction != DeformableKernel::backward) {
    a.threads = plan.count(0, 3) * a.runs.value();
    const bool is_jvp = job.direction == DeformableKernel::jvp;
    return launch(plan, is_jvp ? sample_kernel<V, true> : sample_kernel<V, false>,
                  grid_for(a.threads), a);
  }
  a.threads = plan.count(0, 3) * job.levels * job.points;
  if (plan.out[kLocations].data != nullptr || plan.out[kWeights].data != nullptr)
    launch(plan, point_kernel<V>, grid_for(a.threads), a);
  if (plan.out[kValue].data != nullptr) pull_values<typename V::Element>(plan, a);
}

void deformable(const Plan& plan, const DeformableKernel& job) {
  plan.compute == DType::float32 ? run<Fine>(plan, job) : run<Real>(plan, job);
}

const Register<DeformableKernel, deformable> registered;

}  // namespace
}  // namespace eaves::cuda
