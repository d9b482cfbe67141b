#include "eaves/ops/math.h"
#include "eaves/ops/random.h"
#include "ops/operator.h"
#include "ops/random/stream.h"
#include "skeleton/each_index.h"
#include "skeleton/random.h"

namespace eaves {
namespace {

// The coordinates of the flat positions in input 1, whose keys are input 0. Both are `[chosen, 1]`.
struct Coordinates {
  std::int64_t chosen;
  std::int64_t size[kMaxRank];
  std::int64_t stride[kMaxRank];

  EAVES_FN std::int64_t operator()(const std::int64_t* index, const Elements* in) const {
    const std::int64_t row[kMaxAxes] = {index[0]};
    if (index[0] >= chosen || in[0].at<std::int64_t>(row) < 0) return 0;
    return in[1].at<std::int64_t>(row) / stride[index[1]] % size[index[1]];
  }
};

struct HasKey {
  std::int64_t chosen;

  EAVES_FN int operator()(const std::int64_t* index, const Elements* in) const {
    return index[0] < chosen && in[0].at<std::int64_t>(index) >= 0 ? 1 : 0;
  }
};

RandomKernel mask_job(RandomKernel::Kind kind, double p, const SeedOptions& options,
                      Site site = EAVES_CALLER) {
  require_probability(p, site);
  return seeded(
      {.kind = kind, .scale = p < 1 ? 1 / (1 - p) : 0, .chance = static_cast<float>(1 - p)},
      options, site);
}

void require_values(const Tensor& x, Site site = EAVES_CALLER) {
  require_array(x, "x", site);
  require_floating(x, "x", site);
}

}  // namespace

Tensor dropout(const Tensor& x, double p, bool training, const SeedOptions& options) {
  require_values(x);
  const RandomKernel job = mask_job(RandomKernel::dropout, p, options);
  return training && p > 0 ? drop(x, job, false)[0] : converted(x, x.dtype());
}
EAVES_OP(dropout);

Dropped dropout_with_mask(const Tensor& x, double p, const SeedOptions& options) {
  require_values(x);
  const Tensors both = drop(x, mask_job(RandomKernel::dropout, p, options), true);
  return {both[0], both[1]};
}
EAVES_OP(dropout_with_mask);

Tensor dropout_bits(const Tensor& x, double p, const SeedOptions& options) {
  require_array(x, "x");
  return draw_bits(x, mask_job(RandomKernel::packed, p, options));
}
EAVES_OP(dropout_bits);

Tensor masked_scale_bits(const Tensor& x, const Tensor& bits, double scale) {
  require_values(x);
  require_dtype(bits, bits.dtype() == DType::uint8, "bits", "uint8");
  const std::int64_t bytes = (x.numel() + 7) / 8;
  require(bits.rank() == 1 && bits.numel() >= bytes, "bits",
          "a vector of at least " + text(bytes) + " bytes", bits.shape());
  require(x.device() == bits.device(), "bits", "a tensor on " + text(x.device()), bits.device());
  return mask_by_bits(x, bits, scale);
}
EAVES_OP(masked_scale_bits);

// Each true element gets a random key, and the highest win.
Choice random_choice_with_mask(const Tensor& mask, std::int64_t count, const SeedOptions& options) {
  require_array(mask, "mask");
  require_dtype(mask, mask.dtype() == DType::boolean, "mask", "bool");
  require(count >= 0, "count", "zero or more", count);
  checked_product(count, kMaxRank, "count");
  const RandomKernel job = seeded({.kind = RandomKernel::integer, .range = 1ULL << 63}, options);
  Coordinates coordinates = {std::min(count, mask.numel()), {}, {}};
  std::ranges::copy(mask.shape(), coordinates.size);
  std::ranges::copy(contiguous_strides(mask.shape()), coordinates.stride);
  Sorted top;
  {
    const Aside aside;
    const Tensor keys =
        draw({nullptr, DType::int64, mask.numel(), mask.device()}, job, DType::int64);
    into(keys, [&] { return where(reshape(mask, mask.numel()), keys, -1); });
    top = sort_lines(keys, 0, {0, coordinates.chosen, true, false});
  }
  return {for_each_index(coordinates, {count, mask.rank()}, DType::int64,
                         {unsqueezed(top.values, 1), unsqueezed(top.indices, 1)}),
          for_each_index(HasKey{coordinates.chosen}, count, DType::boolean, {top.values})};
}
EAVES_OP(random_choice_with_mask);

}  // namespace eaves
