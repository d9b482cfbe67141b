// The rotate kernel: a few rows at a time, read where they lie if their dtype has vectors.
#include <numeric>

#include "platform/cpu/cursor.h"
#include "platform/cpu/outlet.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

template <class T>
struct Strided {
  const char* data;
  std::int64_t step;

  EAVES_FN const T* row(std::int64_t i) const {
    return reinterpret_cast<const T*>(data + i * step);
  }
};

// A few rows into consecutive ones. The loop over them is innermost, since short rows have few
// steps.
template <class V, bool Transposed, class S, class T>
EAVES_FN void rotate_group(T* out, Strided<S> x, Strided<T> cos, Strided<T> sin, std::int64_t rows,
                           std::int64_t length, RotateKernel job) {
  const auto each = [&](auto f) EAVES_INLINE {
#pragma GCC unroll 1
    for (std::int64_t r = 0; r < rows; ++r) f(out + r * length, x.row(r), cos.row(r), sin.row(r));
  };
  // The rest goes first, since it may step back into the pairs.
  if (job.width < length) {
    cover<V::kWidth>(job.width, length, [&](std::int64_t i) EAVES_INLINE {
      each([&](T* y, const S* from, const T* /*c*/, const T* /*s*/)
               EAVES_INLINE { store(y + i, load<V>(from + i)); });
    });
  }
  const auto turn = [&](std::int64_t i, std::int64_t j) EAVES_INLINE {
    each([&](T* y, const S* from, const T* c, const T* s) EAVES_INLINE {
      const V a = load<V>(from + i);
      const V b = load<V>(from + j);
      const V first = a * load<V>(c + i) + b * (Transposed ? load<V>(s + j) : -load<V>(s + i));
      const V second = b * load<V>(c + j) + a * (Transposed ? -load<V>(s + i) : load<V>(s + j));
      store(y + i, first);
      store(y + j, second);
    });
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
      each([&](T* y, const S* from, const T* c, const T* s) EAVES_INLINE {
        const V a = load<V>(from + i);
        const V pull = load<V>(s + i) * signs;
        store(y + i, a * load<V>(c + i) +
                         swap_neighbours(a) * (Transposed ? swap_neighbours(pull) : pull));
      });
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
  Strided<T> from(std::int64_t i) const {
    return {data_ + i * step_, step_};
  }

 private:
  const Operand& x_;
  DType dtype_;
  std::int64_t length_;
  std::int64_t step_;
  const char* data_ = nullptr;
  Scratch staged_;
};

std::int64_t batch_of(const Plan& plan) { return ceil_div(16384, plan.shape[0]); }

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
  const bool joined = out.stride[1] == length * out.stride[0];
  const std::int64_t together = joined ? ceil_div(768, length) : 1;
  ValueOutlet outlet(out, 0, plan.compute, together * length, should_stream(plan));
  Cursor cursor(plan.shape + 1, plan.rank - 1);
  const std::int64_t batches = ceil_div(plan.shape[1], batch);
  // Where heads on axis 2 share the tables, a group of them takes each batch while it is in L2.
  const bool shared = plan.in[1].stride[1] != 0 && plan.in[1].stride[2] == 0 && batches > 1;
  const std::int64_t group = shared ? std::gcd<std::int64_t>(plan.shape[2], 8) : 1;
  for (std::int64_t task = first; task < last; ++task) {
    const std::int64_t head = task / group / batches * group + task % group;
    cursor.seek(head * plan.shape[1] + task / group % batches * batch);
    const std::int64_t rows = std::min(batch, plan.shape[1] - cursor.index(0));
    const std::int64_t* stride = plan.in[0].stride;
    // The last rows of a batch look ahead to the next head's.
    const std::int64_t near = ceil_div(kPrefetchBytes, length * size_of(plan.in[0].dtype));
    const std::int64_t jump =
        (task + 1) % group != 0 ? stride[2] - rows * stride[1] : -(group - 1) * stride[2];
    for (Rows* input : {&x, &cos, &sin}) input->seek(cursor, rows);
    char* target = out.data + cursor.offset(out.stride + 1);
    const char* source = plan.in[0].data + cursor.offset(stride + 1);
    const bool dense = stride[1] == length * stride[0];
    const std::int64_t row_bytes = stride[0] == size_of(plan.in[0].dtype) ? length * stride[0] : 0;
    for (std::int64_t i = 0; i < rows; i += together) {
      const std::int64_t count = std::min(together, rows - i);
      const std::int64_t ahead = (i + near) * stride[1] + (i + near < rows ? 0 : jump);
      for (std::int64_t r = 0; r < count; r += dense ? count : 1)
        prefetch_run(source, ahead + r * stride[1], (dense ? count : 1) * row_bytes);
      const auto with = [&]<bool Transposed>(std::bool_constant<Transposed>) EAVES_INLINE {
        rotate_group<V, Transposed>(outlet.claim<T>(target + i * out.stride[1], count * length),
                                    x.from<S>(i), cos.from<T>(i), sin.from<T>(i), count, length,
                                    job);
      };
      job.transposed ? with(std::true_type()) : with(std::false_type());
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
