#include "skeleton/named.h"

#include <algorithm>

#include "core/overlap.h"
#include "core/variable.h"
#include "skeleton/dense.h"
#include "skeleton/host.h"
#include "skeleton/tape.h"

namespace eaves {

Tensor resident(const Tensor& x, Device device) {
  const bool moves = x.defined() && x.rank() == 0 && is_host(x.device()) && !is_variable(x);
  return moves ? dense_input(x, x.dtype(), device) : x;
}

Tensors launch_named(Site site, const Arguments& arguments,
                     const std::function<Tensors(Launch&, const Tensors&)>& forward,
                     const NamedRules& rules) {
  // A number holds the place of what is left out.
  const Tensor absent = 0;
  std::vector<Input> inputs;
  Tensors given;
  for (const auto& [x, name] : arguments) {
    if (is_complex(x.dtype())) fail_storage(x.dtype(), name, site);
    if (is_variable(x) &&
        (given.size() >= 32 || !has(rules.varied, static_cast<int>(given.size()))))
      fail_derivative(site, text(name) + " has none here");
    inputs.push_back(Input::stored(x.defined() ? x : absent, name));
    given.push_back(x);
  }
  Launch launch(site, inputs);
  if (!launch.traced()) return forward(launch, given);

  std::vector<bool> is_given;
  for (const Tensor& x : given) is_given.push_back(x.defined());
  const auto restored = [=](Tensors in) {
    for (std::size_t i = 0; i < in.size(); ++i) in[i] = is_given[i] ? in[i] : Tensor();
    return in;
  };
  const auto again = [&](const Tensors&) {
    Arguments plain = arguments;
    for (Named& argument : plain) argument.x = detach(argument.x);
    return launch_named(site, plain, forward);
  };
  return launch.trace(again, {[=](const Tensors& in, const Tensors& tangents, bool values) {
                                return rules.jvp(restored(in), tangents, values);
                              },
                              [=](const Tensors& in, const Tensors& grads, unsigned wanted) {
                                return rules.vjp(restored(in), grads, wanted);
                              }});
}

void change_named(Site site, const Arguments& targets, Arguments others,
                  const std::function<void(Launch&)>& work) {
  others.insert(others.begin(), targets.begin(), targets.end());
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const auto& [x, name] = targets[i];
    if (!x.defined()) continue;
    require_writable(x, name, site);
    for (std::size_t k = i + 1; k < others.size(); ++k) {
      if (others[k].x.defined() && overlaps(x, others[k].x))
        fail(Error::Kind::value, site, name, "memory apart from " + text(others[k].name),
             "an overlap");
    }
  }
  launch_named(site, others, [&](Launch& launch, const Tensors&) {
    const Aside aside;
    return work(launch), Tensors{};
  });
}

bool any_variable(const Tensors& tensors) { return std::ranges::any_of(tensors, is_variable); }

}  // namespace eaves
