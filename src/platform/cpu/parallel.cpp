#include "platform/cpu/parallel.h"

#include <hwy/cache_control.h>
#include <omp.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <vector>

#include "platform/cpu/fork.h"

namespace eaves::cpu {
namespace {

// Cores differ in speed. The last parts of a long share go to whichever thread is free first.
constexpr std::int64_t kLongShare = 1 << 22;
constexpr int kParts = 16;
constexpr int kOwnParts = 12;

}  // namespace

int team_size(const Plan& plan) {
  return plan.threads > 0 ? std::min(plan.threads, omp_get_thread_limit()) : omp_get_max_threads();
}

void run_on_threads(const Plan& plan, std::int64_t tasks, std::int64_t elements, Sharing sharing,
                    const std::function<void(std::int64_t, std::int64_t)>& body) {
  prepare_for_fork();
  const int team = team_size(plan);
  if (team == 1 || omp_in_parallel() != 0) return body(0, tasks);
  std::exception_ptr failure;
  std::vector<std::atomic<int>> taken(elements < kLongShare ? 0 : team);
  // The team keeps its size even if some of it idles: libgomp ends the threads that it leaves out.
#pragma omp parallel num_threads(team)
  {
    const auto workers = std::min<std::int64_t>({omp_get_num_threads(), tasks, elements / kGrain});
    const auto start = [&](std::int64_t i) {
      return tasks / workers * i + std::min(i, tasks % workers);
    };
    const int self = omp_get_thread_num();
    try {
      if (self < workers && (sharing == Sharing::once || elements / workers < kLongShare)) {
        body(start(self), start(self + 1));
      } else if (self < workers) {
        const auto part = [&](std::int64_t owner, int first, int last) {
          const std::int64_t share = start(owner + 1) - start(owner);
          const auto cut = [&](int i) { return start(owner) + ceil_div(share * i, kParts); };
          if (cut(first) < cut(last)) body(cut(first), cut(last));
        };
        part(self, 0, kOwnParts);
        for (std::int64_t i = self; i < self + workers; ++i) {
          for (int k = 0; (k = kOwnParts + taken[i % workers]++) < kParts;)
            part(i % workers, k, k + 1);
        }
      }
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

bool should_stream(const Plan& plan) {
  std::int64_t element_bytes = 0;
  for (int k = 0; k < plan.outputs; ++k) {
    const Operand& out = plan.out[k];
    if (out.data == nullptr || out.stride[0] == 0 || has(plan.summed, k)) continue;
    element_bytes += size_of(out.dtype);
    for (int i = 0; i < plan.inputs; ++i) {
      if (plan.in[i].data == out.data) return false;
    }
  }
  return element_bytes > 0 && plan.count(0, plan.rank) * element_bytes > plan.cache_bytes;
}

void finish_streaming() { hwy::FlushStream(); }

}  // namespace eaves::cpu
