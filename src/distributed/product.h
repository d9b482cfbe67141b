// The local product of a fused operator: plain, quantised or grouped, a few rows at a time.
#pragma once

#include "distributed/route.h"
#include "skeleton/coding.h"

namespace eaves {

/// `scale` with a row for each row of the matrix `x`, so that the two can be cut and sent together.
struct RowScales {
  Tensor scale;
  Dims block;  ///< How many values of a row each stands for; none if one stands for all.
};

/// `x` may have more axes. `scale` may be left out.
RowScales row_scales(const Coding& x, const Named& scale, const Dims& block, const char* block_name,
                     Site site);

/// A product's tensors. They come in this order in a launch.
struct Factors {
  Tensor a;  ///< A matrix.
  Tensor b;
  Tensor bias = {};
  Tensor addend = {};
  Tensor a_scale = {};  ///< As from row_scales().
  Tensor b_scale = {};
  Tensor b_zero_point = {};

  static Factors of(const Tensors& in) { return {in[0], in[1], in[2], in[3], in[4], in[5], in[6]}; }
  Arguments named() const;
};

struct Product {
  std::string a_format = {};
  std::string b_format = {};
  Dims a_block = {};
  Dims b_block = {};
  /// Of groups of rows. `b`, its scales and the bias then have an axis of groups first.
  std::optional<Integers> ends = {};

  bool is_plain(const Factors& x) const;

  /// Checks all but the addend, and gives the result's dtype. Only `a`'s width counts.
  DType check(const Factors& x, std::optional<DType> dtype, Site site) const;

  /// Those `rows` of `out = a @ b + bias + addend`.
  void compute(const Tensor& out, const Factors& x, Span rows, Site site) const;

  /// Calls `f` with each group that has some of `rows`, and those. Without groups, it is -1.
  void for_groups(Span rows, const std::function<void(std::int64_t, Span)>& f) const;
};

/// What `group` has of an operand that may be left out, or be a number. All of it for -1.
Tensor of_group(const Tensor& x, std::int64_t group);

}  // namespace eaves
