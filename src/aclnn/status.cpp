#include "aclnn/status.h"

#include <cstdio>

namespace eaves::acl {
namespace {

// Fixed, so that reporting cannot fail, and works while the program ends.
thread_local char last_error[1024];

aclError status_of(Error::Kind kind) {
  switch (kind) {
    case Error::Kind::value:
      return EAVES_ACL_BAD_VALUE;
    case Error::Kind::type:
      return EAVES_ACL_BAD_DTYPE;
    case Error::Kind::index:
      return EAVES_ACL_BAD_INDEX;
    case Error::Kind::memory:
      return EAVES_ACL_NO_MEMORY;
    case Error::Kind::unsupported:
      return EAVES_ACL_UNSUPPORTED;
    default:
      return EAVES_ACL_DEVICE_FAILED;
  }
}

}  // namespace

aclError report(Site site) noexcept {
  const auto keep = [&](aclError status, const char* message) {
    std::snprintf(last_error, sizeof last_error, *message == ':' ? "%s%s" : "%s: %s", site,
                  message);
    return status;
  };
  try {
    throw;
  } catch (const Refusal& refusal) {
    return keep(refusal.status, refusal.what());
  } catch (const Error& error) {
    return keep(status_of(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    return keep(EAVES_ACL_NO_MEMORY, "out of memory");
  } catch (const std::length_error&) {
    return keep(EAVES_ACL_NO_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return keep(EAVES_ACL_INTERNAL, error.what());
  } catch (...) {
    return keep(EAVES_ACL_INTERNAL, "an unknown exception");
  }
}

void refuse_null(std::string_view argument) {
  // Callers seldom check what aclCreateTensor gives, and its reason would be lost here.
  const std::string_view before = last_error;
  const std::string cause = before.starts_with("aclCreate") ? "; earlier, " + text(before) : "";
  throw Refusal(EAVES_ACL_NULL_POINTER, text(argument) + ": expected a pointer, got null" + cause);
}

void expect_supported(bool ok, std::string_view argument, std::string_view supported) {
  if (ok) return;
  throw Refusal(EAVES_ACL_UNSUPPORTED, text(argument) + ": eaves supports only " + text(supported));
}

}  // namespace eaves::acl

const char* aclGetRecentErrMsg() { return eaves::acl::last_error; }
