// Products with integer weights, for platforms that can widen those on the way.
#pragma once

#include "skeleton/launch.h"

namespace eaves {

/// The arguments of weight_only_linear.
struct QuantizedLayer {
  Tensor weight;
  Tensor scales;
  Tensor offsets;
  Tensor bias;
  float sign = 1;  ///< Of the offsets.

  bool is_packed() const { return weight.dtype() == DType::uint8; }
  std::int64_t depth() const { return weight.size(1) * (is_packed() ? 2 : 1); }
  std::int64_t group() const { return depth() / scales.size(1); }
};

/// With more rows, products of tiles are faster.
inline constexpr std::int64_t kMostWeightOnlyRows = 64;

/// Whether there is a kernel for the layer, with `y` as its result.
bool suits_weight_only(const Tensor& y, const QuantizedLayer& layer);

/// Writes the layer's result for the matrix `x` to `y`. An int8 `x` has `scales`, one for each
/// group of each row.
void run_weight_only(const Launch& launch, const Tensor& y, const Tensor& x,
                     const QuantizedLayer& layer, const Tensor& scales = {});

}  // namespace eaves
