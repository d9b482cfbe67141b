#pragma once

#include "eaves/context.h"

namespace eaves {

struct Transform;

/// All that a thread keeps, in one place because each lookup in a shared library is a call.
struct ThreadState {
  Context context;
  Transform* transform = nullptr;  ///< The running into(), jvp() or vjp(): see skeleton/tape.h.
};

ThreadState& thread_state();

}  // namespace eaves
