// The state behind into(), jvp() and vjp().
//
// Each runs its function twice. The rehearsal, in shape-only mode, finds every bad argument before
// anything is written, and counts the launches. That tells the real run which launch is the last:
// it can write straight into the caller's output, and vjp() need not run it at all.
#pragma once

#include <cstdint>
#include <vector>

#include "eaves/context.h"
#include "skeleton/launch.h"

namespace eaves {

/// Follows variables through launches and views. Forward mode carries tangents along; reverse mode
/// records the steps, for backward().
class Tape {
 public:
  enum Mode { rehearsal, forward, reverse };

  Tape(Mode mode, bool wants_values);

  /// `x` as a new variable, unless it is an integer or in forward mode has no tangent.
  Tensor track(const Tensor& x, const Tensor& tangent = {});

  /// Runs one step. Nothing reads the results of the `last`.
  Tensors step(Site site, const Tensors& inputs, const Function& compute, const Rules& rules,
               bool last);

  void add_gradient(const Tensor& variable, const Tensor& grad);
  void backward();

  /// The tangent or gradient that `x` has received, or zeros.
  Tensor derivative(const Tensor& x) const;

 private:
  struct Record {
    Site site;
    Tensors inputs;
    Tensors results;
    Rules rules;
  };

  std::size_t index_of(const Tensor& variable) const;
  Tensors derivatives(const Tensors& tensors) const;

  Mode mode_;
  bool wants_values_;
  std::uint64_t first_variable_;  // Each tape has its own range, so strays are caught.
  Tensors derivatives_;
  std::vector<Record> records_;
};

struct Transform {
  Tape* tape = nullptr;
  std::span<const Tensor> outs = {};
  int expected_launches = 0;  ///< Zero in the rehearsal.
  int launches = 0;
};

/// Replaces the calling thread's transform, and returns the old one.
Transform* exchange_transform(Transform* next);

class TransformScope {
 public:
  explicit TransformScope(Transform* next) : previous_(exchange_transform(next)) {}
  ~TransformScope() { exchange_transform(previous_); }
  TransformScope(const TransformScope&) = delete;
  TransformScope& operator=(const TransformScope&) = delete;

  Transform* previous() const { return previous_; }

 private:
  Transform* previous_;
};

template <class F>
auto shape_only(const F& f) {
  Context dry = context();
  dry.shape_only = true;
  const ContextScope scope(dry);
  return f();
}

[[noreturn]] void fail_derivative(Site site, std::string_view why);

}  // namespace eaves
