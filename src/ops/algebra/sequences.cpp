#include "eaves/ops/algebra.h"
#include "ops/operator.h"
#include "skeleton/algebra_kernels.h"
#include "skeleton/sequence.h"

namespace eaves {
namespace {

struct Difference {
  static constexpr bool kIntegers = true;
  static constexpr bool kDifferentiable = false;
  EAVES_FN auto operator()(auto a, auto b) const { return a - b; }
};

struct ProductBelowDiagonal {
  static constexpr bool kDifferentiable = false;
  EAVES_FN auto operator()(auto a, auto b, auto row, auto column) const {
    return select(column < row, a * b, 0);
  }
};

struct FilledAboveDiagonal {
  static constexpr bool kDifferentiable = false;
  SegmentSumKernel job;
  EAVES_FN auto operator()(auto sum, auto row, auto column) const {
    return select(column > row, job.fill, job.exp ? exp(sum) : sum);
  }
};

std::int64_t joined_length(const Tensors& parts, int axis) {
  std::int64_t length = 0;
  for (const Tensor& part : parts) length += part.shape()[axis];
  return length;
}

// The parts are read where they lie, as if joined.
void write_differences(const Tensor& result, const Tensors& parts, int axis, bool negated) {
  const DType dtype = parts[0].dtype();
  const DType compute = dtype == DType::boolean ? DType::float32 : compute_type(dtype);
  std::int64_t done = 0;
  const auto write = [&](const Tensor& later, const Tensor& earlier) {
    const Tensor out = result.narrow(axis, done, later.shape()[axis]);
    map(Difference{}, {negated ? earlier : later, negated ? later : earlier},
        {.compute = compute, .out = &out}, "diff");
    done += later.shape()[axis];
  };
  Tensor previous;
  for (const Tensor& part : parts) {
    const std::int64_t last = part.shape()[axis] - 1;
    if (last < 0) continue;
    if (previous.defined()) write(part.narrow(axis, 0, 1), previous);
    if (last > 0) write(part.narrow(axis, 1, last), part.narrow(axis, 0, last));
    previous = part.narrow(axis, last, 1);
  }
}

// The parts have one dtype.
Tensor differences(const Tensors& parts, int axis, const Dims& order, DType dtype) {
  const std::vector<Input> inputs = as_inputs(parts);
  Launch launch("diff", inputs);
  const std::int64_t length = joined_length(parts, axis);
  const Dims joined = with_item(parts[0].shape(), axis, length);
  if (!launch.traced()) {
    const Dims shape = with_item(joined, axis, std::max<std::int64_t>(length - 1, 0));
    Tensor result = launch.output(0, shape, order, dtype, false);
    write_differences(result, parts, axis, false);
    return result;
  }
  return launch.trace_linear(
      [=](const Tensors& in) { return differences(in, axis, order, dtype); },
      [=](const Tensors& in, const Tensor& grad, unsigned /*wanted*/) {
        const Tensor whole =
            allocate(joined, dense_strides(joined, order), in[0].dtype(), grad.device());
        const Tensor zero = filled(0, with_item(joined, axis, 1), grad.dtype(), grad.device());
        if (length > 0) write_differences(whole, {zero, grad, zero}, axis, true);
        Tensors gradients;
        std::int64_t start = 0;
        for (const Tensor& part : in) {
          gradients.push_back(whole.narrow(axis, start, part.shape()[axis]));
          start += part.shape()[axis];
        }
        return gradients;
      });
}

// Numbers that rise down the rows and along the columns of the segment sums of `x`.
std::array<Tensor, 2> positions(const Tensor& x) {
  const Tensor counted = counting(x.size(-1), compute_type(x.dtype()), x.device());
  return {unsqueezed(counted, 1), counted};
}

Tensor segment_sums(const Tensor& x, const SegmentSumKernel& job, DType dtype);

// Element k is in the segments with j < k <= i: those in the columns before it, less those that
// are also in the rows before it.
Tensor segsum_gradient(const Tensor& x, const Tensor& grad, const SegmentSumKernel& job) {
  const Input inputs[] = {x, grad};
  const Launch launch("segsum", inputs);
  const DType wide = compute_type(x.dtype());
  Tensor balance = Tensor::empty(x.shape(), DType::float64, x.device());
  if (Launch::computes() && x.numel() > 0 &&
      !try_segment_balance(launch, balance, x, grad, job.exp)) {
    const Tensor slopes = job.exp ? segment_sums(x, job, wide) : Tensor(1);
    const auto at = positions(x);
    const auto total = [&](int across) {
      const MapOptions options = {.dtype = wide, .sum_to = with_item(grad.shape(), across, 1)};
      return map(ProductBelowDiagonal{}, {grad, slopes, at[0], at[1]}, options).view(x.shape());
    };
    balance = map(Difference{}, {total(x.rank() - 1), total(x.rank())});
  }
  return exclusive_scan(balance, x.rank() - 1, x.dtype());
}

Tensor segment_sums(const Tensor& x, const SegmentSumKernel& job, DType dtype) {
  const Input inputs[] = {x};
  Launch launch("segsum", inputs);
  const DType wide = compute_type(dtype);
  if (launch.traced()) {
    const auto forward = [=](const Tensors& in) {
      return Tensors{segment_sums(in[0], job, dtype)};
    };
    const auto jvp = [=](const Tensors& in, const Tensors& tangents, bool values) {
      const Tensor change = segment_sums(tangents[0], {false, 0}, job.exp ? wide : dtype);
      if (!job.exp) return Jvp{values ? forward(in) : Tensors(1), {change}};
      const Tensor y = segment_sums(in[0], job, wide);
      return Jvp{{values ? as_dtype(y, dtype) : Tensor()},
                 {multiplied(change, y, {.dtype = dtype})}};
    };
    const auto vjp = [=](const Tensors& in, const Tensors& grads, unsigned /*wanted*/) {
      return Tensors{segsum_gradient(in[0], grads[0], job)};
    };
    return launch.trace(forward, {jvp, vjp})[0];
  }
  const Dims shape = inserted(x.shape(), x.rank(), x.size(-1));
  Tensor result = launch.exact_output(0, shape, contiguous_order(shape.size()), dtype);
  if (!Launch::computes() || x.numel() == 0 || try_segment_sums(launch, result, x, job))
    return result;
  const auto [rows, columns] = positions(x);
  Tensor sums = map(ProductBelowDiagonal{}, {unsqueezed(x, x.rank()), Tensor(1), rows, columns},
                    {.dtype = wide, .contiguous = true});
  sums = scan(sums, x.rank() - 1, wide);
  map(FilledAboveDiagonal{job}, {sums, rows, columns}, {.compute = wide, .out = &result});
  return result;
}

}  // namespace

Tensor diff(const Tensor& x, std::int64_t n, std::int64_t dim, const Tensor& prepend,
            const Tensor& append) {
  require_array(x, "x");
  require(x.rank() > 0, "x", "at least one axis", x.shape());
  require(n >= 0, "n", "0 or more", n);
  const int along = axis(dim, x.rank());
  const DType dtype = result_type(x, prepend, append);
  Tensors parts;
  for (const auto& [part, argument] :
       {std::pair(&prepend, "prepend"), std::pair(&x, "x"), std::pair(&append, "append")}) {
    if (part->is_number()) {
      require_fits(*part, dtype, argument);
      parts.push_back(filled(*part, with_item(x.shape(), along, 1), dtype, x.device()));
    } else if (part->defined()) {
      const std::int64_t length = part->rank() == x.rank() ? part->shape()[along] : 1;
      require_shape(*part, with_item(x.shape(), along, length), argument, "x's, except along dim");
      require(part->device() == x.device(), argument, "a tensor on x's device", part->device());
      parts.push_back(as_dtype(*part, dtype));
    }
  }
  if (n == 0) return converted(x, x.dtype());
  const Dims order = parts.size() == 1 ? memory_order(x) : contiguous_order(x.rank());
  const DType between = is_floating(dtype) ? compute_type(dtype) : dtype;
  for (std::int64_t left = std::min(n, joined_length(parts, along)); left > 1; --left)
    parts = {differences(parts, along, order, between)};
  return differences(parts, along, order, dtype);
}
EAVES_OP(diff);

Tensor segsum(const Tensor& x, const SegsumOptions& options) {
  require_floating(x, "x");
  require(x.rank() > 0, "x", "at least one axis", x.shape());
  return segment_sums(x, {options.exp, options.exp ? 0 : -math::kInfinity}, x.dtype());
}
EAVES_OP(segsum);

}  // namespace eaves
