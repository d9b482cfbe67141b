// A program of its own, because it replaces the allocation functions.
#include <cstdlib>
#include <new>

#include "support.h"

namespace {
int allocations = 0;
}

// Every tensor from the heap has a shared owner, so this counts those too.
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  std::free(memory);
}

namespace eaves::testing {
namespace {

template <class F>
int allocations_of(const F& f) {
  f();  // The first call finds its kernel.
  const int before = allocations;
  f();
  return allocations - before;
}

TEST(Heap, AMapIntoAnOutputUsesNone) {
  for (const std::int64_t count : {1, 16, 5000}) {
    const Tensor x = make(Values(count, 1), count);
    const Tensor out = Tensor::empty(count);
    EXPECT_EQ(allocations_of([&] { into(out, [&] { return add(x, x); }); }), 0);
    EXPECT_EQ(values(out), Values(count, 2));
    EXPECT_GT(allocations_of([&] { add(x, x); }), 0);
  }
}

}  // namespace
}  // namespace eaves::testing
