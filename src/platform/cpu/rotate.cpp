// The rotate kernel: one row at a time, read where it lies if its dtype has vectors.
#include <numeric>

#include "platform/cpu/cursor.h"
#include "platform/cpu/outlet.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

template <class V, class S, class T = typename V::Element>
EAVES_FN void rotate_row(T* y, const S* x, const T* cos, const T* sin, std::int64_t length,
                         RotateKernel job, std::int64_t ahead) {
  const auto read = [&](std::int64_t i) EAVES_INLINE {
    prefetch<1>(x + i, ahead);
    return load<V>(x + i);
  };
  // The rest goes first, since it may step back into the pairs.
  if (job.width < length)
    cover<V::kWidth>(job.width, length,
                     [&](std::int64_t i) EAVES_INLINE { store(y + i, read(i)); });
  const auto turn = [&](std::int64_t i, std::int64_t j) EAVES_INLINE {
    const V a = read(i);
    const V b = read(j);
    const V sin_a = load<V>(sin + i);
    const V sin_b = load<V>(sin + j);
    store(y + i, a * load<V>(cos + i) + b * (job.transposed ? sin_b : -sin_a));
    store(y + j, b * load<V>(cos + j) + a * (job.transposed ? -sin_a : sin_b));
  };
  if (job.width == 0) return;
  if (!job.interleaved) {
    cover<V::kWidth>(0, job.width / 2,
                     [&](std::int64_t i) EAVES_INLINE { turn(i, i + job.width / 2); });
  } else if constexpr (V::kWidth == 1) {
    for (std::int64_t i = 0; i < job.width; i += 2) turn(i, i + 1);
  } else {
    const V signs = select(bit(V::iota(), 0), V(1), V(-1));
    cover<V::kWidth>(0, job.width, [&](std::int64_t i) EAVES_INLINE {
      const V a = read(i);
      const V s = load<V>(sin + i) * signs;
      store(y + i,
            a * load<V>(cos + i) + swap_neighbours(a) * (job.transposed ? swap_neighbours(s) : s));
    });
  }
}

// Gives a batch of an input's rows as contiguous runs of `dtype`.
class Rows {
 public:
  Rows(const Operand& x, DType dtype, std::int64_t length, std::int64_t batch)
      : x_(x), dtype_(dtype), length_(length), step_(x.stride[1]) {
    if (x.dtype == dtype && x.stride[0] == size_of(dtype)) return;
    step_ = length * size_of(dtype);
    staged_ = Scratch(batch * step_);
  }

  void seek(const Cursor& cursor, std::int64_t rows) {
    data_ = x_.data + cursor.offset(x_.stride + 1);
    if (staged_.get() == nullptr) return;
    gather_for(x_.dtype, dtype_)(staged_.get(), data_, {rows, length_, x_.stride[1], x_.stride[0]});
    data_ = staged_.get();
  }

  template <class T>
  const T* row(std::int64_t i) const {
    return reinterpret_cast<const T*>(data_ + i * step_);
  }

 private:
  const Operand& x_;
  DType dtype_;
  std::int64_t length_;
  std::int64_t step_;
  const char* data_ = nullptr;
  Scratch staged_;
};

std::int64_t batch_of(const Plan& plan) { return ceil_div(2048, plan.shape[0]); }

// A task is a batch of rows along axis 1.
template <class V, class S>
void rotate_rows(const Plan& plan, const RotateKernel job, std::int64_t first, std::int64_t last) {
  using T = typename V::Element;
  const Operand& out = plan.out[0];
  const std::int64_t length = plan.shape[0];
  const std::int64_t batch = batch_of(plan);
  Rows x(plan.in[0], std::is_same_v<S, T> ? plan.compute : DType::bfloat16, length, batch);
  Rows cos(plan.in[1], plan.compute, job.width, batch);
  Rows sin(plan.in[2], plan.compute, job.width, batch);
  ValueOutlet outlet(out, 0, plan.compute, length, should_stream(plan));
  Cursor cursor(plan.shape + 1, plan.rank - 1);
  const std::int64_t batches = ceil_div(plan.shape[1], batch);
  // Where heads on axis 2 share the tables, a group of them takes each batch while it is in L1.
  const bool shared = plan.in[1].stride[1] != 0 && plan.in[1].stride[2] == 0 && batches > 1;
  const std::int64_t group = shared ? std::gcd<std::int64_t>(plan.shape[2], 8) : 1;
  for (std::int64_t task = first; task < last; ++task) {
    const std::int64_t head = task / group / batches * group + task % group;
    cursor.seek(head * plan.shape[1] + task / group % batches * batch);
    const std::int64_t rows = std::min(batch, plan.shape[1] - cursor.index(0));
    const std::int64_t* stride = plan.in[0].stride;
    std::int64_t ahead =
        (task + 1) % group != 0 ? stride[2] : batch * stride[1] - (group - 1) * stride[2];
    if (plan.shape[1] < batch) ahead = kPrefetchBytes;
    for (Rows* input : {&x, &cos, &sin}) input->seek(cursor, rows);
    char* target = out.data + cursor.offset(out.stride + 1);
    for (std::int64_t i = 0; i < rows; ++i, target += out.stride[1]) {
      rotate_row<V>(outlet.claim<T>(target, length), x.row<S>(i), cos.row<T>(i), sin.row<T>(i),
                    length, job, ahead);
    }
  }
}

void rotate(const Plan& plan, const RotateKernel& job) {
  auto* run = plan.in[0].dtype == DType::bfloat16 ? rotate_rows<FineLanes, BFloat16>
                                                  : rotate_rows<FineLanes, float>;
  if (job.width < (job.interleaved ? kLanes : 2 * kLanes))
    run = rotate_rows<math::Single<float>, float>;
  if (plan.compute == DType::float64) run = rotate_rows<Real, double>;
  parallel(plan, ceil_div(plan.shape[1], batch_of(plan)) * plan.count(2, plan.rank),
           plan.count(0, plan.rank),
           [&](std::int64_t first, std::int64_t last) { run(plan, job, first, last); });
}

const Register<RotateKernel, rotate> registered;

}  // namespace
}  // namespace eaves::cpu
