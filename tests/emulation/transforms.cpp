// cuFFT's transforms of dense real lines, with its manual's rules for plans and alignment.
#include <cufft.h>

#include <map>

#include "platform/dft.h"

namespace {

constexpr std::size_t kWorkspaceBytes = 512;

struct Plan {
  long long length = 0;
  long long batch = 0;
  cufftType type = CUFFT_R2C;
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
  bool allocates = true;
};

std::map<cufftHandle, Plan> plans;

cufftResult valid(bool ok) { return ok ? CUFFT_SUCCESS : CUFFT_INVALID_VALUE; }

template <class T, class Term>
cufftResult execute(const Plan& plan, cufftType type, const T* in, Term* out) {
  const auto addresses =
      reinterpret_cast<std::uintptr_t>(in) | reinterpret_cast<std::uintptr_t>(out);
  if (plan.length == 0 || plan.type != type || plan.workspace == nullptr) return CUFFT_INVALID_PLAN;
  if (addresses % sizeof(Term) != 0) return CUFFT_INVALID_VALUE;
  const auto work = [=] {
    using Packet = eaves::dft::Packet<double, 1>;
    std::memset(plan.workspace, 0, kWorkspaceBytes);
    const long long terms = plan.length / 2 + 1;
    eaves::dft::RealTransform<Packet> transform(plan.length);
    std::vector<std::complex<Packet>> line(transform.room());
    std::vector<std::complex<Packet>> result(transform.room());
    for (long long i = 0; i < plan.batch; ++i) {
      std::copy_n(in + i * plan.length, plan.length, reinterpret_cast<Packet*>(line.data()));
      transform(result.data(), line.data());
      for (long long k = 0; k < terms; ++k)
        out[i * terms + k] = {T(result[k].real().raw[0]), T(result[k].imag().raw[0])};
    }
  };
  return valid(emulation::enqueue(plan.stream, work) == cudaSuccess);
}

}  // namespace

cufftResult cufftCreate(cufftHandle* plan) {
  static cufftHandle last = 0;
  plans[*plan = ++last] = {};
  return CUFFT_SUCCESS;
}

cufftResult cufftDestroy(cufftHandle plan) { return valid(plans.erase(plan) == 1); }

cufftResult cufftSetAutoAllocation(cufftHandle plan, int allocates) {
  plans.at(plan).allocates = allocates != 0;
  return CUFFT_SUCCESS;
}

// Without an embedding, strides and distances are ignored.
cufftResult cufftMakePlanMany64(cufftHandle plan, int rank, long long* sizes, long long* in_embed,
                                long long /*in_stride*/, long long /*in_distance*/,
                                long long* out_embed, long long /*out_stride*/,
                                long long /*out_distance*/, cufftType type, long long batch,
                                std::size_t* workspace) {
  Plan& made = plans.at(plan);
  made.length = *sizes;
  made.batch = batch;
  made.type = type;
  *workspace = kWorkspaceBytes;
  return valid(rank == 1 && *sizes > 0 && batch > 0 && in_embed == nullptr &&
               out_embed == nullptr && !made.allocates);
}

cufftResult cufftSetStream(cufftHandle plan, cudaStream_t stream) {
  plans.at(plan).stream = stream;
  return CUFFT_SUCCESS;
}

cufftResult cufftSetWorkArea(cufftHandle plan, void* workspace) {
  plans.at(plan).workspace = workspace;
  return CUFFT_SUCCESS;
}

cufftResult cufftExecR2C(cufftHandle plan, float* in, cufftComplex* out) {
  return execute(plans.at(plan), CUFFT_R2C, in, out);
}

cufftResult cufftExecD2Z(cufftHandle plan, double* in, cufftDoubleComplex* out) {
  return execute(plans.at(plan), CUFFT_D2Z, in, out);
}
