#include "skeleton/index.h"

#include "core/layout.h"
#include "core/variable.h"
#include "skeleton/basic.h"
#include "skeleton/launch.h"
#include "skeleton/planning.h"
#include "skeleton/reduce.h"
#include "skeleton/scatter.h"

namespace eaves {
namespace {

Indexing indexing_of(const Tensor& x, const Indexed& how) {
  return {how.bound.value_or(x.size(how.axis)), how.wraps};
}

}  // namespace

void check_index(const Tensor& index, Indexing indexing, const char* argument, Site site) {
  if (indexing.bound == 0 && index.numel() > 0 && Launch::computes()) {
    fail(Error::Kind::index, site, argument, "no values, as the axis is empty",
         text(index.numel()));
  }
  const std::optional<std::int64_t> found =
      first_outside(index, indexing.lowest(), indexing.bound - 1, argument, site);
  if (!found) return;
  fail(Error::Kind::index, site, argument,
       "values from " + text(indexing.lowest()) + " to " + text(indexing.bound - 1),
       index.dtype() == DType::uint64 ? "one outside that range" : text(*found));
}

std::optional<std::int64_t> first_outside(const Tensor& x, std::int64_t low, std::int64_t high,
                                          const char* argument, Site site) {
  std::optional<std::int64_t> found;
  if (!Launch::computes() || x.numel() == 0) return found;
  if (x.numel() == 1 && x.device().kind == Device::cpu && x.dtype() != DType::uint64) {
    const std::int64_t value = read_integer(x, site);
    return value < low || value > high ? value : found;
  }
  const Aside aside;
  // Nothing lies in an empty range, and a GPU need not be brought down to say so.
  if (high < low) return read_integer({x.data(), x.dtype(), {}, {}, x.device()}, site);
  const Tensor distinct = compact(x);
  const Input inputs[] = {{distinct, argument}};
  Plan plan;
  lay_out(plan, distinct.shape(), inputs, {}, memory_order(distinct), {}, {});
  Launch(site, inputs).run(plan, CheckRangeKernel{low, high, argument, &found});
  return found;
}

Tensor gather_along(const Tensor& x, const Tensor& index, const Indexed& how, const Tensor& other,
                    Site site) {
  const Input all[] = {x, {index, how.argument}, {other, "other"}};
  const Inputs inputs(all, other.defined() ? 3 : 2);
  Launch launch(site, inputs);
  const Dims shape = x.rank() == 0 ? Dims() : with_item(x.shape(), how.axis, index.size(how.axis));
  if (launch.traced()) {
    const auto forward = [=](const Tensors& in) {
      return gather_along(in[0], in[1], how, in.size() > 2 ? in[2] : Tensor(), site);
    };
    return launch.trace_linear(
        forward, [=](const Tensors& in, const Tensor& grad, unsigned wanted) {
          Tensors gradients(in.size());
          const Tensor zeros = filled_like(0, in[0]);
          if (has(wanted, 0))
            gradients[0] = scatter_sum(zeros, in[1], grad, how, in.size() > 2, site);
          if (has(wanted, 0) && how.frozen)
            assign(gradients[0].narrow(how.axis, *how.frozen, 1), 0);
          if (has(wanted, 2)) {
            gradients[2] =
                sum_to(gather_along(zeros, in[1], how, grad, site), in[2].shape(), in[2].dtype());
          }
          return gradients;
        });
  }
  const Indexing indexing = indexing_of(x, how);
  Tensor result = launch.exact_output(0, shape, contiguous_order(shape.size()), x.dtype(), 2);
  // The kernel notices a bad index too, but only after it has written to the result.
  if (!other.defined() && (launch.delivers() || result.numel() == 0 || indexing.bound == 0)) {
    check_index(index, indexing, how.argument, site);
  }
  if (!Launch::computes() || result.numel() == 0) return result;

  const Dims first_shape = x.rank() == 0 ? Dims() : with_item(shape, how.axis, 1);
  const Tensor first(x.data(), x.dtype(), first_shape, x.strides(), x.device());
  const Input operands[] = {first, index, other};
  const Tensor outputs[] = {result};
  Plan plan;
  lay_out(plan, shape, {operands, inputs.size()}, outputs, memory_order(result), {}, {});
  bool failed = false;
  const std::int64_t step = x.rank() == 0 ? 0 : x.strides()[how.axis] * size_of(x.dtype());
  launch.run(plan, GatherKernel{indexing, step, how.argument, &failed});
  if (failed) check_index(index, indexing, how.argument, site);
  return result;
}

Tensor scatter_sum(const Tensor& base, const Tensor& index, const Tensor& source,
                   const Indexed& how, bool skips, Site site) {
  const auto forward = [=](const Tensors& in) {
    return scatter_along(in[2], in[1], in[0], how, {.combine = Combine::sum, .skips = skips}, site);
  };
  if (!is_variable(base) && !is_variable(source)) return forward({source, index, base});
  const Input inputs[] = {{source, "source"}, {index, how.argument}, {base, "x"}};
  return Launch(site, inputs)
      .trace_linear(forward, [=](const Tensors& in, const Tensor& grad, unsigned wanted) {
        if (!has(wanted, 0)) return Tensors{{}, {}, grad};
        const Tensor zero = skips ? filled(0, {}, grad.dtype(), grad.device()) : Tensor();
        const Tensor picked = gather_along(grad, in[1].expand(in[0].shape()), how, zero, site);
        return Tensors{as_dtype(picked, in[0].dtype()), {}, grad};
      });
}

}  // namespace eaves
