// The gemm kernel: brings operands into forms that the library takes. Where float32 meets bfloat16,
// as activations meet weights, it is split into bfloat16 terms, which keeps the tensor cores in
// use.
#include <cstdlib>
#include <vector>

#include "eaves/error.h"
#include "platform/batch.h"
#include "platform/cuda/library.h"
#include "platform/cuda/map.h"
#include "platform/optional_jobs.h"
#include "platform/register.h"

namespace eaves::cuda {
namespace {

enum PlanAxis { kColumns, kRows, kDepth, kBatch };

// The library's kernels put the batch on a grid axis that ends here.
constexpr std::int64_t kMostBatch = 65535;

struct Plus {
  EAVES_FN auto operator()(auto a, auto b) const { return a + b; }
};

// Three terms of 8 bits each add up to x. What is not finite is all in the first.
struct Split {
  template <class V>
  EAVES_FN auto operator()(V x) const {
    const auto leading = [](V v) {
      return V(bits_as<float>(bits_as<std::uint32_t>(static_cast<float>(v.raw)) & 0xFFFF0000));
    };
    const auto finite = abs(x) < math::kInfinity;
    const V rest = select(finite, x - leading(x), V(0));
    return math::pack(select(finite, leading(x), x), rest,
                      rest - V(widen(math::to_bfloat16(static_cast<float>(rest.raw)))));
  }
};

// An operand, with the two axes that it has.
struct Side {
  Operand x;
  PlanAxis down;
  PlanAxis across;
};

class Multiplier {
 public:
  Multiplier(const Plan& plan, bool narrows)
      : plan_(plan), out_{plan.out[0], kRows, kColumns}, narrows_(narrows) {}

  void run() {
    const Side a = {plan_.in[0], kRows, kDepth};
    const Side b = {plan_.in[1], kDepth, kColumns};
    const auto is = [&](DType first, DType second) {
      return a.x.dtype == first && b.x.dtype == second;
    };
    const bool is_float = plan_.compute == DType::float32;
    const bool is_short =
        is(DType::bfloat16, DType::bfloat16) || is(DType::float16, DType::float16);
    DType dtype = is_float && is_short ? a.x.dtype : plan_.compute;
    if (is_float && (is(DType::float32, DType::bfloat16) || is(DType::bfloat16, DType::float32)))
      dtype = DType::bfloat16;
    const std::vector<Matrix> lefts = terms(a, dtype);
    const std::vector<Matrix> rights = terms(b, dtype);
    Product product = {plan_.shape[kRows],
                       plan_.shape[kColumns],
                       plan_.shape[kDepth],
                       plan_.shape[kBatch],
                       lefts[0],
                       rights[0]};
    product.narrows = narrows_ && dtype == DType::float32;
    if (lefts.size() == rights.size() && multiply_at_once(product)) return;

    // An output that can hold the sums starts from the addend, wherever that lies, so that working
    // in place changes no bit. Any other gets the addend as the sums are rounded.
    const Operand addend = plan_.inputs > 2 ? plan_.in[2] : nothing();
    const bool is_wide = out_.x.dtype == plan_.compute;
    const bool direct = is_wide && as_matrix(out_);
    const Side sums = direct ? out_ : room_like(out_, plan_.compute);
    product.c = *as_matrix(sums);
    product.adds = is_wide && plan_.inputs > 2;
    const bool is_there = addend.data == sums.x.data && addend.dtype == sums.x.dtype &&
                          std::equal(addend.stride, addend.stride + kBatch + 1, sums.x.stride);
    if (product.adds && !is_there)
      run_map<Plus, 2>(elementwise(out_, {addend, nothing()}, {sums.x}), {});
    for (const Matrix& left : lefts) {
      for (const Matrix& right : rights) {
        product.a = left;
        product.b = right;
        if (!multiply(plan_, product))
          throw Error(Error::Kind::unsupported, "cuBLASLt has no kernel for this product");
        product.adds = true;
      }
    }
    if (!direct)
      run_map<Plus, 2>(elementwise(out_, {sums.x, is_wide ? nothing() : addend}, {out_.x}), {});
  }

 private:
  // Adding it changes no value.
  static Operand nothing() {
    static double zero = -0.0;
    return {reinterpret_cast<char*>(&zero), DType::float64, true, {}};
  }

  // Straight into the output, with any addend as the library's bias.
  bool multiply_at_once(Product product) const {
    const std::optional<Matrix> c = as_matrix(out_);
    if (!c || (c->dtype != product.a.dtype && c->dtype != plan_.compute)) return false;
    product.c = *c;
    if (plan_.inputs > 2) {
      const Operand& bias = plan_.in[2];
      const bool is_row = bias.stride[kRows] == 0 && bias.stride[kBatch] == 0 &&
                          bias.stride[kColumns] == size_of(bias.dtype);
      const bool is_plain =
          bias.dtype == c->dtype && bias.dtype == product.a.dtype && bias.dtype != DType::float64;
      if (!is_row || !is_plain || c->transposed || address_of(bias.data) % 16 != 0) return false;
      product.bias = bias.data;
    }
    return multiply(plan_, product);
  }

  std::optional<Matrix> as_matrix(const Side& side) const {
    const std::int64_t size = size_of(side.x.dtype);
    if (side.x.stride[kBatch] < 0) return std::nullopt;
    for (const bool transposed : {false, true}) {
      const PlanAxis fast = transposed ? side.down : side.across;
      const PlanAxis slow = transposed ? side.across : side.down;
      const std::int64_t pitch =
          plan_.shape[slow] == 1 ? round_up(plan_.shape[fast], 8) : side.x.stride[slow] / size;
      if ((plan_.shape[fast] == 1 || side.x.stride[fast] == size) && pitch >= plan_.shape[fast] &&
          pitch <= INT32_MAX) {
        return Matrix{side.x.data, side.x.dtype, pitch, transposed, side.x.stride[kBatch] / size};
      }
    }
    return std::nullopt;
  }

  PlanAxis fast_axis(const Side& side) const {
    const std::int64_t* stride = side.x.stride;
    const bool is_down =
        stride[side.down] != 0 && std::abs(stride[side.down]) < std::abs(stride[side.across]);
    return is_down ? side.down : side.across;
  }

  std::int64_t items(const Side& side) const {
    return side.x.stride[kBatch] == 0 ? 1 : plan_.shape[kBatch];
  }

  // Scratch in the same order, with aligned lines.
  Side room_like(const Side& side, DType dtype) {
    const PlanAxis fast = fast_axis(side);
    const PlanAxis slow = fast == side.down ? side.across : side.down;
    Side room = {{nullptr, dtype, false, {}}, side.down, side.across};
    room.x.stride[fast] = size_of(dtype);
    room.x.stride[slow] = round_up(plan_.shape[fast], 8) * size_of(dtype);
    const std::int64_t bytes = room.x.stride[slow] * plan_.shape[slow];
    room.x.stride[kBatch] = items(side) > 1 ? bytes : 0;
    room.x.data = scratch_.emplace_back(plan_, bytes * items(side)).get();
    return room;
  }

  // A map over the axes of `side`.
  Plan elementwise(const Side& side, std::initializer_list<Operand> inputs,
                   std::initializer_list<Operand> outputs) const {
    const PlanAxis fast = fast_axis(side);
    const PlanAxis slow = fast == side.down ? side.across : side.down;
    const auto moved = [&](const Operand& x) {
      return Operand{
          x.data, x.dtype, x.on_host, {x.stride[fast], x.stride[slow], x.stride[kBatch]}};
    };
    Plan work = plan_beside(plan_);
    work.rank = work.inner = 3;
    work.shape[0] = plan_.shape[fast];
    work.shape[1] = plan_.shape[slow];
    work.shape[2] = items(side);
    work.compute = plan_.compute;
    for (const Operand& x : inputs) work.in[work.inputs++] = moved(x);
    for (const Operand& y : outputs) work.out[work.outputs++] = moved(y);
    return work;
  }

  // Matrices of `dtype` that add up to the operand, the smallest first. A bfloat16 result needs
  // only 16 of a float32's bits.
  std::vector<Matrix> terms(const Side& side, DType dtype) {
    if (side.x.dtype == dtype && as_matrix(side)) return {*as_matrix(side)};
    const Side first = room_like(side, dtype);
    if (dtype != DType::bfloat16 || side.x.dtype == dtype) {
      run_map<Plus, 2>(elementwise(side, {side.x, nothing()}, {first.x}), {});
      return {*as_matrix(first)};
    }
    const Side second = room_like(side, dtype);
    const Side third = out_.x.dtype == DType::bfloat16 ? Side{} : room_like(side, dtype);
    run_map<Split, 1>(elementwise(side, {side.x}, {first.x, second.x, third.x}), {});
    if (third.x.data == nullptr) return {*as_matrix(second), *as_matrix(first)};
    return {*as_matrix(third), *as_matrix(second), *as_matrix(first)};
  }

  const Plan& plan_;
  Side out_;
  bool narrows_;
  std::vector<Scratch> scratch_;
};

// The library takes one batch axis, so it gets the longest.
template <class Job>
void gemm(const Plan& given, const Job& /*job*/) {
  Plan plan = given;
  const auto longest = std::max_element(plan.shape + kBatch, plan.shape + plan.rank) - plan.shape;
  const auto each_operand = [&](auto f) {
    for (int k = 0; k < plan.inputs; ++k) f(plan.in[k], given.in[k]);
    f(plan.out[0], given.out[0]);
  };
  std::swap(plan.shape[kBatch], plan.shape[longest]);
  each_operand([&](Operand& x, const Operand&) { std::swap(x.stride[kBatch], x.stride[longest]); });
  const std::int64_t batch = plan.shape[kBatch];
  for (std::int64_t item = 0; item < plan.count(kBatch + 1, plan.rank); ++item) {
    for (std::int64_t first = 0; first < batch; first += kMostBatch) {
      plan.shape[kBatch] = std::min(kMostBatch, batch - first);
      each_operand([&](Operand& x, const Operand& whole) {
        x.data = whole.data + first * x.stride[kBatch];
        x.data = batch_item(plan, x, kBatch + 1, item);
      });
      Multiplier(plan, std::is_same_v<Job, RoughGemmKernel>).run();
    }
  }
}

const Register<GemmKernel, gemm<GemmKernel>> registered;
const Register<RoughGemmKernel, gemm<RoughGemmKernel>> rough;

}  // namespace
}  // namespace eaves::cuda
