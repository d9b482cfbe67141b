#include "skeleton/compaction.h"

#include <algorithm>

#include "platform/compaction.h"
#include "skeleton/basic.h"
#include "skeleton/dense.h"
#include "skeleton/lines.h"
#include "skeleton/map.h"

namespace eaves {
namespace {

std::uint64_t bits_of_infinity(DType dtype) {
  if (dtype == DType::float16) return 0x7C00;
  if (dtype == DType::bfloat16) return 0x7F80;
  return dtype == DType::float32 ? 0xFFULL << 23 : 0x7FFULL << 52;
}

MarkedSet set_of(const Marks& marks) {
  return {marks.bits.data<std::uint32_t>(), marks.ends.data<std::int64_t>(), marks.length,
          marks.count};
}

// With `spreads`, `x` holds the marked elements, and the result all of them.
Tensor move_marked(const Marks& marks, const Tensor& x, bool spreads, Site site) {
  const Input inputs[] = {x};
  Launch launch(site, inputs);
  if (launch.traced()) {
    return launch.trace_linear(
        [=](const Tensors& in) { return move_marked(marks, in[0], spreads, site); },
        [=](const Tensors& in, const Tensor& grad, unsigned /*wanted*/) {
          return Tensors{move_marked(marks, grad, !spreads, site).view(in[0].shape())};
        });
  }
  Tensor result = dense_output(launch, 0, spreads ? marks.length : marks.count, x.dtype());
  if (!Launch::computes() || result.numel() == 0) return result;
  const Tensor from = dense_input(x);
  run_dense(launch,
            CompactKernel{set_of(marks), size_of(x.dtype()), from.data(), result.data(), spreads});
  return result;
}

}  // namespace

Marks mark_elements(const Sizing& sizing, const Tensor& x, Mark which, std::int64_t weight,
                    Site site) {
  const std::int64_t blocks = ceil_div(x.numel(), kMarkBlock);
  const Tensor from = dense_input(x);
  const Input inputs[] = {from};
  const Launch launch(site, inputs);
  const Tensor bits = Tensor::empty(blocks * kMarkBlock / 32, DType::uint32, x.device());
  const Tensor counts = Tensor::empty(blocks, DType::int64, x.device());
  if (Launch::computes() && blocks > 0) {
    const int size = size_of(x.dtype());
    const bool is_real = is_floating(x.dtype());
    run_dense(launch, MarkKernel{from.data(), size, x.numel(), which == Mark::run_start,
                                 is_real ? (1ULL << (8 * size - 1)) - 1 : ~0ULL,
                                 is_real ? bits_of_infinity(x.dtype()) : ~0ULL,
                                 bits.data<std::uint32_t>(), counts.data<std::int64_t>()});
  }
  const Tensor ends = scan(counts, 0, DType::int64, false, site);
  const Tensor marks = last_sum(ends);
  const std::int64_t size = sizing.size(weight == 1 ? marks : multiplied(marks, weight, {}, site));
  return {bits, ends, x.numel(), size / weight};
}

Tensor marked_values(const Marks& marks, const Tensor& x, Site site) {
  return move_marked(marks, x, false, site);
}

Tensor marked_indices(const Marks& marks, const Dims& shape, Site site) {
  const Input inputs[] = {marks.bits};
  const Launch launch(site, inputs);
  Tensor result = Tensor::empty({shape.size(), marks.count}, DType::int64, launch.device());
  if (!Launch::computes() || result.numel() == 0) return result;
  LocateKernel job = {set_of(marks), shape.size(), {}, result.data<std::int64_t>()};
  std::ranges::copy(shape, job.shape);
  run_dense(launch, job);
  return result;
}

Tensor mark_numbers(const Marks& marks, const Dims& shape, Site site) {
  const Input inputs[] = {marks.bits};
  const Launch launch(site, inputs);
  Tensor result = Tensor::empty(shape, DType::int64, launch.device());
  if (Launch::computes() && result.numel() > 0)
    run_dense(launch, NumberKernel{set_of(marks), result.data<std::int64_t>()});
  return result;
}

}  // namespace eaves
