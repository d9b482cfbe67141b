#include "eaves/ops/math.h"
#include "eaves/ops/reduction.h"
#include "ops/optim/lists.h"
#include "platform/quantized_adam.h"
#include "skeleton/planning.h"

namespace eaves {
namespace {

using Job = QuantizedAdamKernel;

constexpr Site kSite = "adamw_quant_step";

std::int64_t blocks_of(const Tensor& x, std::int64_t block_size) {
  return x.numel() == 0 ? 0 : (x.numel() - 1) / block_size + 1;
}

// One of the two moments, of all parameters.
class Moments {
 public:
  Moments(const std::string& moment, const Tensors& codes, const Tensors& scales,
          const Tensor& table, const Tensors& params, std::int64_t block_size)
      : codes_(codes), scales_(scales) {
    const StepLists lists(params, params, kSite);
    const std::string of_codes = moment + "s";
    const std::string of_scales = moment + "_scales";
    lists.require_count(codes, of_codes);
    lists.require_count(scales, of_scales);
    for (std::size_t i = 0; i < params.size(); ++i) {
      require_writable(codes[i], of_codes, kSite);
      require_dtype(codes[i], codes[i].dtype() == DType::uint8, of_codes, "uint8", kSite);
      require_shape(codes[i], params[i].shape(), of_codes, "the parameter's", kSite);
      require_writable(scales[i], of_scales, kSite);
      const DType dtype = scales[i].dtype();
      require_dtype(scales[i], dtype == DType::float32 || dtype == DType::float64, of_scales,
                    "float32 or float64", kSite);
      require_shape(scales[i], blocks_of(params[i], block_size), of_scales, "one for each block",
                    kSite);
    }
    read_table(table, moment + "_table");
  }

  /// The codes of parameter `i` with one axis, which is a copy if no view has them so.
  Tensor flat_codes(std::size_t i) const { return reshape(codes_[i], codes_[i].numel()); }

  Job::Moment of(std::size_t i, const Tensor& codes, double beta) const {
    return {operand_of(codes), operand_of(scales_[i]), table_.data<double>(),
            bounds_.data<double>(), beta};
  }

 private:
  void read_table(const Tensor& table, const std::string& argument) {
    require_array(table, argument, kSite);
    require_floating(table, argument, kSite);
    require_shape(table, Job::kCodes, argument, "one for each code", kSite);
    table_ = converted(detach(table), DType::float64);
    const Tensor lower = table_.narrow(0, 0, Job::kCodes - 1);
    const Tensor upper = table_.narrow(0, 1, Job::kCodes - 1);
    if (first_outside(sum(logical_not(le(lower, upper))), 0, 0, "falls of a table", kSite))
      fail(Error::Kind::value, kSite, argument, "values in rising order", "others");
    bounds_ = mul(add(lower, upper), 0.5);
  }

  const Tensors& codes_;
  const Tensors& scales_;
  Tensor table_;
  Tensor bounds_;
};

void put_back(const Tensor& x, const Tensor& flat) {
  if (flat.data() != x.data()) copy_into(x, flat.view(x.shape()), kSite);
}

}  // namespace

void adamw_quant_step(const Targets& params, const Tensors& grads, const Targets& exp_avgs,
                      const Targets& exp_avg_sqs, const Targets& exp_avg_scales,
                      const Targets& exp_avg_sq_scales, const Tensor& exp_avg_table,
                      const Tensor& exp_avg_sq_table, std::int64_t step, double lr, double beta1,
                      double beta2, double eps, double weight_decay,
                      const QuantStepOptions& options) {
  const AdamRates rates = {step, lr, beta1, beta2, eps, weight_decay};
  rates.check(kSite);
  const std::int64_t block_size = options.block_size;
  require(block_size > 0, "block_size", "1 or more", block_size);
  const StepLists lists(params, grads);

  std::vector<const Tensor*> written;
  for (const Tensors* list :
       {&params, &exp_avgs, &exp_avg_sqs, &exp_avg_scales, &exp_avg_sq_scales}) {
    for (const Tensor& y : *list) written.push_back(&y);
  }
  std::vector<const Tensor*> read = {&exp_avg_table, &exp_avg_sq_table};
  for (const Tensor& g : grads) read.push_back(&g);
  std::vector<Input> all;
  for (const auto* list : {&written, &read}) {
    for (const Tensor* x : *list) all.emplace_back(*x, "tensors");
  }
  const Launch launch(kSite, all);
  launch.require_constants();
  const Aside aside;
  const Moments first("exp_avg", exp_avgs, exp_avg_scales, exp_avg_table, params, block_size);
  const Moments second("exp_avg_sq", exp_avg_sqs, exp_avg_sq_scales, exp_avg_sq_table, params,
                       block_size);
  for (const Input& x : all)
    require(x->device() == launch.device(), "tensors", "all on one device", x->device());
  require_apart(written, read, "tensors", kSite);

  for (std::size_t i = 0; i < params.size() && Launch::computes(); ++i) {
    const std::int64_t count = params[i].numel();
    if (count == 0) continue;
    const Tensor p = reshape(params[i], count);
    const Tensor g = reshape(grads[i], count);
    const Tensor m = first.flat_codes(i);
    const Tensor v = second.flat_codes(i);
    Plan plan = {};
    launch.run(plan,
               Job{{blocks_of(p, block_size), Job::kCost * count, 2 * std::min(block_size, count)},
                   count,
                   block_size,
                   operand_of(p),
                   operand_of(g),
                   first.of(i, m, beta1),
                   second.of(i, v, beta2),
                   options.grad_scale,
                   eps,
                   1 - lr * weight_decay,
                   lr / (1 - rates.power(beta1)),
                   1 / std::sqrt(1 - rates.power(beta2))});
    put_back(params[i], p);
    put_back(exp_avgs[i], m);
    put_back(exp_avg_sqs[i], v);
  }
}
EAVES_OP(adamw_quant_step);

}  // namespace eaves
