// Which addresses are the client's to use.
#pragma once

#include <map>
#include <mutex>

#include "aclnn/handles.h"

namespace eaves::acl {

/// Ranges of addresses that lie apart.
class Blocks {
 public:
  /// `source` names the function that makes them.
  explicit Blocks(const char* source) : source_(source) {}

  /// `owner` lives until the block is removed.
  void add(const void* start, std::size_t size, std::shared_ptr<void> owner = {});

  /// Throws unless a block starts here.
  void remove(const void* start, std::string_view argument);

  /// Whether all of the range lies in blocks that adjoin.
  bool cover(std::uintptr_t start, std::size_t size) const;

  /// Whether any of it lies in a block.
  bool meet(std::uintptr_t start, std::size_t size) const;

  /// Of the block that starts here, or 0.
  std::size_t size_at(const void* start) const;

 private:
  struct Block {
    std::size_t size;
    std::shared_ptr<void> owner;
  };

  const char* source_;
  mutable std::mutex lock_;
  std::map<std::uintptr_t, Block> blocks_;
};

struct ClientMemory {
  Blocks allocated{"aclrtMalloc"};
  Blocks on_host{"aclrtMallocHost"};
  Blocks reserved{"aclrtReserveMemAddress"};
  Blocks mapped{"aclrtMapMem"};
};

inline ClientMemory& client_memory() { return lasting<ClientMemory>(); }

inline std::uintptr_t address_of(const void* p) { return reinterpret_cast<std::uintptr_t>(p); }

/// Throws unless every element of `x` lies in device memory.
void expect_on_device(const Tensor& x, std::string_view argument);

}  // namespace eaves::acl
