// Quantised matrices, with the scales and other terms that give them their meaning.
#pragma once

#include "platform/tiles/steps.h"
#include "skeleton/tiled.h"

namespace eaves {

using tiles::Packing;
using Op = tiles::Step::Op;

/// One step on matrices. `x` is a number, or has their axes, with a value for each block.
struct Term {
  Op op;
  Tensor x = {};
  const char* name = nullptr;
  std::int64_t block[2] = {1, 1};  ///< Rows and columns.
  int restarts = -1;               ///< The one of those along which blocks start afresh in groups.
  bool is_exponent = false;
  Activation activation = Activation::none;
  tiles::Rounding rounding = tiles::Rounding::even;
};

/// Those whose tensor is left out are skipped.
struct Terms : std::vector<Term> {
  void add(const Term& term) {
    if (term.x.defined() || term.op >= Op::round) push_back(term);
  }

  void list(Arguments& arguments) const;
  tiles::Steps steps() const;
};

struct Coding {
  Tensor values;
  const char* name;
  Packing packing = Packing::none;
  int paired_axis = -1;
  Terms terms = {};

  /// With pairs counted as two.
  Dims shape() const;
  bool is_plain() const { return is_floating(values.dtype()) && terms.empty(); }
  Coding transposed() const;
  void list(Arguments& arguments) const;
  /// Pairs must lie along the last axis.
  tiles::Coded coded() const { return {array_of(values, packing), terms.steps()}; }
};

tiles::Step step_of(const Term& term);

}  // namespace eaves
