// The state behind into(), jvp() and vjp().
//
// Each runs its function twice. The rehearsal, in shape-only mode, finds every bad argument before
// anything is written, and counts the launches. That tells the real run which launch is the last:
// it can write straight into the caller's output, and vjp() need not run it at all.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "core/thread_state.h"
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

/// Room for a small result. If all that into()'s function does is one small map, the rehearsal
/// computes it here and the real run is spared. Nothing of the caller's is written until then.
struct Draft {
  static constexpr std::int64_t kBytes = 4096;

  explicit Draft(const Tensor* target) : out(target) {}

  const Tensor* out;
  std::int64_t bytes = 0;
  alignas(64) char memory[kBytes];
};

class MapBatch;

struct Transform {
  Tape* tape = nullptr;
  std::span<const Tensor> outs = {};
  int expected_launches = 0;  ///< Zero in the rehearsal.
  int launches = 0;
  Draft* draft = nullptr;     ///< Null again once any work has been only rehearsed.
  MapBatch* batch = nullptr;  ///< Takes the map of one item of a list: see each_item.h.
  MapBatch* held = nullptr;   ///< Takes those of all items, for try_into_items().
};

/// Gives the thread's transform, which sees no work until it is put back.
inline Transform* replace_transform(Transform* next, ThreadState& thread = thread_state()) {
  if (thread.transform != nullptr) thread.transform->draft = nullptr;
  return std::exchange(thread.transform, next);
}

class TransformScope {
 public:
  explicit TransformScope(Transform* next, ThreadState& thread = thread_state())
      : thread_(thread), previous_(replace_transform(next, thread)) {}
  ~TransformScope() { thread_.transform = previous_; }
  TransformScope(const TransformScope&) = delete;
  TransformScope& operator=(const TransformScope&) = delete;

  Transform* previous() const { return previous_; }

 private:
  ThreadState& thread_;
  Transform* previous_;
};

class ShapeOnlyScope {
 public:
  explicit ShapeOnlyScope(ThreadState& thread = thread_state())
      : flag_(thread.context.shape_only), before_(std::exchange(flag_, true)) {}
  ~ShapeOnlyScope() { flag_ = before_; }
  ShapeOnlyScope(const ShapeOnlyScope&) = delete;
  ShapeOnlyScope& operator=(const ShapeOnlyScope&) = delete;

 private:
  bool& flag_;
  bool before_;
};

template <class F>
auto shape_only(const F& f) {
  const ShapeOnlyScope scope;
  return f();
}

[[noreturn]] void fail_derivative(Site site, std::string_view why);

}  // namespace eaves
