#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>

#pragma GCC visibility push(default)
namespace eaves {

inline constexpr int kMaxRank = 12;

/// A shape, strides or a list of axes: up to kMaxRank integers, held without the heap.
class Dims {
 public:
  Dims() {}  // NOLINT(modernize-use-equals-default): `= default` would zero the unused items
  Dims(std::int64_t item) { push_back(item); }
  Dims(std::initializer_list<std::int64_t> items) : Dims(std::span(items.begin(), items.size())) {}
  explicit Dims(std::span<const std::int64_t> items) {
    for (const std::int64_t item : items) push_back(item);
  }

  static Dims filled(int size, std::int64_t item) {
    Dims dims;
    for (int i = 0; i < size; ++i) dims.push_back(item);
    return dims;
  }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::int64_t operator[](int i) const { return items_[i]; }
  std::int64_t& operator[](int i) { return items_[i]; }
  const std::int64_t* begin() const { return items_; }
  const std::int64_t* end() const { return items_ + size_; }

  void push_back(std::int64_t item) {
    if (size_ == kMaxRank) throw_too_many();
    items_[size_++] = item;
  }

  bool operator==(const Dims& other) const {
    if (size_ != other.size_) return false;
    for (int i = 0; i < size_; ++i) {
      if (items_[i] != other.items_[i]) return false;
    }
    return true;
  }

 private:
  [[noreturn]] static void throw_too_many();

  std::int64_t items_[kMaxRank];
  int size_ = 0;
};

}  // namespace eaves
#pragma GCC visibility pop
