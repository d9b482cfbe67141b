// More kernels that take no functor, for the operators that lay out and create tensors.
#pragma once

#include "math/number.h"
#include "platform/jobs.h"

namespace eaves {

/// Copies each piece to output 0 of its own plan, which it covers. All have one dtype. The launch's
/// plan is the first.
struct CopyListKernel {
  std::span<const Plan> plans;
  std::span<const CopyKernel::Piece> pieces;
};

/// Fills output 0, which is contiguous, with evenly spaced values, each rounded once.
struct SequenceKernel {
  /// Element `origin` is `base`, and every `divisor` elements the value grows by `step`.
  struct Line {
    std::int64_t origin;
    double base;
    double step;
    double divisor = 1;  ///< Only for integer results, which a rounded step could leave one short.

    template <bool Divides>
    EAVES_FN double at(double distance) const {
      // Adding zero rounds the product on its own, so that -1 + 10 * 0.1 is 0 with or without FMA.
      const double change = distance * step + 0.0;
      return base + (Divides ? change / divisor : change);
    }
  };

  std::int64_t turn;  ///< The first element of the second line.
  Line lines[2];

  /// For integer results: element i is `first + i * step` exactly, and the lines are unused.
  bool whole = false;
  std::uint64_t first = 0;
  std::uint64_t step = 0;
};

/// Output 0 is, for each position, the first of the `runs` whose end in input 0 lies after it, or
/// `runs` if none does. Both are contiguous int64, and the ends do not fall.
struct OwnersKernel {
  std::int64_t runs;
};

/// Adds up the windows in input 0 where they overlap. The plan has the output's axes: across, down,
/// and two of batch, for which alone the input has strides of its own.
struct OverlapKernel {
  /// One index of the terms.
  struct Run {
    std::int64_t count;
    std::int64_t step;    ///< In the output, in positions.
    std::int64_t stride;  ///< In the input, in bytes.
  };

  struct Range {
    std::int64_t first;
    std::int64_t end;
  };

  /// Term (i, j) belongs at `i * outer.step + j * inner.step - before`. One run is the taps and the
  /// other the windows, and a kernel may swap them.
  struct Side {
    Run outer;
    Run inner;
    std::int64_t before;

    EAVES_FN std::int64_t origin(std::int64_t i) const { return i * outer.step - before; }

    /// The i that may have terms within `positions`.
    EAVES_FN Range outer_range(Range positions) const {
      const std::int64_t reach = (inner.count - 1) * inner.step;
      return within(outer, positions.first + before - reach, positions.end + before);
    }

    /// The j that have.
    EAVES_FN Range inner_range(std::int64_t i, Range positions) const {
      return within(inner, positions.first - origin(i), positions.end - origin(i));
    }

   private:
    static EAVES_FN Range within(const Run& run, std::int64_t low, std::int64_t high) {
      const auto steps_to = [&](std::int64_t x) EAVES_INLINE -> std::int64_t {
        if (x <= 0) return 0;
        if (x > (run.count - 1) * run.step) return run.count;
        return run.step == 1 ? x : (x + run.step - 1) / run.step;
      };
      return {steps_to(low), steps_to(high)};
    }
  };

  Side across;
  Side down;
};

}  // namespace eaves
