#pragma once

#include <deque>
#include <vector>

#include "skeleton/map.h"

namespace eaves {

/// Dense floating maps that do not depend on each other, held back to run as one chain of plans.
/// The caller keeps their tensors alive until run().
class MapBatch {
 public:
  explicit MapBatch(Site site) : site_(site) {}

  /// False for a map that has to run by itself. `out`, if not null, is where the result belongs.
  bool add(const MapCall& call, Inputs inputs, const MapOptions& options, const Tensor* out,
           Tensor& result);
  void run();

 private:
  Site site_;
  KernelSlot* kernel_ = nullptr;
  FunctorCopy functor_;
  Device device_;
  std::deque<Plan> plans_;
  std::deque<std::int64_t> numbers_;  // The bits of inputs that live only as long as their call.
};

}  // namespace eaves
