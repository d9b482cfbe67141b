// Operators that keep some of a tensor's elements, in order.
#include "eaves/ops/math.h"
#include "eaves/ops/selection.h"
#include "ops/operator.h"
#include "skeleton/compaction.h"
#include "skeleton/tape.h"

namespace eaves {
namespace {

// As scratch.
Tensor positions_of(const Marks& marks, Site site = EAVES_CALLER) {
  const Aside aside;
  return marked_indices(marks, marks.length, site).view(marks.count);
}

// Whether each slice along an axis differs from the one before it.
Tensor slice_starts(const Tensor& x, int along) {
  const std::int64_t size = x.size(along);
  Tensor starts = Tensor::empty(size, DType::boolean, x.device());
  if (size == 0) return starts;
  assign(starts.narrow(0, 0, 1), true);
  const Tensor differs = ne(x.narrow(along, 1, size - 1), x.narrow(along, 0, size - 1));
  const Axes others = ((1U << x.rank()) - 1) & ~(1U << along);
  if (size > 1)
    assign(starts.narrow(0, 1, size - 1),
           reduce(differs, {Fold::max, others, false, DType::boolean}).values);
  return starts;
}

Tensor run_lengths(const Marks& marks, const Tensor& starts) {
  const Input inputs[] = {marks.bits};
  const Launch launch("unique_consecutive", inputs);
  Tensor lengths = Tensor::empty(marks.count, DType::int64, launch.device());
  if (!Launch::computes() || marks.count == 0) return lengths;
  const std::int64_t last = marks.count - 1;
  into(lengths.narrow(0, 0, last),
       [&] { return sub(starts.narrow(0, 1, last), starts.narrow(0, 0, last)); });
  into(lengths.narrow(0, last, 1), [&] { return sub(marks.length, starts.narrow(0, last, 1)); });
  return lengths;
}

}  // namespace

Tensor nonzero(const Tensor& x, const NonzeroOptions& options) {
  require_array(x, "x");
  const Marks marks = mark_elements(Sizing({{x, "x"}}, options.output_size), x, Mark::nonzero);
  const Tensor indices = marked_indices(marks, x.shape());
  return options.transposed ? indices : transposed(indices);
}
EAVES_OP(nonzero);

Tensor masked_select(const Tensor& x, const Tensor& mask, const SizeOptions& options) {
  require_array(x, "x");
  require_array(mask, "mask");
  require_dtype(mask, mask.dtype() == DType::boolean, "mask", "bool");
  require(mask.device() == x.device(), "mask", "a tensor on " + text(x.device()), mask.device());
  Dims shape = x.shape();
  require(broadcast(shape, mask.shape()), "mask", "a shape that broadcasts with " + text(x.shape()),
          mask.shape());
  const Tensor all = x.shape() == shape ? x : x.expand(shape);
  // The last axes along which the mask repeats make rows, which move whole.
  Tensor by_row = mask.expand(shape);
  std::int64_t width = 1;
  for (int i = shape.size() - 1; i >= 0 && all.numel() > 0; --i) {
    if (broadcast_stride(by_row, i, shape.size()) != 0) break;
    width *= shape[i];
    by_row = by_row.narrow(i, 0, 1);
  }
  const Marks marks =
      mark_elements(Sizing({{mask, "mask"}}, options.output_size), by_row, Mark::nonzero, width);
  if (width == 1) return marked_values(marks, all);
  // A size that has not been checked, for want of data, need not be one of whole rows.
  if (options.output_size.value_or(0) % width != 0) {
    require(!Launch::computes(), "output_size", "a multiple of " + text(width),
            *options.output_size);
    return Tensor::empty(*options.output_size, x.dtype(), x.device());
  }
  return gather_along(reshape(all, {marks.length, width}), unsqueezed(positions_of(marks), 1), {0})
      .view(marks.count * width);
}
EAVES_OP(masked_select);

Runs unique_consecutive(const Tensor& x, bool return_inverse, bool return_counts,
                        std::optional<std::int64_t> dim, const SizeOptions& options) {
  require_array(x, "x");
  const Site site = "unique_consecutive";
  if (is_variable(x)) fail_derivative(site, "any change to a run would split it");
  require(!dim || x.rank() > 0, "dim", "none, as x has no axes", dim.value_or(0));
  const int along = dim ? axis(*dim, x.rank()) : 0;
  const bool by_slices = dim && x.rank() > 1;
  require(!by_slices || x.numel() > 0 || x.size(along) == 0, "x", "slices that have elements",
          x.shape());
  const Marks marks = [&] {
    const Sizing sizing({{x, "x"}}, options.output_size, site);
    return by_slices ? mark_elements(sizing, slice_starts(x, along), Mark::nonzero, 1, site)
                     : mark_elements(sizing, x, Mark::run_start, 1, site);
  }();
  const Tensor starts = by_slices || return_counts ? positions_of(marks) : Tensor();
  Runs runs;
  if (return_inverse || return_counts) {
    const auto none = [&] { return Tensor::empty(0, DType::int64, x.device()); };
    runs.inverse =
        return_inverse ? mark_numbers(marks, dim ? Dims(marks.length) : x.shape()) : none();
    runs.counts = return_counts ? run_lengths(marks, starts) : none();
  }
  const Dims on_axis =
      by_slices ? with_item(Dims::filled(x.rank(), 1), along, marks.count) : Dims();
  runs.values =
      by_slices ? gather_along(x, starts.view(on_axis), {along}) : marked_values(marks, x);
  return runs;
}
EAVES_OP(unique_consecutive);

}  // namespace eaves
