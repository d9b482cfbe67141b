#pragma once

#include "platform/jobs.h"
#include "platform/module.h"

namespace eaves {

/// A static one of these makes `Run` the module's kernel for a job of platform/jobs.h.
template <class Job, void (*Run)(const Plan&, const Job&)>
struct Register : Registration {
  Register()
      : Registration("", typeid(Job), [](const Plan& plan, const void* job) {
          Run(plan, *static_cast<const Job*>(job));
        }) {}
};

}  // namespace eaves
