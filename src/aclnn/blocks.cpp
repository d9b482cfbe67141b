#include "aclnn/blocks.h"

namespace eaves::acl {

void Blocks::add(const void* start, std::size_t size, std::shared_ptr<void> owner) {
  const std::scoped_lock held(lock_);
  blocks_.emplace(address_of(start), Block{size, std::move(owner)});
}

void Blocks::remove(const void* start, std::string_view argument) {
  const std::scoped_lock held(lock_);
  if (blocks_.erase(address_of(given(start, argument))) > 0) return;
  fail(Error::Kind::value, kCaller, argument, "a live address from " + text(source_), "another");
}

bool Blocks::cover(std::uintptr_t start, std::size_t size) const {
  const std::scoped_lock held(lock_);
  auto block = blocks_.upper_bound(start);
  if (block == blocks_.begin()) return false;
  for (--block; block != blocks_.end() && start - block->first < block->second.size; ++block) {
    const std::size_t here = block->second.size - (start - block->first);
    if (size <= here) return true;
    start += here;
    size -= here;
  }
  return false;
}

bool Blocks::meet(std::uintptr_t start, std::size_t size) const {
  const std::scoped_lock held(lock_);
  const auto after = blocks_.lower_bound(start + size);
  return after != blocks_.begin() &&
         std::prev(after)->first + std::prev(after)->second.size > start;
}

std::size_t Blocks::size_at(const void* start) const {
  const std::scoped_lock held(lock_);
  const auto found = blocks_.find(address_of(start));
  return found == blocks_.end() ? 0 : found->second.size;
}

void expect_on_device(const Tensor& x, std::string_view argument) {
  if (x.numel() == 0) return;
  if (x.data() == nullptr) refuse_null(text(argument) + "'s data");
  std::int64_t below = 0;
  std::int64_t above = 1;
  for (int i = 0; i < x.rank(); ++i) {
    const std::int64_t reach = (x.shape()[i] - 1) * x.strides()[i];
    (reach < 0 ? below : above) += std::abs(reach);
  }
  const std::uintptr_t lowest = address_of(x.data()) - below * size_of(x.dtype());
  const std::int64_t bytes = (below + above) * size_of(x.dtype());
  const ClientMemory& memory = client_memory();
  if (memory.mapped.cover(lowest, bytes) || memory.allocated.cover(lowest, bytes)) return;
  const bool starts = memory.mapped.cover(lowest, 1) || memory.allocated.cover(lowest, 1);
  fail(Error::Kind::value, kCaller, argument, "memory from aclrtMalloc or aclrtMapMem",
       starts ? text(bytes) + " bytes, which run past its end" : "another address");
}

}  // namespace eaves::acl
