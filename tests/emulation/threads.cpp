// A block's threads are fibers. A warp runs as far as it can before the next one starts, and so
// does a lane within it, in rising order and then, in the next block, falling. A read that lacks a
// barrier therefore comes before the write that it needs, and finds the NaN that shared memory
// starts with. This file is built without sanitizers, which do not know of its stacks.
#include "threads.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <map>

dim3 threadIdx;
dim3 blockIdx;
dim3 blockDim;

namespace eaves::cuda {
alignas(64) uint4
    shared_memory[emulation::kSharedBytes / sizeof(uint4) + 1024];  // The rest is a guard.
}

namespace emulation {
namespace {

constexpr unsigned kWarp = 32;
constexpr std::size_t kStackBytes = 256 << 10;

enum class State { ready, at_shuffle, at_barrier, done };

// swapcontext asks the kernel for the signal mask each time, so it only starts a fiber.
using Registers = void* [5];

struct Fiber {
  Registers registers;
  bool started;
  State state;
};

Fiber fibers[kMostThreads];
Registers scheduler;
const std::function<void()>* body;
std::uint64_t offers[kMostThreads];
std::uint64_t agreed[kMostThreads];
bool asserted;
bool falling;
std::map<const void*, std::size_t> allowances;

[[noreturn]] void die(const char* why) {
  std::fprintf(stderr, "emulation: block %u: %s\n", blockIdx.x, why);
  std::abort();
}

[[noreturn]] __attribute__((noinline)) void jump(Registers& to) { __builtin_longjmp(to, 1); }

__attribute__((noinline)) void pause(State state) {
  Fiber& self = fibers[threadIdx.x];
  self.state = state;
  if (__builtin_setjmp(self.registers) == 0) jump(scheduler);
}

void fiber_main() {
  for (;; pause(State::done)) (*body)();
}

__attribute__((noinline)) void start() {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_size = kStackBytes;
  context.uc_stack.ss_sp =
      mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (context.uc_stack.ss_sp == MAP_FAILED) die("no memory for a stack");
  makecontext(&context, fiber_main, 0);
  setcontext(&context);
}

__attribute__((noinline)) void resume(unsigned thread) {
  threadIdx.x = thread;
  if (__builtin_setjmp(scheduler) != 0) return;
  if (std::exchange(fibers[threadIdx.x].started, true)) jump(fibers[threadIdx.x].registers);
  start();
}

// Until each lane has ended, or waits at the block's barrier.
void run_warp(unsigned first) {
  Fiber* const lanes = fibers + first;
  for (;;) {
    for (unsigned i = 0; i < kWarp; ++i) {
      const unsigned lane = falling ? kWarp - 1 - i : i;
      if (lanes[lane].state == State::ready) resume(first + lane);
    }
    const auto shuffling =
        std::ranges::count(lanes, lanes + kWarp, State::at_shuffle, &Fiber::state);
    if (shuffling == 0) return;
    if (shuffling < kWarp) die("a shuffle waits for lanes that are elsewhere");
    std::copy_n(offers + first, kWarp, agreed + first);
    for (unsigned i = 0; i < kWarp; ++i) lanes[i].state = State::ready;
  }
}

void run_block() {
  Fiber* const end = fibers + blockDim.x;
  for (;;) {
    for (Fiber* fiber = fibers; fiber < end; ++fiber) fiber->state = State::ready;
    for (unsigned first = 0; first < blockDim.x; first += kWarp)
      run_warp(falling ? blockDim.x - kWarp - first : first);
    const auto waiting = std::ranges::count(fibers, end, State::at_barrier, &Fiber::state);
    if (waiting == 0) return;
    if (waiting < blockDim.x) die("a barrier waits for threads that have ended");
  }
}

}  // namespace

const std::uint64_t* exchange(unsigned mask, std::uint64_t offer) {
  if (mask != ~0U) die("only whole warps are emulated");
  offers[threadIdx.x] = offer;
  pause(State::at_shuffle);
  return agreed + threadIdx.x / kWarp * kWarp;
}

void multiply_tf32(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  // A lane may be one product ahead of the others, so products use two sets of operands in turn.
  static float operands[2][kMostThreads][6];
  static unsigned turns[kMostThreads];
  const unsigned lane = threadIdx.x % kWarp;
  const unsigned first = threadIdx.x - lane;
  const auto all = operands[turns[threadIdx.x] ^= 1] + first;
  for (int i = 0; i < 6; ++i)
    all[lane][i] = std::bit_cast<float>((i < 4 ? a[i] : b[i - 4]) & ~0x1FFFU);
  exchange(~0U, 0);
  for (unsigned i = 0; i < 4; ++i) {
    const unsigned column = lane % 4 * 2 + i % 2;
    double sum = c[i];
    for (unsigned k = 0; k < 8; ++k)
      sum +=
          double{all[lane / 4 * 4 + k % 4][i / 2 + k / 4 * 2]} * all[column * 4 + k % 4][4 + k / 4];
    c[i] = static_cast<float>(sum);
    if (std::fabs(c[i]) > std::fabs(sum)) c[i] = std::nextafter(c[i], 0.0F);
  }
}

void allow_shared(const void* kernel, std::size_t bytes) { allowances[kernel] = bytes; }

std::size_t allowed_shared(const void* kernel) {
  return allowances.contains(kernel) ? allowances[kernel] : 48 << 10;
}

bool run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  auto* const shared = reinterpret_cast<char*>(eaves::cuda::shared_memory);
  const std::size_t bytes = config.dynamicSmemBytes;
  const std::size_t guard = 1024 * sizeof(uint4);
  __asan_poison_memory_region(shared + bytes, guard);
  body = &thread;
  blockDim = config.blockDim;
  asserted = false;
  const bool backward = falling;
  for (unsigned i = 0; i < config.gridDim.x; ++i, falling = !falling) {
    blockIdx.x = backward ? config.gridDim.x - 1 - i : i;
    std::memset(shared, 0xFF, bytes);
    run_block();
  }
  __asan_unpoison_memory_region(shared, bytes + guard);
  return !asserted;
}

}  // namespace emulation

void __syncthreads() { emulation::pause(emulation::State::at_barrier); }

// The link sends the module's assertions here. The thread ends, and its fiber starts afresh.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" void __wrap___assert_fail(const char*, const char*, unsigned, const char*) {
  std::fflush(stdout);
  emulation::asserted = true;
  emulation::fibers[threadIdx.x].started = false;
  emulation::pause(emulation::State::done);
}
