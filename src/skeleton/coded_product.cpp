#include "skeleton/coded_product.h"

#include <algorithm>

#include "platform/tiles/product.h"
#include "skeleton/gemm.h"
#include "skeleton/index_lists.h"
#include "skeleton/planning.h"
#include "skeleton/reduce.h"
#include "skeleton/weight_only.h"

namespace eaves {
namespace {

using std::int64_t;
using tiles::ProductKernel;
using tiles::Range;

enum Slot { kA, kB, kBias };

bool is_bytes(const Coding& x) {
  return x.terms.empty() && kind_of(x.values.dtype()) == 1 && x.packing != Packing::fp4;
}

// Scales that do not vary in depth cost less on the result, and leave integers whole.
void move_scales(Coding& x, int depth_axis, Terms& after) {
  const auto moves = [&](const Term& term) {
    return term.op == Op::multiply && (term.x.rank() < 2 || term.x.size(depth_axis) == 1);
  };
  for (; !x.terms.empty() && moves(x.terms.back()); x.terms.pop_back()) {
    after.insert(after.begin(), x.terms.back());
    after.front().restarts = -1;
  }
}

// For `x` with the depth as its last axis.
ProductKernel::Side side_of(const Coding& x) {
  const Dims& strides = x.values.strides();
  const int last = strides.size() - 1;
  const bool in_depth =
      is_paired(x.packing)
          ? x.paired_axis == -1
          : x.values.size(-2) == 1 || std::abs(strides[last]) <= std::abs(strides[last - 1]);
  return {(in_depth ? x : x.transposed()).coded(), in_depth};
}

void choose_tiles(ProductKernel& job, Device device) {
  const int64_t groups =
      job.groups && !job.splits_depth ? std::max<int64_t>(job.groups.count - 1, 1) : 1;
  Dims most = {64, 64, 32};
  if (is_host(device) && job.rows > 16 * groups) {
    most = {192, job.is_exact ? 128 : 240, 256};
  } else if (is_host(device)) {
    // Few rows are bound by reading `b`, which goes best in long runs.
    most = job.b.in_depth ? Dims{48, job.is_exact ? 64 : 16, 512} : Dims{48, 480, 32};
  }
  const auto even = [](int64_t size, int64_t limit, int64_t unit) {
    const int64_t count = std::max<int64_t>(ceil_div(size, limit), 1);
    return std::max(round_up(ceil_div(size, count), unit), unit);
  };
  job.tile_rows = even(job.rows, most[0], 4);
  job.tile_columns = std::min(most[1], even(job.columns, most[1], 48));
  job.tile_depth = std::min<int64_t>(even(job.depth, most[2], 32), job.is_exact ? 256 : 512);
}

void run_tiled(const Launch& launch, CodedProduct p, const Tensor& y, const Tensor& bounds) {
  Terms after;
  if (!p.sums_batch) move_scales(p.b, -2, after), move_scales(p.a, -1, after);
  ProductKernel job;
  job.is_exact = is_bytes(p.a) && is_bytes(p.b);
  if (p.whole_bias.defined() && !job.is_exact) after.insert(after.begin(), {Op::add, p.whole_bias});
  after.add({Op::add, p.bias});
  after.insert(after.end(), p.after.begin(), p.after.end());
  job.a = side_of(p.a);
  job.b = side_of(p.b.transposed());
  if (p.positions.defined()) job.b = {p.b.transposed().coded(), true, array_of(p.positions)};
  job.result = {array_of(y), after.steps()};
  job.whole_bias = array_of(p.whole_bias);
  job.sums_batch = p.sums_batch;
  job.rows = y.size(-2);
  job.columns = y.size(-1);
  job.depth = p.a.shape()[p.a.values.rank() - 1];
  Dims batch = batch_shape(p.a.values, 2);
  broadcast(batch, batch_shape(p.b.values, 2));
  if (bounds.defined()) {
    job.live_groups = bounds.numel() - 2;
    job.splits_depth = p.groups.splits_depth;
    job.groups = {bounds.data<int64_t>(), job.live_groups + (job.splits_depth ? 0 : 1)};
    batch = job.groups.count;
  }
  job.batch = batch_of(batch);
  choose_tiles(job, launch.device());
  job.work.compute = y.dtype() == DType::float64 ? DType::float64 : DType::float32;
  job.work.cost = ceil_div(job.rows, 4) * job.columns * (job.depth + 16) *
                  (bounds.defined() ? 1 : job.batch.count());
  const auto run = [&] {
    job.work.tasks = job.bands() * ceil_div(job.columns, job.tile_columns);
    run_tiles(launch, job);
  };
  if (p.list.empty()) return run();
  for (int64_t g = 0; g < std::ssize(p.list); ++g) {
    p.b.values = p.list[g];
    job.b = side_of(p.b.transposed());
    job.groups = {bounds.data<int64_t>() + g, g + 1 == std::ssize(p.list) ? 2 : 1};
    job.first_item = g;
    job.live_groups = 1;
    choose_tiles(job, launch.device());
    run();
  }
}

// The matrix of one group, from a tensor that may have one for each.
Tensor matrix_of(const Tensor& x, int64_t group) {
  if (x.rank() < 3) return x;
  return x.narrow(0, x.size(0) == 1 ? 0 : group, 1).view({x.size(1), x.size(2)});
}

// As weight_only_linear has it, if its terms allow that.
std::optional<QuantizedLayer> layer_of(const Coding& b, const Tensor& weight, const Tensor& bias,
                                       int64_t group) {
  const bool is_signed =
      b.packing == Packing::int4 ? b.paired_axis == -2 : weight.dtype() == DType::int8;
  if (!is_signed || b.terms.empty() || b.terms.size() > 2 || (bias.rank() > 1 && bias.size(-2) > 1))
    return {};
  const int64_t depth = b.shape()[b.values.rank() - 2];
  const Term& scale = b.terms.back();
  const int64_t runs = scale.x.rank() < 2 ? 1 : scale.x.size(-2);
  if (runs == 0) return {};
  QuantizedLayer layer = {.weight = transposed(weight), .sign = -1};
  for (const Term& term : b.terms) {
    const bool is_scale = &term == &scale;
    if (term.op != (is_scale ? Op::multiply : Op::subtract) || term.is_exponent ||
        term.x.rank() < 2 || term.block[1] != 1 ||
        (term.x.size(-2) != 1 && term.x.size(-2) != runs) ||
        (term.x.size(-2) > 1 && term.block[0] * runs != depth)) {
      return {};
    }
    (is_scale ? layer.scales : layer.offsets) =
        transposed(matrix_of(term.x, group)).expand({weight.size(1), runs});
  }
  if (bias.defined()) layer.bias = bias.expand({1, weight.size(1)}).view(weight.size(1));
  return layer;
}

// The scales of int8 rows, if each stands for a row or for one of the layer's groups. With one
// group, the product of integers is exact and has a kernel of its own.
Tensor row_scales(const Coding& a, const QuantizedLayer& layer) {
  const int64_t groups = layer.scales.size(1);
  if (a.values.dtype() != DType::int8 || a.terms.size() != 1 || groups == 1) return {};
  const Term& term = a.terms[0];
  const bool suits = term.op == Op::multiply && !term.is_exponent && term.x.rank() == 2 &&
                     term.block[0] == 1 && term.restarts < 0 &&
                     (term.x.size(1) == 1 || term.block[1] == layer.group());
  return suits ? term.x.expand({a.values.size(0), groups}) : Tensor();
}

// The host can read the groups, and give each to the kernel that suits its shape best.
bool try_by_groups(const Launch& launch, const CodedProduct& p, const Tensor& y,
                   const Tensor& bounds) {
  const bool is_grouped = bounds.defined();
  if (!is_host(launch.device()) || (!p.a.is_plain() && p.b.is_plain()) || !p.after.empty() ||
      !is_floating(y.dtype()) || (!is_grouped && (y.rank() > 2 || p.sums_batch)) ||
      p.whole_bias.defined() || p.bias.is_number()) {
    return false;
  }
  const int64_t groups = is_grouped ? bounds.numel() - 2 : 1;
  const auto weight_of = [&](int64_t g) {
    return p.list.empty() ? matrix_of(p.b.values, g) : p.list[g];
  };
  Tensor scales;
  for (int64_t g = 0; g < groups && !p.b.is_plain(); ++g) {
    const auto layer = layer_of(p.b, weight_of(g), matrix_of(p.bias, g), g);
    if (p.groups.splits_depth || y.size(0) > kMostWeightOnlyRows * groups || !layer ||
        !suits_weight_only(y, *layer)) {
      return false;
    }
    scales = row_scales(p.a, *layer);
    if (!p.a.is_plain() && !scales.defined()) return false;
  }
  const tiles::Groups all = {static_cast<const int64_t*>(bounds.data()), groups};
  for (int64_t g = 0; g < groups; ++g) {
    const auto [first, count] = is_grouped ? all.rows(g) : Range{0, y.size(0)};
    const Tensor bias = matrix_of(p.bias, g);
    if (p.groups.splits_depth) {
      const Tensor target = matrix_of(y, g);
      if (count == 0 && bias.data() == target.data()) continue;
      gemm_into(target, p.a.values.narrow(1, first, count), p.b.values.narrow(0, first, count),
                bias, launch.site());
    } else if (count > 0) {
      const Tensor rows = p.a.values.narrow(0, first, count);
      const Tensor target = y.narrow(0, first, count);
      p.b.is_plain() ? gemm_into(target, rows, weight_of(g), bias, launch.site())
                     : run_weight_only(launch, target, rows, *layer_of(p.b, weight_of(g), bias, g),
                                       scales.defined() ? scales.narrow(0, first, count) : scales);
    }
  }
  if (is_grouped && !p.groups.splits_depth)
    assign(y.narrow(0, all.rows(groups).first, all.rows(groups).count), 0);
  return true;
}

CodedProduct with_values(CodedProduct p, const Tensors& in) {
  p.a.values = in[kA];
  p.b.values = in[kB];
  p.bias = in[kBias];
  return p;
}

Tensor tangent_of(const CodedProduct& p, const Tensors& moves, Site site) {
  const bool has_two = moves[kA].defined() && moves[kB].defined();
  CodedProduct part = p;
  part.bias = moves[kBias];
  part.dtype = has_two ? compute_type(p.dtype) : p.dtype;
  if (moves[kB].defined()) {
    part.b.values = moves[kB];
  } else {
    part.a = {
        moves[kA].defined() ? moves[kA] : filled(0, p.a.shape(), p.dtype, p.a.values.device()),
        "tangent"};
  }
  Tensor first = coded_product(part, site);
  if (!has_two) return first;
  part = p;
  part.a.values = moves[kA];
  part.bias = {};
  part.after.add({Op::add, first, "tangent"});
  return coded_product(part, site);
}

Tensors gradients_of(const CodedProduct& p, const Tensor& grad, unsigned wanted, Site site) {
  const Coding g = {grad, "grad"};
  const bool splits_depth = p.groups.splits_depth;
  const auto product = [&](const Coding& a, const Coding& b, const Tensor& like, bool by_depth) {
    return coded_product({a, b, like.dtype(), {p.groups.offsets, p.groups.counts, by_depth}}, site);
  };
  const bool is_grouped = p.groups.offsets.defined();
  Tensors out(3);
  if (has(wanted, kA)) {
    out[kA] = splits_depth ? transposed(product(p.b, g.transposed(), p.a.values, false))
                           : product(g, p.b.transposed(), p.a.values, false);
  }
  if (has(wanted, kB))
    out[kB] = product(p.a.transposed(), g, p.b.values, is_grouped && !splits_depth);
  if (has(wanted, kBias) && is_grouped && !splits_depth) {
    out[kBias] = product({filled(1, {1, grad.size(0)}, grad.dtype(), grad.device()), "grad"}, g,
                         p.bias, true);
  } else if (has(wanted, kBias)) {
    out[kBias] = sum_to(grad, p.bias.shape(), p.bias.dtype());
  }
  return out;
}

}  // namespace

Dims CodedProduct::result_shape() const {
  Dims shape;
  if (groups.splits_depth) {
    shape = groups.offsets.numel();
  } else if (!groups.offsets.defined() && !sums_batch) {
    shape = batch_shape(a.values, 2);
    broadcast(shape, batch_shape(b.values, 2));
  }
  shape.push_back(a.shape()[a.values.rank() - 2]);
  shape.push_back(b.shape()[b.values.rank() - 1]);
  return shape;
}

Tensor coded_product(const CodedProduct& product, Site site) {
  const CodedProduct& p = product;
  Arguments arguments = {{p.a.values, p.a.name}, {p.b.values, p.b.name},
                         {p.bias, "bias"},       {p.groups.offsets, "offsets"},
                         {p.whole_bias, "bias"}, {p.positions, "positions"}};
  p.after.list(arguments);
  // A last addend of the result's shape may be the result, as may the bias.
  const int alias = p.after.empty() ? kBias : static_cast<int>(arguments.size()) - 1;
  p.a.terms.list(arguments);
  p.b.terms.list(arguments);
  for (const Tensor& w : p.list) arguments.push_back({w, p.b.name});
  const auto forward = [&](Launch& launch, const Tensors& in) {
    const CodedProduct plain = with_values(p, in);
    const Dims shape = p.result_shape();
    const Tensor y = launch.exact_output(0, shape, contiguous_order(shape.size()), p.dtype,
                                         in[alias].shape() == shape ? alias : -1);
    if (!Launch::computes()) return Tensors{y};
    const Aside aside;
    Tensor bounds;
    if (p.groups.offsets.defined()) {
      bounds = group_bounds(p.groups.offsets, p.groups.counts,
                            p.a.shape()[p.groups.splits_depth ? 1 : 0], "offsets", site);
    }
    if (y.numel() > 0 && !try_by_groups(launch, plain, y, bounds))
      run_tiled(launch, plain, y, bounds);
    return Tensors{y};
  };
  NamedRules rules;
  const bool has_batch =
      !p.groups.offsets.defined() && std::max(p.a.values.rank(), p.b.values.rank()) > 2;
  const bool is_linear = p.after.empty() && p.list.empty() && is_floating(p.dtype) && !has_batch &&
                         !p.whole_bias.defined() && !p.positions.defined();
  if (is_linear && any_variable({p.a.values, p.b.values, p.bias})) {
    rules.jvp = [=](const Tensors& in, const Tensors& moves, bool values) {
      const CodedProduct plain = with_values(p, in);
      return Jvp{{values ? coded_product(plain, site) : Tensor()},
                 {tangent_of(plain, moves, site)}};
    };
    rules.vjp = [=](const Tensors& in, const Tensors& grads, unsigned wanted) {
      return gradients_of(with_values(p, in), grads[0], wanted, site);
    };
    rules.varied = (p.a.is_plain() ? 1U << kA : 0) | (p.b.is_plain() ? 1U << kB : 0) | 1U << kBias;
  }
  return launch_named(site, arguments, forward, rules)[0];
}

}  // namespace eaves
