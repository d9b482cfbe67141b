// Copies of views that may take an element many times. Their gradients are sums.
#include "core/overlap.h"
#include "eaves/ops/conversion.h"
#include "ops/conversion/sizes.h"
#include "ops/operator.h"
#include "skeleton/overlap_sum.h"
#include "skeleton/parts.h"
#include "skeleton/sequence.h"

namespace eaves {
namespace {

constexpr Site kUnfold = "unfold_copy";
constexpr Site kStrided = "as_strided";

template <class Viewer, class Transpose>
Tensor copy_of_view(const Tensor& x, Viewer view, Transpose transpose, Site site) {
  const auto forward = [=](const Tensors& in) { return arranged(view(in[0]), {}, site); };
  if (!is_variable(x)) return forward({x});
  const Input inputs[] = {x};
  return Launch(site, inputs)
      .trace_linear(forward, [=](const Tensors& in, const Tensor& grad, unsigned /*wanted*/) {
        return Tensors{transpose(in[0], grad)};
      });
}

Tensor unfold_gradient(const Tensor& x, const Tensor& grad, int along, std::int64_t step) {
  const Axes before = (1U << along) - 1;
  const std::int64_t outer = reduced_count(x, before);
  const std::int64_t inner = reduced_count(x, ~(2 * before + 1));
  const Tensor terms = reshape(grad, {1, 1, outer, grad.size(along), inner, grad.size(-1)});
  const Sliding windows = {x.size(along), step};
  const Dims order = contiguous_order(4);
  // The kernel's vectors run across, so that is whichever axis is the last.
  const Tensor sums =
      inner == 1 ? overlap_sum(terms.permute({0, 1, 4, 5, 2, 3}), {outer}, windows, order, kUnfold)
                 : overlap_sum(terms.permute({0, 2, 5, 1, 3, 4}), windows, {inner}, order, kUnfold);
  return sums.view(x.shape());
}

}  // namespace

Tensor unfold_copy(const Tensor& x, std::int64_t dimension, std::int64_t size, std::int64_t step) {
  require_array(x, "x");
  const int along = axis(dimension, x.rank(), kUnfold, "dimension");
  require(size >= 0 && size <= x.size(along), "size", "one from 0 to " + text(x.size(along)), size);
  require(step > 0, "step", "a positive integer", step);
  if (x.rank() == 0) return arranged(x.view(1).narrow(0, 0, size));
  const std::int64_t count = (x.size(along) - size) / step + 1;
  const Dims shape = inserted(with_item(x.shape(), along, count), x.rank(), size);
  require_sizes(shape, "size");
  const auto view = [=](const Tensor& whole) {
    const std::int64_t stride = whole.strides()[along];
    const Dims strides = with_item(whole.strides(), along, count > 1 ? stride * step : 0);
    return strided_view(whole, shape, inserted(strides, whole.rank(), stride));
  };
  const auto transpose = [=](const Tensor& whole, const Tensor& grad) {
    return unfold_gradient(whole, grad, along, step);
  };
  return copy_of_view(x, view, transpose, kUnfold);
}
EAVES_OP(unfold_copy);

Tensor as_strided(const Tensor& x, const Dims& size, const Dims& stride,
                  std::int64_t storage_offset) {
  require_array(x, "x");
  require_sizes(size, "size");
  require(
      stride.size() == size.size() && std::ranges::all_of(stride, [](auto s) { return s >= 0; }),
      "stride", "one of zero or more for each size", stride);
  require(storage_offset >= 0, "storage_offset", "an offset of zero or more", storage_offset);
  const bool is_empty = std::ranges::find(size, 0) != size.end();
  Dims steps = Dims::filled(size.size(), 0);
  std::int64_t last = checked_product(storage_offset, 1, "storage_offset");
  for (int i = 0; i < size.size() && !is_empty; ++i) {
    if (size[i] > 1) steps[i] = stride[i];
    last += checked_product(size[i] - 1, steps[i], "stride");
  }
  if (!is_empty && last >= x.numel()) {
    fail(Error::Kind::index, kStrided, "size and stride",
         "a view within x's " + text(x.numel()) + " elements", "one that reaches " + text(last));
  }
  const auto view = [=](const Tensor& line) {
    Dims strides = steps;
    for (int i = 0; i < strides.size(); ++i) strides[i] *= line.strides()[0];
    return strided_view(line, size, strides, is_empty ? 0 : storage_offset * line.strides()[0]);
  };
  const auto transpose = [=](const Tensor& line, const Tensor& grad) {
    const Tensor zeros = filled_like(0, line);
    if (may_overlap_itself(strided_view(zeros, size, steps))) {
      const Tensor index = [&] {
        const Aside aside;
        return reshape(view(counting(last + 1, DType::int64, line.device())), grad.numel());
      }();
      return scatter_sum(zeros, index, reshape(grad, grad.numel()), {0}, false, kStrided);
    }
    Tensor gradient = arranged(zeros, {}, kStrided);
    copy_into(view(gradient), grad, kStrided);
    return gradient;
  };
  return copy_of_view(reshape(x, x.numel()), view, transpose, kStrided);
}
EAVES_OP(as_strided);

}  // namespace eaves
