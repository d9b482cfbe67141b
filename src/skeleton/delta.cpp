#include "skeleton/delta.h"

#include <algorithm>

#include "platform/attention/delta_chunks.h"
#include "skeleton/index_lists.h"
#include "skeleton/reduce.h"

namespace eaves {
namespace {

using namespace tiles::delta;
using std::int64_t;

constexpr int kOffsets = kSlots;

Arguments arguments_of(const DeltaCall& c) {
  return {{c.q, "q"},
          {c.k, "k"},
          {c.v, "v"},
          {c.g, "g"},
          {c.beta, "beta"},
          {c.state, "state"},
          {c.offsets, "offsets"}};
}

// Gives the checked offsets, which the job points to.
Tensor describe(Rule& job, const DeltaCall& call, const Tensors& in) {
  for (int slot = 0; slot < kSlots; ++slot) job.in[slot] = array_of(in[slot]);
  Tensor offsets = checked_offsets(in[kOffsets], call.q.size(-3), "offsets", call.site);
  job.tokens = {call.q.size(-3), static_cast<const int64_t*>(offsets.data())};
  job.heads = call.v.size(-2);
  job.group = std::max<int64_t>(job.heads / std::max<int64_t>(call.q.size(-2), 1), 1);
  job.channels = call.q.size(-1);
  job.values = call.v.size(-1);
  job.decays_channels = call.g.size(-1) != 1;
  job.scale = call.scale;
  job.work = {call.sequences() * job.heads,
              call.v.numel() * job.channels + count_of(call.state_shape()),
              compute_type(call.v.dtype())};
  return offsets;
}

// A strip should stay in a CPU's L1 cache, unless so few tokens use it that reading it takes
// longer.
template <bool Moves>
void run_recurrent(const Launch& launch, RecurrentKernel<Moves> job, const DeltaCall& call) {
  const bool is_brief = call.v.numel() < 4 * job.work.tasks * job.values;
  job.strip = std::clamp<int64_t>(job.values, 1, is_brief && is_host(launch.device()) ? 256 : 32);
  job.work.tasks *= ceil_div(job.values, job.strip);
  run_tiles(launch, job);
}

Jvp along(const DeltaCall& call, const Tensors& in, const Tensors& moves, bool /*values*/) {
  const auto results = [&] {
    return Tensors{
        Tensor::empty(call.v.shape(), call.v.dtype(), call.v.device()),
        Tensor::empty(call.state_shape(), compute_type(call.v.dtype()), call.v.device())};
  };
  Jvp both = {results(), results()};
  const Input only[] = {in[kV]};
  const Launch launch(call.site, only);
  RecurrentKernel<true> job;
  const Tensor offsets = describe(job, call, in);
  for (int slot = 0; slot < kSlots; ++slot) job.seeds[slot] = array_of(moves[slot]);
  for (int k = 0; k < 2; ++k) {
    job.out[k] = array_of(both.values[k]);
    job.out[kDy + k] = array_of(both.tangents[k]);
  }
  return run_recurrent(launch, job, call), both;
}

Tensors back(const DeltaCall& call, const Tensors& in, const Tensors& grads, unsigned wanted) {
  const Input only[] = {in[kV]};
  const Launch launch(call.site, only);
  ChunkKernel<true> job;
  const Tensor offsets = describe(job, call, in);
  const int axis = call.v.rank() - 2;
  const auto is_shared = [&](int slot) { return slot <= kK && in[slot].size(axis) != job.heads; };
  Tensors out(kSlots);
  for (int slot = 0; slot < kSlots; ++slot) {
    if (!has(wanted, slot)) continue;
    const Tensor& x = in[slot];
    out[slot] = is_shared(slot) ? dense_scratch(with_item(x.shape(), axis, job.heads),
                                                job.work.compute, x.device())
                                : Tensor::empty(x.shape(), x.dtype(), x.device());
    job.out[slot] = array_of(out[slot]);
  }
  for (int k = 0; k < 2; ++k) job.seeds[k] = array_of(grads[k]);
  run_tiles(launch, job);
  for (const int slot : {kQ, kK}) {
    if (!has(wanted, slot) || !is_shared(slot)) continue;
    const Dims shape = inserted(in[slot].shape(), axis + 1, job.heads / in[slot].size(axis));
    out[slot] =
        reduce(out[slot].view(shape), {Fold::sum, 1U << (axis + 1), false, in[slot].dtype()})
            .values;
  }
  return out;
}

}  // namespace

Tensors delta_rule(const DeltaCall& call, bool in_chunks) {
  const auto forward = [&](Launch& launch, const Tensors& in) {
    const DType dtype = call.v.dtype();
    Tensors out = {
        launch.output(0, call.v.shape(), contiguous_order(call.v.rank()), dtype, false),
        launch.output(1, call.state_shape(), contiguous_order(4), compute_type(dtype), false)};
    Rule job;
    const Tensor offsets = describe(job, call, in);
    for (int k = 0; k < 2; ++k) job.out[k] = array_of(out[k]);
    in_chunks ? run_tiles(launch, ChunkKernel<false>{job})
              : run_recurrent<false>(launch, {job}, call);
    return out;
  };
  return launch_named(
      call.site, arguments_of(call), forward,
      {{std::bind_front(along, call), std::bind_front(back, call)}, (1U << kSlots) - 1});
}

void delta_rule_step(const DeltaCall& call, const Tensor& y, const Tensor& indices,
                     const Tensor& accepted) {
  const Site site = call.site;
  Arguments others = arguments_of(call);
  Tensors in;
  for (const Named& argument : others) in.push_back(argument.x);
  others[kState] = {indices, "indices"};
  others.push_back({accepted, "accepted"});
  change_named(site, {{y, "y"}, {call.state, "states"}}, others, [&](const Launch& launch) {
    RecurrentKernel<false> job;
    const Tensor offsets = describe(job, call, in);
    const int64_t columns = indices.size(1);
    const Tensor places = checked_list(indices, -1, call.state.size(0) - 1, "indices", site);
    const Tensor counts = checked_list(accepted, 1, columns, "accepted", site);
    check_distinct(places, "indices", site);
    if (columns > 1 && offsets.defined())
      checked_list(gaps_of(offsets), 0, columns, "offsets' gaps", site);
    job.pool = {static_cast<const int64_t*>(places.data()), columns,
                static_cast<const int64_t*>(counts.data())};
    job.out[kY] = array_of(y);
    job.out[kLast] = job.in[kState];
    run_recurrent(launch, job, call);
  });
}

}  // namespace eaves
