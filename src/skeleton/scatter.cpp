#include "skeleton/scatter.h"

#include <utility>

#include "core/layout.h"
#include "core/promotion.h"
#include "skeleton/basic.h"
#include "skeleton/copy.h"
#include "skeleton/launch.h"
#include "skeleton/planning.h"

namespace eaves {
namespace {

// Whether a kernel may be left to find bad indices, which spares a pass over them.
bool checks_late(const Launch& launch) {
  return !launch.delivers() && launch.device().kind == Device::cpu;
}

void run_scatter(const Launch& launch, const Tensor& target, const Tensor& base,
                 const Tensor& index, const Tensor& source, const Dims& shape, int axis,
                 const CombineKernel& job) {
  const Input inputs[] = {source, index, base};
  Plan plan;
  plan.compute = compute_type(target.dtype());
  lay_out_lines(plan, shape, inputs, {&target, 1}, memory_order(target), axis);
  launch.run(plan, job);
}

}  // namespace

Tensor scatter_along(const Tensor& base, const Tensor& index, const Tensor& source,
                     const Indexed& how, const Combining& with, Site site) {
  const Input inputs[] = {{source, "source"}, {index, how.argument}, {base, "x"}};
  Launch launch(site, inputs);
  const Dims order = with.keeps_order ? memory_order(base) : contiguous_order(base.rank());
  Tensor result = launch.exact_output(0, base.shape(), order, base.dtype(), 2);
  const std::int64_t length = base.size(how.axis);
  const Indexing indexing = {how.bound.value_or(length), how.wraps};
  const bool is_idle = source.numel() == 0 || length == 0;
  if (!with.skips && (is_idle || !checks_late(launch)))
    check_index(index, indexing, how.argument, site);
  if (!Launch::computes() || result.numel() == 0) return result;

  const Dims corner = base.rank() == 0 ? Dims() : with_item(source.shape(), how.axis, length);
  const bool is_whole = corner == base.shape() && !is_idle;
  if (!is_whole && result.data() != base.data()) copy_into(result, base, site);
  if (is_idle) return result;
  const Tensor target = box_of(result, Dims::filled(base.rank(), 0), corner);
  bool failed = false;
  run_scatter(launch, target, is_whole ? base : target, index, source, source.shape(), how.axis,
              {indexing, length, with.combine, with.with_base, with.weight, nullptr, nullptr,
               with.skips ? nullptr : &failed});
  if (failed) check_index(index, indexing, how.argument, site);
  return result;
}

void scatter_into(const Tensor& target, const Tensor& index, const Tensor& source,
                  const Indexed& how, Site site) {
  const Input inputs[] = {{source, "value"}, {index, how.argument}, {target, "dst"}};
  const Launch launch(site, inputs);
  launch.require_constants();
  const std::int64_t length = target.size(how.axis);
  const Indexing indexing = {how.bound.value_or(length), how.wraps};
  check_index(index, indexing, how.argument, site);
  if (!Launch::computes() || source.numel() == 0) return;
  run_scatter(launch, target, target, index, source, source.shape(), how.axis,
              {indexing, length, Combine::last});
}

Tensor scatter_picked(std::int64_t length, const Tensor& index, const Tensor& source,
                      const Tensor& rows, const Tensor& weights, Site site) {
  const Input inputs[] = {source, index, rows};
  Launch launch(site, inputs);
  Tensor result =
      launch.exact_output(0, {length, source.size(1)}, contiguous_order(2), source.dtype());
  if (!Launch::computes() || result.numel() == 0) return result;
  if (index.numel() == 0) return assign(result, 0), result;
  run_scatter(launch, result, filled_like(0, result), unsqueezed(index, 1), source,
              {index.numel(), source.size(1)}, 0,
              {{length}, length, Combine::sum, true, 1, rows.data<std::int64_t>(), weights.data()});
  return result;
}

Tensor combine_bags(const Tensor& table, const Bags& bags, Combine combine, const Tensor& weights,
                    DType dtype, Site site) {
  const Input inputs[] = {{table, "weight"},
                          {bags.rows, "indices"},
                          {bags.bounds, "offsets"},
                          {weights, "per_sample_weights"}};
  Launch launch(site, {inputs, weights.defined() ? 4U : 3U});
  Tensor result = launch.exact_output(0, {bags.size(), table.size(1)}, contiguous_order(2), dtype);
  if (!Launch::computes() || result.numel() == 0) return result;
  Plan plan;
  plan.rank = 2;
  plan.inputs = plan.outputs = 1;
  plan.shape[0] = table.size(1);
  plan.shape[1] = bags.size();
  plan.compute = compute_type(table.dtype());
  plan.in[0] = operand_of(transposed(table));
  plan.out[0] = operand_of(transposed(result));
  const std::int64_t step = std::exchange(plan.in[0].stride[1], 0);
  launch.run(plan, BagKernel{combine, bags.bounds.data<std::int64_t>(), bags.rows.numel(),
                             bags.rows.data<std::int64_t>(), weights.data(), bags.skipped, step,
                             !is_floating(dtype)});
  return result;
}

Tensor bag_winners(const Tensor& table, const Bags& bags, Site site) {
  const Aside aside;
  return combine_bags(table, bags, Combine::max, {}, DType::int64, site);
}

Tensor ravel(const Tensors& coordinates, const Dims& shape, Outside outside, const char* argument,
             Site site) {
  require(!coordinates.empty() && coordinates.size() <= kMaxInputs, argument,
          "1 to " + text(kMaxInputs) + " coordinates", std::ssize(coordinates), site);
  std::vector<Input> inputs;
  for (const Tensor& x : coordinates) {
    require_integers(x, argument, site);
    inputs.emplace_back(x, argument);
  }
  Launch launch(site, inputs);
  const Dims joint = launch.broadcast_shape();
  const Dims order = contiguous_order(joint.size());
  Tensor result = launch.exact_output(0, joint, order, DType::int64);
  if (!Launch::computes() || result.numel() == 0) return result;
  if (!result.is_contiguous()) result = Tensor::empty(joint, DType::int64, launch.device());
  const auto check = [&](bool all) {
    for (int k = 0; k < shape.size(); ++k) {
      if (all || shape[k] == 0)
        check_index(coordinates[k], {shape[k], outside == Outside::from_end}, argument, site);
    }
  };
  check(!checks_late(launch) && (outside == Outside::error || outside == Outside::from_end));
  Plan plan;
  lay_out(plan, joint, inputs, {&result, 1}, order, {}, {});
  bool failed = false;
  launch.run(plan, RavelKernel{shape, outside, &failed});
  if (failed) check(true);
  return result;
}

}  // namespace eaves
