#include "aclnn/function.h"

namespace eaves::acl {

/// aclnn_convolution.h: A convolution of [N, C, ...] over one to three axes. w is
/// [out, C / groups, ...], or if transposed, [C, out / groups, ...]. Every precision adds in
/// float32 or wider.
void Convolution(In x, In w, MaybeIn bias, Sizes stride, Sizes pad, Sizes dilation, bool transposed,
                 MaybeSizes out_pad, int64_t groups, Out y, int8_t /*precision*/) {
  put(y, [&] {
    return convolution(as_wide_as(x, y), w, bias, stride, pad, dilation, transposed,
                       transposed ? out_pad : Dims(), groups);
  });
}

/// aclnn_im2col.h: The windows of [N, C, H, W] as columns: [N, C * height * width, windows].
void Im2col(In x, Sizes window, Sizes dilation, Sizes pad, Sizes stride, Out y) {
  put(y, [&] { return im2col(x, window, dilation, pad, stride); });
}

/// aclnn_avgpool2d.h: The mean of each window of [N, C, H, W], or its sum over a divisor other than
/// 0.
void AvgPool2d(In x, Sizes window, MaybeSizes stride, Sizes pad, bool round_up, bool count_pad,
               int64_t divisor, int8_t /*precision*/, Out y) {
  const auto fixed = divisor == 0 ? std::nullopt : std::optional(divisor);
  put(y, [&] {
    return avg_pool2d(as_wide_as(x, y), window, stride, pad, round_up, count_pad, fixed);
  });
}

/// aclnn_max_pool.h: The maximum of each window of [N, C, H, W]. auto_pad must be 0. pad is one
/// width, a height and a width, or four equal ones. Unconfirmed: the type of round_up.
void MaxPool(In x, Sizes window, MaybeSizes stride, int64_t auto_pad, MaybeSizes pad,
             MaybeSizes dilation, int64_t round_up, Out y) {
  expect_rank(x, 3, 4);
  expect_supported(auto_pad == 0, "auto_pad", "0");
  expect_supported(pad.size() <= 2 || pad == Dims::filled(4, pad[0]), "pad",
                   "one width, two, or four equal ones");
  const Dims two = pad.empty() ? Dims{0, 0} : Dims{pad[0], pad[pad.size() - 1]};
  const Tensor images = x.rank() == 4 ? Tensor(x) : x.view(inserted(x.shape(), 0, 1));
  put(y, [&] {
    return max_pool(images, window, stride, "explicit", {two[0], two[0], two[1], two[1]}, "NCHW",
                    false, round_up != 0, dilation);
  });
}

/// aclnn_upsample_nearest_2d.h: Resizes [N, C, H, W] to size, with the nearest element before each.
void UpsampleNearest2d(In x, Sizes size, Out y) {
  expect_rank(x, 4, 4);
  put(y, [&] { return interpolate(x, size); });
}

/// aclnn_resize.h: Resizes [N, C, H, W] by four scales, of which the first two are 1. method is
/// nearest, or bilinear between the centres of the pixels. Unconfirmed.
void Resize(In x, Floats scales, Text method, Out y) {
  expect_rank(x, 4, 4);
  expect_supported(scales.size() == 4 && scales[0] == 1 && scales[1] == 1, "scales",
                   "1, 1, and those of the height and the width");
  expect_supported(method == "nearest" || method == "bilinear", "method", "nearest and bilinear");
  put(y, [&] { return interpolate(as_wide_as(x, y), {}, {scales[2], scales[3]}, method); });
}

}  // namespace eaves::acl
