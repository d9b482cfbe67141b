// The boundary that no exception crosses.
#pragma once

#include "aclnn/aclnn_base.h"
#include "core/check.h"

namespace eaves::acl {

/// A failure that has a status of its own, which eaves::Error has no kind for.
struct Refusal : std::runtime_error {
  Refusal(aclError code, const std::string& message) : std::runtime_error(message), status(code) {}
  aclError status;
};

/// Inside a `catch`: keeps the exception's message for the thread, and gives its status.
aclError report(Site site) noexcept;

template <class F>
aclError guarded(const F& f, Site site = EAVES_CALLER) noexcept {
  try {
    f();
    return ACL_SUCCESS;
  } catch (...) {
    return report(site);
  }
}

/// The site of errors that `report` gives the C function's name.
inline constexpr Site kCaller = "";

template <class T>
void expect(bool ok, std::string_view argument, std::string_view expected, const T& got) {
  require(ok, argument, expected, got, kCaller);
}

[[noreturn]] void refuse_null(std::string_view argument);

template <class T>
T* given(T* pointer, std::string_view argument) {
  if (pointer == nullptr) refuse_null(argument);
  return pointer;
}

/// For what is valid elsewhere, but not implemented here.
void expect_supported(bool ok, std::string_view argument, std::string_view supported);

}  // namespace eaves::acl
