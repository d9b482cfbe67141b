// Rounding, and the divisions that round.
#include <cmath>

#include "eaves/ops/math.h"
#include "math/special.h"
#include "ops/operator.h"

namespace eaves {
namespace {

struct Round {
  static constexpr bool kIntegers = true;
  static constexpr bool kListed = true;
  enum Mode { nearest, down, up, inward } mode;

  EAVES_FN auto operator()(auto x) const {
    if (mode == nearest) return round(x);
    if (mode == down) return floor(x);
    return mode == up ? ceil(x) : trunc(x);
  }
};

// In float64, where scaling moves no float32 across a tie.
struct RoundDecimals {
  double scale;
  bool divides;

  EAVES_FN auto operator()(auto x) const {
    const auto whole = round(divides ? x / scale : x * scale);
    return select(abs(whole) < math::kInfinity, divides ? whole * scale : whole / scale, round(x));
  }
};

struct Frac : Listed {
  EAVES_FN auto operator()(auto x) const { return x - trunc(x); }
};

struct Div : Listed {
  EAVES_FN auto operator()(auto x, auto y) const { return x / y; }
};

struct DivNoNan {
  EAVES_FN auto operator()(auto x, auto y) const { return select(y == 0, 0, x / y); }
};

template <class N>
struct Divided {
  N quotient;
  N rest;
};

// The quotient is rounded down if `floors`, and otherwise toward zero.
template <class N>
EAVES_FN Divided<N> divide(N x, N y, bool floors) {
  const N rest = fmod(x, y);
  N quotient;
  if constexpr (math::Whole<N>) {
    quotient = y == 0 || y == -1 ? -x : x / y;  // The lowest integer over -1 would trap.
  } else {
    const N plain = x / y;
    quotient =
        floors ? select(y == 0, plain, copysign(round((x - rest) / y), plain)) : trunc(plain);
  }
  if (!floors) return {quotient, rest};
  const auto differs = (rest < 0 && y > 0) || (rest > 0 && y < 0);
  return {select(differs, quotient - 1, quotient), select(differs, rest + y, rest)};
}

struct Quotient {
  static constexpr bool kIntegers = true;
  bool floors;

  template <class A, class B>
  EAVES_FN math::Outer<A, B> operator()(A x, B y) const {
    const auto quotient = divide(constant(x), constant(y), floors).quotient;
    if constexpr (math::AnyDual<A, B>) {
      return {quotient, 0};
    } else {
      return quotient;
    }
  }
};

struct Rest {
  static constexpr bool kIntegers = true;
  bool floors;

  template <class A, class B>
  EAVES_FN math::Outer<A, B> operator()(A x, B y) const {
    const auto [quotient, rest] = divide(constant(x), constant(y), floors);
    if constexpr (math::AnyDual<A, B>) {
      return chain(rest, x, 1, y, -quotient);
    } else {
      return rest;
    }
  }
};

struct IsZero {
  static constexpr bool kIntegers = true;
  static constexpr bool kDifferentiable = false;
  template <class V>
  EAVES_FN V operator()(V x) const {
    return select(x == 0, V(1), V(0));
  }
};

bool has_zero(const Tensor& x, Site site) {
  if (x.is_number()) return number(x) == 0;
  if (!Launch::computes()) return false;
  const Aside aside;
  const MapOptions count = {.dtype = DType::int64, .sum_to = Dims{}};
  return read_integer(map(IsZero{}, {{x, "other"}}, count, site), site) != 0;
}

template <class F>
Tensor divide_whole(F f, const Tensor& x, const Tensor& other, Site site = EAVES_CALLER) {
  require_defined(x, "x", site);
  require_defined(other, "other", site);
  const DType dtype = result_type(x, other);
  if (is_storage(x.dtype())) fail_storage(x.dtype(), "x", site);
  if (is_storage(other.dtype())) fail_storage(other.dtype(), "other", site);
  require_dtype(x, dtype != DType::boolean, "x", "a numeric dtype", site);
  require(is_floating(dtype) || x.numel() == 0 || !has_zero(other, site), "other",
          "no zero, for integers", "one", site);
  return map(f, {x, other}, {}, site);
}

}  // namespace

Tensor floor(const Tensor& x) { return map(Round{Round::down}, {x}); }
EAVES_OP(floor);

Tensor ceil(const Tensor& x) { return map(Round{Round::up}, {x}); }
EAVES_OP(ceil);

Tensor trunc(const Tensor& x) { return map(Round{Round::inward}, {x}); }
EAVES_OP(trunc);

Tensor round(const Tensor& x, const RoundOptions& options) {
  const std::int64_t decimals = options.decimals;
  if (decimals == 0) return map(Round{Round::nearest}, {x});
  require_floating(x, "x");
  require(decimals >= -308 && decimals <= 308, "decimals", "-308 to 308", decimals);
  return map(RoundDecimals{std::pow(10.0, std::abs(decimals)), decimals < 0}, {x},
             {.compute = DType::float64});
}
EAVES_OP(round);

Tensor frac(const Tensor& x) {
  require_floating(x, "x");
  return map(Frac{}, {x});
}
EAVES_OP(frac);

namespace extended {
Tensor div(const Tensor& x, const Tensor& other, const DivOptions& options) {
  if (!options.rounding_mode) return map(Div{}, {x, other});
  const std::string& mode = *options.rounding_mode;
  require(mode == "floor" || mode == "trunc", "rounding_mode", "floor or trunc", mode);
  return divide_whole(Quotient{mode == "floor"}, x, other);
}
EAVES_OP(div);
}  // namespace extended

Tensor div(const Tensor& x, const Tensor& other) { return extended::div(x, other); }

Tensor div_no_nan(const Tensor& x, const Tensor& other) { return map(DivNoNan{}, {x, other}); }
EAVES_OP(div_no_nan);

Tensor fmod(const Tensor& x, const Tensor& other) { return divide_whole(Rest{false}, x, other); }
EAVES_OP(fmod);

Tensor remainder(const Tensor& x, const Tensor& other) {
  return divide_whole(Rest{true}, x, other);
}
EAVES_OP(remainder);

}  // namespace eaves
