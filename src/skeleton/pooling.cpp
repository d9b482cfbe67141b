#include "skeleton/pooling.h"

#include "core/layout.h"
#include "core/variable.h"
#include "platform/optional_jobs.h"
#include "platform/tasks/pooling.h"
#include "skeleton/basic.h"
#include "skeleton/parts.h"
#include "skeleton/reduce.h"
#include "skeleton/scatter.h"
#include "skeleton/task.h"
#include "skeleton/window.h"

namespace eaves {
namespace {

// `x` with `count` axes from `first` on as one.
Tensor joined(const Tensor& x, int first, int count) {
  Dims shape = x.shape();
  for (int i = 1; i < count; ++i) shape[first] *= shape[first + i];
  return reshape(x, reduced_shape(shape, ((1U << count) - 2) << first, false));
}

// [batch, channels, depth, height, width]
Tensor as_volumes(Tensor x, const Pooling& how) {
  const int axes = static_cast<int>(how.sides.size());
  if (how.first + axes < x.rank()) x = moved(x, x.rank() - 1, 1);
  if (x.rank() == axes + 1) x = unsqueezed(x, 0);
  while (x.rank() < 5) x = unsqueezed(x, 2);
  return x;
}

bool suits_kernel(const tasks::FindWinner& body, Device device) {
  const DType dtype = body.x.first.dtype;
  const auto reach = [](const Side& side) {
    return std::min(side.size, side.window > 0 ? side.span() : side.size / side.count + 2);
  };
  const std::int64_t rows = (reach(body.depth) - 1) * body.height.size + reach(body.height);
  return (dtype == DType::float32 || size_of(dtype) <= 2) &&
         rows * body.width.size <= WinnersKernel::kLongestReach &&
         has_kernel(typeid(WinnersKernel), device.kind);
}

Tensors find_winners(const Tensor& x, const Pooling& how, Site site) {
  const Input inputs[] = {x};
  Launch launch(site, inputs);
  Dims shape = x.shape();
  Side sides[3] = {{1, 1, 1, 1, 0}, {1, 1, 1, 1, 0}, {1, 1, 1, 1, 0}};
  const int axes = static_cast<int>(how.sides.size());
  for (int i = 0; i < axes; ++i) shape[how.first + i] = (sides[3 - axes + i] = how.sides[i]).count;
  Tensors found = {launch.exact_output(0, shape, how.order, x.dtype()),
                   launch.exact_output(1, shape, how.order, DType::int64)};
  if (!Launch::computes() || found[0].numel() == 0) return found;
  const Tensor volumes = as_volumes(x, how);
  const tasks::FindWinner body = {stack_of<3>(volumes),
                                  stack_of<3>(as_volumes(found[0], how)),
                                  stack_of<3>(as_volumes(found[1], how)),
                                  volumes.size(0),
                                  volumes.size(1),
                                  sides[0],
                                  sides[1],
                                  sides[2],
                                  how.last_nan,
                                  how.index_channels};
  if (suits_kernel(body, x.device())) {
    run_dense(launch, WinnersKernel{body});
  } else {
    run_tasks(launch, body, body.outputs(), 16 + 8 * (x.numel() / body.outputs()));
  }
  return found;
}

Tensor maxima(const Tensor& x, const Pooling& how, Site site) {
  Window all;
  for (const Side& side : how.sides) {
    const auto add_taps = [side](Taps& taps, std::int64_t i) {
      for (std::int64_t at = side.begin(i); at < side.end(i); at += side.dilation) taps.add(at);
    };
    all.push_back({how.first + static_cast<int>(all.size()), side.size, side.count, add_taps});
  }
  return window_max(x, all, how.order, site);
}

// scatter_sum into `length` zeros along the last axis or the one before. The indices come in about
// so many `bands`, each near the one before.
Tensor sums_at(const Tensor& source, const Tensor& indices, int axis, std::int64_t length,
               std::int64_t bands, Site site) {
  const Dims shape = with_item(source.shape(), axis, length);
  const DType dtype = source.dtype();
  if (is_variable(source) || (dtype != DType::float32 && dtype != DType::bfloat16) ||
      source.numel() == 0 || !has_kernel(typeid(UnpoolKernel), source.device().kind)) {
    return scatter_sum(filled(0, shape, dtype, source.device()), indices, source,
                       {.axis = axis, .argument = "indices"}, false, site);
  }
  const Input inputs[] = {source, indices};
  Launch launch(site, inputs);
  Tensor result = dense_output(launch, 0, shape, dtype);
  if (launch.delivers()) check_index(indices, {length}, "indices", site);
  if (!Launch::computes()) return result;
  const Aside aside;
  const std::int64_t columns = reduced_count(source, ~1U << axis);
  const std::int64_t slabs = reduced_count(source, (1U << axis) - 1);
  const Tensor rows[] = {reshape(source, {slabs, source.numel() / slabs}),
                         reshape(indices, {slabs, source.numel() / slabs}),
                         result.view({slabs, length * columns})};
  bool failed = false;
  run_dense(launch,
            UnpoolKernel{table_of(rows[0]), table_of(rows[1]), table_of(rows[2]), slabs,
                         source.size(axis), length, columns, length * columns / bands, &failed});
  if (failed) check_index(indices, {length}, "indices", site);
  return result;
}

// Derivatives go by way of the winners' positions.
Rules rules_of(const Pooling& how, Site site) {
  Pooling by_plane = how;
  by_plane.index_channels = false;
  Dims sizes;
  for (const Side& side : how.sides) sizes.push_back(side.size);
  const auto jvp = [=](const Tensors& in, const Tensors& tangents, bool values) {
    const Tensors found = find_winners(in[0], by_plane, site);
    const auto flat = [&](const Tensor& x) { return joined(x, how.first, sizes.size()); };
    const Tensor picked = gather_along(flat(tangents[0]), flat(found[1]), {how.first}, {}, site);
    Jvp both = {values && how.index_channels ? pool_maxima(in[0], how, site) : found,
                {picked.view(found[0].shape()), Tensor()}};
    if (!how.with_indices) both.values.resize(1), both.tangents.resize(1);
    return both;
  };
  const auto vjp = [=](const Tensors& in, const Tensors& grads, unsigned /*wanted*/) {
    const Tensor indices = find_winners(in[0], by_plane, site)[1];
    return Tensors{unpool(grads[0], indices, how.first, sizes, false, site)};
  };
  return {jvp, vjp};
}

}  // namespace

Tensors pool_maxima(const Tensor& x, const Pooling& how, Site site) {
  const auto forward = [&](const Tensors& in) {
    return how.with_indices ? find_winners(in[0], how, site) : Tensors{maxima(in[0], how, site)};
  };
  if (!is_variable(x)) return forward({x});
  const Input inputs[] = {x};
  return Launch(site, inputs).trace(forward, rules_of(how, site));
}

Tensor unpool(const Tensor& grad, const Tensor& indices, int first, const Dims& sizes,
              bool index_channels, Site site) {
  const int last = grad.rank() - 1;
  const bool turns = index_channels || (first == 2 && image_order(indices)[0] == 1);
  const int axis = turns ? first - 1 : first;
  const int count = sizes.size() + (index_channels ? 1 : 0);
  const auto lined = [&](const Tensor& x) { return turns ? moved(x, first - 1, last) : x; };
  const Tensor source = lined(grad);
  Dims shape = source.shape();
  for (int i = 0; i < sizes.size(); ++i) shape[axis + i] = sizes[i];
  const Tensor sums =
      sums_at(joined(source, axis, count), joined(lined(indices), axis, count), axis,
              reduced_count({nullptr, grad.dtype(), shape}, ((1U << count) - 1) << axis),
              source.size(axis), site);
  return turns ? moved(sums.view(shape), last, first - 1) : sums.view(shape);
}

}  // namespace eaves
