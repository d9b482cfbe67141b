#include "eaves/ops/image.h"
#include "ops/image/sides.h"
#include "skeleton/each_index.h"
#include "skeleton/window.h"

namespace eaves {
namespace {

constexpr Site kPool = "max_pool";

struct Pooling {
  int first;  // The height's axis. The width's is the next.
  Side sides[2];

  // Where in its image a window's first maximum, or first NaN, lies.
  EAVES_FN std::int64_t operator()(const std::int64_t* index, const Elements* x) const {
    std::int64_t at[4] = {index[0], index[1], index[2], index[3]};
    std::int64_t winner = -1;
    double best = 0;
    for (at[first] = sides[0].begin(index[first]); at[first] < sides[0].end(index[first]);
         at[first] += sides[0].dilation) {
      std::int64_t& column = at[first + 1];
      for (column = sides[1].begin(index[first + 1]); column < sides[1].end(index[first + 1]);
           column += sides[1].dilation) {
        const auto value = x->at<double>(at);
        if (winner >= 0 && (value <= best || std::isnan(best))) continue;
        best = value;
        winner = at[first] * sides[1].size + column;
      }
    }
    return winner;
  }
};

// Height and width, from one size, two, or four in the layout's order.
Dims two_sizes(const Dims& given, int first, std::string_view argument) {
  const bool four = given.size() == 4 && given[0] == 1 && given[first == 2 ? 1 : 3] == 1;
  const bool positive = std::ranges::all_of(given, [](auto n) { return n > 0 && n <= INT32_MAX; });
  require((given.size() == 1 || given.size() == 2 || four) && positive, argument,
          "one or two positive sizes, or four with 1 for batch and channels", given, kPool);
  return four ? Dims{given[first], given[first + 1]} : Dims{given[0], given[given.size() - 1]};
}

Tensor pooled(const Tensor& x, const Pooling& pooling) {
  std::vector<Taps> all;
  for (int k = 0; k < 2; ++k) {
    const Side& side = pooling.sides[k];
    Taps& taps = all.emplace_back(pooling.first + k, side.size);
    for (std::int64_t i = 0; i < side.count; ++i, taps.finish()) {
      require(side.begin(i) < side.end(i), "dilation", "windows that each meet the image",
              side.dilation, kPool);
      for (std::int64_t at = side.begin(i); at < side.end(i); at += side.dilation) taps.add(at);
    }
  }
  return window_max(x, all, pooling.first == 2 ? image_order(x) : contiguous_order(4), kPool);
}

// Derivatives go by way of the winners' positions, with each image as one axis.
Rules rules_of(const Pooling& pooling) {
  const int first = pooling.first;
  const auto flat = [=](const Tensor& x) {
    const Dims shape = with_item(x.shape(), first, x.size(first) * x.size(first + 1));
    return reshape(x, reduced_shape(shape, 2U << first, false));
  };
  const auto winners = [=](const Tensor& x) {
    const Dims shape = with_item(with_item(x.shape(), first, pooling.sides[0].count), first + 1,
                                 pooling.sides[1].count);
    return for_each_index(pooling, shape, DType::int64, {x}, kPool);
  };
  return {[=](const Tensors& in, const Tensors& tangents, bool values) {
            const Tensor index = winners(in[0]);
            return Jvp{{values ? pooled(in[0], pooling) : Tensor()},
                       {gather_along(flat(tangents[0]), flat(index), {first}).view(index.shape())}};
          },
          [=](const Tensors& in, const Tensors& grads, unsigned /*wanted*/) {
            const Tensor zeros = filled_like(0, in[0]);
            return Tensors{scatter_sum(flat(zeros), flat(winners(in[0])), flat(grads[0]), {first})
                               .view(zeros.shape())};
          }};
}

}  // namespace

Tensor max_pool(const Tensor& x, const Dims& ksize, const Dims& strides,
                const std::string& padding_mode, const Dims& pads, const std::string& data_format,
                bool global_pooling, bool ceil_mode, const Dims& dilation) {
  require_dtype(x, x.dtype() != DType::uint64, "x", "a dtype that int64 holds");
  require(x.rank() == 4, "x", "four axes", x.shape());
  require(data_format == "NCHW" || data_format == "NHWC", "data_format", "NCHW or NHWC",
          data_format);
  const bool same = padding_mode == "same";
  require(same || padding_mode == "valid" || padding_mode == "explicit", "padding_mode",
          "same, valid or explicit", padding_mode);
  const bool unpadded = std::ranges::all_of(pads, [](auto n) { return n == 0; });
  require(unpadded || (pads.size() == 4 && padding_mode == "explicit"), "pads",
          "top, bottom, left and right, and only in explicit mode", pads);
  Pooling pooling = {data_format == "NCHW" ? 2 : 1, {}};
  for (int k = 0; k < 2; ++k) {
    const std::int64_t size = x.size(pooling.first + k);
    require(size > 0, "x", "at least one element on each side", x.shape());
    if (global_pooling) {
      pooling.sides[k] = {size, size, 1, 1, 0};
      continue;
    }
    const std::int64_t window = two_sizes(ksize, pooling.first, "ksize")[k];
    const std::int64_t stride =
        strides.empty() ? window : two_sizes(strides, pooling.first, "strides")[k];
    const std::int64_t step =
        dilation.empty() ? 1 : two_sizes(dilation, pooling.first, "dilation")[k];
    Side& side = pooling.sides[k] = {size, window, stride, step, 0};
    // "same" gives size / stride outputs, rounded up, and puts an odd cell of padding last.
    const std::int64_t total =
        same ? std::max<std::int64_t>(side.span() - 1 - (size - 1) % stride, 0) : 0;
    side.before = unpadded ? total / 2 : pads[2 * k];
    const std::int64_t after = unpadded ? total - total / 2 : pads[2 * k + 1];
    require(std::min(side.before, after) >= 0 && std::max(side.before, after) < side.span(), "pads",
            "zero or more, and less than the window", Dims{side.before, after});
    side.count_pools(after, ceil_mode && !same, "ksize", kPool);
  }
  if (!is_variable(x)) return pooled(x, pooling);
  const Input inputs[] = {x};
  const auto forward = [&](const Tensors& in) { return Tensors{pooled(in[0], pooling)}; };
  return Launch(kPool, inputs).trace(forward, rules_of(pooling))[0];
}
EAVES_OP(max_pool);

Tensor avg_pool2d(const Tensor& x, const Dims& kernel_size, const Dims& stride, const Dims& padding,
                  bool ceil_mode, bool count_include_pad,
                  std::optional<std::int64_t> divisor_override) {
  require_images(x);
  require(divisor_override != 0, "divisor_override", "a number other than zero", 0);
  const Dims windows = size_pair(kernel_size, {}, 1, "kernel_size");
  const Dims strides = size_pair(stride, windows, 1, "stride");
  const Dims pads = size_pair(padding, 0, 0, "padding");
  std::vector<Taps> all;
  for (int k = 0; k < 2; ++k) {
    require(2 * pads[k] <= windows[k], "padding", "at most half the window", padding);
    Side side = {x.size(k - 2), windows[k], strides[k], 1, pads[k]};
    side.count_pools(pads[k], ceil_mode, "kernel_size", "avg_pool2d");
    Taps& taps = all.emplace_back(x.rank() - 2 + k, side.size);
    for (std::int64_t i = 0; i < side.count; ++i, taps.finish()) {
      const std::int64_t padded = std::min(side.window, side.size + pads[k] - side.start(i));
      std::int64_t divisor = count_include_pad ? padded : side.end(i) - side.begin(i);
      if (divisor_override) divisor = k == 0 ? *divisor_override : 1;
      for (std::int64_t at = side.begin(i); at < side.end(i); ++at) {
        taps.add(at, 1 / static_cast<double>(divisor));
      }
    }
  }
  return window_sum(x, all, x.rank() == 4 ? image_order(x) : contiguous_order(3));
}
EAVES_OP(avg_pool2d);

}  // namespace eaves
