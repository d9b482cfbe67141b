// One call from Python: its arguments, and the context that it runs in.
#pragma once

#include <vector>

#include "core/registry.h"
#include "eaves/transform.h"
#include "python/arrays.h"

namespace eaves::python {

class Call {
 public:
  /// `out` may be given here already, so that a list that is also an argument is read once.
  Call(const detail::Operator& op, const Kind& kind, const nb::tuple& arguments,
       std::size_t arrays = 0, nb::handle out = {});

  /// Whether the values of all arrays read so far are in memory.
  bool has_values() const { return arrays_.have_values(); }

  nb::list results();
  /// A single result is not put in a list.
  nb::object plain_results();

  void read_outs(nb::handle outs);
  void fill_outs();

  nb::object jvp(const std::vector<int>& chosen, const nb::tuple& tangents, bool values);
  nb::object vjp(const std::vector<int>& chosen, const nb::tuple& grads);

 private:
  Tensor read(nb::handle array, const Place& place, bool writable);
  Tensor to_tensor(nb::handle x, const Place& place, bool writable = false);
  Tensors to_tensors(nb::handle items, const Place& place, bool writable = false);
  detail::Value to_value(const detail::Parameter& parameter, nb::handle x, bool writable);
  Tensors inputs_at(const std::vector<int>& chosen) const;
  Function function_of(const std::vector<int>& chosen) const;
  nb::list to_python(const Tensors& tensors) const;

  template <class F>
  std::invoke_result_t<F> released(const F& f);

  const detail::Operator& op_;
  Arrays arrays_;
  bool shape_only_;
  std::vector<detail::Value> values_;
  Tensors own_outs_;
  const Tensors* outs_ = nullptr;  // Those, or one of the values.
  double work_ = 1;                // A bound on the size of what the arguments broadcast to.
  double elements_ = 0;            // Of all arguments together.
};

}  // namespace eaves::python
