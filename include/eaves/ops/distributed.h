// Products fused with collectives, and experts across ranks: see docs/distributed.md. Every rank
// of `group` makes the same call, and R is their number. Weights are [in, out], and scales, formats
// and blocks are as for `scaled_mm`. `chunks` is the number of steps in which messages overlap the
// product. `transfer` is a narrower dtype for products to travel in. What is quantised has no
// derivative.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "eaves/group.h"
#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

struct ExchangeMmOptions {
  bool return_exchanged = false;
  Tensor a_scale = {};
  Tensor b_scale = {};
  Tensor b_zero_point = {};
  std::string a_format = {};
  std::string b_format = {};
  Dims a_block = {};
  Dims b_block = {};
  std::optional<DType> dtype = {};
  std::optional<DType> transfer = {};
  std::optional<std::int64_t> chunks = {};
};

struct Exchanged {
  Tensor y;
  Tensor exchanged;
  Tensor shared;
};

/// `cat(every rank's a) @ b + bias`, and if asked for, the gathered `a`, which is else scratch.
/// Each rank's `a_scale` travels with its rows. `transfer` is for the backward's partial sums.
Exchanged all_gather_matmul(const Tensor& a, const Tensor& b, const Tensor& bias = {},
                            const Group& group = {}, const ExchangeMmOptions& options = {});

/// `cat([each rank's a.chunk(R)[rank]], -1) @ b + bias`, and if asked for, that left operand.
/// It swaps a split of the features for one of the rows.
Exchanged all_to_all_matmul(const Tensor& a, const Tensor& b, const Tensor& bias = {},
                            const Group& group = {}, const ExchangeMmOptions& options = {});

struct MmExchangeOptions {
  Tensor a_scale = {};
  Tensor b_scale = {};
  Tensor b_zero_point = {};
  std::string a_format = {};
  std::string b_format = {};
  Dims a_block = {};
  Dims b_block = {};
  std::optional<DType> dtype = {};
  std::optional<DType> transfer = {};
  std::optional<std::int64_t> chunks = {};
};

/// `(the sum of every rank's a @ b, plus bias).chunk(R)[rank]`, rounded once.
/// `bias` is the same on all ranks. Scratch: `a @ b` in float32 or wider.
Tensor matmul_reduce_scatter(const Tensor& a, const Tensor& b, const Tensor& bias = {},
                             const Group& group = {}, const MmExchangeOptions& options = {});

/// `cat([each rank's (a @ b + bias).chunk(R, -1)[rank]])`.
/// It swaps a split of the rows for one of the features. Scratch: `a @ b`.
Tensor matmul_all_to_all(const Tensor& a, const Tensor& b, const Tensor& bias = {},
                         const Group& group = {}, const MmExchangeOptions& options = {});

struct MmAllReduceOptions {
  Tensor addend = {};
  std::optional<std::vector<std::int64_t>> offsets = {};
  Tensor a_scale = {};
  Tensor b_scale = {};
  Tensor b_zero_point = {};
  std::string a_format = {};
  std::string b_format = {};
  Dims a_block = {};
  Dims b_block = {};
  std::optional<DType> dtype = {};
  std::optional<DType> transfer = {};
  std::optional<std::int64_t> chunks = {};
};

/// The sum of every rank's `a @ b`, plus `bias` and `addend`, with the same bits on all ranks.
/// Those two, and the result's gradient, are the same on all ranks too. `offsets` are where groups
/// of rows end, as for `grouped_mm`; `b`, its scales and `bias` then have an axis of groups first.
/// Scratch, for a 16-bit result: `a @ b` in float32.
Tensor matmul_all_reduce(const Tensor& a, const Tensor& b, const Tensor& bias = {},
                         const Group& group = {}, const MmAllReduceOptions& options = {});

struct MmAllReduceNormOptions {
  double eps = 1e-6;
  Tensor a_scale = {};
  Tensor b_scale = {};
  Tensor b_zero_point = {};
  std::string a_format = {};
  std::string b_format = {};
  Dims a_block = {};
  Dims b_block = {};
  std::optional<DType> transfer = {};
  std::optional<std::int64_t> chunks = {};
};

struct NormedSum {
  Tensor y;
  Tensor h;
  Tensor rstd;
};

/// `h = matmul_all_reduce(a, b, bias) + residual` and `rms_norm(h, w)`, in the residual's dtype.
/// The norm is that of the unrounded `h`, unless there is a `transfer`.
NormedSum matmul_all_reduce_add_rms_norm(const Tensor& a, const Tensor& b, const Tensor& residual,
                                         const Tensor& w, const Tensor& bias = {},
                                         const Group& group = {},
                                         const MmAllReduceNormOptions& options = {});

struct ExchangeGroupedOptions {
  bool return_exchanged = false;
  Tensor shared_a = {};
  Tensor shared_b = {};
  Tensor a_scale = {};
  Tensor b_scale = {};
  Tensor b_zero_point = {};
  std::string a_format = {};
  std::string b_format = {};
  Dims a_block = {};
  Dims b_block = {};
  std::optional<DType> dtype = {};
  std::optional<DType> transfer = {};
  std::optional<std::int64_t> chunks = {};
};

/// Sends rows, which are sorted by expert, to their experts' ranks, and multiplies each by its `b`.
/// `b` is `[E, in, out]`. The counts have E items for each rank: the rows for its experts, and its
/// rows for this rank's. Results are sorted by expert and then by rank. The floating
/// `shared_a @ shared_b` is computed while rows travel, and follows the exchanged rows.
Exchanged all_to_all_grouped_mm(const Tensor& a, const Tensor& b,
                                const std::vector<std::int64_t>& send_counts,
                                const std::vector<std::int64_t>& recv_counts,
                                const Tensor& bias = {}, const Group& group = {},
                                const ExchangeGroupedOptions& options = {});

struct GroupedExchangeOptions {
  Tensor shared_a = {};
  Tensor shared_b = {};
  Tensor a_scale = {};
  Tensor b_scale = {};
  Tensor b_zero_point = {};
  std::string a_format = {};
  std::string b_format = {};
  Dims a_block = {};
  Dims b_block = {};
  std::optional<DType> dtype = {};
  std::optional<DType> transfer = {};
  std::optional<std::int64_t> chunks = {};
};

struct Returned {
  Tensor y;
  Tensor shared;
};

/// The way back from `all_to_all_grouped_mm`, whose two lists of counts change places.
/// It multiplies each expert's rows, and sends them home. Scratch: the product.
Returned grouped_mm_all_to_all(const Tensor& a, const Tensor& b,
                               const std::vector<std::int64_t>& send_counts,
                               const std::vector<std::int64_t>& recv_counts,
                               const Tensor& bias = {}, const Group& group = {},
                               const GroupedExchangeOptions& options = {});

struct GatherBmmOptions {
  std::int64_t dim = 1;
  std::string activation = "none";
  bool return_exchanged = false;
  std::optional<std::int64_t> chunks = {};
};

/// `activation(x @ b + bias)` for experts that `group` shares out and `tensor_group` splits.
/// `a` is `[R * E, rows, in]`, `b` is `[E, in, out]` and `bias` is `[E, out]`. `x` has every rank's
/// rows for this rank's experts, `[E, R * rows, in]`, gathered along `dim` from `tensor_group`.
Exchanged all_to_all_all_gather_bmm(const Tensor& a, const Tensor& b, const Tensor& bias = {},
                                    const Group& group = {},
                                    const std::optional<Group>& tensor_group = {},
                                    const GatherBmmOptions& options = {});

struct BmmScatterOptions {
  std::int64_t dim = 1;
  std::optional<DType> transfer = {};
  std::optional<std::int64_t> chunks = {};
};

/// The way back from `all_to_all_all_gather_bmm`. It sums `a @ b` over `tensor_group`, keeps this
/// rank's part of `dim`, adds `bias`, and sends the rows home. Scratch: `a @ b` in float32.
Tensor bmm_reduce_scatter_all_to_all(const Tensor& a, const Tensor& b, const Tensor& bias = {},
                                     const Group& group = {},
                                     const std::optional<Group>& tensor_group = {},
                                     const BmmScatterOptions& options = {});

struct RankSumOptions {
  std::string format = {};
  Dims block = {};
  std::optional<DType> dtype = {};
};

/// The sum of every rank's `x * scale`, in float32 or wider, with the same bits on all ranks.
/// `x` and `scale` travel as they are. With a scale, `dtype` is float32 by default.
Tensor all_reduce(const Tensor& x, const Tensor& scale = {}, const Group& group = {},
                  const RankSumOptions& options = {});

/// `all_reduce(x, scale).chunk(R)[rank]`.
Tensor reduce_scatter(const Tensor& x, const Tensor& scale = {}, const Group& group = {},
                      const RankSumOptions& options = {});

struct BarrierOptions {
  std::optional<double> timeout = {};
  std::optional<std::vector<std::int64_t>> live = {};
};

/// Gives `x` once every rank has come here, and has finished the work on the stream of `x`.
/// `timeout` is in seconds. Only the ranks that are `live` take part.
Tensor barrier(const Tensor& x, const Group& group = {}, const BarrierOptions& options = {});

struct MoeDispatchOptions {
  Tensor active = {};
  std::optional<DType> dtype = {};
  Tensor smooth = {};
  std::optional<std::vector<std::int64_t>> placement = {};
  std::int64_t shared_ranks = 0;
  std::int64_t home_experts = 0;
  std::optional<Group> tensor_group = {};
  std::optional<std::vector<std::int64_t>> live = {};
  std::optional<std::vector<std::int64_t>> tags = {};
  std::optional<std::int64_t> padded_size = {};
  std::optional<std::int64_t> output_size = {};
};

/// Sends each token to the ranks of its experts: `(rows, offsets, row_map, counts)`.
/// `rows` are sorted by expert, rank and token, and `offsets` are where this rank's experts end.
/// The other two are for `moe_combine`. Experts lie evenly on the ranks, or where `placement` says.
/// The first `shared_ranks` hold only a shared expert, which gets every token. Ids of -1, those of
/// the `home_experts` after `num_experts`, and tokens or choices that are not `active` stay home.
/// With a quantised `dtype`, rows travel as from `dynamic_quantize`, and their scales are appended;
/// so are all ranks' `tags`. Ranks of `tensor_group` get each other's rows. Zeros fill the rows up
/// to `padded_size`, so that their number does not depend on data.
Tensors moe_dispatch(const Tensor& x, const Tensor& ids, std::int64_t num_experts,
                     const Group& group = {}, const MoeDispatchOptions& options = {});

struct MoeCombineOptions {
  Tensor shared = {};
  Tensor x = {};
  Tensor ids = {};
  Tensor active = {};
  std::optional<std::int64_t> first_copy_expert = {};
  std::int64_t copy_experts = 0;
  Tensor constants = {};
  Tensor constant_gates = {};
  std::optional<Group> tensor_group = {};
  std::optional<std::vector<std::int64_t>> live = {};
  std::optional<DType> transfer = {};
  bool summed = true;
};

/// Sends experts' `rows` home, and gives each token `shared` plus their sum under `weights`.
/// A shared rank's row has the weight 1. Unless `summed`, it gives `[tokens, choices, width]`.
/// Rows are first added up over `tensor_group`. Of the `ids`, `copy_experts` from
/// `first_copy_expert` give the token's `x`. Each of the next has a row of `constants`, and gives
/// `softmax(constant_gates[e] @ x) @ [x, constants[e]]`. Other experts at home give zero.
Tensor moe_combine(const Tensor& rows, const Tensor& row_map, const Tensor& counts,
                   const Tensor& weights = {}, const Group& group = {},
                   const MoeCombineOptions& options = {});

struct MoeCombineNormOptions {
  double eps = 1e-6;
  Tensor shared = {};
  Tensor x = {};
  Tensor ids = {};
  Tensor active = {};
  std::optional<std::int64_t> first_copy_expert = {};
  std::int64_t copy_experts = 0;
  Tensor constants = {};
  Tensor constant_gates = {};
  std::optional<Group> tensor_group = {};
  std::optional<std::vector<std::int64_t>> live = {};
  std::optional<DType> transfer = {};
};

/// `h = moe_combine(...) + residual` and `rms_norm(h, w)`, each rounded once.
NormedSum moe_combine_add_rms_norm(const Tensor& rows, const Tensor& row_map, const Tensor& counts,
                                   const Tensor& weights, const Tensor& residual, const Tensor& w,
                                   const Group& group = {},
                                   const MoeCombineNormOptions& options = {});

struct MoeRemapOptions {
  std::optional<std::int64_t> rank = {};
  std::int64_t ranks = 1;
  Tensor weights = {};
  Tensor threshold = {};
  Tensor active = {};
};

struct Remapped {
  Tensor ids;
  Tensor keep;
};

/// Replaces each expert by one of its first `counts[e]` `replicas[e]`, without communication.
/// Tokens take them in turn, or with `rank`, equal runs of the `ranks` do. -1 stays. `keep` is true
/// for the choices of `active` tokens whose `weights` exceed `threshold` times their sum.
Remapped moe_remap_experts(const Tensor& ids, const Tensor& replicas, const Tensor& counts,
                           const MoeRemapOptions& options = {});

}  // namespace eaves

#pragma GCC visibility pop
