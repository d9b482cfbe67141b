#include "skeleton/histogram.h"

#include "core/layout.h"
#include "platform/histogram.h"
#include "skeleton/basic.h"
#include "skeleton/dense.h"
#include "skeleton/index.h"
#include "skeleton/planning.h"

namespace eaves {
namespace {

// False if an integer has no bin, as far as is known without waiting.
bool fill(const Launch& launch, const Tensor& result, const Tensor& line, const Tensor& weights,
          const Tensor& limits) {
  if (line.numel() == 0) return assign(result, 0), true;
  const DType wide = weights.defined() ? DType::float64 : DType::int64;
  const Tensor totals =
      result.dtype() == wide ? result : dense_scratch(result.shape(), wide, result.device());
  bool strays = false;
  run_dense(launch, HistogramKernel{operand_of(line), operand_of(weights), line.numel(),
                                    result.numel(), limits.data(), totals.data(), &strays});
  if (!strays && result.dtype() != wide) assign(result, totals);
  return !strays;
}

// The elements in any order.
Tensor as_line(const Tensor& x) {
  const Dims order = memory_order(x);
  Dims outermost_first;
  for (int i = x.rank() - 1; i >= 0; --i) outermost_first.push_back(order[i]);
  const Aside aside;
  return reshape(x.permute(outermost_first), x.numel());
}

}  // namespace

Tensor count_integers(const Tensor& x, std::int64_t bins, DType dtype, const Tensor& weights,
                      const char* argument, Site site) {
  const Input inputs[] = {{x, argument}, {weights, "weights"}};
  Launch launch(site, {inputs, weights.defined() ? 2U : 1U});
  if (launch.traced()) {
    return launch.trace_linear(
        [=](const Tensors& in) {
          return count_integers(in[0], bins, dtype, in[1], argument, site);
        },
        [=](const Tensors& in, const Tensor& grad, unsigned /*wanted*/) {
          const Indexed how = {.axis = 0, .argument = argument};
          return Tensors{{}, gather_along(as_dtype(grad, in[1].dtype()), in[0], how, {}, site)};
        });
  }
  const auto check = [&] {
    const std::optional<std::int64_t> found = first_outside(x, 0, bins - 1, argument, site);
    if (!found) return;
    fail(Error::Kind::index, site, argument,
         bins > 0 ? "values from 0 to " + text(bins - 1) : "values of zero or more",
         x.dtype() == DType::uint64 ? "one outside that range" : text(*found));
  };
  Tensor result = dense_output(launch, 0, bins, dtype);
  const bool on_gpu = launch.device().kind != Device::cpu;
  if (on_gpu || bins == 0) check();
  if (!Launch::computes() || bins == 0) return result;
  if (on_gpu && weights.defined()) {  // Floating atomics would add in any order.
    const Aside aside;
    const Tensor zeros = filled(0, bins, DType::float64, launch.device());
    assign(result, scatter_sum(zeros, x, as_dtype(weights, DType::float64), {0}, true, site));
  } else if (!fill(launch, result, x, weights, {})) {
    check();
  }
  return result;
}

Tensor count_reals(const Tensor& x, std::int64_t bins, const Tensor& limits, DType dtype,
                   Site site) {
  const Input inputs[] = {x};
  Launch launch(site, inputs);
  Tensor result = dense_output(launch, 0, bins, dtype);
  if (Launch::computes()) fill(launch, result, as_line(x), {}, limits);
  return result;
}

}  // namespace eaves
