// Products fused with collectives.
#include "distributed/fused.h"
#include "distributed/operator.h"
#include "eaves/ops/conversion.h"
#include "ops/activation/gates.h"
#include "skeleton/gemm.h"
#include "skeleton/tape.h"

namespace eaves {
namespace {

using std::int64_t;

// A call whose arguments have been checked.
struct Call {
  Fusion how;
  Factors x;
};

int64_t rows_of(const Tensor& a, Site site) {
  require_array(a, "a", site);
  require(a.rank() >= 2, "a", "at least two axes", a.shape(), site);
  return count_of(batch_shape(a, 1));
}

// The matrix `y`, with the axes of `a` but `first` items along the first.
Tensor shaped(const Tensor& y, const Tensor& a, int64_t first) {
  return y.view(with_item(with_item(a.shape(), 0, first), a.rank() - 1, y.size(1)));
}

void finish(Call& call, std::optional<DType> dtype, std::optional<DType> transfer, Site site) {
  Fusion& how = call.how;
  require_chunks(how.chunks, site);
  how.dtype = how.product.check(how.at_product(call.x), dtype, site);
  require_transfer(transfer, how.dtype, site);
  (how.exchanges_first ? how.routes.back().transfer_back : how.routes[0].transfer) = transfer;
}

// `how` has its routes and groups. This adds what the options of most operators share.
template <class Options>
Call checked(Fusion how, const Factors& given, const Options& options, std::optional<DType> dtype,
             Site site) {
  const Coding a = coding_of(given.a, "a", options.a_format, -1, 2, site);
  RowScales scales = row_scales(a, {options.a_scale, "a_scale"}, options.a_block, "a_block", site);
  if (how.exchanges_first && scales.scale.defined()) {
    const int64_t width = a.shape()[given.a.rank() - 1];
    if (how.routes[0].to.by_columns && how.routes[0].party.size() > 1) {
      if (scales.block.empty()) scales.block = std::max<int64_t>(width, 1);
      require(width % scales.block[0] == 0, "a_block", "blocks that divide " + text(width),
              scales.block, site);
    }
    how.terms += ", scaled in blocks of " + text(scales.block.empty() ? width : scales.block[0]);
  }
  if (how.exchanges_first && !options.a_format.empty()) how.terms += ", " + options.a_format;
  how.product = {options.a_format, options.b_format, scales.block, options.b_block,
                 how.product.ends};
  how.chunks = options.chunks;
  Call call = {how,
               {flat_rows(given.a), given.b, given.bias, given.addend, scales.scale,
                options.b_scale, options.b_zero_point}};
  finish(call, dtype, options.transfer, site);
  return call;
}

std::string leading_axes(const Tensor& a) { return "rows " + text(batch_shape(a, 1)); }

Exchanged exchange_first(const Route& route, const Factors& given, int64_t first,
                         const ExchangeMmOptions& options, Site site) {
  const Fusion how = {.routes = {route},
                      .exchanges_first = true,
                      .terms = leading_axes(given.a),
                      .returns_exchanged = options.return_exchanged};
  const Call call = checked(how, given, options, options.dtype, site);
  const Tensors out = fuse(call.how, call.x, site);
  return {shaped(out[0], given.a, first),
          out.size() > 1 ? shaped(out[1], given.a, first) : Tensor()};
}

Tensor exchange_last(const Route& route, const Factors& given, int64_t first,
                     const MmExchangeOptions& options, Site site) {
  const Fusion how = {.routes = {route},
                      .exchanges_first = false,
                      .terms = leading_axes(given.a),
                      .adds_once = route.to.is_shared};
  const Call call = checked(how, given, options, options.dtype, site);
  return shaped(fuse(call.how, call.x, site)[0], given.a, first);
}

// Trades `rows` of each rank for its block of columns.
Route swapping(const Group& group, int64_t rows) {
  const Counts counts = Counts::even(group.size(), 1, rows);
  return scattering({group}, counts, counts, true);
}

template <class Options>
Tensor summed_product(Factors x, const char* addend_name, const std::optional<Integers>& offsets,
                      const Group& group, const Options& options, std::optional<DType> dtype,
                      Site site) {
  const int64_t rows = rows_of(x.a, site);
  Fusion how = {.exchanges_first = false,
                .product = Product{.ends = offsets},
                .terms = leading_axes(x.a),
                .adds_once = true,
                .is_replicated = true};
  int64_t before = 0;
  for (const int64_t end : offsets.value_or(Integers{})) {
    require(end >= before && end <= rows, "offsets", "values that rise from 0 to " + text(rows),
            end, site);
    how.terms += ", " + text(before = end);
  }
  require_chunks(options.chunks, site);
  const int64_t usual = group.size() > 1 ? stages_for(rows, 1, x.a.device()) : 1;
  how.routes = all_reducing({group}, rows, options.chunks.value_or(usual));
  Call call = checked(how, x, options, dtype, site);
  const Dims shape = with_item(x.a.shape(), x.a.rank() - 1, x.b.size(-1));
  if (x.addend.defined()) {
    require_dtype(x.addend, is_floating(x.addend.dtype()) && is_floating(call.how.dtype),
                  addend_name, "a floating dtype, and a floating result", site);
    require_shape(x.addend, shape, addend_name, "the result's", site);
    call.x.addend = flat_rows(x.addend);
  }
  return fuse(call.how, call.x, site)[0].view(shape);
}

Counts counts_of(const Integers& list, const Tensor& b, const Group& group, const char* argument,
                 Site site) {
  require_array(b, "b", site);
  require(b.rank() == 3 && b.size(0) > 0, "b", "a matrix for each expert", b.shape(), site);
  require(std::ssize(list) == group.size() * b.size(0), argument,
          text(b.size(0)) + " counts for each of " + text(group.size()) + " ranks",
          text(std::ssize(list)) + " in all", site);
  int64_t total = 0;
  for (const int64_t count : list) {
    require(count >= 0 && !__builtin_add_overflow(total, count, &total), argument,
            "counts of zero or more, whose sum fits in 63 bits", count, site);
  }
  return {list, b.size(0)};
}

// Rows go to their experts, or with `returns` come from them. It gives the shared product last.
template <class Options>
Tensors expert_product(const Factors& given, const Integers& send_counts,
                       const Integers& recv_counts, const Group& group, const Options& options,
                       bool returns, bool returns_exchanged, Site site) {
  const Counts sent = counts_of(send_counts, given.b, group, "send_counts", site);
  const Counts received = counts_of(recv_counts, given.b, group, "recv_counts", site);
  const Counts& at_experts = returns ? sent : received;
  const Route out = scattering({group}, returns ? received : sent, at_experts);
  const Fusion how = {.routes = {returns ? out.reversed() : out},
                      .exchanges_first = !returns,
                      .product = {.ends = ends_of(at_experts.totals())},
                      .terms = "experts",
                      .returns_exchanged = returns_exchanged};
  const int64_t rows = how.routes[0].from.rows;
  require(rows_of(given.a, site) == rows && given.a.rank() == 2, "a",
          "a matrix of " + text(rows) + " rows, the sum of send_counts", given.a.shape(), site);
  const Call call = checked(how, given, options, options.dtype, site);
  const Tensor& left = options.shared_a;
  const Tensor& right = options.shared_b;
  if (!left.defined() && !right.defined()) return fuse(call.how, call.x, site);

  require_floating(left, "shared_a", site);
  require_floating(right, "shared_b", site);
  require(left.rank() == 2, "shared_a", "a matrix", left.shape(), site);
  require(right.rank() == 2 && right.size(0) == left.size(1), "shared_b",
          "a matrix of " + text(left.size(1)) + " rows", right.shape(), site);
  const DType dtype = promote(left.dtype(), right.dtype());
  // A derivative needs it as a step of its own. Otherwise the step only checks and allocates.
  const bool is_apart = any_variable({left, right, given.a, given.b, given.bias});
  const auto allocate = [&](Launch& launch, const Tensors& /*in*/) {
    return Tensors{launch.exact_output(0, {left.size(0), right.size(1)}, {1, 0}, dtype)};
  };
  const Tensor shared =
      is_apart ? gemm(left, right, dtype, {}, site)
               : launch_named(site, {{left, "shared_a"}, {right, "shared_b"}}, allocate)[0];
  const Meanwhile meanwhile = {[&] { gemm_into(shared, left, right, {}, site); },
                               {{left, "shared_a"}, {right, "shared_b"}}};
  Tensors found = fuse(call.how, call.x, site, is_apart ? Meanwhile() : meanwhile);
  found.push_back(shared);
  return found;
}

// From `rows` for each expert of all ranks to the gathered rows of this rank's `experts`.
Fusion to_split_experts(int64_t experts, int64_t rows, const Group& group, const Group& splitters,
                        int64_t dim, Site site) {
  const Counts each = Counts::even(group.size(), experts, rows);
  const int64_t arrived = checked_product(rows, group.size(), "a", site);
  const Counts all = Counts::even(splitters.size(), experts, arrived);
  const int64_t gathered = checked_product(arrived, dim == 1 ? splitters.size() : 1, "a", site);
  return {.routes = {scattering({group}, each, each),
                     gathering({splitters}, all, dim == 2, group.size())},
          .exchanges_first = true,
          .product = Product{.ends = ends_of(Integers(experts, gathered))},
          .terms = text(rows) + " rows an expert, dim " + text(dim) + ", " + text(group.size()) +
                   " by " + text(splitters.size()) + " ranks"};
}

void require_batches(const Tensor& a, const Tensor& b, int64_t dim, Site site) {
  require_floating(a, "a", site);
  require_floating(b, "b", site);
  require(a.rank() == 3, "a", "three axes", a.shape(), site);
  require(b.rank() == 3 && b.size(0) > 0, "b", "a matrix for each expert", b.shape(), site);
  require(dim == 1 || dim == 2, "dim", "1 or 2", dim, site);
}

}  // namespace

Exchanged all_gather_matmul(const Tensor& a, const Tensor& b, const Tensor& bias,
                            const Group& group, const ExchangeMmOptions& options) {
  const Site site = "all_gather_matmul";
  return together({group}, site, [&] {
    const int64_t rows = rows_of(a, site);
    checked_product(std::max(rows, a.size(0)), group.size(), "a", site);
    return exchange_first(gathering({group}, Counts::even(group.size(), 1, rows)), {a, b, bias},
                          a.size(0) * group.size(), options, site);
  });
}
EAVES_OP(all_gather_matmul);

Exchanged all_to_all_matmul(const Tensor& a, const Tensor& b, const Tensor& bias,
                            const Group& group, const ExchangeMmOptions& options) {
  const Site site = "all_to_all_matmul";
  return together({group}, site, [&] {
    rows_of(a, site);
    return exchange_first(swapping(group, rows_of_each(a, group, "a", site)), {a, b, bias},
                          a.size(0) / group.size(), options, site);
  });
}
EAVES_OP(all_to_all_matmul);

Tensor matmul_reduce_scatter(const Tensor& a, const Tensor& b, const Tensor& bias,
                             const Group& group, const MmExchangeOptions& options) {
  const Site site = "matmul_reduce_scatter";
  return together({group}, site, [&] {
    rows_of(a, site);
    const Counts counts = Counts::even(group.size(), 1, rows_of_each(a, group, "a", site));
    return exchange_last(gathering({group}, counts).reversed(), {a, b, bias},
                         a.size(0) / group.size(), options, site);
  });
}
EAVES_OP(matmul_reduce_scatter);

Tensor matmul_all_to_all(const Tensor& a, const Tensor& b, const Tensor& bias, const Group& group,
                         const MmExchangeOptions& options) {
  const Site site = "matmul_all_to_all";
  return together({group}, site, [&] {
    const int64_t rows = rows_of(a, site);
    checked_product(std::max(rows, a.size(0)), group.size(), "a", site);
    require_array(b, "b", site);
    require(b.rank() == 2 && b.size(1) % group.size() == 0, "b",
            "a matrix whose columns " + text(group.size()) + " ranks divide", b.shape(), site);
    return exchange_last(swapping(group, rows).reversed(), {a, b, bias}, a.size(0) * group.size(),
                         options, site);
  });
}
EAVES_OP(matmul_all_to_all);

Tensor matmul_all_reduce(const Tensor& a, const Tensor& b, const Tensor& bias, const Group& group,
                         const MmAllReduceOptions& options) {
  const Site site = "matmul_all_reduce";
  return together({group}, site, [&] {
    return summed_product({a, b, bias, options.addend}, "addend", options.offsets, group, options,
                          options.dtype, site);
  });
}
EAVES_OP(matmul_all_reduce);

NormedSum matmul_all_reduce_add_rms_norm(const Tensor& a, const Tensor& b, const Tensor& residual,
                                         const Tensor& w, const Tensor& bias, const Group& group,
                                         const MmAllReduceNormOptions& options) {
  const Site site = "matmul_all_reduce_add_rms_norm";
  return together({group}, site, [&] {
    require_norm(residual, w, options.eps, site);
    // Whoever narrows the partial sums does not want the whole ones to travel wide.
    const DType dtype = residual.dtype();
    const DType carrier = options.transfer && group.size() > 1 ? dtype : compute_type(dtype);
    return normed(
        summed_product({a, b, bias, residual}, "residual", {}, group, options, carrier, site),
        dtype, w, options.eps);
  });
}
EAVES_OP(matmul_all_reduce_add_rms_norm);

Exchanged all_to_all_grouped_mm(const Tensor& a, const Tensor& b, const Integers& send_counts,
                                const Integers& recv_counts, const Tensor& bias, const Group& group,
                                const ExchangeGroupedOptions& options) {
  const Site site = "all_to_all_grouped_mm";
  return together({group}, site, [&] {
    Tensors out = expert_product({a, b, bias}, send_counts, recv_counts, group, options, false,
                                 options.return_exchanged || options.shared_a.defined(), site);
    out.resize(3);
    return Exchanged{out[0], out[1], out[2]};
  });
}
EAVES_OP(all_to_all_grouped_mm);

Returned grouped_mm_all_to_all(const Tensor& a, const Tensor& b, const Integers& send_counts,
                               const Integers& recv_counts, const Tensor& bias, const Group& group,
                               const GroupedExchangeOptions& options) {
  const Site site = "grouped_mm_all_to_all";
  return together({group}, site, [&] {
    Tensors out =
        expert_product({a, b, bias}, send_counts, recv_counts, group, options, true, false, site);
    out.resize(2);
    return Returned{out[0], out[1]};
  });
}
EAVES_OP(grouped_mm_all_to_all);

Exchanged all_to_all_all_gather_bmm(const Tensor& a, const Tensor& b, const Tensor& bias,
                                    const Group& group, const std::optional<Group>& tensor_group,
                                    const GatherBmmOptions& options) {
  const Site site = "all_to_all_all_gather_bmm";
  return together({group}, site, [&] {
    require_batches(a, b, options.dim, site);
    const int64_t experts = b.size(0);
    require(a.size(0) == experts * group.size(), "a",
            text(experts) + " experts for each of " + text(group.size()) + " ranks", a.shape(),
            site);
    const Activation activation = activation_named(options.activation, site);
    Call call = {to_split_experts(experts, a.size(1), group, tensor_group.value_or(Group()),
                                  options.dim, site),
                 {flat_rows(a), b, bias}};
    call.how.chunks = options.chunks;
    call.how.returns_exchanged = options.return_exchanged;
    finish(call, {}, {}, site);
    const DType dtype = call.how.dtype;
    if (activation != Activation::none) call.how.dtype = compute_type(dtype);
    Tensors out = fuse(call.how, call.x, site);
    for (Tensor& y : out) y = y.view({experts, y.size(0) / experts, y.size(1)});
    out.resize(2);
    if (activation != Activation::none) out[0] = activation_of(out[0], activation, dtype, site);
    return Exchanged{out[0], out[1]};
  });
}
EAVES_OP(all_to_all_all_gather_bmm);

Tensor bmm_reduce_scatter_all_to_all(const Tensor& a, const Tensor& b, const Tensor& bias,
                                     const Group& group, const std::optional<Group>& tensor_group,
                                     const BmmScatterOptions& options) {
  const Site site = "bmm_reduce_scatter_all_to_all";
  return together({group}, site, [&] {
    require_batches(a, b, options.dim, site);
    const Group splitters = tensor_group.value_or(Group());
    const bool by_rows = options.dim == 1;
    const int64_t experts = b.size(0);
    const int64_t owners = int64_t{group.size()} * (by_rows ? splitters.size() : 1);
    const int64_t blocks = by_rows ? 1 : splitters.size();
    require(a.size(0) == experts && a.size(1) % owners == 0, "a",
            text(experts) + " experts, with rows that " + text(owners) + " ranks divide", a.shape(),
            site);
    require(b.size(2) % blocks == 0, "b", "columns that " + text(blocks) + " ranks divide",
            b.shape(), site);
    const int64_t rows = a.size(1) / owners;
    const int64_t width = b.size(2) / blocks;
    Call call = {to_split_experts(experts, rows, group, splitters, options.dim, site),
                 {flat_rows(a), b, bias}};
    if (bias.defined()) {
      require_shape(bias, {experts, width}, "bias", "the experts and the result's columns", site);
      // Each rank brings the bias of its own columns to the sum.
      const int64_t before = splitters.rank() * width;
      if (blocks > 1) call.x.bias = pad(bias, {before, b.size(2) - width - before});
    }
    call.how.routes = reversed(call.how.routes);
    call.how.exchanges_first = false;
    call.how.adds_once = by_rows;
    call.how.chunks = options.chunks;
    finish(call, {}, options.transfer, site);
    return fuse(call.how, call.x, site)[0].view({experts * group.size(), rows, width});
  });
}
EAVES_OP(bmm_reduce_scatter_all_to_all);

}  // namespace eaves
