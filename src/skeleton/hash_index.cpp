#include "skeleton/hash_index.h"

#include "platform/tasks/hashing.h"
#include "skeleton/basic.h"
#include "skeleton/index.h"
#include "skeleton/lines.h"
#include "skeleton/reduce.h"
#include "skeleton/sizing.h"
#include "skeleton/task.h"

namespace eaves {
namespace {

constexpr std::int64_t kProbeCost = 64;

// Tables share a few locks, by their addresses.
std::shared_mutex& lock_of(const Tensor& index) {
  static std::shared_mutex locks[64];
  return locks[tasks::home_of(reinterpret_cast<std::intptr_t>(index.data()), std::size(locks))];
}

tasks::HashIndex view_of(const Tensor& index) {
  return {index.data<std::int64_t>(), index.strides()[0], index.size(0) / 3};
}

Tensor flat_keys(const Tensor& keys) {
  return dense_input(keys, DType::int64, keys.device()).view(keys.numel());
}

void find(const Launch& launch, const Tensor& index, const Tensor& keys, const Tensor& rows) {
  run_tasks(launch,
            tasks::FindKey{view_of(index), keys.data<std::int64_t>(), rows.data<std::int64_t>()},
            keys.numel(), kProbeCost);
}

}  // namespace

std::int64_t capacity_of(const Tensor& index, Site site) {
  require_array(index, "index", site);
  require_dtype(index, index.dtype() == DType::int64, "index", "int64", site);
  require(index.rank() == 1 && index.size(0) % 3 == 1, "index", "one from hash_table_init",
          index.shape(), site);
  return index.size(0) / 3;
}

void find_rows(const Launch& launch, const Tensor& index, const Tensor& keys, const Tensor& rows) {
  const Tensor flat = flat_keys(keys);
  const std::shared_lock lock(lock_of(index));
  find(launch, index, flat, rows);
}

TableChange::TableChange(const Launch& launch, const Tensor& index, const Tensor& keys)
    : launch_(launch),
      index_(index),
      own_scratch_({nullptr, context().stream, context().threads}),
      lock_(lock_of(index)),
      keys_(flat_keys(keys)),
      rows_(Tensor::empty(keys.numel(), DType::int64, keys.device())) {
  find(launch, index, keys_, rows_);
}

TableChange::Firsts TableChange::firsts(bool only_missing) const {
  const std::int64_t count = keys_.numel();
  const auto list = [&](std::int64_t size) {
    return Tensor::empty(size, DType::int64, keys_.device());
  };
  const Tensor slots = list(2 * count);
  const Tensor places = list(count);
  const Tensor flags = list(count + 1);
  assign(slots, 0);
  assign(flags.narrow(0, 0, 1), 0);
  const tasks::Repeats repeats = {keys_.data<std::int64_t>(), count,
                                  only_missing ? rows_.data<std::int64_t>() : nullptr,
                                  slots.data<std::int64_t>(), places.data<std::int64_t>()};
  run_tasks(launch_, tasks::ClaimKey{repeats}, count, kProbeCost);
  run_tasks(launch_, tasks::MarkFirst{repeats, flags.data<std::int64_t>() + 1}, count, kProbeCost);
  const Tensor numbers = scan(flags, 0, DType::int64, false, launch_.site());
  return {places, numbers, read_integer(last_sum(numbers), launch_.site())};
}

void TableChange::insert() const {
  const Site site = launch_.site();
  if (rows_.numel() == 0) return;
  if (read_integer(reduce(rows_, {Fold::min, 1, false, DType::int64}, site).values, site) >= 0)
    return;
  const tasks::HashIndex table = view_of(index_);
  const std::int64_t used = read_integer(used_rows(index_), site);
  require(used >= 0 && used <= table.capacity, "index", "one from hash_table_init", "a damaged one",
          site);
  const Firsts added = firsts(true);
  require(added.count <= table.capacity - used, "keys",
          "at most " + text(table.capacity - used) + " new ones, which fill the table", added.count,
          site);
  run_tasks(launch_,
            tasks::PlaceKey{table, keys_.data<std::int64_t>(), added.places.data<std::int64_t>(),
                            added.numbers.data<std::int64_t>(), used, rows_.data<std::int64_t>()},
            keys_.numel(), kProbeCost);
  assign(used_rows(index_), used + added.count);
}

TableChange::Groups TableChange::groups() const {
  const Firsts found = firsts(false);
  return {gather_along(found.numbers, found.places, {0}, {}, launch_.site()), found.count};
}

}  // namespace eaves
