// Whether writing one tensor can change another.
#pragma once

#include <span>

#include "core/check.h"

namespace eaves {

/// True if both are the same elements in the same order.
bool same_view(const Tensor& a, const Tensor& b);

/// True if they share a byte. Interleaved views such as x[::2] and x[1::2] do not. The search is
/// bounded, and answers true for strides too intricate to settle.
bool overlaps(const Tensor& a, const Tensor& b);

bool overlaps_any(const Tensor& x, std::span<const Tensor> others);
bool overlap_each_other(std::span<const Tensor> tensors);

/// True unless each axis steps over everything that the axes inside it cover.
bool may_overlap_itself(const Tensor& x);

/// Checks that `x` is memory in which each element has its own place.
void require_writable(const Tensor& x, std::string_view argument, Site site);

/// Checks that no byte of a `written` tensor belongs to any other of the two lists. It sorts them
/// by address, so long lists are cheap.
void require_apart(std::span<const Tensor* const> written, std::span<const Tensor* const> read,
                   std::string_view argument, Site site);

}  // namespace eaves
