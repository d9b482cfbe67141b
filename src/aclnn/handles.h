// What C's opaque pointers stand for. They are serial numbers and never addresses, so one that is
// stale or of another type is an error, not a wild access.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "aclnn/status.h"

namespace eaves::acl {

/// Never destroyed: clients free things in their own static destructors.
template <class T>
T& lasting() {
  static T* const object = new T;
  return *object;
}

inline std::atomic<std::uintptr_t> last_handle = 0;

/// The live objects of type T, which says in `kWhat` what a handle to one is called.
template <class T>
class Handles {
 public:
  static void* add(T object) {
    auto shared = std::make_shared<T>(std::move(object));
    auto* handle = reinterpret_cast<void*>(last_handle += 16);  // NOLINT(*-no-int-to-ptr)
    auto& all = lasting<Handles>();
    const std::scoped_lock held(all.lock_);
    all.objects_.emplace(handle, std::move(shared));
    return handle;
  }

  static std::shared_ptr<T> find(const void* handle, std::string_view argument) {
    auto& all = lasting<Handles>();
    const std::scoped_lock held(all.lock_);
    return all.locate(handle, argument)->second;
  }

  static std::shared_ptr<T> take(const void* handle, std::string_view argument) {
    auto& all = lasting<Handles>();
    const std::scoped_lock held(all.lock_);
    return std::move(all.objects_.extract(all.locate(handle, argument)).mapped());
  }

  /// Like `take`, for a handle that may be gone already.
  static void drop(const void* handle) {
    auto& all = lasting<Handles>();
    const std::scoped_lock held(all.lock_);
    all.objects_.erase(handle);
  }

 private:
  auto locate(const void* handle, std::string_view argument) {
    const auto found = objects_.find(given(handle, argument));
    if (found != objects_.end()) return found;
    throw Refusal(EAVES_ACL_BAD_HANDLE, text(argument) + ": expected " + T::kWhat +
                                            ", got a handle that is spent, or of another type");
  }

  std::mutex lock_;
  std::unordered_map<const void*, std::shared_ptr<T>> objects_;
};

}  // namespace eaves::acl
