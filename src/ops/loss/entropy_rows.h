// Cross entropy's row functors. One for each kind of target does the math; the others say which
// results a kernel gives.
#pragma once

#include "skeleton/row_into.h"

namespace eaves::entropy {

/// A row, or ones. Leaving a long row of ones unread makes room in the cache for the others.
template <Row R>
struct OrOnes {
  static constexpr bool kIsRow = true;
  R row;
  bool reads;

  EAVES_FN auto& pass() const { return row.pass(); }
  EAVES_FN auto at(std::int64_t i) const { return reads ? row.at(i) : 1; }
};

/// Its inputs: each row's target and that one's weight, then the classes' numbers and weights.
struct OfClasses {
  static constexpr int kRows = 0;  ///< How many of its inputs are activations.
  double kept;                     ///< 1 - smoothing
  double spread;                   ///< smoothing / classes
  double classes;
  double ignored;
  bool reads_weights;  ///< Those of the classes, which only smoothing needs.

  EAVES_FN auto counts(Row auto target) const {
    const auto t = own(target);
    return t >= 0 && t < classes && t != ignored;
  }

  EAVES_FN auto loss(Row auto shifted, auto log_total, Row auto target, Row auto weight,
                     Row auto positions, Row auto given) const {
    const OrOnes<decltype(given)> weights = {given, reads_weights};
    const auto picked = sum(select(positions == own(target), shifted, 0));
    auto loss = (log_total - picked) * (own(weight) * kept);
    if (spread != 0) loss = loss + sum(weights * (log_total - shifted)) * spread;
    return select(counts(target), loss, 0);
  }

  EAVES_FN auto gradient(auto g, Row auto e, auto total, Row auto target, Row auto weight,
                         Row auto positions, Row auto given) const {
    const OrOnes<decltype(given)> weights = {given, reads_weights};
    const auto hit = own(weight) * kept * g;
    const auto even = spread * g;
    const auto mass = spread != 0 ? hit + sum(weights) * even : hit;
    const auto aim = weights * even + select(positions == own(target), hit, 0);
    return select(counts(target), e * (mass / total) - aim, 0);
  }
};

/// Its inputs: the targets, and the classes' weights.
struct OfProbabilities {
  static constexpr int kRows = 1;
  double kept;
  double spread;
  bool adds_to_one;  ///< Whether the gradient takes that for granted.

  EAVES_FN auto aim(Row auto target, Row auto weights) const {
    return (target * kept + spread) * weights;
  }

  EAVES_FN auto loss(Row auto shifted, auto log_total, Row auto target, Row auto weights) const {
    return sum(aim(target, weights) * (log_total - shifted));
  }

  EAVES_FN auto gradient(auto g, Row auto e, auto total, Row auto target, Row auto weights) const {
    const auto mass = adds_to_one ? decltype(total)(1) : sum(aim(target, weights));
    return (e * (mass / total) - aim(target, weights)) * g;
  }
};

/// (x, targets...) -> the loss
template <class Targets>
struct Loss {
  static constexpr int kActivations = 1 + Targets::kRows;
  static constexpr bool kMayOverflow = false;
  Targets targets;

  template <class... R>
  EAVES_FN auto operator()(Row auto x, R... rest) const {
    const auto shifted = x - peak(x);
    return targets.loss(shifted, log(sum(exp(shifted))), rest...);
  }
};

/// (x, its tangent, targets...) -> (the loss, its tangent)
template <class Targets>
struct Tangent {
  static constexpr int kActivations = 2 + Targets::kRows;
  static constexpr bool kMayOverflow = false;
  Targets targets;

  template <class... R>
  EAVES_FN auto operator()(Row auto x, Row auto tangents, R... rest) const {
    const auto loss = Loss<Targets>{targets}(dual(x, tangents), rest...);
    return pack(value(loss), tangent(loss));
  }
};

/// (x, targets..., each row's grad) -> (x's gradient, the loss)
template <class Targets>
struct Gradient {
  static constexpr int kActivations = 1 + Targets::kRows;
  static constexpr bool kMayOverflow = false;
  Targets targets;
  bool gives_loss;

  template <class... R>
  EAVES_FN auto operator()(Row auto x, R... rest) const {
    constexpr int kTargets = sizeof...(R) - 1;
    const auto all = pack(rest...);
    const auto shifted = x - peak(x);
    const auto kept = keep(exp(shifted));
    const auto total = kept.template get<1>();
    const auto g = own(all.template get<kTargets>());
    return math::with_indices<kTargets>([&](auto... i) EAVES_INLINE {
      const auto loss = gives_loss ? targets.loss(shifted, log(total), item(all, i)...) : total;
      return pack(targets.gradient(g, kept.first, total, item(all, i)...), loss);
    });
  }
};

/// (x, targets...) -> (the log-probabilities, the loss)
struct LogProbs {
  static constexpr bool kMayOverflow = false;
  OfClasses targets;

  template <class... R>
  EAVES_FN auto operator()(Row auto x, R... rest) const {
    const auto shifted = x - peak(x);
    const auto log_total = log(sum(exp(shifted)));
    return pack(shifted - log_total, targets.loss(shifted, log_total, rest...));
  }
};

}  // namespace eaves::entropy
