#include "eaves/ops/random.h"

#include <cmath>
#include <numbers>

#include "ops/operator.h"
#include "ops/random/stream.h"
#include "skeleton/random.h"

namespace eaves {
namespace {

struct IsImprobable {
  static constexpr bool kDifferentiable = false;
  template <class V>
  EAVES_FN V operator()(V p) const {
    return select(p >= 0 && p <= 1, V(0), V(1));
  }
};

// The values of a floating dtype.
class Grid {
 public:
  explicit Grid(DType dtype) {
    if (dtype == DType::float16) digits_ = 11, top_ = 15;
    if (dtype == DType::bfloat16) digits_ = 8;
    if (dtype == DType::float64) digits_ = 53, top_ = 1023;
  }

  int digits() const { return digits_; }
  double largest() const { return std::ldexp(2 - std::ldexp(1.0, 1 - digits_), top_); }
  double smallest() const { return std::ldexp(1.0, 2 - top_ - digits_); }

  /// Keeps the job's results from `low` to `high` after rounding, if any value lies there.
  void bound(RandomKernel& job, double low, double high) const {
    job.lowest = rounded_up(low);
    job.highest = -rounded_up(-high);
    if (job.lowest > job.highest) job.lowest = job.highest = low;
  }

 private:
  double rounded_up(double x) const {
    x = std::clamp(x, -largest(), largest());
    const double step = std::ldexp(1.0, std::max(std::ilogb(x), 1 - top_) + 1 - digits_);
    return std::ceil(x / step) * step;
  }

  int digits_ = 24;
  int top_ = 127;  // The largest exponent.
};

// The result, without data.
Tensor form_of(const Tensor& x, const RandomOptions& options, Site site = EAVES_CALLER) {
  require_array(x, "x", site);
  const DType dtype = options.dtype.value_or(x.dtype());
  if (is_storage(dtype)) fail_storage(dtype, options.dtype ? "dtype" : "x", site);
  return {nullptr, dtype, x.shape(), x.strides(), x.device()};
}

Tensor floating_form_of(const Tensor& x, const RandomOptions& options, Site site = EAVES_CALLER) {
  Tensor like = form_of(x, options, site);
  require_floating(like, options.dtype ? "dtype" : "x", site);
  return like;
}

void require_held(double value, DType dtype, std::string_view argument, Site site = EAVES_CALLER) {
  if (std::abs(value) <= Grid(dtype).largest()) return;
  fail(Error::Kind::value, site, argument, "a finite number that " + text(dtype) + " holds",
       text(value));
}

Tensor sampled(const Tensor& like, const RandomKernel& job, const RandomOptions& options,
               Site site = EAVES_CALLER) {
  return draw(like, seeded(job, options, site), compute_type(like.dtype()), {}, site);
}

// No more bits than the dtype keeps, so that nothing rounds up to 1.
RandomKernel unit_job(DType dtype) {
  const int bits = Grid(dtype).digits();
  return {.kind = RandomKernel::unit, .bits = bits, .scale = std::ldexp(1.0, -bits)};
}

double lower_tail(double z) { return 0.5 * std::erfc(-z / std::numbers::sqrt2); }

// The lowest and highest of the integers in a row that `dtype` holds.
std::pair<std::int64_t, std::int64_t> integers_of(DType dtype) {
  if (dtype == DType::boolean) return {0, 1};
  if (is_floating(dtype)) {
    const std::int64_t most = std::int64_t{1} << Grid(dtype).digits();
    return {-most, most};
  }
  const bool is_signed = dtype >= DType::int8;
  const std::int64_t most = INT64_MAX >> std::max(64 - 8 * size_of(dtype) - (is_signed ? 0 : 1), 0);
  return {is_signed ? -most - 1 : 0, most};
}

void require_probabilities(const Tensor& p, const char* argument, Site site = EAVES_CALLER) {
  const Aside aside;
  const Tensor distinct = compact(p);
  const Tensor count = map(IsImprobable{}, {{distinct, argument}},
                           {.dtype = compute_type(p.dtype()), .sum_to = Dims()}, site);
  require(!first_outside(converted(count, DType::boolean), 0, 0, argument, site), argument,
          "probabilities from 0 to 1", "another value", site);
}

}  // namespace

Tensor rand_like(const Tensor& x, const RandomOptions& options) {
  const Tensor like = floating_form_of(x, options);
  return sampled(like, unit_job(like.dtype()), options);
}
EAVES_OP(rand_like);

Tensor randn_like(const Tensor& x, const RandomOptions& options) {
  return sampled(floating_form_of(x, options), {RandomKernel::normal}, options);
}
EAVES_OP(randn_like);

Tensor uniform_like(const Tensor& x, double low, double high, const RandomOptions& options) {
  const Tensor like = floating_form_of(x, options);
  require_held(low, like.dtype(), "low");
  require_held(high, like.dtype(), "high");
  require(high >= low, "high", "at least low", high);
  require_held(high - low, compute_type(like.dtype()), "high - low");
  if (low == 0 && high == 1) return sampled(like, unit_job(like.dtype()), options);
  RandomKernel job = {.kind = RandomKernel::uniform, .scale = high - low, .shift = low};
  Grid(like.dtype()).bound(job, low, std::nextafter(high, -math::kInfinity));
  return sampled(like, job, options);
}
EAVES_OP(uniform_like);

Tensor normal_like(const Tensor& x, double mean, double std, const RandomOptions& options) {
  const Tensor like = floating_form_of(x, options);
  require_held(mean, like.dtype(), "mean");
  require_held(std, like.dtype(), "std");
  require(std >= 0, "std", "zero or more", std);
  return sampled(like, {.kind = RandomKernel::normal, .scale = std, .shift = mean}, options);
}
EAVES_OP(normal_like);

Tensor trunc_normal_like(const Tensor& x, double mean, double std, double a, double b,
                         const RandomOptions& options) {
  const Tensor like = floating_form_of(x, options);
  require_held(mean, like.dtype(), "mean");
  require_held(std, like.dtype(), "std");
  require(std > 0, "std", "a positive number", std);
  require(a < b, "b", "more than a", b);
  const double from = (a - mean) / std;
  const double to = (b - mean) / std;
  RandomKernel job = {.kind = RandomKernel::truncated, .scale = std, .shift = mean};
  job.below = lower_tail(from);
  job.above = lower_tail(-to);
  job.mass = from > 0 ? lower_tail(-from) - job.above : lower_tail(to) - job.below;
  require(job.mass > 1e-280, "a and b", "a range with a probability above 1e-280", job.mass);
  Grid(like.dtype()).bound(job, a, b);
  // float32 would have too few quantiles in a narrow range, and none in a far tail.
  const DType compute = job.mass < 0x1p-6 ? DType::float64 : compute_type(like.dtype());
  return draw(like, seeded(job, options), compute);
}
EAVES_OP(trunc_normal_like);

Tensor exponential_like(const Tensor& x, double lambd, const RandomOptions& options) {
  const Tensor like = floating_form_of(x, options);
  require(lambd > 0, "lambd", "a positive number", lambd);
  const double lowest = Grid(like.dtype()).smallest();
  return sampled(like, {.kind = RandomKernel::exponential, .scale = 1 / lambd, .lowest = lowest},
                 options);
}
EAVES_OP(exponential_like);

Tensor randint_like(const Tensor& x, std::int64_t low, std::int64_t high,
                    const RandomOptions& options) {
  const Tensor like = form_of(x, options);
  require(high > low, "high", "more than low", high);
  const auto [lowest, highest] = integers_of(like.dtype());
  require(low >= lowest, "low", "at least " + text(lowest) + " for " + text(like.dtype()), low);
  require(high - 1 <= highest, "high",
          "at most one more than " + text(highest) + " for " + text(like.dtype()), high);
  const std::uint64_t range = static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low);
  const RandomKernel job = {.kind = RandomKernel::integer, .first = low, .range = range};
  return draw(like, seeded(job, options), DType::int64);
}
EAVES_OP(randint_like);

Tensor bernoulli(const Tensor& x, const Tensor& p, const RandomOptions& options) {
  const Tensor like = form_of(x, options);
  const RandomKernel job = seeded({RandomKernel::bernoulli}, options);
  const Tensor chance = detach(value_or(p, x));
  const char* const argument = p.defined() ? "p" : "x";
  if (chance.is_number()) {
    require_probability(number(chance));
  } else {
    require_floating(chance, argument);
    require_broadcasts(chance, x.shape(), argument);
    require_probabilities(chance, argument);
  }
  return draw(like, job, DType::float32, chance);
}
EAVES_OP(bernoulli);

}  // namespace eaves
