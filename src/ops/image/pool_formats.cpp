// Max pooling with TensorFlow's arguments.
#include "eaves/ops/image.h"
#include "ops/choice.h"
#include "ops/image/sides.h"
#include "skeleton/pooling.h"

namespace eaves {
namespace {

constexpr Site kPool = "max_pool";

// Height and width, from one size, two, or four in the layout's order.
Dims two_sizes(const Dims& given, int first, std::string_view argument) {
  const bool four = given.size() == 4 && given[0] == 1 && given[first == 2 ? 1 : 3] == 1;
  const bool positive = std::ranges::all_of(given, [](auto n) { return n > 0 && n <= INT32_MAX; });
  require((given.size() == 1 || given.size() == 2 || four) && positive, argument,
          "one or two positive sizes, or four with 1 for batch and channels", given, kPool);
  return four ? Dims{given[first], given[first + 1]} : Dims{given[0], given[given.size() - 1]};
}

}  // namespace

Tensor max_pool(const Tensor& x, const Dims& ksize, const Dims& strides,
                const std::string& padding_mode, const Dims& pads, const std::string& data_format,
                bool global_pooling, bool ceil_mode, const Dims& dilation) {
  require(x.rank() == 4, "x", "four axes", x.shape());
  const int first = 2 - choice_of(data_format, {"NCHW", "NHWC"}, "data_format");
  const bool same = choice_of(padding_mode, {"same", "valid", "explicit"}, "padding_mode") == 0;
  const bool unpadded = std::ranges::all_of(pads, [](auto n) { return n == 0; });
  require(unpadded || (pads.size() == 4 && padding_mode == "explicit"), "pads",
          "top, bottom, left and right, and only in explicit mode", pads);
  std::vector<Side> sides(2);
  for (int k = 0; k < 2; ++k) {
    const std::int64_t size = x.size(first + k);
    require(size > 0, "x", "at least one element on each side", x.shape());
    if (global_pooling) {
      sides[k] = {size, size, 1, 1, 0};
      continue;
    }
    const std::int64_t window = two_sizes(ksize, first, "ksize")[k];
    const std::int64_t stride = strides.empty() ? window : two_sizes(strides, first, "strides")[k];
    const std::int64_t step = dilation.empty() ? 1 : two_sizes(dilation, first, "dilation")[k];
    Side& side = sides[k] = {size, window, stride, step, 0};
    // "same" gives size / stride outputs, rounded up, and puts an odd cell of padding last.
    const std::int64_t total =
        same ? std::max<std::int64_t>(side.span() - 1 - (size - 1) % stride, 0) : 0;
    side.before = unpadded ? total / 2 : pads[2 * k];
    const std::int64_t after = unpadded ? total - total / 2 : pads[2 * k + 1];
    require(std::min(side.before, after) >= 0 && std::max(side.before, after) < side.span(), "pads",
            "zero or more, and less than the window", Dims{side.before, after});
    count_pools(side, after, ceil_mode && !same, "ksize", kPool);
  }
  require_poolable(x, sides, kPool);
  const Dims order = first == 2 ? image_order(x) : contiguous_order(4);
  return pool_maxima(x, {.first = first, .sides = sides, .order = order, .last_nan = false},
                     kPool)[0];
}
EAVES_OP(max_pool);

}  // namespace eaves
