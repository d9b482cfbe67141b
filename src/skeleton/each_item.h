// The list driver: any elementwise operator, for each item of some lists. The items' maps are
// gathered into one launch, which shares all their elements evenly among the threads.
#pragma once

#include <functional>
#include <initializer_list>
#include <span>

#include "core/check.h"

namespace eaves {

/// A list argument. One with a single item may stand beside longer ones.
struct List {
  const Tensors& items;
  const char* name;
};

/// Gets each list's item, and calls an operator that is one map.
using ItemFunction = std::function<Tensor(std::span<const Tensor* const> items)>;

/// The results for all items. Derivatives follow them one by one.
Tensors for_each_item(std::initializer_list<List> lists, const ItemFunction& f,
                      Site site = EAVES_CALLER);

/// into() in one call of `f`, for a door whose arguments outlive it. The rehearsal plans the work
/// too. False, with nothing written, unless `f` is one for_each_item, all of whose items are dense
/// and lie like their outputs.
[[gnu::visibility("default")]] bool try_into_items(const Tensors& outs,
                                                   const std::function<Tensors()>& f, Site site);

}  // namespace eaves
