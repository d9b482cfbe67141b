// Quantisation: see docs/quantization.md. It computes in float32, rounds ties to even and
// saturates. A `format` of "int4" or "fp4" takes the place of `dtype`: two values in a uint8, the
// first in its low bits. `offsets` are where groups of rows end, and rows after the last give
// zeros.
#pragma once

#include <optional>
#include <string>

#include "eaves/ops/norm.h"
#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

struct QuantizeOptions {
  std::optional<std::int64_t> axis = {};
  DType dtype = DType::int8;
  std::string format = {};
  bool multiplies = false;
  std::string rounding = "even";
  Tensor offsets = {};
};

/// `round(x / scale) + zero_point`, or if it `multiplies`, `round(x * scale + zero_point)`.
/// Both broadcast to `x`, or lie along `axis`, or with `offsets` have a row for each group.
/// For integers, `rounding` may also be "away", "floor", "ceil" or "trunc", and NaN gives zero.
Tensor quantize(const Tensor& x, const Tensor& scale, const Tensor& zero_point = {},
                const QuantizeOptions& options = {});

struct DequantizeOptions {
  std::optional<std::int64_t> axis = {};
  Dims block = {};
  std::string format = {};
  Tensor scale2 = {};
  Dims block2 = {};
  Tensor bias = {};
  Tensor offsets = {};
  std::optional<DType> dtype = {};
};

/// `(q - zero_point) * scale * scale2 + bias`, in `dtype`, or else the scale's or float32.
/// Each broadcasts to `q`, or has one value for each block. An integer `bias` is added first.
Tensor dequantize(const Tensor& q, const Tensor& scale, const Tensor& zero_point = {},
                  const DequantizeOptions& options = {});

struct FakeQuantizeOptions {
  std::optional<std::int64_t> axis = {};
};

struct FakeQuantized {
  Tensor y;
  Tensor mask;
};

/// `x` quantised to the levels from `quant_min` to `quant_max` and back, and where it lay in range.
/// As in PyTorch, it multiplies by the scale's reciprocal, and its gradient passes where `mask` is.
FakeQuantized fake_quantize(const Tensor& x, const Tensor& scale, const Tensor& zero_point,
                            std::int64_t quant_min, std::int64_t quant_max,
                            const FakeQuantizeOptions& options = {});

struct DynamicQuantizeOptions {
  Dims block = {};
  bool per_tensor = false;
  bool asymmetric = false;
  DType dtype = DType::int8;
  std::string format = {};
  std::optional<double> min_scale = {};
  std::optional<double> max_scale = {};
  Tensor offsets = {};
};

/// `x * smooth` quantised with a float32 scale for each row or `block`: `(q, scale[, zero_point])`.
/// The scale takes the largest magnitude to the highest level, or if `asymmetric`, the extremes to
/// the two ends. It is NaN where a value is not finite. With `offsets`, `smooth` may have a row for
/// each group, and blocks start afresh in each.
Tensors dynamic_quantize(const Tensor& x, const Tensor& smooth = {},
                         const DynamicQuantizeOptions& options = {});

struct MxOptions {
  std::int64_t axis = -1;
  bool both_axes = false;
  std::int64_t block = 32;
  DType dtype = DType::float8_e4m3fn;
  std::string format = {};
  std::string rounding = "even";
  std::string scale_rounding = "floor";
  std::optional<std::int64_t> coarse_block = {};
  Tensor offsets = {};
};

/// `x` in an MX format, with a power of two, as a uint8 exponent, for each block: `(q, scale)`.
/// With `both_axes` a second pair follows, for axis -2. A `scale_rounding` of "ceil" lets nothing
/// saturate. With `coarse_block`, a third result has float32 scales, which `x` is first divided by.
Tensors mx_quantize(const Tensor& x, const MxOptions& options = {});

struct KroneckerOptions {
  double clip = 1.0;
  std::string format = "int4";
};

/// `left @ x @ right` for each matrix of `x`, flattened and quantised to four bits.
/// An int4 row has the scale `clip * max(abs(row)) / 7`. With "fp4" it is as from `mx_quantize`.
QuantizedRows kronecker_quantize(const Tensor& x, const Tensor& left, const Tensor& right,
                                 const KroneckerOptions& options = {});

struct SwigluQuantOptions {
  Tensor weight_scale = {};
  Tensor activation_scale = {};
  Tensor bias = {};
  Tensor offsets = {};
  bool activate_left = true;
  double alpha = 1.0;
  std::optional<double> limit = {};
  double up_bias = 0.0;
  bool dynamic = true;
  Tensor zero_point = {};
  DType dtype = DType::int8;
  std::string format = {};
};

/// `dynamic_quantize(swiglu(x * weight_scale * activation_scale + bias), smooth)`, in one pass.
/// `x` may be int32. With `offsets`, all but the activation's scale may have a row for each group.
/// Unless `dynamic`, it gives only `round(swiglu(...) * smooth + zero_point)`.
QuantizedRows swiglu_quant(const Tensor& x, const Tensor& smooth = {},
                           const SwigluQuantOptions& options = {});

struct QuantizeScatterOptions {
  Tensor smooth = {};
  std::string format = {};
  std::int64_t dim = -2;
};

/// Writes the results of `dynamic_quantize(updates)` to caches, at `starts[b]` along `dim`.
/// With `zero_points` it is asymmetric. They and `scales` have the cache's shape, with one channel.
void dynamic_quantize_scatter(const Target& cache, const Target& scales, const Tensor& updates,
                              const Tensor& starts, const Target& zero_points = {},
                              const QuantizeScatterOptions& options = {});

/// An int64 for each channel, which `scaled_mm` takes as `b_scale`. Its low half has the bits of
/// the float32 `scale`, and its high half the `zero_point` of the result, as int32.
Tensor pack_quant_params(const Tensor& scale, const Tensor& zero_point = {});

}  // namespace eaves

#pragma GCC visibility pop
