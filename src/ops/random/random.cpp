#include "eaves/ops/random.h"

#include <random>

#include "ops/operator.h"
#include "skeleton/random.h"

namespace eaves {
namespace {

// From the system each time, so that threads and forked processes never share a stream.
std::uint64_t fresh_seed() {
  thread_local std::random_device source;
  return std::uint64_t{source()} << 32 | source();
}

Tensor random_like(const Tensor& x, const RandomOptions& options, bool normal,
                   Site site = EAVES_CALLER) {
  require_array(x, "x", site);
  const Tensor like(nullptr, options.dtype.value_or(x.dtype()), x.shape(), x.strides(), x.device());
  require_floating(like, options.dtype ? "dtype" : "x", site);
  return draw(like,
              {options.seed ? static_cast<std::uint64_t>(*options.seed) : fresh_seed(), normal},
              site);
}

}  // namespace

Tensor rand_like(const Tensor& x, const RandomOptions& options) {
  return random_like(x, options, false);
}
EAVES_OP(rand_like);

Tensor randn_like(const Tensor& x, const RandomOptions& options) {
  return random_like(x, options, true);
}
EAVES_OP(randn_like);

}  // namespace eaves
