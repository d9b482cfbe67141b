// Writing to paged caches, and reading from them.
#include "ops/sequence/cache.h"

#include "eaves/ops/math.h"
#include "skeleton/index_lists.h"
#include "skeleton/mix.h"
#include "skeleton/planning.h"
#include "skeleton/sizing.h"

namespace eaves {

void require_slots(const Tensor& slots, const Tensor& heads, Site site) {
  require_integers(slots, "slots", site);
  require_shape(slots, batch_shape(heads, 2), "slots", "one for each token", site);
}

Coding cache_for(const Named& cache, const Tensor& heads, const Named& scale,
                 const Named& zero_point, Site site) {
  require_cache(cache.x, cache.name, site);
  require_shape(cache.x, {cache.x.size(0), cache.x.size(1), heads.size(-2), heads.size(-1)},
                cache.name, "pages of the heads that are written", site);
  const bool is_quantized = !is_floating(cache.x.dtype()) && cache.x.dtype() != heads.dtype();
  if (is_quantized && !is_float8(cache.x.dtype())) require_defined(scale.x, scale.name, site);
  Coding coding = {cache.x, cache.name};
  add_quantizing(coding.terms, {heads.shape(), heads.device(), site}, {cache.x.dtype()}, scale.x,
                 scale.name, zero_point.x, zero_point.name);
  return coding;
}

Tensor slots_in(const Tensors& caches, const Tensor& slots, Site site) {
  std::int64_t rows = INT64_MAX;
  for (const Tensor& cache : caches)
    rows = cache.defined() ? std::min(rows, cache.size(0) * cache.size(1)) : rows;
  return last_slots(resident(slots, caches[0].device()), rows, "slots", site);
}

void append_paged_kv_cache(const Target& key_cache, const Tensor& key, const Tensor& slots,
                           const Target& value_cache, const Tensor& value,
                           const AppendOptions& options) {
  const Site site = "append_paged_kv_cache";
  std::vector<Placing> parts;
  Arguments others = {{slots, "slots"}};
  const auto add = [&](const Named& cache, const Named& heads, const Named& scale) {
    const Coding source = coding_of(heads.x, heads.name, {}, -1, 2, site);
    require_slots(slots, heads.x, site);
    parts.push_back({.source = source, .cache = cache_for(cache, heads.x, scale, {}, site)});
    others.insert(others.end(), {heads, scale});
  };
  add({key_cache, "key_cache"}, {key, "key"}, {options.key_scale, "key_scale"});
  if (value_cache.defined() || value.defined())
    add({value_cache, "value_cache"}, {value, "value"}, {options.value_scale, "value_scale"});
  change_named(site, {{key_cache, "key_cache"}, {value_cache, "value_cache"}}, others,
               [&](const Launch& launch) {
                 const Tensor checked = slots_in({key_cache, value_cache}, slots, site);
                 for (Placing& part : parts) part.slots = checked, place_heads(launch, part);
               });
}
EAVES_OP(append_paged_kv_cache);

KeysAndValues gather_paged_kv_cache(const Tensor& key_cache, const Tensor& block_table,
                                    const Tensor& lengths, const Tensor& value_cache,
                                    const GatherCacheOptions& options) {
  const Site site = "gather_paged_kv_cache";
  require_cache(key_cache, "key_cache", site);
  const std::int64_t pages = key_cache.size(0);
  const std::int64_t page_size = key_cache.size(1);
  if (value_cache.defined()) {
    require_cache(value_cache, "value_cache", site);
    require_shape(value_cache, {pages, page_size, value_cache.size(2), value_cache.size(3)},
                  "value_cache", "key_cache's pages");
  }
  require_table(block_table, site);
  require_defined(lengths, "lengths");
  require_each(lengths, block_table.size(0), "lengths", site);
  require_each(options.starts, block_table.size(0), "starts", site);
  const std::int64_t room =
      pages == 0 ? 0 : checked_product(block_table.size(1), page_size, "block_table");
  const std::int64_t total = [&] {
    const Sizing sizing({{lengths, "lengths"}}, options.output_size, site);
    return sizing.size(
        reduce(checked_list(lengths, 0, room, "lengths", site), {Fold::sum, 1, false, DType::int64})
            .values);
  }();
  const Tensor slots = [&] {
    const Aside aside;
    const Tensor starts =
        checked_list(value_or(options.starts, filled_like(0, lengths)), 0, room, "starts", site);
    const Tensor ends =
        checked_list(add(starts, dense_input(lengths, DType::int64, lengths.device())), 0, room,
                     "starts + lengths", site);
    return positions_of({bounds_of(lengths), starts, 1,
                         checked_table(block_table, ends, pages, page_size, site), page_size},
                        total, 1);
  }();
  const auto rows_of = [&](const Tensor& cache) {
    if (!cache.defined()) return cache;
    return picked_rows(reshape(cache, {pages * page_size, cache.size(2), cache.size(3)}), slots,
                       site);
  };
  return {rows_of(key_cache), rows_of(value_cache)};
}
EAVES_OP(gather_paged_kv_cache);

}  // namespace eaves
