#include "aclnn/devices.h"

#include <charconv>
#include <cstdio>
#include <cstdlib>

#include "eaves/context.h"
#include "eaves/platform.h"

namespace eaves::acl {
namespace {

Device chosen_device() {
  const char* value = std::getenv("EAVES_ACL_DEVICE");
  const std::string_view name = value == nullptr || *value == '\0' ? "cpu" : value;
  if (name == "cpu") return platform(), Device();
  Device gpu = {Device::cuda, 0};
  bool known = name == "cuda";
  if (name.starts_with("cuda:")) {
    const auto [end, error] = std::from_chars(name.begin() + 5, name.end(), gpu.index);
    known = error == std::errc() && end == name.end() && gpu.index >= 0;
  }
  expect(known, "EAVES_ACL_DEVICE", "cpu, cuda or cuda:N", name);
  memory_info(gpu);  // Fails here, and not at some later call, if there is no such GPU.
  return gpu;
}

}  // namespace

Device device() {
  static const Device chosen = chosen_device();
  return chosen;
}

void expect_device(std::int64_t id, std::string_view argument) {
  device();
  expect(id == 0, argument, "0, the only device", id);
}

void finish() {
  const ContextScope scope({});
  synchronize(device());
}

}  // namespace eaves::acl

using namespace eaves;
using namespace eaves::acl;

aclError aclInit(const char* /*config_path*/) { return guarded(device); }

aclError aclFinalize() { return guarded(finish); }

aclError aclrtGetDeviceCount(uint32_t* count) {
  return guarded([&] {
    device();
    *given(count, "count") = 1;
  });
}

aclError aclrtSetDevice(int32_t device) {
  return guarded([&] { expect_device(device, "device"); });
}

aclError aclrtGetDevice(int32_t* device) {
  return guarded([&] { *given(device, "device") = 0; });
}

aclError aclrtResetDevice(int32_t device) {
  return guarded([&] {
    expect_device(device, "device");
    finish();
  });
}

aclError aclrtSynchronizeDevice() { return guarded(finish); }

const char* aclrtGetSocName() {
  static char name[32] = "eaves";
  [[maybe_unused]] static const aclError named = guarded([] {
    const std::string where = device().kind == Device::cpu ? text(platform()) : text(device());
    std::snprintf(name, sizeof name, "eaves %s", where.c_str());
  });
  return name;
}

aclError aclrtDeviceCanAccessPeer(int32_t* can, int32_t device, int32_t peer) {
  return guarded([&] {
    expect_device(device, "device");
    expect_device(peer, "peer");
    *given(can, "can") = 1;
  });
}

aclError aclrtDeviceEnablePeerAccess(int32_t peer, uint32_t /*flags*/) {
  return guarded([&] { expect_device(peer, "peer"); });
}
