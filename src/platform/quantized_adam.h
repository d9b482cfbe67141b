// AdamW with its moments held as 8-bit codes and a scale for each block (Dettmers et al., 2022).
#pragma once

#include <cmath>

#include "platform/teamwork.h"

namespace eaves {

/// A task is one block. Operands have one axis. It computes in float64, which costs scalar code
/// nothing and keeps a code from depending on roundings.
struct QuantizedAdamKernel {
  static constexpr int kCodes = 256;
  static constexpr std::int64_t kCost = 32;  ///< Of an element.

  struct Moment {
    Operand codes;
    Operand scales;
    const double* table;   ///< In rising order.
    const double* bounds;  ///< Halfway from each of its values to the next.
    double beta;

    EAVES_FN std::uint8_t& code(std::int64_t i) const {
      return *reinterpret_cast<std::uint8_t*>(address_in(codes, i));
    }

    EAVES_FN double scale(std::int64_t block) const {
      return read_real(address_in(scales, block), scales.dtype);
    }

    /// Codes the `count` values from element `first` on; a tie takes the lower code.
    template <class Team>
    EAVES_FN void store(const double* values, std::int64_t block, std::int64_t first,
                        std::int64_t count, Team& team) const {
      double top = 0;
      double lost = 0;
      for (std::int64_t i = team.member(); i < count; i += team.size()) {
        top = std::fabs(values[i]) > top ? std::fabs(values[i]) : top;
        lost = std::isnan(values[i]) ? 1 : lost;
      }
      top = team.highest(lost) > 0 ? math::kNan : team.highest(top);
      if (team.member() == 0) write_real(address_in(scales, block), scales.dtype, top);
      for (std::int64_t i = team.member(); i < count; i += team.size()) {
        const double unit = top == 0 ? 0 : values[i] / top;
        int found = 0;
        for (int step = kCodes / 2; step > 0; step /= 2)
          found += static_cast<int>(unit > bounds[found + step - 1]) * step;
        code(first + i) = static_cast<std::uint8_t>(found);
      }
    }
  };

  Teamwork work;  ///< With scratch for two blocks.
  std::int64_t elements;
  std::int64_t block_size;
  Operand params;
  Operand grads;
  Moment first;
  Moment second;
  double grad_scale;
  double eps;
  double kept;             ///< 1 - lr * weight_decay
  double rate;             ///< lr / (1 - beta1^t)
  double root_correction;  ///< 1 / sqrt(1 - beta2^t)

  template <class Team>
  EAVES_FN void operator()(std::int64_t block, Team& team) const {
    const std::int64_t start = block * block_size;
    const std::int64_t count = elements - start < block_size ? elements - start : block_size;
    double* m = team.scratch;
    double* v = m + count;
    const double m_scale = first.beta * first.scale(block);
    const double v_scale = second.beta * second.scale(block);
    for (std::int64_t i = team.member(); i < count; i += team.size()) {
      const double g = read_real(address_in(grads, start + i), grads.dtype) * grad_scale;
      m[i] = m_scale * first.table[first.code(start + i)] + (1 - first.beta) * g;
      v[i] = v_scale * second.table[second.code(start + i)] + (1 - second.beta) * g * g;
      char* p = address_in(params, start + i);
      const double move = rate * m[i] / (std::sqrt(v[i]) * root_correction + eps);
      write_real(p, params.dtype, read_real(p, params.dtype) * kept - move);
    }
    first.store(m, block, start, count, team);
    second.store(v, block, start, count, team);
  }
};

}  // namespace eaves
