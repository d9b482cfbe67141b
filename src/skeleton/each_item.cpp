#include "skeleton/each_item.h"

#include <algorithm>
#include <optional>

#include "core/overlap.h"
#include "skeleton/map_batch.h"
#include "skeleton/tape.h"

namespace eaves {
namespace {

const Tensor& item_of(const List& list, std::size_t i) {
  return list.items[list.items.size() == 1 ? 0 : i];
}

std::size_t common_length(std::initializer_list<List> lists, Site site) {
  std::size_t count = 1;
  for (const List& list : lists) {
    const std::size_t own = list.items.size();
    require(own > 0, list.name, "at least one tensor", "none", site);
    if (own != 1 && count != 1 && own != count) {
      fail(Error::Kind::value, site, list.name, std::to_string(count) + " items, or one",
           std::to_string(own));
    }
    count = std::max(count, own);
  }
  return count;
}

// An item may replace its own inputs. Anything else would depend on the order of the work.
void require_own_outputs(std::initializer_list<List> lists, std::span<const Tensor> outs,
                         Site site) {
  std::vector<const Tensor*> written;
  std::vector<const Tensor*> read;
  written.reserve(outs.size());
  read.reserve(outs.size() * lists.size());
  for (const Tensor& out : outs) written.push_back(&out);
  for (const List& list : lists) {
    for (std::size_t i = 0; i < list.items.size(); ++i) {
      const Tensor& x = list.items[i];
      const bool is_replaced = list.items.size() == outs.size() && same_view(x, outs[i]);
      if (!is_replaced) read.push_back(&x);
    }
  }
  require_apart(written, read, "out", site);
}

Tensor call(std::initializer_list<List> lists, std::size_t i, const ItemFunction& f, Site site) {
  const Tensor* items[kMaxInputs];
  std::ranges::transform(lists, items, [&](const List& list) { return &item_of(list, i); });
  try {
    return f({items, lists.size()});
  } catch (const Error& error) {
    throw Error(error.kind(), text(site) + ": item " + std::to_string(i) + ": " + error.what());
  }
}

}  // namespace

Tensors for_each_item(std::initializer_list<List> lists, const ItemFunction& f, Site site) {
  const std::size_t count = common_length(lists, site);
  Tensors results;
  results.reserve(count);
  Transform* const outer = thread_state().transform;
  if (outer != nullptr && outer->tape != nullptr) {
    for (std::size_t i = 0; i < count; ++i) results.push_back(call(lists, i, f, site));
    return results;
  }

  // To into() all items are one launch.
  const bool is_last = outer != nullptr && ++outer->launches == outer->expected_launches;
  const bool holds = outer != nullptr && outer->held != nullptr;
  const bool delivers = (is_last || holds) && outer->outs.size() == count;
  if (delivers && !holds) require_own_outputs(lists, outer->outs, site);
  std::optional<MapBatch> own_batch;
  MapBatch& batch = holds && delivers ? *outer->held : own_batch.emplace(count, false);
  Transform own = {.expected_launches = holds ? 0 : 1, .batch = &batch};
  const TransformScope scope(&own);
  for (std::size_t i = 0; i < count; ++i) {
    own.launches = 0;
    if (delivers) own.outs = outer->outs.subspan(i, 1);
    results.push_back(call(lists, i, f, site));
  }
  if (own_batch) {
    batch.run(site);
  } else if (batch.size() == count) {
    require_own_outputs(lists, outer->outs, site);
  }
  return results;
}

bool try_into_items(const Tensors& outs, const std::function<Tensors()>& f, Site site) {
  if (!Launch::computes()) return false;
  MapBatch batch(outs.size(), true);
  Transform rehearsal = {.outs = outs, .held = &batch};
  const Tensors results = shape_only([&] {
    const TransformScope scope(&rehearsal);
    return f();
  });
  const bool is_whole = rehearsal.launches == 1 && batch.size() == outs.size() &&
                        std::ranges::equal(results, outs, same_view);
  if (is_whole) batch.run(site);
  return is_whole;
}

}  // namespace eaves
