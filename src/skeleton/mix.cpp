#include "skeleton/mix.h"

#include <algorithm>

#include "platform/tiles/mix.h"
#include "skeleton/index.h"
#include "skeleton/reduce.h"
#include "skeleton/scatter.h"
#include "skeleton/sequence.h"

namespace eaves {
namespace {

using std::int64_t;
using tiles::MixKernel;

enum Slot { kTable, kWeights, kBias, kAddend, kAddend2, kIndex, kBiasIndex, kRowScales, kSlots };

MixKernel::Table table_of(const Tensor& rows, const Tensor& index) {
  return {array_of(rows), rows.rank() == 4 ? std::max<int64_t>(rows.size(1), 1) : 0,
          static_cast<const int64_t*>(index.data())};
}

Dims result_shape(const Tensors& in) {
  return {in[kIndex].size(0), in[kTable].size(-2), in[kTable].size(-1)};
}

Dims entry_shape(const Tensors& in) { return inserted(in[kIndex].shape(), 2, in[kTable].size(-2)); }

void run(const Tensors& in, const Tensor& y, DType compute, bool gives_dots, Site site,
         const Tensor& sources = {}) {
  const Input only[] = {y};
  const Launch launch(site, only);
  MixKernel job = {.table = table_of(in[kTable], in[kIndex]),
                   .row_scales = array_of(in[kRowScales]),
                   .bias = table_of(in[kBias], in[kBiasIndex]),
                   .weights = array_of(in[kWeights]),
                   .addends = {array_of(in[kAddend]), array_of(in[kAddend2])},
                   .y = array_of(y),
                   .gives_dots = gives_dots,
                   .sources = static_cast<const int64_t*>(sources.data()),
                   .results = in[kIndex].size(0),
                   .choices = in[kIndex].size(1),
                   .heads = y.size(1),
                   .channels = y.size(2)};
  const int64_t tile = is_host(y.device()) ? 2048 : 4096;
  job.width = std::clamp<int64_t>(job.channels, 1, gives_dots ? INT64_MAX : tile);
  job.lines = std::clamp<int64_t>(tile / job.width, 1, 64);
  const int64_t lines = job.results * job.heads;
  job.work = {ceil_div(lines, job.lines) * job.parts(),
              lines * (job.channels + 16) * (job.choices + 1), compute};
  run_tiles(launch, job);
}

Tensor mixed(const Tensors& in, DType dtype, Site site) {
  Tensor y = Tensor::empty(result_shape(in), dtype, in[kTable].device());
  return run(in, y, compute_type(dtype), false, site), y;
}

Tensor tangent_of(const Tensors& in, const Tensors& moves, DType dtype, Site site) {
  Tensors first = in;
  for (const int slot : {kBias, kAddend, kAddend2}) first[slot] = moves[slot];
  first[kTable] = moves[kTable].defined() ? moves[kTable] : filled_like(0, in[kTable]);
  if (!moves[kWeights].defined()) return mixed(first, dtype, site);
  Tensors second = in;
  second[kWeights] = moves[kWeights];
  second[kAddend] = mixed(first, compute_type(dtype), site);
  second[kAddend2] = {};
  return mixed(second, dtype, site);
}

// Each head of each row is a row of a scatter, and one more takes the entries that pick nothing.
Tensor table_gradient(const Tensors& in, Slot slot, const Tensor& grad, Site site) {
  const Tensor& table = in[slot];
  const Device device = table.device();
  const Dims entries = entry_shape(in);
  const int64_t count = count_of(entries);
  const int64_t heads = entries[2];
  const int64_t rows = table.size(0);
  const int64_t lines = entries[0] * heads;
  const Tensor spare = filled(rows * heads, {}, DType::int64, device);
  Tensor starts = gather_along(
      counting(rows, DType::int64, device, heads),
      reshape(in[slot == kTable ? kIndex : kBiasIndex], in[kIndex].numel()), {0}, spare, site);
  if (heads > 1) starts = plus(unsqueezed(starts, 1), counting(heads, DType::int64, device));
  const Tensor sources = counting(lines, DType::int64, device).view({entries[0], 1, heads});
  const DType dtype = promote(table.dtype(), grad.dtype());
  const Tensor weights = in[kWeights].defined() ? dense_input(in[kWeights].expand(entries),
                                                              compute_type(dtype), device)
                                                : Tensor();
  const Tensor sums =
      scatter_picked((rows + 1) * heads, starts.view(count),
                     reshape(as_dtype(grad, dtype), {lines, table.size(2)}),
                     dense_input(sources.expand(entries)).view(count), weights, site);
  return as_dtype(sums.narrow(0, 0, rows * heads), table.dtype()).view(table.shape());
}

Tensors gradients_of(const Tensors& in, const Tensor& grad, unsigned wanted, Site site) {
  Tensors out(kAddend2 + 1);
  for (const Slot slot : {kTable, kBias}) {
    if (has(wanted, slot)) out[slot] = table_gradient(in, slot, grad, site);
  }
  for (const Slot slot : {kAddend, kAddend2}) {
    if (has(wanted, slot)) out[slot] = as_dtype(grad, in[slot].dtype());
  }
  if (!has(wanted, kWeights)) return out;
  Tensors dots = in;
  const DType wide = compute_type(grad.dtype());
  dots[kAddend] = dots[kAddend2] = {};
  dots[kWeights] = Tensor::empty(entry_shape(in), wide, grad.device());
  run(dots, grad, wide, true, site);
  out[kWeights] = sum_to(dots[kWeights], in[kWeights].shape(), in[kWeights].dtype());
  return out;
}

}  // namespace

Tensor mix_rows(const Mixture& m, Site site) {
  const DType dtype = m.dtype;
  const auto forward = [&](Launch& launch, const Tensors& in) {
    const Tensor y = launch.output(0, result_shape(in), contiguous_order(3), dtype, false);
    return run(in, y, compute_type(dtype), false, site), Tensors{y};
  };
  const auto jvp = [=](const Tensors& in, const Tensors& moves, bool values) {
    return Jvp{{values ? mixed(in, dtype, site) : Tensor()}, {tangent_of(in, moves, dtype, site)}};
  };
  const auto vjp = [=](const Tensors& in, const Tensors& grads, unsigned wanted) {
    return gradients_of(in, grads[0], wanted, site);
  };
  const Tensor& table = m.table.x;
  const bool is_plain =
      table.rank() == 3 && is_floating(table.dtype()) && !m.row_scales.x.defined();
  return launch_named(
      site,
      {m.table, m.weights, m.bias, m.addends[0], m.addends[1], m.index, m.bias_index, m.row_scales},
      forward, {{jvp, vjp}, is_plain ? (1U << kIndex) - 1 : 0})[0];
}

Tensor picked_rows(const Tensor& x, const Tensor& index, Site site) {
  const Tensor lined = index.view(with_item(Dims::filled(x.rank(), 1), 0, index.numel()));
  const auto gathered = [&](const Tensor& rows) {
    return gather_along(rows, lined, {0}, filled(0, {}, rows.dtype(), rows.device()), site);
  };
  if (!is_storage(x.dtype())) return gathered(x);
  return launch_named(site, {{x, "x"}, {index, "index"}}, [&](Launch& launch, const Tensors&) {
    const auto bytes = [](const Tensor& t) {
      return Tensor(t.data(), DType::uint8, t.shape(), t.strides(), t.device());
    };
    const Tensor y = launch.exact_output(0, with_item(x.shape(), 0, index.numel()),
                                         contiguous_order(x.rank()), x.dtype());
    if (Launch::computes()) into(bytes(y), [&] { return gathered(bytes(x)); });
    return Tensors{y};
  })[0];
}

Tensor paired_dots(const Tensor& a, const Tensor& left, const Tensor& b, const Tensor& right,
                   DType dtype, Site site) {
  Tensor dots = Tensor::empty(left.numel(), dtype, a.device());
  Tensors in(kSlots);
  in[kTable] = unsqueezed(b, 1);
  in[kIndex] = unsqueezed(right, 1);
  in[kWeights] = dots.view({left.numel(), 1, 1});
  return run(in, unsqueezed(a, 1), compute_type(promote(dtype, a.dtype())), true, site, left), dots;
}

}  // namespace eaves
