// Multi-scale deformable attention. A task packs one head's values into dense rows of the compute
// type, after a row of zeros that stands for everything outside.
#include "platform/deformable.h"

#include <vector>

#include "math/pack.h"
#include "platform/cpu/parallel.h"
#include "platform/cpu/transfer.h"
#include "platform/cpu/vector.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

enum Slot { kValue, kLocations, kWeights, kGrad, kTangents = kGrad };

constexpr std::int64_t kQueries = 32;

// A block of queries of one head.
struct Queries {
  std::int64_t batch;
  std::int64_t head;
  std::int64_t first;
  std::int64_t count;

  char* in(const Operand& x) const {
    return x.data + batch * x.stride[0] + first * x.stride[1] + head * x.stride[2];
  }
};

// A number for each x, y and weight of a block's points on one level.
class Points {
 public:
  explicit Points(std::int64_t per_query)
      : per_query_(per_query), room_(kQueries * per_query), memory_(3 * room_ * 8) {}

  double* x() const { return memory_.get<double>(); }
  double* y() const { return x() + room_; }
  double* weight() const { return y() + room_; }

  void read(const Operand* from, const Queries& queries, int level) const {
    visit(from, queries, level, [](const Operand& a, double* own, char* p, const Block& block) {
      gather_for(a.dtype, DType::float64)(reinterpret_cast<char*>(own), p, block);
    });
  }

  void write(const Operand* to, const Queries& queries, int level) const {
    visit(to, queries, level, [](const Operand& a, double* own, char* p, const Block& block) {
      scatter_for(a.dtype, DType::float64)(p, reinterpret_cast<char*>(own), block);
    });
  }

 private:
  template <class F>
  void visit(const Operand* operands, const Queries& queries, int level, F f) const {
    for (int k = 0; k < 3; ++k) {
      const Operand& a = operands[k < 2 ? kLocations : kWeights];
      if (a.data == nullptr) continue;
      f(a, x() + k * room_, queries.in(a) + level * a.stride[3] + (k == 1 ? a.stride[5] : 0),
        {queries.count, per_query_, a.stride[1], a.stride[4], false});
    }
  }

  std::int64_t per_query_;
  std::int64_t room_;
  Scratch memory_;
};

template <class V>
class Sampler {
  using T = typename V::Element;

 public:
  Sampler(const Plan& plan, const DeformableKernel& job)
      : plan_(plan),
        job_(job),
        queries_(plan.shape[1]),
        heads_(plan.shape[2]),
        channels_(plan.shape[3]),
        pitch_(round_up(channels_, V::kWidth)) {}

  void run() const {
    const std::int64_t all_heads = plan_.shape[0] * heads_;
    const std::int64_t work = plan_.count(0, 4) * job_.levels * job_.points;
    if (job_.direction == DeformableKernel::backward) {
      return parallel(plan_, all_heads * job_.levels, work,
                      [&](std::int64_t first, std::int64_t last) { pull(first, last); });
    }
    parallel(
        plan_, all_heads * ceil_div(queries_, kQueries), work,
        [&](std::int64_t first, std::int64_t last) { sample(first, last); }, Sharing::once);
  }

 private:
  struct Tap {
    const T* row;
    T weight;
  };

  Scratch rows(std::int64_t count, std::int64_t size = sizeof(T)) const {
    return Scratch(count * pitch_ * size, Scratch::uninitialised);
  }

  // Reads `range` of the second axis of a value or a grad.
  void pack(T* to, const Operand& x, const Queries& range) const {
    const Gather gather = gather_for(x.dtype, plan_.compute);
    const char* from = range.in(x);
    for (std::int64_t i = 0; i < range.count; ++i, to += pitch_, from += x.stride[1]) {
      prefetch_run(from, 8 * x.stride[1], channels_ * size_of(x.dtype));
      gather(reinterpret_cast<char*>(to), from, {1, channels_, 0, x.stride[3], false});
      std::fill(to + channels_, to + pitch_, T(0));
    }
  }

  template <class U>
  void unpack(const Operand& y, const U* from, const Queries& range) const {
    const Scatter scatter = scatter_for(y.dtype, dtype_of<U>());
    char* to = range.in(y);
    for (std::int64_t i = 0; i < range.count; ++i, to += y.stride[1], from += pitch_)
      scatter(to, reinterpret_cast<const char*>(from), {1, channels_, 0, y.stride[3], false});
  }

  Queries block_at(std::int64_t head, std::int64_t first) const {
    return {head / heads_, head % heads_, first, std::min(kQueries, queries_ - first)};
  }

  template <int N>
  static EAVES_FN void add_vectors(T* out, const Tap* taps, std::int64_t count, std::int64_t at) {
    V sums[N];
    math::unrolled<N>([&](auto k) EAVES_INLINE { sums[k] = V(0); });
    for (std::int64_t i = 0; i < count; ++i) {
      const V weight = taps[i].weight;
      math::unrolled<N>([&](auto k) EAVES_INLINE {
        sums[k] = mul_add(load<V>(taps[i].row + at + k * V::kWidth), weight, sums[k]);
      });
    }
    math::unrolled<N>([&](auto k) EAVES_INLINE {
      T* to = out + at + k * V::kWidth;
      store(to, load<V>(to) + sums[k]);
    });
  }

  void add_taps(T* out, const Tap* taps, std::int64_t count) const {
    std::int64_t at = 0;
    for (; at + 4 * V::kWidth <= pitch_; at += 4 * V::kWidth) add_vectors<4>(out, taps, count, at);
    for (; at < pitch_; at += V::kWidth) add_vectors<1>(out, taps, count, at);
  }

  // The forward, or the JVP, which also taps a table of tangents.
  void sample(std::int64_t first, std::int64_t last) const {
    const int tables = job_.direction == DeformableKernel::jvp ? 2 : 1;
    const std::int64_t table_size = (job_.pixels + 1) * pitch_;
    const std::int64_t per_query = 4 * tables * job_.points;
    const std::int64_t blocks = ceil_div(queries_, kQueries);
    const Scratch values = rows(tables * (job_.pixels + 1));
    const Scratch sums = rows(kQueries);
    const Points at(job_.points);
    const Points moves(job_.points);
    std::vector<Tap> taps(kQueries * per_query);
    for (std::int64_t task = first; task < last; ++task) {
      const Queries queries = block_at(task / blocks, task % blocks * kQueries);
      for (int k = 0; k < tables && (task == first || queries.first == 0); ++k) {
        T* table = values.get<T>() + k * table_size;
        std::fill_n(table, pitch_, T(0));
        pack(table + pitch_, plan_.in[k * kTangents],
             {queries.batch, queries.head, 0, job_.pixels});
      }
      std::fill_n(sums.get<T>(), queries.count * pitch_, T(0));
      for (int l = 0; l < job_.levels; ++l) {
        const Level level = job_.level[l];
        at.read(plan_.in, queries, l);
        if (tables == 2) moves.read(plan_.in + kTangents, queries, l);
        Tap* tap = taps.data();
        for (std::int64_t i = 0; i < queries.count * job_.points; ++i) {
          const Corners<T> corners(level, at.x()[i], at.y()[i]);
          const auto weight = static_cast<T>(at.weight()[i]);
          for (int c = 0; c < 4; ++c) {
            const std::int64_t pixel = corners.pixel[c];
            const T* row = values.get<T>() + ((level.start + pixel + 1) & ~(pixel >> 63)) * pitch_;
            if (tables == 1) {
              *tap++ = {row, weight * corners.share[c]};
              continue;
            }
            const double slope =
                corners.along_x[c] * moves.x()[i] + corners.along_y[c] * moves.y()[i];
            *tap++ = {row, static_cast<T>(weight * slope + moves.weight()[i] * corners.share[c])};
            *tap++ = {row + table_size, weight * corners.share[c]};
          }
        }
        for (std::int64_t q = 0; q < queries.count; ++q)
          add_taps(sums.get<T>() + q * pitch_, taps.data() + q * per_query, per_query);
      }
      unpack(plan_.out[0], sums.get<T>(), queries);
    }
  }

  static EAVES_FN T total(V x) {
    if constexpr (V::kWidth == 1) {
      return x.raw;
    } else {
      return x.fold([](V a, V b) EAVES_INLINE { return a + b; }).first();
    }
  }

  // The gradients of point `i`'s location and weight.
  EAVES_FN void pull_point(const Points& found, std::int64_t i, const Corners<T>& corners,
                           double weight, const T* table, const T* grad) const {
    V dots[4] = {0, 0, 0, 0};
    for (std::int64_t at = 0; at < pitch_; at += V::kWidth) {
      const V g = load<V>(grad + at);
      math::unrolled<4>([&](auto c) EAVES_INLINE {
        dots[c] = mul_add(load<V>(table + corners.pixel[c] * pitch_ + at), g, dots[c]);
      });
    }
    const auto mixed = [&](const T(&by)[4]) EAVES_INLINE {
      return total(dots[0] * by[0] + dots[1] * by[1] + dots[2] * by[2] + dots[3] * by[3]);
    };
    found.x()[i] = weight * mixed(corners.along_x);
    found.y()[i] = weight * mixed(corners.along_y);
    found.weight()[i] = mixed(corners.share);
  }

  EAVES_FN void add_scaled(double* __restrict to, const double* __restrict x, double by) const {
    for (std::int64_t i = 0; i < pitch_; i += V::kWidth) {
      for (int k = 0; k < V::kWidth; ++k) to[i + k] += by * x[i + k];
    }
  }

  // A task has one level of one head, and adds to its pixels in the queries' order, in float64.
  void pull(std::int64_t first, std::int64_t last) const {
    const bool wants_values = plan_.out[kValue].data != nullptr;
    const bool wants_points =
        plan_.out[kLocations].data != nullptr || plan_.out[kWeights].data != nullptr;
    std::int64_t most = 0;
    for (int l = 0; l < job_.levels; ++l)
      most = std::max(most, job_.level[l].height * job_.level[l].width);
    const Scratch values = rows(wants_points ? most + 1 : 1);
    const Scratch totals = rows(wants_values ? most + 1 : 1, 8);
    const Scratch grads = rows(kQueries);
    const Scratch wide = rows(1, 8);
    const Points at(job_.points);
    const Points found(job_.points);
    T* const table = values.get<T>() + pitch_;
    double* const sums = totals.get<double>() + pitch_;
    std::fill_n(values.get<T>(), pitch_, T(0));
    for (std::int64_t task = first; task < last; ++task) {
      const std::int64_t head = task / job_.levels;
      const auto l = static_cast<int>(task % job_.levels);
      const Level level = job_.level[l];
      const Queries pixels = {head / heads_, head % heads_, level.start,
                              level.height * level.width};
      if (wants_points) pack(table, plan_.in[kValue], pixels);
      if (wants_values) std::fill_n(totals.get<double>(), (pixels.count + 1) * pitch_, 0.0);
      for (std::int64_t done = 0; done < queries_; done += kQueries) {
        const Queries queries = block_at(head, done);
        pack(grads.get<T>(), plan_.in[kGrad], queries);
        at.read(plan_.in, queries, l);
        for (std::int64_t q = 0, i = 0; q < queries.count; ++q) {
          const T* grad = grads.get<T>() + q * pitch_;
          std::copy_n(grad, pitch_, wide.get<double>());
          for (std::int64_t p = 0; p < job_.points; ++p, ++i) {
            const Corners<T> corners(level, at.x()[i], at.y()[i]);
            if (wants_points) pull_point(found, i, corners, at.weight()[i], table, grad);
            for (int c = 0; wants_values && c < 4; ++c) {
              add_scaled(sums + corners.pixel[c] * pitch_, wide.get<double>(),
                         at.weight()[i] * corners.share[c]);
            }
          }
        }
        found.write(plan_.out, queries, l);
      }
      if (wants_values) unpack(plan_.out[kValue], sums, pixels);
    }
  }

  const Plan& plan_;
  const DeformableKernel& job_;
  std::int64_t queries_;
  std::int64_t heads_;
  std::int64_t channels_;
  std::int64_t pitch_;
};

void deformable(const Plan& plan, const DeformableKernel& job) {
  plan.compute == DType::float32 ? Sampler<FineLanes>(plan, job).run()
                                 : Sampler<Real>(plan, job).run();
}

const Register<DeformableKernel, deformable> registered;

}  // namespace
}  // namespace eaves::cpu
