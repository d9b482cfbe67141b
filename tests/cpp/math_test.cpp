// Holds the generic math to its stated error bounds, against the C library in float64.
// EAVES_MATH_STEP=1 tries every float32.
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "eaves/platform.h"
#include "math/single.h"
#include "math/special.h"
#include "math_functions.h"

namespace {

using eaves::math::dual;
using Real = eaves::math::Single<double>;
using Float = eaves::math::Single<float>;
using Limits = std::numeric_limits<float>;

struct Function {
  double (*exact)(double);
  double ulps;
};

const std::map<std::string, Function>& functions() {
  static const std::map<std::string, Function> all = {
      {"exp", {[](double x) { return std::exp(x); }, 1.5}},
      {"expm1", {[](double x) { return std::expm1(x); }, 2.5}},
      {"log", {[](double x) { return std::log(x); }, 1.5}},
      {"log1p", {[](double x) { return std::log1p(x); }, 2}},
      {"sin", {[](double x) { return std::sin(x); }, 2}},
      {"cos", {[](double x) { return std::cos(x); }, 2}},
      {"tanh", {[](double x) { return std::tanh(x); }, 3}},
      {"erf", {[](double x) { return std::erf(x); }, 2}},
      {"sigmoid", {[](double x) { return 1 / (1 + std::exp(-x)); }, 3}},
      {"softplus",
       {[](double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }, 3}},
      {"normal_pdf", {[](double x) { return 0.3989422804014327 * std::exp(-x * x / 2); }, 3}},
      {"normal_cdf", {[](double x) { return std::erfc(-x / std::sqrt(2.0)) / 2; }, 8}},
      {"asin", {[](double x) { return std::asin(x); }, 3}},
      {"acos", {[](double x) { return std::acos(x); }, 2}},
      {"atan", {[](double x) { return std::atan(x); }, 2}},
      {"tan", {[](double x) { return std::tan(x); }, 4}},
      {"sinh", {[](double x) { return std::sinh(x); }, 2.5}},
      {"cosh", {[](double x) { return std::cosh(x); }, 2}},
      {"asinh", {[](double x) { return std::asinh(x); }, 3}},
      {"erfc", {[](double x) { return std::erfc(x); }, 8}},
      {"log2", {[](double x) { return std::log2(x); }, 2}},
      {"log10", {[](double x) { return std::log10(x); }, 3}},
      {"sqrt", {[](double x) { return std::sqrt(x); }, 0.5}},
      {"rsqrt", {[](double x) { return 1 / std::sqrt(x); }, 1.5}}};
  return all;
}

// As a share of the value.
constexpr double kCoarseError = 0x1p-15;

// The largest power of two that is at most x, a positive normal number.
double power_below(double x) {
  return std::bit_cast<double>(std::bit_cast<std::uint64_t>(x) & 0x7FFULL << 52);
}

double ulp_error(float got, double exact) {
  const auto rounded = static_cast<float>(exact);
  if (std::isnan(exact) || std::isnan(got))
    return std::isnan(exact) == std::isnan(got) ? 0 : HUGE_VAL;
  if (std::signbit(got) != std::signbit(exact)) return HUGE_VAL;
  if (got == rounded && std::isinf(got)) return 0;
  const double value = std::isinf(got) ? std::copysign(0x1p128, got) : got;
  const double power = power_below(std::clamp(std::abs(exact), 0x1p-126, 0x1p127));
  return std::abs(value - std::clamp(exact, -0x1p129, 0x1p129)) / power * 0x1p23;
}

std::vector<float> on_lanes(const std::string& name, Precision precision,
                            const std::vector<float>& x, const std::vector<float>& y) {
  static const auto function = [] {
    const std::string path = EAVES_TEST_FOLDER "/libmath_" + std::string(eaves::platform()) + ".so";
    return reinterpret_cast<decltype(&evaluate)>(dlsym(dlopen(path.c_str(), RTLD_NOW), "evaluate"));
  }();
  std::vector<float> out(x.size());
  function(name.c_str(), precision, x.data(), y.data(), out.data(), x.size());
  return out;
}

struct Worst {
  double ulps = 0;
  double share = 0;  // Of the value, or of the smallest normal number.
  float x = 0;
  float y = 0;

  void add(float got, double exact, float at_x, float at_y = 0) {
    const double error = ulp_error(got, exact);
    const double size = std::clamp(std::abs(exact), 0x1p-126, 0x1p128);
    if (error > 0)
      share =
          std::max(share, std::isnan(size) ? error : error * 0x1p-23 * power_below(size) / size);
    if (error > ulps) *this = {error, share, at_x, at_y};
  }
};

std::vector<float> special_values() {
  return {0.0F,
          -0.0F,
          1,
          -1,
          2,
          -2,
          3,
          -3,
          0.5F,
          -0.5F,
          Limits::infinity(),
          -Limits::infinity(),
          Limits::quiet_NaN(),
          Limits::max(),
          Limits::lowest(),
          Limits::denorm_min()};
}

// Calls f with batches of floats: the special values, then bit patterns at even steps.
template <class F>
void for_floats(std::uint64_t step, F f) {
  f(special_values());
  std::vector<float> batch(1 << 14);
  for (std::uint64_t bits = 0; bits < 1ULL << 32;) {
    for (float& x : batch) x = std::bit_cast<float>(static_cast<std::uint32_t>(bits += step));
    f(batch);
  }
}

class Unary : public testing::TestWithParam<const char*> {};

TEST_P(Unary, LanesKeepTheirBounds) {
  const Function function = functions().at(GetParam());
  const char* step = std::getenv("EAVES_MATH_STEP");
  Worst fine;
  Worst coarse;
  for_floats(step != nullptr ? std::stoull(step) : 4099, [&](const std::vector<float>& x) {
    const std::vector<float> a = on_lanes(GetParam(), Precision::fine, x, x);
    const std::vector<float> b = on_lanes(GetParam(), Precision::coarse, x, x);
    for (std::size_t i = 0; i < x.size(); ++i) {
      const double exact = function.exact(x[i]);
      fine.add(a[i], exact, x[i]);
      coarse.add(b[i], exact, x[i]);
    }
  });
  std::printf("%s: %.2f ULP, coarse %.0f\n", GetParam(), fine.ulps, coarse.ulps);
  EXPECT_LE(fine.ulps, function.ulps) << "at " << fine.x;
  EXPECT_LE(coarse.share, kCoarseError) << "at " << coarse.x;
}

template <class V>
V call(const std::string& name, V x) {
#define EAVES_CASE(f) \
  if (name == #f) return f(x);
  EAVES_UNARY_FUNCTIONS(EAVES_CASE)
#undef EAVES_CASE
  throw std::invalid_argument(name);
}

TEST_P(Unary, ScalarsKeepTheSameBounds) {
  const std::string name = GetParam();
  const Function function = functions().at(name);
  Worst worst;
  for_floats(65537, [&](const std::vector<float>& xs) {
    for (const float x : xs) worst.add(call(name, Float(x)).raw, function.exact(x), x);
  });
  EXPECT_LE(worst.ulps, function.ulps) << "at " << worst.x;
}

TEST_P(Unary, DualsGiveFirstAndSecondDerivatives) {
  const auto f = functions().at(GetParam()).exact;
  constexpr double kStep = 1e-4;
  for (const double x : {-2.5, -0.4, 0.3, 1.0, 3.7}) {
    if (std::isnan(f(x - kStep) + f(x + kStep))) continue;
    const auto y = call(GetParam(), dual(dual(Real(x), Real(1)), dual(Real(1), Real(0))));
    EXPECT_NEAR(y.value.value.raw, f(x), 1e-14);
    EXPECT_NEAR(y.tangent.value.raw, (f(x + kStep) - f(x - kStep)) / (2 * kStep), 1e-6);
    EXPECT_NEAR(y.tangent.tangent.raw, (f(x + kStep) - 2 * f(x) + f(x - kStep)) / (kStep * kStep),
                1e-5);
  }
}

#define EAVES_NAME(f) #f,
constexpr const char* kNames[] = {EAVES_UNARY_FUNCTIONS(EAVES_NAME)};
INSTANTIATE_TEST_SUITE_P(Math, Unary, testing::ValuesIn(kNames),
                         [](const auto& test) { return std::string(test.param); });

TEST(Fmod, LanesAreExact) {
  std::vector<float> x;
  std::vector<float> y;
  for (const float a : special_values()) {
    for (const float b : special_values()) x.push_back(a), y.push_back(b);
  }
  // Any two numbers, and near multiples, whose rounded quotient is one too many.
  std::mt19937 random(1);
  const auto any = [&] { return std::bit_cast<float>(static_cast<std::uint32_t>(random())); };
  while (x.size() < 1 << 18) {
    y.push_back(any());
    const float multiple = y.back() * static_cast<float>(random() >> random() % 32);
    x.push_back(x.size() % 2 == 0 ? any() : std::nextafter(multiple, any()));
  }
  const std::vector<float> got = on_lanes("fmod", Precision::fine, x, y);
  for (std::size_t i = 0; i < x.size(); ++i) {
    ASSERT_EQ(ulp_error(got[i], std::fmod(x[i], y[i])), 0) << x[i] << " % " << y[i];
  }
}

TEST(Pow, LanesKeepTheirBounds) {
  std::vector<float> x;
  std::vector<float> y;
  for (const float a : special_values()) {
    for (const float b : special_values()) x.push_back(a), y.push_back(b);
  }
  // Exponents that spread the results over the whole range; half of the bases are near 1.
  std::mt19937 random(1);
  std::uniform_real_distribution<double> uniform(-1, 1);
  while (x.size() < 1 << 21) {
    const float near_one =
        static_cast<float>(1 + std::ldexp(uniform(random), -static_cast<int>(random() % 20)));
    const float base =
        x.size() % 2 == 0 ? near_one : std::bit_cast<float>(static_cast<std::uint32_t>(random()));
    const auto exponent = static_cast<float>(155 * uniform(random) / std::log2(std::abs(base)));
    x.push_back(base);
    y.push_back(x.size() % 3 == 0 ? std::round(exponent) : exponent);
  }
  for (const Precision precision : {Precision::fine, Precision::coarse}) {
    const std::vector<float> got = on_lanes("pow", precision, x, y);
    Worst worst;
    for (std::size_t i = 0; i < x.size(); ++i)
      worst.add(got[i], std::pow<double>(x[i], y[i]), x[i], y[i]);
    EXPECT_LE(precision == Precision::fine ? worst.ulps / 2 : worst.share / kCoarseError, 1)
        << worst.x << " ^ " << worst.y;
  }
}

}  // namespace
