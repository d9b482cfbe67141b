// Mixtures of experts: routing tokens to rows that are sorted by expert, and back. An entry is one
// choice of one token, and entries count in that order. Indices are int64, and -1 is none.
#pragma once

#include <optional>
#include <string>

#include "eaves/ops/index.h"
#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

struct MoeTopkOptions {
  std::string score = "softmax";
  Tensor bias = {};
  std::int64_t groups = 1;
  std::int64_t top_groups = 1;
  std::string group_score = "max";
  bool renormalize = false;
  double scale = 1.0;
  double eps = 0.0;
  Tensor finished = {};
  bool with_scores = false;
};

/// Each token's best `k` experts by "softmax" or "sigmoid" `score`: `(weights, ids[, scores])`.
/// `bias` counts only for the choice, which is among the `top_groups` best groups by their "max" or
/// their "top2". Of equals the earlier wins. `renormalize` divides by the weights' sum plus `eps`.
/// Tokens that are `finished` get the number of experts as their ids.
Tensors moe_topk(const Tensor& logits, std::int64_t k, const MoeTopkOptions& options = {});

struct MoePermuteOptions {
  std::optional<std::int64_t> capacity = {};
  std::int64_t first_row = 0;
  std::optional<std::int64_t> num_rows = {};
  std::int64_t first_expert = 0;
  std::optional<std::int64_t> end_expert = {};
};

/// A row of `x` for each of `ids`, sorted stably: `(rows, row_map, order, experts, counts,
/// offsets)`. `row_map` has each entry's row, `order` each row's entry, and `offsets` the end of
/// each expert's rows. Only the given experts count, and each gets `capacity` rows, or else only
/// the given rows are kept. Spare rows are zero. Each of `carried` has a value for each token or
/// entry, and is appended.
Tensors moe_permute(const Tensor& x, const Tensor& ids, std::int64_t num_experts,
                    const Tensors& carried = {}, const MoePermuteOptions& options = {});

struct MoePermuteQuantOptions {
  Tensor scale = {};
  Tensor zero_point = {};
  Tensor smooth = {};
  DType dtype = DType::int8;
  std::optional<std::int64_t> capacity = {};
  std::int64_t first_row = 0;
  std::optional<std::int64_t> num_rows = {};
  std::int64_t first_expert = 0;
  std::optional<std::int64_t> end_expert = {};
};

/// `moe_permute`, with rows that are `round(x * scale + zero_point)`. Without `scale` they are as
/// from `dynamic_quantize`, whose scales are appended, and `smooth` may have a row for each expert.
Tensors moe_permute_quant(const Tensor& x, const Tensor& ids, std::int64_t num_experts,
                          const MoePermuteQuantOptions& options = {});

struct MoeMapOptions {
  std::optional<std::int64_t> capacity = {};
  std::optional<std::int64_t> output_size = {};
};

/// `moe_permute` for a bool `[tokens, experts]` map, in which each expert is a choice.
/// Without a `capacity`, `output_size` is the number that are true.
Tensors moe_permute_by_map(const Tensor& x, const Tensor& routing_map, const Tensors& carried = {},
                           const MoeMapOptions& options = {});

struct MoeUnpermuteOptions {
  Tensor bias = {};
  Tensor ids = {};
  Tensor residual = {};
  Tensor residual2 = {};
  Tensor row_scales = {};
  std::optional<std::int64_t> first_row = {};
  std::optional<DType> dtype = {};
};

/// For each token, the residuals plus the sum of `weights * (rows[row_map] + bias[ids])`.
/// With `first_row`, `rows` begins at that row, and others are skipped as -1 is. Quantised rows are
/// multiplied by `row_scales`, and allow no derivative.
Tensor moe_unpermute(const Tensor& rows, const Tensor& row_map, const Tensor& weights = {},
                     const MoeUnpermuteOptions& options = {});

/// Regroups rows from rank order into expert order, given their `[ranks, experts]` counts.
/// It gives `(rows, order, expert_counts)`, and then each of `carried`, which have a value a row.
Tensors moe_sort_chunks(const Tensor& x, const Tensor& counts, const Tensors& carried = {});

/// `index_add` along axis 0 of `source[positions]`, as a sort of the index leaves them.
Tensor index_add_sorted(const Tensor& x, const Tensor& sorted_index, const Tensor& source,
                        const Tensor& positions, const IndexAddOptions& options = {});

struct SearchsortedOptions {
  bool out_int32 = false;
  bool right = false;
};

/// How many items of each rising line are below each of `values`, or with `right`, not above it.
/// A 1-D sequence serves values of any shape. NaN counts as the highest.
Tensor searchsorted(const Tensor& sorted_sequence, const Tensor& values,
                    const SearchsortedOptions& options = {});

}  // namespace eaves

#pragma GCC visibility pop
