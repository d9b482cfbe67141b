#include "core/check.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/promotion.h"

namespace eaves {

std::string text(const Dims& dims) {
  std::string out = "[";
  for (int i = 0; i < dims.size(); ++i) out += (i > 0 ? ", " : "") + std::to_string(dims[i]);
  return out + "]";
}

std::string text(Device device) {
  return device.kind == Device::cpu ? "cpu" : "cuda:" + std::to_string(device.index);
}

std::string text(DType dtype) { return std::string(name(dtype)); }

std::string text(double number) {
  char digits[32];
  return {digits, std::to_chars(digits, std::end(digits), number).ptr};
}

void fail(Error::Kind kind, Site site, std::string_view argument, std::string_view expected,
          std::string_view got) {
  throw Error(kind, text(site) + ": " + text(argument) + ": expected " + text(expected) + ", got " +
                        text(got));
}

void Dims::throw_too_many() {
  throw Error(Error::Kind::unsupported, "a tensor has at most " + text(kMaxRank) + " axes");
}

void require_defined(const Tensor& x, std::string_view argument, Site site) {
  if (!x.defined()) fail(Error::Kind::type, site, argument, "a tensor", "none");
}

void require_dtype(const Tensor& x, bool ok, std::string_view argument, std::string_view expected,
                   Site site) {
  require_defined(x, argument, site);
  if (!ok) fail(Error::Kind::type, site, argument, expected, name(x.dtype()));
}

void require_floating(const Tensor& x, std::string_view argument, Site site) {
  require_dtype(x, is_floating(x.dtype()), argument,
                is_float8(x.dtype()) ? "a floating dtype of 16 bits or more" : "a floating dtype",
                site);
}

void require_floating(DType dtype, Site site) {
  if (!is_floating(dtype)) fail(Error::Kind::type, site, "dtype", "a floating dtype", name(dtype));
}

void fail_storage(DType dtype, std::string_view argument, Site site) {
  fail(Error::Kind::type, site, argument,
       is_complex(dtype) ? "a real dtype" : "a dtype other than float8, which only stores values",
       name(dtype));
}

void require_array(const Tensor& x, std::string_view argument, Site site) {
  require_defined(x, argument, site);
  if (x.is_number()) fail(Error::Kind::type, site, argument, "a tensor", "a number");
}

void require_integers(const Tensor& x, std::string_view argument, Site site) {
  require_array(x, argument, site);
  require_dtype(x, kind_of(x.dtype()) == 1, argument, "an integer dtype", site);
}

void require_fits(const Tensor& value, DType dtype, std::string_view argument, Site site) {
  if (!value.is_number() || kind_of(dtype) != 1) return;
  const double range = std::ldexp(1.0, 8 * size_of(dtype));
  const double lowest = dtype >= DType::int8 ? -range / 2 : 0;
  const bool exact = dtype == DType::int64 && value.dtype() == DType::int64;
  require(exact || (number(value) >= lowest && number(value) < lowest + range), argument,
          "a value that " + text(dtype) + " holds", number(value), site);
}

std::int64_t checked_product(std::int64_t a, std::int64_t b, std::string_view argument, Site site) {
  const double product = static_cast<double>(a) * static_cast<double>(b);
  require(std::abs(product) < 0x1p59, argument, "a result of fewer than 2^59 elements", product,
          site);
  return a * b;
}

void require_shape(const Tensor& x, const Dims& shape, std::string_view argument,
                   std::string_view source, Site site) {
  require_defined(x, argument, site);
  if (x.shape() == shape) return;
  fail(Error::Kind::value, site, argument, "shape " + text(shape) + " (" + text(source) + ")",
       text(x.shape()));
}

int axis(std::int64_t dim, int rank, Site site, std::string_view argument) {
  const int count = std::max(rank, 1);
  if (dim < -count || dim >= count) {
    fail(Error::Kind::index, site, argument,
         "an axis from " + text(-count) + " to " + text(count - 1), text(dim));
  }
  return static_cast<int>(dim < 0 ? dim + count : dim);
}

Axes axes(const Dims& dims, int rank, Site site, std::string_view argument) {
  const Axes all = (1U << rank) - 1;
  Axes set = 0;
  for (const std::int64_t dim : dims) {
    const int i = axis(dim, rank, site, argument);
    require(!has(set, i), argument, "each axis once", dims, site);
    set |= 1U << i;
  }
  return dims.empty() ? all : set & all;
}

double number(const Tensor& x) {
  if (x.dtype() == DType::int64) return static_cast<double>(*static_cast<std::int64_t*>(x.data()));
  if (x.dtype() == DType::boolean) return *x.data<bool>() ? 1 : 0;
  return *x.data<double>();
}

}  // namespace eaves
