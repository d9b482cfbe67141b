#include "core/overlap.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "eaves/context.h"

namespace eaves {
namespace {

// The sums of step * k over some terms, each k from 0 to the term's `last`.
class Offsets {
 public:
  void add(std::int64_t step, std::int64_t last) {
    if (step == 0 || last == 0) return;
    Term* at = std::find_if(terms_, terms_ + count_, [&](Term t) { return t.step >= step; });
    if (at != terms_ + count_ && at->step == step) {
      at->last += last;
    } else {
      std::move_backward(at, terms_ + count_, terms_ + count_ + 1);
      *at = {step, last};
      ++count_;
    }
  }

  // Adds the distances between x's bytes, and returns the address of the lowest.
  std::int64_t add(const Tensor& x) {
    const std::int64_t size = size_of(x.dtype());
    auto lowest = reinterpret_cast<std::intptr_t>(x.data());
    add(1, size - 1);
    for (int i = 0; i < x.rank(); ++i) {
      if (x.shape()[i] == 1) continue;
      add(std::abs(x.strides()[i]) * size, x.shape()[i] - 1);
      lowest += std::min<std::int64_t>(x.strides()[i], 0) * size * (x.shape()[i] - 1);
    }
    return lowest;
  }

  // The largest sum, over the `count` smallest steps.
  std::int64_t reach(int count) const {
    return std::accumulate(terms_, terms_ + count, std::int64_t{0},
                           [](std::int64_t sum, Term t) { return sum + t.step * t.last; });
  }
  std::int64_t reach() const { return reach(count_); }

  bool may_contain(std::int64_t target) { return search(target, count_); }

 private:
  struct Term {
    std::int64_t step;
    std::int64_t last;
  };

  bool search(std::int64_t target, int count) {
    if (target < 0 || count == 0) return target == 0;
    if (--budget_ < 0) return true;
    const Term term = terms_[count - 1];
    const std::int64_t rest = reach(count - 1);
    for (auto k = std::min(term.last, target / term.step); k >= 0; --k) {
      if (target - k * term.step > rest) break;
      if (search(target - k * term.step, count - 1)) return true;
    }
    return false;
  }

  Term terms_[2 * kMaxRank + 1];  // By rising step.
  int count_ = 0;
  int budget_ = 1 << 16;
};

bool are_apart(std::span<const Tensor* const> written, std::span<const Tensor* const> read) {
  struct Extent {
    std::int64_t lowest;
    std::int64_t highest;
    const Tensor* tensor;
    bool written;
  };
  std::vector<Extent> extents;
  extents.reserve(written.size() + read.size());
  const auto add = [&](const Tensor* x, bool is_written) {
    if (x->data() == nullptr || x->is_number() || x->numel() == 0) return;
    if (x->is_contiguous()) {
      const auto start = reinterpret_cast<std::intptr_t>(x->data());
      return extents.push_back(
          {start, start + x->numel() * size_of(x->dtype()) - 1, x, is_written});
    }
    Offsets offsets;
    const std::int64_t lowest = offsets.add(*x);
    extents.push_back({lowest, lowest + offsets.reach(), x, is_written});
  };
  for (const Tensor* x : written) add(x, true);
  for (const Tensor* x : read) add(x, false);
  std::ranges::sort(extents, {}, &Extent::lowest);
  for (auto a = extents.begin(); a != extents.end(); ++a) {
    for (auto b = a + 1; b != extents.end() && b->lowest <= a->highest; ++b) {
      if ((a->written || b->written) && overlaps(*a->tensor, *b->tensor)) return false;
    }
  }
  return true;
}

}  // namespace

bool same_view(const Tensor& a, const Tensor& b) {
  if (a.data() != b.data() || a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  for (int i = 0; i < a.rank(); ++i) {
    if (a.shape()[i] > 1 && a.strides()[i] != b.strides()[i]) return false;
  }
  return true;
}

bool overlaps(const Tensor& a, const Tensor& b) {
  if (!a.defined() || !b.defined() || a.is_number() || b.is_number()) return false;
  if (a.data() == nullptr || b.data() == nullptr || a.device() != b.device()) return false;
  if (a.numel() == 0 || b.numel() == 0) return false;
  if (a.is_contiguous() && b.is_contiguous()) {
    const std::int64_t lead =
        reinterpret_cast<std::intptr_t>(b.data()) - reinterpret_cast<std::intptr_t>(a.data());
    return lead < a.numel() * size_of(a.dtype()) && -lead < b.numel() * size_of(b.dtype());
  }
  // A byte of a, counted up from its lowest, must meet a byte of b, counted down from its highest.
  Offsets offsets;
  const std::int64_t b_lowest = offsets.add(b);
  const std::int64_t b_highest = b_lowest + offsets.reach();
  return offsets.may_contain(b_highest - offsets.add(a));
}

bool overlaps_any(const Tensor& x, std::span<const Tensor> others) {
  return x.data() != nullptr &&
         std::ranges::any_of(others, [&](const Tensor& other) { return overlaps(x, other); });
}

bool overlap_each_other(std::span<const Tensor> tensors) {
  if (tensors.size() < 2) return false;
  std::vector<const Tensor*> all;
  for (const Tensor& x : tensors) all.push_back(&x);
  return !are_apart(all, {});
}

bool may_overlap_itself(const Tensor& x) {
  if (x.is_contiguous()) return false;
  for (int i = 0; i < x.rank(); ++i) {
    std::int64_t inside = 0;
    for (int j = 0; j < x.rank(); ++j) {
      const std::int64_t step = std::abs(x.strides()[j]);
      if (j != i && step <= std::abs(x.strides()[i])) inside += step * (x.shape()[j] - 1);
    }
    if (x.shape()[i] > 1 && std::abs(x.strides()[i]) <= inside) return true;
  }
  return false;
}

void require_writable(const Tensor& x, std::string_view argument, Site site) {
  require_defined(x, argument, site);
  const bool has_data = x.data() != nullptr || x.numel() == 0 || context().shape_only;
  require(has_data && !x.is_number(), argument, "a tensor in memory", "none", site);
  require(!may_overlap_itself(x), argument, "strides that give each element its own place",
          x.strides(), site);
}

void require_apart(std::span<const Tensor* const> written, std::span<const Tensor* const> read,
                   std::string_view argument, Site site) {
  require(are_apart(written, read), argument, "memory apart from the other arguments",
          "a partial overlap", site);
}

}  // namespace eaves
