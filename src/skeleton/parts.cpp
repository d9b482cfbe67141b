#include "skeleton/parts.h"

#include <algorithm>

#include "core/layout.h"
#include "core/overlap.h"
#include "core/variable.h"
#include "skeleton/basic.h"
#include "skeleton/pieces.h"

namespace eaves {
namespace {

Tensor view_of(const Tensor& x, const Part& part) {
  Dims strides = Dims::filled(part.shape.size(), 0);
  std::int64_t offset = 0;
  for (int i = 0; i < x.rank(); ++i) {
    const int own = static_cast<int>(part.along[i]);
    if (part.shape[own] > 1) strides[own] += x.strides()[i] * part.steps[i];
    offset += x.strides()[i] * part.start[i];
  }
  return strided_view(x, part.shape, strides, offset);
}

// A slice is a box once each axis with a step is seen as groups of that step. Then every element is
// written once. False where the steps do not divide their axes.
bool write_as_box(const Launch& launch, const Tensor& base, const Part& part, const Tensor& values,
                  const Tensor& result) {
  if (values.rank() != base.rank() || values.numel() == 0) return false;
  Dims grouped;
  Dims corner;
  Dims box;
  for (int i = 0; i < base.rank(); ++i) {
    const std::int64_t step = part.steps[i];
    const bool has_room = step == 1 || grouped.size() + base.rank() - i < kMaxRank;
    if (part.along[i] != i || base.shape()[i] % step != 0 || !has_room) return false;
    grouped.push_back(base.shape()[i] / step);
    corner.push_back(part.start[i] / step);
    box.push_back(part.shape[i]);
    if (step > 1) grouped.push_back(step), corner.push_back(part.start[i] % step), box.push_back(1);
  }
  const Tensor target = result.view(grouped);
  write_pieces(launch,
               pieces_around(base.view(grouped), values.view(box), corner, memory_order(target)),
               target);
  return true;
}

}  // namespace

Tensor picked(const Tensor& x, const Part& part, const Dims& order, Site site) {
  if (!is_variable(x)) return arranged(view_of(x, part), order, site);
  const Input inputs[] = {x};
  return Launch(site, inputs)
      .trace_linear(
          [=](const Tensors& in) { return picked(in[0], part, order, site); },
          [=](const Tensors& in, const Tensor& grad, unsigned /*wanted*/) {
            return Tensors{patched(filled_like(0, in[0]), part, grad, memory_order(in[0]), site)};
          });
}

Tensor patched(const Tensor& base, const Part& part, const Tensor& values, const Dims& order,
               Site site) {
  const Input inputs[] = {{base, "x"}, {values, "src"}};
  Launch launch(site, inputs);
  if (launch.traced()) {
    return launch.trace_linear(
        [=](const Tensors& in) { return patched(in[0], part, in[1], order, site); },
        [=](const Tensors& in, const Tensor& grad, unsigned wanted) {
          Tensors gradients(2);
          if (has(wanted, 0))
            gradients[0] = patched(grad, part, filled_like(0, in[1]), order, site);
          if (has(wanted, 1)) gradients[1] = picked(grad, part, memory_order(in[1]), site);
          return gradients;
        });
  }
  Tensor result = launch.exact_output(0, base.shape(), order, base.dtype(), 0);
  if (!Launch::computes() || result.numel() == 0) return result;
  // Kernels write forward fastest, so the values run backward instead.
  Part rising = part;
  Tensor source = values;
  for (int i = 0; i < base.rank(); ++i) {
    if (part.steps[i] > 0) continue;
    const int own = static_cast<int>(part.along[i]);
    rising.start[i] += (part.shape[own] - 1) * part.steps[i];
    rising.steps[i] = -part.steps[i];
    source = flipped(source, own);
  }
  if (!same_view(result, base)) {
    if (write_as_box(launch, base, rising, source, result)) return result;
    write_whole(launch, base, result);
  }
  write_whole(launch, source, view_of(result, rising));
  return result;
}

Tensors separated(const Tensor& x, int axis, const std::vector<std::int64_t>& sizes, bool keepdim,
                  Site site) {
  const Input inputs[] = {x};
  Launch launch(site, inputs);
  if (launch.traced()) {
    const auto forward = [=](const Tensors& in) {
      return separated(in[0], axis, sizes, keepdim, site);
    };
    const auto jvp = [=](const Tensors& in, const Tensors& tangents, bool values) {
      return Jvp{values ? forward(in) : Tensors(), forward(tangents)};
    };
    const auto vjp = [=](const Tensors& in, const Tensors& grads, unsigned /*wanted*/) {
      const Dims& shape = in[0].shape();
      const Tensor zero = filled(0, {}, in[0].dtype(), in[0].device());
      std::vector<Piece> pieces;
      Dims start = Dims::filled(shape.size(), 0);
      for (std::size_t k = 0; k < sizes.size(); start[axis] += sizes[k++]) {
        const Dims slab = with_item(shape, axis, sizes[k]);
        pieces.push_back({grads[k].defined() ? grads[k].view(slab) : zero.expand(slab), start});
      }
      return Tensors{assemble(pieces, shape, memory_order(in[0]), site)};
    };
    return launch.trace(forward, {jvp, vjp});
  }
  Tensors sources;
  Tensors results;
  const Axes dropped = keepdim ? 0 : 1U << axis;
  const Dims strides = reduced_shape(x.strides(), dropped, false);
  const Dims order =
      memory_order(strided_view(x, reduced_shape(x.shape(), dropped, false), strides));
  std::int64_t start = 0;
  for (const std::int64_t size : sizes) {
    const Dims shape = reduced_shape(with_item(x.shape(), axis, size), dropped, false);
    sources.push_back(strided_view(x, shape, strides, start * x.strides()[axis]));
    results.push_back(
        launch.exact_output(static_cast<int>(results.size()), shape, order, x.dtype()));
    start += size;
  }
  write_each(launch, sources, results);
  return results;
}

Tensor moved(const Tensor& x, int from, int to) {
  Dims others;
  for (int i = 0; i < x.rank(); ++i) {
    if (i != from) others.push_back(i);
  }
  return x.permute(inserted(others, to, from));
}

Tensor strided_view(const Tensor& x, const Dims& shape, const Dims& strides, std::int64_t offset) {
  const char* data = static_cast<const char*>(x.data());
  const bool is_empty = std::ranges::find(shape, 0) != shape.end();
  if (data != nullptr && !is_empty) data += offset * size_of(x.dtype());
  return {data, x.dtype(), shape, strides, x.device(), x.owner()};
}

}  // namespace eaves
