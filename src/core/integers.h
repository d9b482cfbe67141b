// Arithmetic on sizes and on small sets, for the host and for kernels.
#pragma once

#include <cstdint>

namespace eaves {

/// For a positive `b`, and an `a` that is not negative.
constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }

/// Whether a set that has a bit for each member has member `i`.
constexpr bool has(unsigned set, int i) { return ((set >> i) & 1U) != 0; }

}  // namespace eaves
