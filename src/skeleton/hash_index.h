// The index of a hash table, which gives keys their rows: see platform/tasks/hashing.h.
#pragma once

#include <mutex>
#include <shared_mutex>

#include "skeleton/launch.h"

namespace eaves {

constexpr std::int64_t index_size(std::int64_t capacity) { return 1 + 3 * capacity; }

/// It checks the shape and dtype.
std::int64_t capacity_of(const Tensor& index, Site site);

/// Views of how many rows are used, and of each row's key.
inline Tensor used_rows(const Tensor& index) { return index.narrow(0, 0, 1); }
inline Tensor keys_of(const Tensor& index, std::int64_t count) { return index.narrow(0, 1, count); }

/// Fills `rows`, contiguous int64, with each key's row or -1. It waits for any TableChange.
void find_rows(const Launch& launch, const Tensor& index, const Tensor& keys, const Tensor& rows);

/// The scope in which one thread changes a table. Keys are of any shape, and results are flat.
class TableChange {
 public:
  TableChange(const Launch& launch, const Tensor& index, const Tensor& keys);

  /// Each key's row, or -1.
  const Tensor& rows() const { return rows_; }

  /// Gives the keys without one a row, or throws before anything changes.
  void insert() const;

  struct Groups {
    Tensor of_keys;  ///< Equal keys have one number, counted in the order in which they come.
    std::int64_t count;
  };
  Groups groups() const;

 private:
  struct Firsts {
    Tensor places;   ///< Where each key first comes.
    Tensor numbers;  ///< How many distinct keys come before each place.
    std::int64_t count;
  };
  Firsts firsts(bool only_missing) const;

  const Launch& launch_;
  const Tensor& index_;
  // The caller's allocator may wait for Python, and so for a thread that waits for this lock.
  ContextScope own_scratch_;
  std::unique_lock<std::shared_mutex> lock_;
  Tensor keys_;
  Tensor rows_;
};

}  // namespace eaves
