#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "skeleton/map.h"

namespace eaves {

/// Dense floating maps that do not depend on each other, held back to run as chains of plans. The
/// caller keeps their tensors alive until run().
class MapBatch {
 public:
  /// For at most `capacity` maps. One that is `eager` plans them even in shape-only mode.
  MapBatch(std::size_t capacity, bool eager);

  /// False for a map that has to run by itself. `out`, if not null, is where the result belongs.
  bool add(const MapCall& call, Inputs inputs, const MapOptions& options, const Tensor* out,
           Tensor& result);
  std::size_t size() const { return size_; }
  void run(Site site) const;

 private:
  struct Chain {
    KernelSlot* kernel;
    FunctorCopy functor;
    Device device;
    Plan* first;
  };

  Plan& next_plan(const MapCall& call, Device device);

  std::size_t capacity_;
  std::size_t size_ = 0;
  std::unique_ptr<Plan[]> plans_;  // Null if maps are only rehearsed.
  std::vector<Chain> chains_;
  std::deque<std::int64_t> numbers_;  // The bits of inputs that live only as long as their call.
};

}  // namespace eaves
