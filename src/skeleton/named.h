// Launches whose arguments have names, and may be left out.
#pragma once

#include "skeleton/launch.h"

namespace eaves {

/// A number, or a single value on the host, as a tensor on `device`. Anything else is left as it
/// is.
Tensor resident(const Tensor& x, Device device);

/// An argument, which may be left out.
struct Named {
  Tensor x;
  const char* name = "";
};

using Arguments = std::vector<Named>;

struct NamedRules : Rules {
  unsigned varied = 0;  ///< The arguments that have derivatives. Asking for another's is an error.
};

/// One launch. `forward` and the rules get the arguments in order. They may be float8.
Tensors launch_named(Site site, const Arguments& arguments,
                     const std::function<Tensors(Launch&, const Tensors&)>& forward,
                     const NamedRules& rules = {});

/// The same for an operator that changes `targets`, which must lie apart from all else.
void change_named(Site site, const Arguments& targets, Arguments others,
                  const std::function<void(Launch&)>& work);

bool any_variable(const Tensors& tensors);

}  // namespace eaves
