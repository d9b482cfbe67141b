// The CUDA module's entry point, its memory, and its kernels that take no functor.
#include "platform/cuda/device.h"
#include "platform/folds.h"
#include "platform/jobs.h"
#include "platform/module.h"

namespace eaves::cuda {
namespace {

template <class Rule, class V>
__global__ void __launch_bounds__(kBlock) fold_kernel(const __grid_constant__ Job job, int team) {
  using State = Folded<Wide<V>>;
  const Plan& plan = job.plan;
  const std::int64_t folded = plan.folded_count();
  for_each_task(plan.inner_count() * plan.outer_count(), team, [&](std::int64_t kept, int lane) {
    Offsets<1, 2> start;
    start.move_to_fold(plan, kept);
    State state = Rule::template start<Wide<V>>();
    for (std::int64_t position = lane; position < folded; position += team) {
      auto at = start;
      at.move(plan, plan.inner, plan.inner + plan.folded, position);
      state = Rule::append(state, State{load<V>(job, 0, at.in[0]).raw, position});
    }
    for (int distance = team / 2; distance > 0; distance /= 2) {
      state =
          Rule::merge(state, State{partner(state.value, distance), partner(state.index, distance)});
    }
    if (lane != 0) return;
    store(plan.out[0], start.out[0], plan.divisor == 1 ? state.value : state.value / plan.divisor);
    store(plan.out[1], start.out[1], state.index);
  });
}

__global__ void __launch_bounds__(kBlock) iota_kernel(const __grid_constant__ Job job) {
  const Operand& out = job.plan.out[0];
  for_each_task(job.plan.shape[0], 1, [&](std::int64_t i, int /*lane*/) {
    store(out, i * out.stride[0], Single<std::int64_t>(i));
  });
}

template <class T>
__global__ void __launch_bounds__(kBlock) copy_kernel(const __grid_constant__ Job job) {
  const Plan& plan = job.plan;
  for_each_task(plan.count(0, plan.rank), 1, [&](std::int64_t i, int /*lane*/) {
    Offsets<1, 1> at;
    at.move(plan, 0, plan.rank, i);
    *reinterpret_cast<T*>(plan.out[0].data + at.out[0]) =
        *reinterpret_cast<const T*>(plan.in[0].data + at.in[0]);
  });
}

void copy(const Plan& plan, const void* job) {
  const int size = size_of(plan.out[0].dtype);
  auto* kernel = size == 1 ? copy_kernel<std::uint8_t> : copy_kernel<std::uint16_t>;
  if (size > 2) kernel = size == 4 ? copy_kernel<std::uint32_t> : copy_kernel<std::uint64_t>;
  for (const CopyKernel::Piece& piece : static_cast<const CopyKernel*>(job)->pieces) {
    Plan part = plan;
    part.inputs = 1;
    part.in[0] = {const_cast<char*>(piece.data), plan.out[0].dtype, false, {}};
    for (int a = 0; a < plan.rank; ++a) {
      part.shape[a] = piece.size[a];
      part.in[0].stride[a] = piece.stride[a];
      part.out[0].data += piece.start[a] * plan.out[0].stride[a];
    }
    launch(kernel, part, part.count(0, part.rank));
  }
}

void fold(const Plan& plan, const void* /*functor*/) {
  const int team = fold_team(plan);
  const std::int64_t threads = plan.inner_count() * plan.outer_count() * team;
  visit_fold(plan.fold, [&](auto rule) {
    visit_compute<true>(plan, [&](auto number) {
      launch(fold_kernel<decltype(rule), decltype(number)>, plan, threads, team);
    });
  });
}

void iota(const Plan& plan, const void* /*functor*/) { launch(iota_kernel, plan, plan.shape[0]); }

void* allocate(std::size_t bytes, int device, void* stream) {
  void* memory = nullptr;
  try {
    const DeviceScope scope(device);
    check(cudaMallocAsync(&memory, std::max<std::size_t>(bytes, 1),
                          static_cast<cudaStream_t>(stream)));
  } catch (const std::runtime_error&) {
    return nullptr;
  }
  return memory;
}

// The pointer tells the runtime its device.
void release(void* memory, int /*device*/, void* stream) {
  cudaFreeAsync(memory, static_cast<cudaStream_t>(stream));
}

const Registration copy_entry(__FILE__, typeid(CopyKernel), copy);
const Registration fold_entry(__FILE__, typeid(FoldKernel), fold);
const Registration iota_entry(__FILE__, typeid(IotaKernel), iota);

}  // namespace
}  // namespace eaves::cuda

const eaves::Module* eaves_module() {
  eaves::this_module.allocate = eaves::cuda::allocate;
  eaves::this_module.release = eaves::cuda::release;
  return &eaves::this_module;
}
