// Convolution of 8-bit integers: blocks of windows are copied into rows for `scaled_mm`.
#include "eaves/ops/conv.h"
#include "eaves/ops/scaled.h"
#include "ops/activation/gates.h"
#include "ops/conv/geometry.h"
#include "ops/scaled/operands.h"
#include "skeleton/blockwise.h"
#include "skeleton/parts.h"

namespace eaves {
namespace {

constexpr Site kSite = "quant_convolution";

struct Shift {
  static constexpr bool kIntegers = true;
  static constexpr bool kDifferentiable = false;

  EAVES_FN auto operator()(auto x, auto factor, auto amount) const { return x - factor * amount; }
};

struct Requantize {
  static constexpr bool kDifferentiable = false;
  double scale;
  double zero_point;
  double lowest;

  EAVES_FN auto operator()(auto x) const {
    return at_most(at_least(round(x / scale) + zero_point, lowest), lowest + 255);
  }
};

bool is_byte(DType dtype) { return dtype == DType::int8 || dtype == DType::uint8; }

std::int64_t lowest_of(DType dtype) { return dtype == DType::int8 ? -128 : 0; }

void require_zero_point(std::int64_t value, DType dtype, std::string_view argument) {
  require(value >= lowest_of(dtype) && value <= lowest_of(dtype) + 255, argument,
          "a value of " + text(dtype), value, kSite);
}

Tensor channels_last(const Tensor& x) { return moved(x, 1, x.rank() - 1); }

// It makes its operands as scratch. All images are channels-last, and uint8 is moved down to int8.
class Convolver {
 public:
  Convolver(const Tensors& in, const Geometry& geometry, const QuantConvolutionOptions& options)
      : geometry_(geometry),
        options_(options),
        x_(channels_last(in[0])),
        kernel_(channels_last(in[1]).shape()),
        axes_(x_.rank() - 2),
        lowered_(lowest_of(x_.dtype()) + 128),
        zero_(options.zero_point - lowered_),
        outputs_(kernel_[0] / geometry.groups),
        depth_(reduced_count(in[1], ~1U)),
        filters_(
            transposed(arranged(channels_last(in[1])).view({geometry.groups, outputs_, depth_}))),
        scale_(by_group(in[2])) {
    (is_floating(in[3].dtype()) ? bias_ : whole_bias_) = by_group(in[3]);
    if (zero_ == 0) return;
    const Tensor sums = reduce(filters_, {Fold::sum, 2, true, DType::int64}, kSite).values;
    whole_bias_ = map(Shift{}, {value_or(whole_bias_, 0), Tensor(zero_), sums},
                      {.dtype = DType::int64}, kSite);
  }

  void run(const Tensor& result) const {
    const Tensor y = channels_last(result);
    const std::int64_t height = y.size(1);
    const std::int64_t row = geometry_.groups * depth_ * reduced_count(result, ~7U);
    const std::int64_t rows = rows_in_block(row / 4, 1, y.device());  // They are bytes.
    const std::int64_t images = std::max<std::int64_t>(rows / height, 1);
    for (std::int64_t n = 0; n < y.size(0); n += images) {
      const std::int64_t count = std::min(images, y.size(0) - n);
      const Tensor image = padded(x_.narrow(0, n, count));
      for (std::int64_t i = 0; i < height; i += rows)
        fill(y.narrow(0, n, count).narrow(1, i, std::min(rows, height - i)), image, i);
    }
  }

 private:
  Tensor by_group(const Tensor& x) const {
    return x.defined() ? reshape(x.expand(kernel_[0]), {geometry_.groups, 1, outputs_}) : x;
  }

  Tensor padded(Tensor x) const {
    if (lowered_ != 0)
      x = map(Shift{}, {x, Tensor(1), Tensor(lowered_)},
              {.dtype = DType::int8, .compute = DType::float32}, kSite);
    Dims shape = x.shape();
    Dims corner = Dims::filled(x.rank(), 0);
    for (int i = 0; i < axes_; ++i) shape[i + 1] += 2 * (corner[i + 1] = geometry_.padding[i]);
    return overlaid(filled(zero_, shape, DType::int8, x.device()), x, corner,
                    contiguous_order(x.rank()), kSite);
  }

  // A view: [groups, images, positions..., taps..., channels], for a result from `first_row` on.
  Tensor windows(const Tensor& image, const Dims& result, std::int64_t first_row) const {
    const std::int64_t channels = kernel_[axes_ + 1];
    Dims shape = {geometry_.groups, result[0]};
    Dims strides = {channels, image.strides()[0]};
    for (const auto& [sizes, steps] :
         {std::pair(result, geometry_.stride), {kernel_, geometry_.dilation}}) {
      for (int i = 0; i < axes_; ++i) {
        shape.push_back(sizes[i + 1]);
        strides.push_back(sizes[i + 1] > 1 ? image.strides()[i + 1] * steps[i] : 0);
      }
    }
    shape.push_back(channels);
    strides.push_back(1);
    return strided_view(image, shape, strides,
                        first_row * geometry_.stride[0] * image.strides()[1]);
  }

  // A product takes one bias, so with two the floating one and the activation follow it.
  Tensor activated_sums(const Tensor& rows, DType dtype) const {
    if (!whole_bias_.defined() || !bias_.defined()) {
      return scaled_mm(rows, filters_, {}, scale_, value_or(whole_bias_, bias_),
                       {.activation = options_.activation, .dtype = dtype});
    }
    const Tensor sums = scaled_mm(rows, filters_, {}, scale_, whole_bias_,
                                  {.addend = bias_, .dtype = compute_type(dtype)});
    return activation_of(sums, activation_named(options_.activation), dtype, kSite);
  }

  void fill(const Tensor& y, const Tensor& image, std::int64_t first_row) const {
    const std::int64_t groups = geometry_.groups;
    const Tensor rows =
        reshape(windows(image, y.shape(), first_row), {groups, y.numel() / kernel_[0], depth_});
    Tensor sums = activated_sums(rows, options_.output_scale ? DType::float32 : y.dtype());
    if (options_.output_scale) {
      const Requantize coding = {*options_.output_scale,
                                 static_cast<double>(options_.output_zero_point),
                                 static_cast<double>(lowest_of(y.dtype()))};
      sums = map(coding, {sums}, {.dtype = y.dtype(), .compute = DType::float32}, kSite);
    }
    Dims shape = with_item(y.shape(), axes_ + 1, groups);
    shape.push_back(outputs_);
    copy_into(y.view(shape), transposed(sums, 0, 1).view(shape), kSite);
  }

  const Geometry& geometry_;
  const QuantConvolutionOptions& options_;
  Tensor x_;
  Dims kernel_;
  int axes_;
  std::int64_t lowered_;
  std::int64_t zero_;
  std::int64_t outputs_;
  std::int64_t depth_;
  Tensor filters_;
  Tensor scale_;
  Tensor bias_;
  Tensor whole_bias_;
};

DType result_dtype(const Tensor& x, const Tensor& scale, const Tensor& bias,
                   const QuantConvolutionOptions& options) {
  const bool is_bare = !options.output_scale &&
                       activation_named(options.activation, kSite) == Activation::none &&
                       !(bias.defined() && is_floating(bias.dtype()));
  require(scale.defined() || is_bare, "scale", "one, for what follows the sums", "none", kSite);
  const DType usual = scale.defined() ? DType::float32 : DType::int32;
  const DType dtype = options.dtype.value_or(options.output_scale ? x.dtype() : usual);
  if (!options.output_scale) {
    if (scale.defined() ? is_floating(dtype) : dtype == usual) return dtype;
    fail(Error::Kind::type, kSite, "dtype",
         scale.defined() ? "a floating dtype" : "int32 without a scale", name(dtype));
  }
  if (!is_byte(dtype)) fail(Error::Kind::type, kSite, "dtype", "int8 or uint8", name(dtype));
  activation_named(options.activation, kSite);
  require(*options.output_scale > 0, "output_scale", "a positive number", *options.output_scale,
          kSite);
  require_zero_point(options.output_zero_point, dtype, "output_zero_point");
  return dtype;
}

}  // namespace

Tensor quant_convolution(const Tensor& x, const Tensor& weight, const Tensor& scale,
                         const Tensor& bias, const Dims& stride, const Dims& padding,
                         const Dims& dilation, std::int64_t groups,
                         const QuantConvolutionOptions& options) {
  require_dtype(x, x.defined() && is_byte(x.dtype()), "x", "int8 or uint8");
  require_dtype(weight, weight.dtype() == DType::int8, "weight", "int8");
  const Geometry geometry = geometry_of(x, weight, stride, padding, dilation, groups, kSite);
  const Dims shape = convolved_shape(x, weight, geometry, kSite);
  require_zero_point(options.zero_point, x.dtype(), "zero_point");
  if (scale.defined()) {
    require_floating(scale, "scale");
    require_broadcasts(scale, shape[1], "scale");
  }
  if (bias.defined()) {
    require_dtype(bias, is_floating(bias.dtype()) || kind_of(bias.dtype()) == 1, "bias",
                  "a floating dtype or integers");
    require_shape(bias, shape[1], "bias", "the result's channels");
  }
  const DType dtype = result_dtype(x, scale, bias, options);
  const auto forward = [&](Launch& launch, Tensors in) {
    const Tensor y = launch.exact_output(0, shape, result_order(x, weight), dtype);
    if (!Launch::computes() || y.numel() == 0) return Tensors{y};
    const Aside aside;
    in[2] = resident(scale, y.device());
    Convolver(in, geometry, options).run(y);
    return Tensors{y};
  };
  return launch_named(kSite, {{x, "x"}, {weight, "weight"}, {scale, "scale"}, {bias, "bias"}},
                      forward)[0];
}
EAVES_OP(quant_convolution);

}  // namespace eaves
