// The forward-backward algorithm of connectionist temporal classification (Graves et al., 2006).
// A sample's states are its labels, with a blank before, between and after them.
#pragma once

#include <cmath>

#include "platform/teamwork.h"

namespace eaves {

/// A task is one sample. Operands without data are left out.
struct CtcKernel {
  static constexpr std::int64_t kCost = 16;  ///< Of one state at one frame.

  Teamwork work;
  Operand x;  ///< [frames, batch, classes]
  std::int64_t classes;
  const std::int64_t* labels;  ///< [batch, longest]
  std::int64_t longest;
  const std::int64_t* frames;
  const std::int64_t* lengths;
  std::int64_t blank;
  bool zero_infinity;
  bool adds_softmax;  ///< Whether the gradient has `grad * exp(x)` added.
  Operand losses;     ///< [batch]
  Operand table;      ///< [batch, frames, states]
  Operand grad;       ///< [batch]
  Operand gradient;   ///< Like x. The caller fills in the classes that are not a sample's.

  /// The length of a row of scratch, which has two more states at each end that cannot be reached.
  static constexpr std::int64_t pitch(std::int64_t states) { return states + 4; }
  static constexpr std::int64_t scratch_rows(std::int64_t frames, bool backward) {
    return 8 + 2 * (backward ? frames + 1 : 0);
  }

  template <class Team>
  EAVES_FN void operator()(std::int64_t sample, Team& team) const;
};

namespace ctc {

/// A probability, `fraction * 2^exponent`. Unlike a logarithm, it is summed without a
/// transcendental function, and loses no precision as it shrinks; unlike a row with a common
/// scale, it cannot underflow beside a likelier path that later comes to nothing.
struct Chance {
  double fraction;
  double exponent;
};

inline constexpr double kNever = -1e300;  ///< The exponent of zero.
inline constexpr double kLn2 = 0.69314718055994531;

EAVES_FN double larger(double a, double b) { return a < b ? b : a; }

/// For a whole `n`; zero below -1022.
EAVES_FN double power_of_two(double n) {
  const double biased = larger(n, -1023) + (0x1p52 + 1023);
  return math::bits_as<double>(math::bits_as<std::uint64_t>(biased) << 52);
}

EAVES_FN Chance from_logarithm(double x) {
  const double bits = larger(x * (1 / kLn2), kNever);
  const double whole = std::floor(bits);
  return {std::exp2(bits - whole), whole};
}

EAVES_FN double logarithm(Chance x) {
  const double whole = x.exponent < kNever / 2 ? -math::kInfinity : x.exponent;
  return std::log(x.fraction) + whole * kLn2;
}

EAVES_FN Chance sum(Chance a, Chance b, Chance c) {
  const double top = larger(larger(a.exponent, b.exponent), c.exponent);
  return {a.fraction * power_of_two(a.exponent - top) +
              b.fraction * power_of_two(b.exponent - top) +
              c.fraction * power_of_two(c.exponent - top),
          top};
}

/// With its fraction from 1 to 2.
EAVES_FN Chance product(Chance a, Chance b) {
  const double fraction = a.fraction * b.fraction;
  const std::uint64_t biased = math::bits_as<std::uint64_t>(fraction) >> 52;
  const double excess = math::bits_as<double>(biased | 0x433ULL << 52) - (0x1p52 + 1023);
  return {fraction * power_of_two(-excess), larger(a.exponent + b.exponent + excess, kNever)};
}

/// A line of chances is a row of fractions and then one of exponents, so that its loops vectorise.
template <class Team>
class Lattice {
 public:
  EAVES_FN Lattice(const CtcKernel& job, std::int64_t sample, Team& team)
      : job_(job),
        team_(team),
        sample_(sample),
        labels_(job.labels + sample * job.longest),
        frames_(job.frames[sample]),
        states_(2 * job.lengths[sample] + 1),
        pitch_(CtcKernel::pitch(states_)),
        backward_(job.gradient.data != nullptr) {}

  EAVES_FN void run() const {
    const Chance all = sweep_forward();
    const double loss = 0 - logarithm(all);
    const bool is_infinite = loss == math::kInfinity;
    if (job_.losses.data != nullptr && team_.member() == 0) {
      write_real(address_in(job_.losses, sample_), job_.losses.dtype,
                 is_infinite && job_.zero_infinity ? 0 : loss);
    }
    if (!backward_) return;
    if (is_infinite) return fill_gradient(job_.zero_infinity ? 0 : math::kNan);
    sweep_backward(all);
    write_gradient();
  }

 private:
  EAVES_FN double* row(std::int64_t i) const { return team_.scratch + i * pitch_ + 2; }
  /// The exponent that a jump to a state, from two before it, gains.
  EAVES_FN double* jumps() const { return row(0); }
  /// The first state that has the same class.
  EAVES_FN double* leaders() const { return row(1); }
  EAVES_FN double* emitted() const { return row(2); }
  EAVES_FN double* rolling(std::int64_t t) const { return row(4 + 2 * (t & 1)); }
  /// The chance of being in each state after `t` frames.
  EAVES_FN double* alpha(std::int64_t t) const { return backward_ ? row(8 + 2 * t) : rolling(t); }

  EAVES_FN Chance get(const double* line, std::int64_t s) const {
    return {line[s], line[s + pitch_]};
  }
  EAVES_FN void put(double* line, std::int64_t s, Chance x) const {
    line[s] = x.fraction;
    line[s + pitch_] = x.exponent;
  }

  EAVES_FN std::int64_t class_of(std::int64_t s) const {
    return s % 2 == 0 ? job_.blank : labels_[s / 2];
  }
  EAVES_FN double input(std::int64_t t, std::int64_t c) const {
    return read_real(address_in(job_.x, t, sample_, c), job_.x.dtype);
  }

  /// Both rolling lines are made impossible, and then `line` is certain of `state`.
  EAVES_FN void start(double* line, std::int64_t state) const {
    for (std::int64_t s = team_.member() - 2; s < states_ + 2; s += team_.size()) {
      put(rolling(0), s, {1, kNever});
      put(rolling(1), s, {1, kNever});
      put(line, s, {1, s == state ? 0 : kNever});
    }
  }

  EAVES_FN void emit(std::int64_t t) const {
    const Chance blank = from_logarithm(input(t, job_.blank));
    for (std::int64_t s = 2 * team_.member(); s < states_; s += 2 * team_.size()) {
      put(emitted(), s, blank);
      if (s > 0) put(emitted(), s - 1, from_logarithm(input(t, labels_[s / 2 - 1])));
    }
    team_.wait();
  }

  /// What comes to a state from those before it, with `Step` -1, or from those after it.
  template <int Step>
  EAVES_FN Chance arriving(const double* line, std::int64_t s, double jump) const {
    const Chance far = get(line, s + 2 * Step);
    return sum(get(line, s), get(line, s + Step), {far.fraction, far.exponent + jump});
  }

  EAVES_FN void advance(const double* __restrict from, double* __restrict to) const {
    for (std::int64_t s = team_.member(); s < states_; s += team_.size())
      put(to, s, product(arriving<-1>(from, s, jumps()[s]), get(emitted(), s)));
  }

  EAVES_FN Chance sweep_forward() const {
    start(alpha(0), 0);
    for (std::int64_t s = team_.member(); s < states_ + 2; s += team_.size())
      jumps()[s] = s >= 2 && s < states_ && class_of(s) != class_of(s - 2) ? 0 : kNever;
    for (std::int64_t t = team_.member() + 1; backward_ && t <= frames_; t += team_.size()) {
      put(alpha(t), -1, {1, kNever});
      put(alpha(t), -2, {1, kNever});
    }
    team_.wait();
    const Operand& table = job_.table;
    for (std::int64_t t = 0; t < frames_; ++t) {
      emit(t);
      advance(alpha(t), alpha(t + 1));
      team_.wait();
      if (table.data == nullptr) continue;
      for (std::int64_t s = team_.member(); s < states_; s += team_.size())
        write_real(address_in(table, sample_, t, s), table.dtype, logarithm(get(alpha(t + 1), s)));
    }
    return arriving<-1>(alpha(frames_), states_ - 1, kNever);
  }

  /// It also turns the fractions of `shares`, a line of alpha, into each state's share of `all`.
  EAVES_FN void retreat(const double* __restrict from, double* __restrict to,
                        double* __restrict shares, Chance all) const {
    const double scale = 1 / all.fraction;
    for (std::int64_t s = team_.member(); s < states_; s += team_.size()) {
      const Chance rest = arriving<1>(from, s, jumps()[s + 2]);
      const Chance before = get(shares, s);
      // No share exceeds 1, but exponents past 2^53 are rounded.
      const double lacking = larger(all.exponent - before.exponent - rest.exponent, -8);
      shares[s] = before.fraction * rest.fraction * scale * power_of_two(-lacking);
      put(to, s, product(rest, get(emitted(), s)));
    }
  }

  EAVES_FN void sweep_backward(Chance all) const {
    start(rolling(frames_), states_ - 1);
    for (std::int64_t s = team_.member(); s < states_; s += team_.size()) {
      std::int64_t leader = class_of(s) == job_.blank ? 0 : 1;
      while (class_of(leader) != class_of(s)) leader += 2;
      leaders()[s] = static_cast<double>(leader);
    }
    team_.wait();
    for (std::int64_t t = frames_; t > 0; --t) {
      emit(t - 1);
      retreat(rolling(t), rolling(t - 1), alpha(t), all);
      team_.wait();
    }
  }

  // One member takes a whole frame, and so adds a class's states in order.
  EAVES_FN void write_gradient() const {
    const double grad = read_real(address_in(job_.grad, sample_), job_.grad.dtype);
    for (std::int64_t t = team_.member(); t < frames_; t += team_.size()) {
      double* shares = alpha(t + 1);
      const auto write = [&](std::int64_t c, double share) EAVES_INLINE {
        const double softmax = job_.adds_softmax ? std::exp(input(t, c)) : 0;
        write_real(address_in(job_.gradient, t, sample_, c), job_.gradient.dtype,
                   (softmax - share) * grad);
      };
      double blanks = 0;
      for (std::int64_t s = states_ - 2; s > 0; s -= 2) {
        blanks += shares[s + 1];
        const auto leader = static_cast<std::int64_t>(leaders()[s]);
        if (leader == s) {
          write(labels_[s / 2], shares[s]);
        } else {
          shares[leader] += shares[s];
        }
      }
      write(job_.blank, blanks + shares[0]);
    }
  }

  EAVES_FN void fill_gradient(double value) const {
    for (std::int64_t t = 0; t < frames_; ++t) {
      for (std::int64_t c = team_.member(); c < job_.classes; c += team_.size())
        write_real(address_in(job_.gradient, t, sample_, c), job_.gradient.dtype, value);
    }
  }

  const CtcKernel& job_;
  Team& team_;
  std::int64_t sample_;
  const std::int64_t* labels_;
  std::int64_t frames_;
  std::int64_t states_;
  std::int64_t pitch_;
  bool backward_;
};

}  // namespace ctc

template <class Team>
EAVES_FN void CtcKernel::operator()(std::int64_t sample, Team& team) const {
  ctc::Lattice<Team>(*this, sample, team).run();
}

}  // namespace eaves
