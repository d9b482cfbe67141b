// Argument checks for padded, packed and paged sequences.
#pragma once

#include "eaves/ops/sequence.h"
#include "ops/quant/codes.h"
#include "skeleton/attention.h"

namespace eaves {

/// Checks the operands of a token-major call against each other, and sets its scale. With
/// `takes_codes`, queries, keys and values may be quantised.
void check_sequences(attention::Call& call, std::optional<double> scale, bool takes_codes);

/// Offsets of packed sequences, if they are given.
void require_offsets(const Tensor& offsets, const char* argument, Site site);

/// A list of integers, if it is given, with one for each of `count` sequences.
void require_each(const Tensor& list, std::int64_t count, const char* argument, Site site);

/// `[pages, page_size, heads, channels]`, of a dtype that values can be written to.
void require_cache(const Tensor& cache, const char* argument, Site site);

/// A row of integers for each sequence.
void require_table(const Tensor& table, Site site);

/// A bool or floating mask, if it is given.
void require_mask(const Tensor& mask, const Dims& shape, const char* argument, Site site);

/// The results of a call, with a log-sum-exp that has no channel axis.
AttentionStats stats_of(const Tensors& both);

}  // namespace eaves
