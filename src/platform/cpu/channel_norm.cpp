#include "platform/cpu/channel_runs.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

void normalize(const Plan& plan, const ChannelNormKernel& job) {
  if (try_patches(plan, job)) return;
  // A plane has a fixed cost, and so has a column, which is as long as the batch.
  const bool has_small_planes = job.positions < std::min<std::int64_t>(512, 8 * job.samples);
  if (job.channels_last || (job.norm.across_batch && has_small_planes)) {
    return normalize_columns(plan, job);
  }
  normalize_planes(plan, job);
}

const Register<ChannelNormKernel, normalize> registered;

}  // namespace
}  // namespace eaves::cpu
