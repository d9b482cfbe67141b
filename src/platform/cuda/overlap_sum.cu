// The overlap kernel: a thread for each output, which fetches the terms that belong to it.
#include "platform/cuda/space.h"
#include "platform/layout_jobs.h"
#include "platform/register.h"

namespace eaves::cuda {
namespace {

using Side = OverlapKernel::Side;

struct OverlapArguments {
  Side across;
  Side down;
  Address in;
  Address out;
  std::int64_t count;
  Divider size[4];
  std::int64_t in_stride[4];
  std::int64_t out_stride[4];
};

// Calls f with the offset of each term of `position`.
template <class F>
EAVES_DEVICE void for_terms(const Side& side, std::int64_t position, F f) {
  const OverlapKernel::Range outer = side.outer_range({position, position + 1});
  EAVES_ROLLED
  for (std::int64_t i = outer.first; i < outer.end; ++i) {
    const std::int64_t distance = position - side.origin(i);
    const std::int64_t j = side.inner.step == 1 ? distance : distance / side.inner.step;
    if (j * side.inner.step == distance) f(i * side.outer.stride + j * side.inner.stride);
  }
}

template <class T, class S>
EAVES_KERNEL(kBlock)
overlap_kernel(const __grid_constant__ OverlapArguments a) {
  std::int64_t position = thread_number();
  if (position >= a.count) return;
  std::int64_t index[4];
  Address from = a.in;
  Address to = a.out;
  EAVES_UNROLL
  for (int i = 0; i < 4; ++i) {
    index[i] = a.size[i].take(position);
    from += index[i] * a.in_stride[i];
    to += index[i] * a.out_stride[i];
  }
  T sum = 0;
  for_terms(a.down, index[1], [&](std::int64_t row) {
    for_terms(a.across, index[0], [&](std::int64_t column) {
      sum += math::convert<T>(memory_at<const S>(from + row + column));
    });
  });
  memory_at<S>(to) = math::convert<S>(sum);
}

template <class T>
auto kernel_for(DType dtype) {
  if (dtype == DType::bfloat16) return &overlap_kernel<T, math::BFloat16>;
  if (dtype == DType::float16) return &overlap_kernel<T, math::Float16>;
  return dtype == DType::float32 ? &overlap_kernel<T, float> : &overlap_kernel<double, double>;
}

void overlap_sum(const Plan& plan, const OverlapKernel& job) {
  OverlapArguments a = {job.across, job.down, address_of(plan.in[0].data),
                        address_of(plan.out[0].data), plan.count(0, 4)};
  // The longer step leaves fewer terms to try, and the shorter is mostly 1.
  for (Side* side : {&a.across, &a.down}) {
    if (side->outer.step < side->inner.step) std::swap(side->outer, side->inner);
  }
  for (int i = 0; i < 4; ++i) {
    a.size[i] = Divider(plan.shape[i]);
    a.in_stride[i] = plan.in[0].stride[i];
    a.out_stride[i] = plan.out[0].stride[i];
  }
  const DType dtype = plan.out[0].dtype;
  launch(plan,
         plan.compute == DType::float64 ? kernel_for<double>(dtype) : kernel_for<float>(dtype),
         grid_for(a.count), a);
}

const Register<OverlapKernel, overlap_sum> registered;

}  // namespace
}  // namespace eaves::cuda
