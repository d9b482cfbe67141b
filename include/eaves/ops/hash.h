// Embeddings by integer keys of any size. A table is two tensors: `values`, `[capacity, width]`,
// and an int64 `index` that gives each key a row, in the order in which keys first came. The layout
// of the index is private, so a table is stored by exporting it.
//
// Threads may share a table. The calls that change it take turns, and wait for a GPU. A lookup may
// see a row that another thread is changing.
#pragma once

#include "eaves/ops/selection.h"
#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

struct HashTable {
  Tensor values;
  Tensor index;
};

/// A table without keys. Its rows start as `initial`, which is `[width]` or `[capacity, width]`.
/// The index takes 24 bytes for each row.
HashTable hash_table_init(const Tensor& initial, std::int64_t capacity);

/// The row of each key, or -1.
Tensor hash_table_find(const Tensor& index, const Tensor& keys);

/// Gives the next free row to each key that has none. If too few are free, that is an error, and
/// nothing changes. Scratch: 56 bytes for each key.
void hash_table_insert(const Target& index, const Tensor& keys);

/// The values of each key, or zeros.
Tensor hash_table_lookup(const Tensor& values, const Tensor& index, const Tensor& keys);

/// `hash_table_insert`, which changes `index`, and then `hash_table_lookup`.
Tensor hash_table_lookup_or_insert(const Tensor& values, const Tensor& index, const Tensor& keys);

/// Inserts the 1-D `keys`, and sets their values to `rows`. Of duplicates, the last wins.
void hash_table_import(const Target& values, const Target& index, const Tensor& keys,
                       const Tensor& rows);

struct HashEntries {
  Tensor rows;
  Tensor keys;
};

/// The `output_size` keys of a table and their values, in the order of their rows. Importing them
/// into a new table gives each the same row again, so an optimiser's state still fits.
HashEntries hash_table_export(const Tensor& values, const Tensor& index,
                              const SizeOptions& options = {});

/// `adamw_step` on the rows of `keys` alone, which must be in the table. `grads` has a row for
/// each, and those of duplicates are added first. The state has the shape of `values`.
void hash_table_adamw(const Target& values, const Tensor& index, const Tensor& keys,
                      const Tensor& grads, const Target& exp_avg, const Target& exp_avg_sq,
                      std::int64_t step, double lr = 1e-3, double beta1 = 0.9, double beta2 = 0.999,
                      double eps = 1e-8, double weight_decay = 1e-2);

}  // namespace eaves

#pragma GCC visibility pop
