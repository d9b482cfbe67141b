// Pooling with PyTorch's arguments.
#include "eaves/ops/image.h"
#include "ops/image/sides.h"
#include "skeleton/pooling.h"

namespace eaves {
namespace {

// Of the last `axes` of x.
struct Pools {
  std::vector<Side> sides;
  Dims after = {};  // The padding.
};

Pools sliding(const Tensor& x, int axes, const Dims& kernel_size, const Dims& stride,
              const Dims& padding, const Dims& dilation, bool ceil_mode, Site site) {
  require_planes(x, axes, site);
  const Dims windows = sizes_for(axes, kernel_size, {}, 1, "kernel_size", site);
  const Dims strides = sizes_for(axes, stride, windows, 1, "stride", site);
  const Dims gaps = sizes_for(axes, dilation, 1, 1, "dilation", site);
  const bool is_uneven = padding.size() == 2 * axes;
  const auto widths = [&](int first) {
    const Dims given = is_uneven ? Dims(std::span(padding.begin() + first, axes)) : padding;
    return sizes_for(axes, given, 0, 0, "padding", site);
  };
  const Dims before = widths(0);
  Pools pools = {{}, widths(axes)};
  for (int k = 0; k < axes; ++k) {
    Side side = {x.size(k - axes), windows[k], strides[k], gaps[k], before[k]};
    const std::int64_t widest = std::max(before[k], pools.after[k]);
    require(is_uneven ? widest < side.span() : 2 * widest <= side.span(), "padding",
            is_uneven ? "less than the window" : "at most half the window", padding, site);
    count_pools(side, pools.after[k], ceil_mode, "kernel_size", site);
    pools.sides.push_back(side);
  }
  return pools;
}

Pools adaptive(const Tensor& x, int axes, const Dims& output_size, Site site) {
  require_planes(x, axes, site);
  const Dims counts = sizes_for(axes, output_size, {}, 0, "output_size", site);
  Pools pools;
  for (int k = 0; k < axes; ++k)
    pools.sides.push_back(adaptive_side(x.size(k - axes), counts[k], "output_size", site));
  return pools;
}

int first_axis(const Tensor& x, const Pools& pools) {
  return x.rank() - static_cast<int>(pools.sides.size());
}

Dims order_of(const Tensor& x, const Pools& pools) {
  return first_axis(x, pools) == 2 ? image_order(x) : contiguous_order(x.rank());
}

Pooled maxima_of(const Tensor& x, const Pools& pools, bool with_indices, bool index_channels,
                 Site site) {
  require_poolable(x, pools.sides, site);
  require(with_indices || !index_channels, "index_channels", "false without return_indices", "true",
          site);
  const Tensors found = pool_maxima(
      x,
      {first_axis(x, pools), pools.sides, order_of(x, pools), with_indices, true, index_channels},
      site);
  return {found[0], with_indices ? found[1] : Tensor()};
}

Pooled max_pools(const Tensor& x, int axes, const Dims& kernel_size, const Dims& stride,
                 const Dims& padding, const Dims& dilation, bool ceil_mode, bool return_indices,
                 const PoolIndexOptions& options, Site site = EAVES_CALLER) {
  return maxima_of(x, sliding(x, axes, kernel_size, stride, padding, dilation, ceil_mode, site),
                   return_indices, options.index_channels, site);
}

Pooled adaptive_max_pools(const Tensor& x, int axes, const Dims& output_size, bool return_indices,
                          Site site = EAVES_CALLER) {
  return maxima_of(x, adaptive(x, axes, output_size, site), return_indices, false, site);
}

Tensor avg_pools(const Tensor& x, int axes, const Dims& kernel_size, const Dims& stride,
                 const Dims& padding, bool ceil_mode, bool count_include_pad,
                 std::optional<std::int64_t> divisor_override, Site site = EAVES_CALLER) {
  require_floating(x, "x", site);
  require(divisor_override != 0, "divisor_override", "a number other than zero", 0, site);
  const Pools pools = sliding(x, axes, kernel_size, stride, padding, {}, ceil_mode, site);
  Window all;
  for (int k = 0; k < axes; ++k) {
    const Side& side = pools.sides[k];
    const std::int64_t after = pools.after[k];
    all.push_back(mean_taps(first_axis(x, pools) + k, side, [=](std::int64_t i) {
      if (divisor_override) return k == 0 ? *divisor_override : 1;
      if (!count_include_pad) return side.end(i) - side.begin(i);
      return std::min(side.window, side.size + after - side.start(i));
    }));
  }
  return window_sum(x, all, order_of(x, pools), site);
}

Tensor adaptive_avg_pools(const Tensor& x, int axes, const Dims& output_size,
                          Site site = EAVES_CALLER) {
  require_floating(x, "x", site);
  const Pools pools = adaptive(x, axes, output_size, site);
  if (std::ranges::all_of(pools.sides, [](const Side& side) { return side.count == 1; })) {
    const Axes pooled = ((1U << axes) - 1) << first_axis(x, pools);
    return reduce(
               x,
               {Fold::sum, pooled, true, x.dtype(), static_cast<double>(reduced_count(x, pooled))},
               site)
        .values;
  }
  Window all;
  all.reserve(axes);
  for (int k = 0; k < axes; ++k) all.push_back(mean_taps(first_axis(x, pools) + k, pools.sides[k]));
  return window_sum(x, all, order_of(x, pools), site);
}

}  // namespace

Pooled max_pool1d(const Tensor& x, const Dims& kernel_size, const Dims& stride, const Dims& padding,
                  const Dims& dilation, bool ceil_mode, bool return_indices,
                  const PoolIndexOptions& options) {
  return max_pools(x, 1, kernel_size, stride, padding, dilation, ceil_mode, return_indices,
                   options);
}
EAVES_OP(max_pool1d);

Pooled max_pool2d(const Tensor& x, const Dims& kernel_size, const Dims& stride, const Dims& padding,
                  const Dims& dilation, bool ceil_mode, bool return_indices,
                  const PoolIndexOptions& options) {
  return max_pools(x, 2, kernel_size, stride, padding, dilation, ceil_mode, return_indices,
                   options);
}
EAVES_OP(max_pool2d);

Pooled max_pool3d(const Tensor& x, const Dims& kernel_size, const Dims& stride, const Dims& padding,
                  const Dims& dilation, bool ceil_mode, bool return_indices,
                  const PoolIndexOptions& options) {
  return max_pools(x, 3, kernel_size, stride, padding, dilation, ceil_mode, return_indices,
                   options);
}
EAVES_OP(max_pool3d);

Pooled adaptive_max_pool1d(const Tensor& x, const Dims& output_size, bool return_indices) {
  return adaptive_max_pools(x, 1, output_size, return_indices);
}
EAVES_OP(adaptive_max_pool1d);

Pooled adaptive_max_pool2d(const Tensor& x, const Dims& output_size, bool return_indices) {
  return adaptive_max_pools(x, 2, output_size, return_indices);
}
EAVES_OP(adaptive_max_pool2d);

Pooled adaptive_max_pool3d(const Tensor& x, const Dims& output_size, bool return_indices) {
  return adaptive_max_pools(x, 3, output_size, return_indices);
}
EAVES_OP(adaptive_max_pool3d);

Tensor max_pool_backward(const Tensor& grad, const Tensor& indices, const Dims& size,
                         const PoolIndexOptions& options) {
  require_floating(grad, "grad");
  require_integers(indices, "indices");
  require(!size.empty() && size.size() <= 3, "size", "one to three sizes", size);
  const int first = grad.rank() - size.size();
  require(first == 1 || first == 2, "grad",
          "channels and an axis for each size, perhaps after a batch axis", grad.shape());
  require_shape(indices, grad.shape(), "indices", "that of grad");
  return unpool(grad, indices, first, sizes_for(size.size(), size, {}, 1, "size"),
                options.index_channels, "max_pool_backward");
}
EAVES_OP(max_pool_backward);

Tensor avg_pool1d(const Tensor& x, const Dims& kernel_size, const Dims& stride, const Dims& padding,
                  bool ceil_mode, bool count_include_pad) {
  return avg_pools(x, 1, kernel_size, stride, padding, ceil_mode, count_include_pad, {});
}
EAVES_OP(avg_pool1d);

Tensor avg_pool2d(const Tensor& x, const Dims& kernel_size, const Dims& stride, const Dims& padding,
                  bool ceil_mode, bool count_include_pad,
                  std::optional<std::int64_t> divisor_override) {
  return avg_pools(x, 2, kernel_size, stride, padding, ceil_mode, count_include_pad,
                   divisor_override);
}
EAVES_OP(avg_pool2d);

Tensor avg_pool3d(const Tensor& x, const Dims& kernel_size, const Dims& stride, const Dims& padding,
                  bool ceil_mode, bool count_include_pad,
                  std::optional<std::int64_t> divisor_override) {
  return avg_pools(x, 3, kernel_size, stride, padding, ceil_mode, count_include_pad,
                   divisor_override);
}
EAVES_OP(avg_pool3d);

Tensor adaptive_avg_pool1d(const Tensor& x, const Dims& output_size) {
  return adaptive_avg_pools(x, 1, output_size);
}
EAVES_OP(adaptive_avg_pool1d);

Tensor adaptive_avg_pool2d(const Tensor& x, const Dims& output_size) {
  return adaptive_avg_pools(x, 2, output_size);
}
EAVES_OP(adaptive_avg_pool2d);

Tensor adaptive_avg_pool3d(const Tensor& x, const Dims& output_size) {
  return adaptive_avg_pools(x, 3, output_size);
}
EAVES_OP(adaptive_avg_pool3d);

}  // namespace eaves
