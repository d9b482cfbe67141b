// What all skeletons share: checking operands, finding outputs, derivatives, and running a plan.
#pragma once

#include <functional>
#include <span>

#include "core/check.h"
#include "core/memory.h"
#include "eaves/context.h"
#include "eaves/transform.h"
#include "skeleton/kernel.h"

namespace eaves {

/// One tensor given to a skeleton. Messages call the nth one by the operator's nth tensor
/// parameter, unless it has a name of its own.
struct Input {
  const Tensor* tensor = nullptr;
  const char* name = nullptr;
  bool any_dtype = false;

  Input() = default;
  Input(const Tensor& x, const char* argument = nullptr) : tensor(&x), name(argument) {}
  /// One that may have a storage dtype, which is otherwise an error. Of those, map reads float8.
  static Input stored(const Tensor& x, const char* argument = nullptr) {
    Input input(x, argument);
    input.any_dtype = true;
    return input;
  }
  const Tensor* operator->() const { return tensor; }
  const Tensor& operator*() const { return *tensor; }
};

using Inputs = std::span<const Input>;

inline std::vector<Input> as_inputs(const Tensors& tensors) {
  return {tensors.begin(), tensors.end()};
}

/// A step's derivatives. Both get its inputs, as constants. An empty rule is an error if needed.
struct Rules {
  /// Tangents of constant inputs are undefined. `values` asks for the results as well.
  std::function<Jvp(const Tensors& inputs, const Tensors& tangents, bool values)> jvp;
  /// Grads of unused results are undefined. Gives the gradients of the `wanted` set of inputs,
  /// which speaks for the first 32; any others are wanted too.
  std::function<Tensors(const Tensors& inputs, const Tensors& grads, unsigned wanted)> vjp;
};

struct Transform;

/// Work that an operator does for itself, until the end of the scope: into(), jvp() and vjp() do
/// not see it, and its tensors are scratch.
class Aside {
 public:
  /// With `computes`, it runs even in shape-only mode, for a shape that depends on data.
  explicit Aside(bool computes = false);
  ~Aside();
  Aside(const Aside&) = delete;
  Aside& operator=(const Aside&) = delete;

 private:
  Transform* hidden_;
  ScratchAllocator allocator_;
  ContextScope scope_;
};

/// One call of a skeleton. Calls made while it lives are its private business: into(), jvp() and
/// vjp() do not see them.
class Launch {
 public:
  Launch(Site site, Inputs inputs);
  ~Launch();
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;

  Site site() const { return site_; }
  Device device() const { return device_; }
  /// For a launch whose inputs may all be numbers.
  void move_to(Device device) { device_ = device; }
  std::string name_of(int input) const;

  /// The shape that all inputs broadcast to.
  Dims broadcast_shape() const;

  /// The axes of `shape`, innermost first, as the outputs and then the inputs lie in memory.
  Dims order(const Dims& shape, std::span<const Tensor> outputs = {}) const;

  /// True if a derivative is being taken through an input. The skeleton must then call trace(),
  /// with `forward` to call itself again on constants.
  bool traced() const { return traced_; }
  Tensors trace(const Function& forward, const Rules& rules);

  /// The same for a step that is linear in its floating inputs taken together. Its JVP is `forward`
  /// on the tangents; `transpose` gives the gradients of the `wanted` inputs.
  using Transpose =
      std::function<Tensors(const Tensors& inputs, const Tensor& grad, unsigned wanted)>;
  Tensor trace_linear(const std::function<Tensor(const Tensors&)>& forward,
                      const Transpose& transpose);

  /// For a step that changes its inputs, and so can have no derivative.
  void require_constants() const;

  /// Whether output() may give memory that the caller owns.
  bool delivers() const;

  /// Lets output() be float8, for a kernel that rounds to it.
  void store_float8() { stores_float8_ = true; }

  /// Memory for result `index`, with axes in `order`: new, or what the caller gave to into().
  /// `in_place` says that the kernel is right when that is also one of its inputs.
  Tensor output(int index, const Dims& shape, const Dims& order, DType dtype, bool in_place = true);

  /// The same for a kernel that converts nothing, and is right only with its inputs elsewhere.
  /// `alias` is the one input that the result may replace. A storage dtype needs a stored input.
  Tensor exact_output(int index, const Dims& shape, const Dims& order, DType dtype, int alias = -1);

  /// False in shape-only mode.
  static bool computes();

  void run(KernelSlot* kernel, Plan& plan, const void* functor) const;

  /// Runs a kernel of platform/jobs.h.
  template <class Job>
  void run(Plan& plan, const Job& job) const {
    run(kernel<Job>(), plan, &job);
  }

 private:
  Tensor callers_output(int index, const Dims& shape, unsigned aliases) const;

  Site site_;
  Inputs inputs_;
  Transform* transform_;
  Device device_;
  bool traced_ = false;
  bool last_ = false;
  bool stores_float8_ = false;
};

}  // namespace eaves
