#include "core/overlap.h"
#include "eaves/ops/conversion.h"
#include "ops/operator.h"

namespace eaves {
namespace {

void require_tensors(const Tensors& tensors, Site site = EAVES_CALLER) {
  require(!tensors.empty(), "tensors", "at least one", "none", site);
  for (const Tensor& x : tensors) require_array(x, "tensors", site);
}

Tensor joined(const Tensors& tensors, std::int64_t dim, Site site = EAVES_CALLER) {
  // As in PyTorch, a tensor of shape [0] fits beside any.
  const auto counts = [](const Tensor& x) { return x.shape() != Dims(0); };
  const auto first = std::ranges::find_if(tensors, counts);
  const Tensor& model = first != tensors.end() ? *first : tensors[0];
  require(model.rank() > 0, "tensors", "at least one axis", model.shape(), site);
  const int along = axis(dim, model.rank(), site);
  DType dtype = model.dtype();
  for (const Tensor& x : tensors) dtype = promote(dtype, x.dtype());

  std::vector<Piece> pieces;
  Dims order = image_order(model);
  Dims start = Dims::filled(model.rank(), 0);
  for (const Tensor& x : tensors) {
    if (&x != &model && !counts(x)) continue;
    if (x.rank() != model.rank() ||
        with_item(x.shape(), along, model.size(along)) != model.shape()) {
      fail(Error::Kind::value, site, "tensors",
           "shape " + text(model.shape()) + " but for axis " + text(along), text(x.shape()));
    }
    if (image_order(x) != order) order = contiguous_order(model.rank());
    pieces.push_back({as_dtype(x, dtype), start});
    start[along] = checked_product(start[along] + x.size(along), 1, "tensors", site);
  }
  return assemble(pieces, with_item(model.shape(), along, start[along]), order, site);
}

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

void require_image(const Tensor& x, std::int64_t factor, std::string_view argument,
                   Site site = EAVES_CALLER) {
  require_array(x, "x", site);
  require(x.rank() >= 3, "x", "at least three axes", x.shape(), site);
  require(factor > 0, argument, "a positive integer", factor, site);
}

}  // namespace

Tensor contiguous(const Tensor& x) {
  require_array(x, "x");
  return arranged(x);
}
EAVES_OP(contiguous);

Tensor permute(const Tensor& x, const Dims& dims) {
  require_array(x, "x");
  return arranged(x.permute(dims));
}
EAVES_OP(permute);

Tensor copy(const Target& dst, const Tensor& src) {
  require_writable(dst, "dst", "copy");
  require_broadcasts(src, dst.shape(), "src");
  require_fits(src, dst.dtype(), "src");
  if (same_view(dst, src)) return dst;
  require(!overlaps(dst, src), "dst", "src itself, or memory apart from it", "a partial overlap");
  copy_into(dst, src);
  return dst;
}
EAVES_OP(copy);

Tensor fill(const Tensor& x, const Tensor& value) {
  require_array(x, "x");
  return arranged(fill_value(value, x, "value").expand(x.shape()), memory_order(x));
}
EAVES_OP(fill);

Tensor cat(const Tensors& tensors, std::int64_t dim) {
  require_tensors(tensors);
  return joined(tensors, dim);
}
EAVES_OP(cat);

Tensor stack(const Tensors& tensors, std::int64_t dim) {
  require_tensors(tensors);
  const int along = axis(dim, tensors[0].rank() + 1);
  Tensors raised;
  for (const Tensor& x : tensors) {
    require_shape(x, tensors[0].shape(), "tensors", "the first one's");
    raised.push_back(unsqueezed(x, along));
  }
  return joined(raised, along);
}
EAVES_OP(stack);

Tensor pixel_shuffle(const Tensor& x, std::int64_t upscale_factor) {
  require_image(x, upscale_factor, "upscale_factor");
  const std::int64_t r = upscale_factor;
  const std::int64_t block = checked_product(r, r, "upscale_factor");
  require(x.size(-3) % block == 0, "x", "channels that the factor's square divides", x.shape());
  const std::int64_t c = x.size(-3) / block;
  const Dims last = {c, checked_product(x.size(-2), r, "upscale_factor"),
                     checked_product(x.size(-1), r, "upscale_factor")};
  return rearranged(x, {c, r, r, x.size(-2), x.size(-1)}, {0, 3, 1, 4, 2}, last, {1, 5, 4, 3, 2, 0},
                    "pixel_shuffle");
}
EAVES_OP(pixel_shuffle);

Tensor pixel_unshuffle(const Tensor& x, std::int64_t downscale_factor) {
  require_image(x, downscale_factor, "downscale_factor");
  const std::int64_t r = downscale_factor;
  require(x.size(-2) % r == 0 && x.size(-1) % r == 0, "x", "sides that the factor divides",
          x.shape());
  const std::int64_t block = checked_product(r, r, "downscale_factor");
  const Dims last = {checked_product(x.size(-3), block, "downscale_factor"), x.size(-2) / r,
                     x.size(-1) / r};
  return rearranged(x, {x.size(-3), last[1], r, last[2], r}, {0, 2, 4, 1, 3}, last,
                    {3, 2, 1, 5, 4, 0}, "pixel_unshuffle");
}
EAVES_OP(pixel_unshuffle);

}  // namespace eaves
