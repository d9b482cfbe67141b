// The kernel that adds a bias and moves the heads outside the tokens. A task is a few tokens of all
// heads, so that both sides have long runs.
#include "platform/algebra_jobs.h"
#include "platform/cpu/outlet.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

constexpr std::int64_t kTokens = 16;

template <class S>
void split_heads_of(const Plan& plan, const SplitHeadsKernel& job) {
  const Operand& x = plan.in[0];
  const Operand& bias = plan.in[1];
  const Operand& y = plan.out[0];
  const std::int64_t channels = plan.shape[0];
  const std::int64_t heads = plan.shape[2];
  const std::int64_t blocks = ceil_div(plan.shape[1], kTokens);
  const std::int64_t elements = plan.count(0, plan.rank);
  const auto body = [&](std::int64_t first, std::int64_t last) {
    const Scratch biases(heads * channels * static_cast<std::int64_t>(sizeof(float)));
    gather_for(bias.dtype, DType::float32)(
        biases.get(), bias.data, {heads, channels, bias.stride[2], bias.stride[0], false});
    // There are three such outputs.
    ValueOutlet outlet(y, 0, DType::float32, channels,
                       3 * elements * size_of(y.dtype) > plan.cache_bytes);
    const FineLanes scale = job.scale;
    for (std::int64_t task = first; task < last; ++task) {
      const std::int64_t top = task % blocks * kTokens;
      const std::int64_t tokens = std::min(kTokens, plan.shape[1] - top);
      const char* source = x.data + task / blocks * x.stride[3] + top * x.stride[1];
      char* target = y.data + task / blocks * y.stride[3] + top * y.stride[1];
      // Meanwhile the next task's input is asked for, in the order in which it lies.
      std::int64_t next_token = tokens;
      std::int64_t next_head = 0;
      for (std::int64_t head = 0; head < heads; ++head) {
        const float* own = biases.get<float>() + head * channels;
        for (std::int64_t token = 0; token < tokens; ++token) {
          prefetch_run(source, next_token * x.stride[1] + next_head * x.stride[2],
                       channels * x.stride[0]);
          if (++next_head == heads) next_head = 0, ++next_token;
          const auto* from =
              reinterpret_cast<const S*>(source + token * x.stride[1] + head * x.stride[2]);
          auto* to =
              outlet.claim<float>(target + token * y.stride[1] + head * y.stride[2], channels);
          for (std::int64_t i = 0; i < channels; i += kLanes)
            ((FineLanes::load(from + i) + FineLanes::load(own + i)) * scale).store(to + i);
        }
      }
    }
  };
  parallel(plan, blocks * plan.shape[3], elements, body);
}

void split_heads(const Plan& plan, const SplitHeadsKernel& job) {
  plan.in[0].dtype == DType::float32 ? split_heads_of<float>(plan, job)
                                     : split_heads_of<BFloat16>(plan, job);
}

const Register<SplitHeadsKernel, split_heads> registered;

}  // namespace
}  // namespace eaves::cpu
