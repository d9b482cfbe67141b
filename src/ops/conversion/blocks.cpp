// Moves between channels and square blocks of pixels.
#include "eaves/ops/conversion.h"
#include "ops/operator.h"

namespace eaves {
namespace {

// Views the last three axes of `x` as `split`, moves those as `moves` says, and joins them to
// `last`. `nhwc` is the order of the moved axes, for one batch axis, that gives a channels-last
// result.
Tensor rearranged(const Tensor& x, const Dims& split, const Dims& moves, const Dims& last,
                  const Dims& nhwc, Site site) {
  const int leading = x.rank() - 3;
  Dims shape(std::span(x.shape().begin(), leading));
  Dims result = shape;
  Dims axes;
  for (int i = 0; i < leading; ++i) axes.push_back(i);
  for (const std::int64_t size : split) shape.push_back(size);
  for (const std::int64_t i : moves) axes.push_back(leading + i);
  for (const std::int64_t size : last) result.push_back(size);
  const bool channels_last = x.rank() == 4 && image_order(x)[0] == 1;
  return arranged(x.view(shape).permute(axes), channels_last ? nhwc : Dims(), site).view(result);
}

void require_image(const Tensor& x, std::int64_t factor, std::string_view argument, Site site) {
  require_array(x, "x", site);
  require(x.rank() >= 3, "x", "at least three axes", x.shape(), site);
  require(factor > 0, argument, "a positive integer", factor, site);
}

// Whether a channel's position in the block counts for more than its own number.
bool is_block_major(const std::string& mode, Site site = EAVES_CALLER) {
  require(mode == "DCR" || mode == "CRD", "mode", "DCR or CRD", mode, site);
  return mode == "DCR";
}

Tensor to_space(const Tensor& x, std::int64_t r, bool block_major, std::string_view argument,
                Site site = EAVES_CALLER) {
  require_image(x, r, argument, site);
  const std::int64_t block = checked_product(r, r, argument, site);
  require(x.size(-3) % block == 0, "x", "channels that the factor's square divides", x.shape(),
          site);
  const std::int64_t c = x.size(-3) / block;
  const std::int64_t h = x.size(-2);
  const std::int64_t w = x.size(-1);
  const Dims last = {c, checked_product(h, r, argument, site),
                     checked_product(w, r, argument, site)};
  return rearranged(x, block_major ? Dims{r, r, c, h, w} : Dims{c, r, r, h, w},
                    block_major ? Dims{2, 3, 0, 4, 1} : Dims{0, 3, 1, 4, 2}, last,
                    {1, 5, 4, 3, 2, 0}, site);
}

Tensor to_depth(const Tensor& x, std::int64_t r, bool block_major, std::string_view argument,
                Site site = EAVES_CALLER) {
  require_image(x, r, argument, site);
  require(x.size(-2) % r == 0 && x.size(-1) % r == 0, "x", "sides that the factor divides",
          x.shape(), site);
  const std::int64_t block = checked_product(r, r, argument, site);
  const Dims last = {checked_product(x.size(-3), block, argument, site), x.size(-2) / r,
                     x.size(-1) / r};
  return rearranged(x, {x.size(-3), last[1], r, last[2], r},
                    block_major ? Dims{2, 4, 0, 1, 3} : Dims{0, 2, 4, 1, 3}, last,
                    {3, 2, 1, 5, 4, 0}, site);
}

}  // namespace

Tensor pixel_shuffle(const Tensor& x, std::int64_t upscale_factor) {
  return to_space(x, upscale_factor, false, "upscale_factor");
}
EAVES_OP(pixel_shuffle);

Tensor pixel_unshuffle(const Tensor& x, std::int64_t downscale_factor) {
  return to_depth(x, downscale_factor, false, "downscale_factor");
}
EAVES_OP(pixel_unshuffle);

Tensor depth_to_space(const Tensor& x, std::int64_t block_size, const std::string& mode) {
  return to_space(x, block_size, is_block_major(mode), "block_size");
}
EAVES_OP(depth_to_space);

Tensor space_to_depth(const Tensor& x, std::int64_t block_size, const std::string& mode) {
  return to_depth(x, block_size, is_block_major(mode), "block_size");
}
EAVES_OP(space_to_depth);

}  // namespace eaves
