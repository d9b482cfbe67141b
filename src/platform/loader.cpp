#include "platform/loader.h"

#include <cxxabi.h>
#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <string>

#include "core/check.h"
#include "core/memory.h"
#include "eaves/platform.h"
#include "platform/optional_jobs.h"

namespace eaves {
namespace {

// Found while the library loads, in case its path is relative and the directory changes later.
const std::filesystem::path library_folder = [] {
  Dl_info info = {};
  dladdr(reinterpret_cast<void*>(&find_kernel), &info);
  std::error_code ignored;
  return std::filesystem::absolute(info.dli_fname, ignored).parent_path();
}();

// As in cpu/fork.h, for a child whose parent's OpenMP threads were started by another library.
[[maybe_unused]] const int fork_handler = pthread_atfork(
    [] {
      constexpr int kSoft = 1;
      void* pause = dlsym(RTLD_DEFAULT, "omp_pause_resource_all");
      if (pause != nullptr) reinterpret_cast<int (*)(int)>(pause)(kSoft);
    },
    nullptr, nullptr);

std::filesystem::path module_path(std::string_view name) {
  return library_folder / ("libeaves_" + std::string(name) + ".so");
}

// The features that cmake/Platforms.cmake compiles each module for, best first.
std::vector<std::string_view> runnable_platforms() {
#if defined(__x86_64__)
#define EAVES_HAS(feature) (__builtin_cpu_supports(feature) != 0)
  const bool avx2 = EAVES_HAS("avx2") && EAVES_HAS("fma") && EAVES_HAS("bmi2") && EAVES_HAS("aes");
  const bool avx512 = avx2 && EAVES_HAS("avx512f") && EAVES_HAS("avx512vl") &&
                      EAVES_HAS("avx512dq") && EAVES_HAS("avx512bw");
  std::vector<std::string_view> names;
  if (avx512) names.emplace_back("avx512");
  if (avx2) names.emplace_back("avx2");
  if (EAVES_HAS("ssse3")) names.emplace_back("baseline");
  return names;
#undef EAVES_HAS
#else
  return {"neon"};
#endif
}

std::string_view choose_platform() {
  const std::vector<std::string_view> names = platforms();
  if (names.empty()) {
    throw Error(Error::Kind::unsupported,
                "no kernel module for this CPU in " + library_folder.string());
  }
  const char* wanted = std::getenv("EAVES_PLATFORM");
  if (wanted == nullptr || *wanted == '\0') return names[0];
  const auto found = std::ranges::find(names, wanted);
  std::string choices = "one of";
  for (const std::string_view name : names) choices += " " + text(name);
  require(found != names.end(), "EAVES_PLATFORM", choices, wanted, "environment");
  return *found;
}

const Module& load(std::string_view name, const char* elsewhere = nullptr) {
  void* library =
      dlopen(elsewhere != nullptr ? elsewhere : module_path(name).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, "eaves_module") : nullptr;
  if (entry == nullptr) {
    throw Error(Error::Kind::unsupported,
                "this build of eaves cannot run on " + text(name) + ": " + dlerror());
  }
  return *reinterpret_cast<const Module* (*)()>(entry)();
}

const Module& module_for(Device::Kind kind) {
  if (kind == Device::cpu) {
    static const Module& cpu = load(platform());
    return cpu;
  }
  static const Module& cuda = load("cuda", secure_getenv("EAVES_CUDA_MODULE"));
  return cuda;
}

// Compilers mangle unnamed namespaces differently, but they demangle alike.
std::string readable(const std::type_info& type) {
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : type.name();
}

}  // namespace

std::string_view version() { return EAVES_VERSION; }

std::vector<std::string_view> platforms() {
  std::vector<std::string_view> names = runnable_platforms();
  std::erase_if(names, [](auto name) { return !std::filesystem::exists(module_path(name)); });
  return names;
}

std::string_view platform() {
  static const std::string_view chosen = choose_platform();
  return chosen;
}

Kernel find_kernel(KernelSlot& slot, Device::Kind kind) {
  const std::string name = readable(*slot.type);
  const bool is_private = name.find("(anonymous namespace)") != std::string::npos;
  for (const KernelEntry* entry = module_for(kind).kernels; entry != nullptr; entry = entry->next) {
    if (is_private && std::strcmp(entry->unit, slot.unit) != 0) continue;
    if (readable(*entry->type) != name) continue;
    slot.found[kind].store(entry->run, std::memory_order_release);
    return entry->run;
  }
  throw Error(Error::Kind::unsupported,
              text(kind == Device::cpu ? "the CPU" : "the CUDA") + " module has no " + name);
}

bool has_kernel(const std::type_info& job, Device::Kind kind) {
  for (const KernelEntry* entry = module_for(kind).kernels; entry != nullptr; entry = entry->next) {
    if (*entry->unit == '\0' && std::strcmp(entry->type->name(), job.name()) == 0) return true;
  }
  return false;
}

void synchronize(Device device) {
  if (device.kind != Device::cpu)
    module_for(device.kind).synchronize(device.index, context().stream);
}

std::shared_ptr<void> allocate_on_device(std::size_t bytes, Device device, void* stream) {
  const Module& module = module_for(device.kind);
  void* memory = module.allocate(bytes, device.index, stream);
  if (memory == nullptr) {
    throw Error(Error::Kind::memory,
                "could not allocate " + std::to_string(bytes) + " bytes on " + text(device));
  }
  return {memory, [&module, device, stream](void* p) { module.release(p, device.index, stream); }};
}

}  // namespace eaves
