#include "skeleton/routing.h"

#include <algorithm>

#include "platform/optional_jobs.h"
#include "platform/tasks/routing.h"
#include "skeleton/basic.h"
#include "skeleton/host.h"
#include "skeleton/lines.h"
#include "skeleton/mix.h"
#include "skeleton/task.h"

namespace eaves {

Routed route(const Tensor& ids, const RoutingLimits& limits, const char* argument, Site site) {
  const Input inputs[] = {{ids, argument}};
  const Launch launch(site, inputs);
  const Device device = launch.device();
  const auto list = [&](const Dims& shape) { return Tensor::empty(shape, DType::int64, device); };
  const auto at = [](const Tensor& x) { return static_cast<std::int64_t*>(x.data()); };
  Routed found = {list(ids.shape()), list(limits.rows), list(limits.rows), list(limits.experts),
                  list(limits.experts)};
  if (!Launch::computes()) return found;
  const Aside aside;
  // A chunk has at least as many entries as experts, so the counts take no more room than the ids.
  const Spans chunks = {ids.numel(),
                        std::max<std::int64_t>(is_host(device) ? 8192 : 64, limits.experts)};
  const Tensor counts = list(limits.experts * chunks.count());
  assign(counts, 0);
  assign(found.order, -1);
  assign(found.experts, -1);
  tasks::Routing routing = {table_of(ids),    ids.size(1), chunks,  limits.first_expert,
                            limits.experts,   at(counts),  nullptr, limits.capacity.value_or(-1),
                            limits.first_row, limits.rows};
  run_tasks(launch, tasks::CountChunk{routing}, chunks.count(), 4 * chunks.span);
  const Tensor ends = scan(counts, 0, DType::int64);
  routing.ends = at(ends);
  run_tasks(launch,
            tasks::PlaceChunk{routing, at(found.row_map), at(found.order), at(found.experts)},
            chunks.count(), 8 * chunks.span);
  run_tasks(launch, tasks::TallyExpert{routing, at(found.counts), at(found.offsets)},
            limits.experts, 8);
  return found;
}

Tensor routed_rows(const Tensor& x, const Routed& routing, const Tensor& tokens, Site site) {
  const Tensor row_map = routing.row_map;
  const std::int64_t size = size_of(x.dtype());
  const auto forward = [=](Launch& launch, const Tensors& in) {
    const Tensor& rows = in[0];
    const Tensor y =
        launch.exact_output(0, {tokens.numel(), rows.size(1)}, contiguous_order(2), rows.dtype());
    if (!Launch::computes()) return Tensors{y};
    if (rows.strides()[1] != 1 || y.strides()[1] != 1 || rows.size(1) * size < 512 ||
        !has_kernel(typeid(SpreadRowsKernel), launch.device().kind)) {
      into(y, [&] { return picked_rows(rows, tokens, site); });
    } else {
      run_dense(launch,
                SpreadRowsKernel{static_cast<char*>(rows.data()), rows.strides()[0] * size,
                                 static_cast<char*>(y.data()), y.strides()[0] * size,
                                 y.size(1) * size, row_map.data<std::int64_t>(), row_map.size(0),
                                 row_map.size(1), tokens.data<std::int64_t>(), y.size(0)});
    }
    return Tensors{y};
  };
  const auto again = [=](const Tensor& rows) { return launch_named(site, {{rows, "x"}}, forward); };
  const auto along = [=](const Tensors& in, const Tensors& moves, bool values) {
    return Jvp{values ? again(in[0]) : Tensors(1), again(moves[0])};
  };
  const auto back = [=](const Tensors& in, const Tensors& grads, unsigned) {
    const Mixture sums = {.table = {unsqueezed(grads[0], 1), "grad"},
                          .index = {row_map, "ids"},
                          .dtype = in[0].dtype()};
    return Tensors{mix_rows(sums, site).view(in[0].shape())};
  };
  return launch_named(site, {{x, "x"}, {tokens, "ids"}}, forward,
                      {{along, back}, is_floating(x.dtype()) ? 1U : 0})[0];
}

}  // namespace eaves
