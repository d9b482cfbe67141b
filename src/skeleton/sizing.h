// For a result whose size depends on data.
#pragma once

#include <initializer_list>
#include <optional>

#include "skeleton/launch.h"

namespace eaves {

/// The scope in which an operator works out such a size. It is an Aside that computes even in
/// shape-only mode, unless the caller has `given` the size as `output_size`.
class Sizing {
 public:
  /// The size depends on the `deciding` tensors, which have names.
  Sizing(std::initializer_list<Input> deciding, std::optional<std::int64_t> given,
         Site site = EAVES_CALLER);

  /// The value of `found`, which waits for a GPU. A size that was given is only checked against it,
  /// and against each of several.
  std::int64_t size(const Tensor& found) const;

 private:
  std::optional<std::int64_t> given_;
  Site site_;
  Aside aside_;
};

/// The last of 1-D running sums, or 0.
Tensor last_sum(const Tensor& ends);

}  // namespace eaves
