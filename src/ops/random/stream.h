#pragma once

#include <random>

#include "core/check.h"
#include "math/philox.h"
#include "skeleton/random.h"

namespace eaves {

/// `job`, on the stream that the options name.
template <class Options>
RandomKernel seeded(RandomKernel job, const Options& options, Site site = EAVES_CALLER) {
  require(options.offset >= 0 && options.offset < math::kRandomOffsets, "offset",
          "an integer from 0 to 2^56 - 1", options.offset, site);
  job.offset = options.offset;
  if (options.seed) {
    job.seed = *options.seed;
  } else {
    // From the system each time, so that threads and forked processes never share a stream.
    thread_local std::random_device source;
    job.seed = std::uint64_t{source()} << 32 | source();
  }
  return job;
}

inline void require_probability(double p, Site site = EAVES_CALLER) {
  require(p >= 0 && p <= 1, "p", "a probability from 0 to 1", p, site);
}

}  // namespace eaves
