#include <map>

#include "core/overlap.h"
#include "eaves/ops/conversion.h"
#include "ops/conversion/sizes.h"
#include "ops/operator.h"
#include "skeleton/pieces.h"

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

}  // namespace

Tensor contiguous(const Tensor& x) {
  require_array(x, "x");
  return arranged(x);
}
EAVES_OP(contiguous);

namespace extended {
Tensor permute(const Tensor& x, const Dims& dims, const PermuteOptions& options) {
  require_array(x, "x");
  if (!options.shape) return arranged(x.permute(dims));
  const Dims& shape = *options.shape;
  require_sizes(shape, "shape");
  require(Tensor(nullptr, x.dtype(), shape).numel() == x.numel(), "shape",
          text(x.numel()) + " elements", shape);
  if (options.reshape_first) return arranged(reshape(x, shape).permute(dims));
  return arranged(x.permute(dims)).view(shape);
}
EAVES_OP(permute);
}  // namespace extended

Tensor permute(const Tensor& x, const Dims& dims) { return extended::permute(x, dims); }

Tensor broadcast_to(const Tensor& x, const Dims& shape) {
  require_array(x, "x");
  Dims sizes = shape;
  for (int back = 1; back <= std::min(x.rank(), shape.size()); ++back) {
    if (shape[shape.size() - back] == -1) sizes[shape.size() - back] = x.size(-back);
  }
  require_sizes(sizes, "shape");
  require_broadcasts(x, sizes, "x");
  return arranged(x.expand(sizes));
}
EAVES_OP(broadcast_to);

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

void foreach_fill(const Targets& tensors, const Tensor& value) {
  std::map<DType, Tensors> groups;
  for (const Tensor& x : tensors) {
    require_writable(x, "tensors", "foreach_fill");
    require(x.device() == tensors[0].device(), "tensors", "all on " + text(tensors[0].device()),
            x.device());
    groups[x.dtype()].push_back(x);
  }
  const std::vector<Input> inputs = as_inputs(tensors);
  const Launch launch("foreach_fill", inputs);
  launch.require_constants();
  const Aside aside;
  std::map<DType, Tensor> values;
  for (const auto& [dtype, group] : groups) values[dtype] = fill_value(value, group[0], "value");
  for (const auto& [dtype, group] : groups) {
    Tensors sources;
    for (const Tensor& x : group) sources.push_back(values[dtype].expand(x.shape()));
    write_each(launch, sources, group);
  }
}
EAVES_OP(foreach_fill);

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

}  // namespace eaves
