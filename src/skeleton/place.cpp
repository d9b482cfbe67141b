#include "skeleton/place.h"

#include "skeleton/planning.h"

namespace eaves {

void place_heads(const Launch& launch, const Placing& how) {
  const Tensor& x = how.source.values;
  const Tensor& cache = how.cache.values;
  if (x.numel() == 0) return;
  const bool is_wide = how.plain.dtype() == DType::float64 || cache.dtype() == DType::float64;
  const tiles::Batch tokens = batch_of(batch_shape(x, 2));
  run_tiles(launch, tiles::PlaceKernel{.work = {tokens.count(), 2 * x.numel(),
                                                is_wide ? DType::float64 : DType::float32},
                                       .source = how.source.coded(),
                                       .norm = how.norm,
                                       .eps = how.eps,
                                       .weights = how.weights.steps(),
                                       .pairs = how.pairs,
                                       .turned = how.cos.defined() ? how.cos.size(-1) : 0,
                                       .cos = step_of({Op::multiply, how.cos}),
                                       .sin = step_of({Op::multiply, how.sin}),
                                       .plain = {array_of(how.plain)},
                                       .cache = how.cache.coded(),
                                       .slots = static_cast<const std::int64_t*>(how.slots.data()),
                                       .page_size = cache.defined() ? cache.size(1) : 1,
                                       .tokens = tokens,
                                       .heads = x.size(-2),
                                       .channels = x.size(-1)});
}

}  // namespace eaves
