// Argument checks. Messages read "operator: argument: expected this, got that".
#pragma once

#include <string>
#include <string_view>

#include "core/integers.h"
#include "eaves/error.h"
#include "eaves/tensor.h"

// As a default argument: the name of the calling function, which is the operator's.
#define EAVES_CALLER __builtin_FUNCTION()

namespace eaves {

/// The name of the operator being run.
using Site = const char*;

std::string text(const Dims& dims);
std::string text(Device device);
std::string text(DType dtype);
std::string text(double number);
inline std::string text(std::int64_t number) { return std::to_string(number); }
inline std::string text(int number) { return std::to_string(number); }
inline std::string text(std::string_view words) { return std::string(words); }

[[noreturn]] void fail(Error::Kind kind, Site site, std::string_view argument,
                       std::string_view expected, std::string_view got);

template <class T>
void require(bool ok, std::string_view argument, std::string_view expected, const T& got,
             Site site = EAVES_CALLER) {
  if (!ok) fail(Error::Kind::value, site, argument, expected, text(got));
}

void require_defined(const Tensor& x, std::string_view argument, Site site = EAVES_CALLER);
void require_dtype(const Tensor& x, bool ok, std::string_view argument, std::string_view expected,
                   Site site = EAVES_CALLER);
void require_floating(const Tensor& x, std::string_view argument, Site site = EAVES_CALLER);

/// The same for an option that names a result's dtype.
void require_floating(DType dtype, Site site = EAVES_CALLER);

/// For a storage dtype where it has no meaning.
[[noreturn]] void fail_storage(DType dtype, std::string_view argument, Site site = EAVES_CALLER);

/// Refuses a number, where an operator takes views or needs axes.
void require_array(const Tensor& x, std::string_view argument, Site site = EAVES_CALLER);

/// For indices and counts: an array of any integer dtype.
void require_integers(const Tensor& x, std::string_view argument, Site site = EAVES_CALLER);

/// A number that is copied into an integer result must not wrap around.
void require_fits(const Tensor& value, DType dtype, std::string_view argument,
                  Site site = EAVES_CALLER);

/// `a * b`, for a size that `argument` has a part in.
std::int64_t checked_product(std::int64_t a, std::int64_t b, std::string_view argument,
                             Site site = EAVES_CALLER);

/// `source` says where `shape` comes from, as in "x's last axis".
void require_shape(const Tensor& x, const Dims& shape, std::string_view argument,
                   std::string_view source, Site site = EAVES_CALLER);

/// `dim` counted from the front. As in PyTorch, rank 0 takes 0 and -1.
int axis(std::int64_t dim, int rank, Site site = EAVES_CALLER, std::string_view argument = "dim");

/// A set of axes: bit i is axis i.
using Axes = unsigned;

/// The distinct axes `dims`, or every axis if there are none.
Axes axes(const Dims& dims, int rank, Site site = EAVES_CALLER, std::string_view argument = "dim");

/// The value of a tensor that is a number.
double number(const Tensor& x);

}  // namespace eaves
