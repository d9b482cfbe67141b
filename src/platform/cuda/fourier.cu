// The Fourier kernel: cuFFT, on dense lines.
#include <cufft.h>

#include <list>
#include <mutex>
#include <string>

#include "eaves/error.h"
#include "platform/cuda/run.h"
#include "platform/library_jobs.h"
#include "platform/register.h"

namespace eaves::cuda {
namespace {

void check(cufftResult status) {
  if (status == CUFFT_SUCCESS) return;
  throw Error(status == CUFFT_ALLOC_FAILED ? Error::Kind::memory : Error::Kind::device,
              "cuFFT: error " + std::to_string(static_cast<int>(status)));
}

struct Sizes {
  int device;
  long long length;
  long long count;
  cufftType type;

  bool operator==(const Sizes&) const = default;
};

struct Transform {
  Sizes sizes;
  cufftHandle handle = 0;
  std::size_t workspace = 0;
};

// Planning takes milliseconds, so the latest plans are kept. A graph that has captured one needs it
// for as long as it is replayed, which is why they are many.
Transform& transform_for(Sizes sizes) {
  constexpr std::size_t kMostPlans = 1024;
  static auto& kept = *new std::list<Transform>;  // Never destroyed: CUDA may be gone by then.
  const auto found =
      std::find_if(kept.begin(), kept.end(), [&](const Transform& t) { return t.sizes == sizes; });
  if (found != kept.end()) {
    kept.splice(kept.begin(), kept, found);
    return kept.front();
  }
  if (kept.size() == kMostPlans) {
    const DeviceScope scope(kept.back().sizes.device);
    cufftDestroy(kept.back().handle);
    kept.pop_back();
  }
  Transform made = {sizes};
  check(cufftCreate(&made.handle));
  cufftResult status = cufftSetAutoAllocation(made.handle, 0);
  if (status == CUFFT_SUCCESS) {
    status = cufftMakePlanMany64(made.handle, 1, &sizes.length, nullptr, 1, sizes.length, nullptr,
                                 1, sizes.length / 2 + 1, sizes.type, sizes.count, &made.workspace);
  }
  if (status != CUFFT_SUCCESS) cufftDestroy(made.handle);
  check(status);
  return kept.emplace_front(made);
}

template <class V>
EAVES_KERNEL(kBlock)
stage_kernel(const __grid_constant__ Operands<3> operands, double scale) {
  if (thread_number() >= operands.space.positions) return;
  const Place<3> place = operands.locate(thread_number());
  const Values<V> x = load_values<V>(operands.format(0), place.at[0], place.count);
  const Values<V> window = load_values<V>(operands.format(1), place.at[1], place.count);
  Run<V>::store(operands.format(2), place.at[2], place.count,
                Values<V>::of([&](int i) { return x[i] * (window[i] * scale); }));
}

// Input 0, if cuFFT can read it as it lies, and otherwise the dense lines in `room`.
template <class V>
void* dense_lines(const Plan& plan, double scale, Scratch& room) {
  Plan staging = plan;
  Operand& lines = staging.out[0] = {nullptr, plan.compute, false, {}};
  const Operand& x = plan.in[0];
  const Operand& window = plan.in[1];
  const bool is_plain = scale == 1 && window.on_host && window.dtype == DType::int64 &&
                        *reinterpret_cast<const std::int64_t*>(window.data) == 1;
  bool is_ready = is_plain && x.dtype == plan.compute && address_of(x.data) % 16 == 0;
  std::int64_t bytes = size_of(plan.compute);
  for (int i = 0; i < plan.rank; bytes *= plan.shape[i++]) {
    lines.stride[i] = bytes;
    is_ready = is_ready && (plan.shape[i] == 1 || x.stride[i] == bytes);
  }
  if (is_ready) return x.data;
  room = Scratch(plan, bytes);
  lines.data = room.get();
  const Layout layout = lay_out_as<V>(staging);
  launch(plan, stage_kernel<V>, grid_for(layout.space.positions), Operands<3>(layout), scale);
  return lines.data;
}

void fourier(const Plan& plan, const FourierKernel& job) {
  const bool is_double = plan.compute == DType::float64;
  Scratch room;
  void* const lines = is_double ? dense_lines<Real>(plan, job.scale, room)
                                : dense_lines<Fine>(plan, job.scale, room);
  const DeviceScope scope(plan.device);
  const Sizes sizes = {plan.device, plan.shape[0], plan.count(1, plan.rank),
                       is_double ? CUFFT_D2Z : CUFFT_R2C};
  // A plan serves one thread at a time. An allocator may wait for Python, so it is not called then.
  static std::mutex lock;
  std::unique_lock held(lock);
  const auto bytes = static_cast<std::int64_t>(transform_for(sizes).workspace);
  held.unlock();
  const Scratch workspace(plan, std::max<std::int64_t>(bytes, 1));
  held.lock();
  const cufftHandle handle = transform_for(sizes).handle;
  check(cufftSetStream(handle, stream_of(plan)));
  check(cufftSetWorkArea(handle, workspace.get()));
  void* const terms = plan.out[0].data;
  check(is_double
            ? cufftExecD2Z(handle, static_cast<double*>(lines),
                           static_cast<cufftDoubleComplex*>(terms))
            : cufftExecR2C(handle, static_cast<float*>(lines), static_cast<cufftComplex*>(terms)));
}

const Register<FourierKernel, fourier> registered;

}  // namespace
}  // namespace eaves::cuda
