#include "eaves/ops/hash.h"
#include "eaves/ops/optim.h"
#include "ops/optim/lists.h"
#include "skeleton/blockwise.h"
#include "skeleton/hash_index.h"
#include "skeleton/sizing.h"

namespace eaves {
namespace {

void require_table(const Tensor& values, const Tensor& index, Site site = EAVES_CALLER) {
  const std::int64_t capacity = capacity_of(index, site);
  require_floating(values, "values", site);
  require(values.rank() == 2 && values.size(0) == capacity, "values",
          text(capacity) + " rows, as the index has", values.shape(), site);
}

void require_rows(const Tensor& rows, std::string_view argument, const Tensor& keys,
                  const Tensor& values, Site site = EAVES_CALLER) {
  require_integers(keys, "keys", site);
  require(keys.rank() == 1, "keys", "one axis", keys.shape(), site);
  require_floating(rows, argument, site);
  require_shape(rows, {keys.size(0), values.size(1)}, argument, "a row of the table for each key",
                site);
}

// A single key on the host may be looked up on any device.
Tensor checked_keys(const Tensor& keys, const Tensor& index, Site site) {
  require_integers(keys, "keys", site);
  capacity_of(index, site);
  return resident(keys, index.device());
}

Tensor rows_of(const Tensor& index, const Tensor& given, Site site = EAVES_CALLER) {
  const Tensor keys = checked_keys(given, index, site);
  const Input inputs[] = {{index, "index"}, {keys, "keys"}};
  Launch launch(site, inputs);
  Tensor rows = dense_output(launch, 0, keys.shape(), DType::int64);
  find_rows(launch, index, keys, rows);
  return rows;
}

void insert(const Tensor& index, const Tensor& given, Site site = EAVES_CALLER) {
  const Tensor keys = checked_keys(given, index, site);
  change_named(site, {{index, "index"}}, {{keys, "keys"}}, [&](Launch& launch) {
    if (Launch::computes()) TableChange(launch, index, keys).insert();
  });
}

Tensor look_up(const Tensor& values, const Tensor& index, const Tensor& keys,
               Site site = EAVES_CALLER) {
  Tensor rows;
  {
    const Aside aside;
    rows = rows_of(index, keys, site).view({keys.numel(), 1});
  }
  const Tensor zero = filled(0, {}, values.dtype(), values.device());
  return gather_along(values, rows, {0}, zero, site)
      .view(inserted(keys.shape(), keys.rank(), values.size(1)));
}

}  // namespace

HashTable hash_table_init(const Tensor& initial, std::int64_t capacity) {
  require_floating(initial, "initial");
  require(capacity >= 0 && capacity < INT64_MAX / 32, "capacity", "0 to 2^58", capacity);
  require(initial.rank() == 1 || (initial.rank() == 2 && initial.size(0) == capacity), "initial",
          "one row, or " + text(capacity), initial.shape());
  const Tensor index = Tensor::empty(index_size(capacity), DType::int64, initial.device());
  assign(index, 0);
  return {arranged(initial.expand({capacity, initial.size(-1)})), index};
}
EAVES_OP(hash_table_init);

Tensor hash_table_find(const Tensor& index, const Tensor& keys) { return rows_of(index, keys); }
EAVES_OP(hash_table_find);

void hash_table_insert(const Target& index, const Tensor& keys) { insert(index, keys); }
EAVES_OP(hash_table_insert);

Tensor hash_table_lookup(const Tensor& values, const Tensor& index, const Tensor& keys) {
  require_table(values, index);
  return look_up(values, index, keys);
}
EAVES_OP(hash_table_lookup);

Tensor hash_table_lookup_or_insert(const Tensor& values, const Tensor& index, const Tensor& keys) {
  require_table(values, index);
  require(values.device() == index.device(), "values", "a tensor on " + text(index.device()),
          values.device());
  insert(index, keys);
  return look_up(values, index, keys);
}
EAVES_OP(hash_table_lookup_or_insert);

void hash_table_import(const Target& values, const Target& index, const Tensor& keys,
                       const Tensor& rows) {
  require_table(values, index);
  require_rows(rows, "rows", keys, values);
  const auto work = [&](Launch& launch) {
    if (!Launch::computes()) return;
    const TableChange change(launch, index, keys);
    const Tensor stored = as_dtype(rows, values.dtype());
    change.insert();
    scatter_into(values, unsqueezed(change.rows(), 1), stored, {0}, launch.site());
  };
  change_named("hash_table_import", {{values, "values"}, {index, "index"}},
               {{keys, "keys"}, {rows, "rows"}}, work);
}
EAVES_OP(hash_table_import);

HashEntries hash_table_export(const Tensor& values, const Tensor& index,
                              const SizeOptions& options) {
  require_table(values, index);
  const std::int64_t count = Sizing({{index, "index"}}, options.output_size).size(used_rows(index));
  if (options.output_size && count > values.size(0) && !Launch::computes()) {  // Not checked yet.
    return {Tensor::empty({count, values.size(1)}, values.dtype(), values.device()),
            Tensor::empty(count, DType::int64, index.device())};
  }
  require(count >= 0 && count <= values.size(0), options.output_size ? "output_size" : "index",
          "at most " + text(values.size(0)) + " keys", count);
  const Tensor keys = arranged(keys_of(index, count));
  return {arranged(values.narrow(0, 0, count)), keys};
}
EAVES_OP(hash_table_export);

void hash_table_adamw(const Target& values, const Tensor& index, const Tensor& keys,
                      const Tensor& grads, const Target& exp_avg, const Target& exp_avg_sq,
                      std::int64_t step, double lr, double beta1, double beta2, double eps,
                      double weight_decay) {
  const Site site = "hash_table_adamw";
  require_table(values, index);
  require_rows(grads, "grads", keys, values);
  AdamRates{step, lr, beta1, beta2, eps, weight_decay}.check(site);
  const Tensors whole[] = {{values}, {exp_avg}, {exp_avg_sq}};
  StepLists lists(whole[0], whole[0], site);
  lists.require_state(whole[1], "exp_avg");
  lists.require_state(whole[2], "exp_avg_sq");
  const auto work = [&](Launch& launch) {
    if (!Launch::computes() || keys.numel() == 0) return;
    const TableChange change(launch, index, keys);
    const Reduced least = reduce(change.rows(), {Fold::argmin, 1, false, DType::int64}, site);
    if (read_integer(least.values, site) < 0) {
      const Tensor key = keys.narrow(0, read_integer(least.indices, site), 1);
      fail(Error::Kind::index, site, "keys", "ones that are in the table",
           text(read_integer(key, site)));
    }
    const auto [groups, count] = change.groups();
    const Tensor rows = Tensor::empty({count, 1}, DType::int64, values.device());
    scatter_into(rows.view(count), groups, change.rows(), {0}, site);
    const Tensor zeros = filled(0, {count, values.size(1)}, exp_avg.dtype(), values.device());
    const Tensor sums = scatter_sum(zeros, unsqueezed(groups, 1), grads, {0}, false, site);
    // A block of rows at a time, which stays in the cache between its three passes.
    const std::int64_t block = rows_in_block(8 * values.size(1), 1, values.device());
    for (std::int64_t first = 0; first < count; first += block) {
      const auto cut = [&](const Tensor& x) {
        return x.narrow(0, first, std::min(block, x.size(0) - first));
      };
      Tensors parts[3];
      for (int k = 0; k < 3; ++k) parts[k] = {gather_along(whole[k][0], cut(rows), {0}, {}, site)};
      adamw_step(parts[0], {cut(sums)}, parts[1], parts[2], step, lr, beta1, beta2, eps,
                 weight_decay);
      for (int k = 0; k < 3; ++k) scatter_into(whole[k][0], cut(rows), parts[k][0], {0}, site);
    }
  };
  change_named(site, {{values, "values"}, {exp_avg, "exp_avg"}, {exp_avg_sq, "exp_avg_sq"}},
               {{index, "index"}, {keys, "keys"}, {grads, "grads"}}, work);
}
EAVES_OP(hash_table_adamw);

}  // namespace eaves
