#include "skeleton/attention.h"

#include <algorithm>

#include "core/memory.h"
#include "platform/attention/merge.h"
#include "platform/attention/softmax.h"
#include "skeleton/attention_layout.h"
#include "skeleton/planning.h"
#include "skeleton/reduce.h"

namespace eaves::attention {
namespace {

using std::int64_t;
using tiles::attention::Direction;
using tiles::attention::Softmax;
using tiles::attention::SoftmaxKernel;
using enum tiles::attention::Result;

// Results lie as `x` does, if its channels are innermost.
Dims order_like(const Tensor& x, const Call& call) {
  const Dims order = memory_order(x);
  return order[0] == x.rank() - 1 && !call.is_token_major ? order : contiguous_order(x.rank());
}

Dims with_channels(const Tensor& x, int64_t channels) {
  return with_item(x.shape(), x.rank() - 1, channels);
}

Tensor fresh(const Tensor& like, const Call& call, int64_t channels, DType dtype) {
  const Dims shape = with_channels(like, channels);
  return allocate(shape, dense_strides(shape, order_like(like, call)), dtype, like.device());
}

// A job, with all but its seeds and results.
template <Direction D>
struct Prepared : SoftmaxKernel<D> {
  Prepared(const Call& call, Device device) : SoftmaxKernel<D>{}, layout(*this, call, device) {
    this->dropout = call.dropout;
    this->level = call.level;
    // A block's tiles should fill a CPU's L2 cache, or a GPU's shared memory. The CPU's backward
    // gains more from keeping all of a block's weights between its two passes.
    const bool is_narrow = std::max(this->depth(), this->values) <= 64 && D == Direction::forward;
    if (!is_host(device)) {
      cut(*this, is_narrow ? 64 : 32, is_narrow ? 64 : 32);
    } else if (D == Direction::backward) {
      cut(*this, 48, 1024);
    } else if (D == Direction::jvp) {
      cut(*this, 96, 256);
    } else {
      const bool is_short = is_narrow && this->keys.size <= 1024;
      cut(*this, is_short ? 96 : 192, is_short ? 1024 : 512);
    }
  }

  void run(const Launch& launch) const { run_tiles<SoftmaxKernel<D>>(launch, *this); }

  Layout layout;
};

// Kernels leave the rows of padding alone.
void clear_padding(const Call& call, const Tensors& out, int logsumexp) {
  for (int k = 0; k < std::ssize(out) && call.in[kQueryLengths].defined(); ++k) {
    if (out[k].defined()) assign(out[k], k == logsumexp ? -math::kInfinity : 0);
  }
}

// Few blocks leave threads idle, so their keys are shared out. It depends on the shapes alone.
int64_t splits_for(const Softmax& job, Device device) {
  if (job.level != 0 || job.queries.lengths != nullptr || job.work.tasks == 0) return 1;
  const int64_t wanted = !is_host(device) ? 1024 : (job.block_rows <= 8 ? 256 : 8);
  const int64_t slots = job.lists.indices ? job.lists.length * job.lists.block : job.keys.size;
  return std::max<int64_t>(std::min(wanted / job.work.tasks, slots / (is_host(device) ? 512 : 128)),
                           1);
}

Tensors forward(const Call& call, Launch& launch, const Tensors& in) {
  const Tensor& q = in[kQ];
  const DType wide = compute_type(call.dtype);
  const auto output = [&](int index, int64_t channels, DType dtype) {
    return launch.output(index, with_channels(q, channels), order_like(q, call), dtype, false);
  };
  Tensors out = {output(0, in[kV].size(-1), call.dtype)};
  if (call.stats) out.push_back(output(1, 1, wide));
  if (!Launch::computes()) return out;
  const Aside aside;
  Prepared<Direction::forward> job(call, launch.device());
  clear_padding(call, out, kLse);
  job.splits = q.rank() < kMaxRank ? splits_for(job, launch.device()) : 1;
  if (job.splits == 1) {
    for (int k = 0; k < std::ssize(out); ++k) job.out[k] = job.layout.heads(out[k]);
    return job.run(launch), out;
  }
  job.work.tasks *= job.splits;
  Tensors parts;
  for (const int k : {kY, kLse, kSplitTotal}) {
    const Dims shape = with_channels(q, k == kY ? job.values : 1);
    parts.push_back(Tensor::empty(inserted(shape, 0, job.splits), wide, q.device()));
    job.out[k] = job.layout.heads(parts[k].narrow(0, 0, 1).view(shape));
    job.split_step[k] = count_of(shape) * size_of(wide);
  }
  job.run(launch);
  merge_into(launch, out[kY], call.stats ? out[kLse] : Tensor(), {parts[kY]}, {parts[kLse]},
             {parts[kSplitTotal]});
  return out;
}

Call with_operands(Call call, const Tensors& in) { return call.in = in, call; }

Jvp along(const Call& given, const Tensors& in, const Tensors& moves, bool values) {
  const Call call = with_operands(given, in);
  const auto results = [&] {
    Tensors out = {fresh(in[kQ], call, in[kV].size(-1), call.dtype)};
    if (call.stats) out.push_back(fresh(in[kQ], call, 1, compute_type(call.dtype)));
    return out;
  };
  Jvp both = {values ? results() : Tensors(1), results()};
  if (!Launch::computes()) return both;
  const Input only[] = {in[kQ]};
  const Launch launch(call.site, only);
  const Aside aside;
  Prepared<Direction::jvp> job(call, launch.device());
  clear_padding(call, both.values, kLse);
  clear_padding(call, both.tangents, -1);
  Tensors seeds(kSlots);
  for (int slot = 0; slot < kSlots; ++slot) {
    seeds[slot] = resident(moves[slot], launch.device());
    job.seeds[slot] = job.layout.operand(slot, seeds[slot]);
  }
  for (int k = 0; k < std::ssize(both.tangents); ++k) {
    if (values) job.out[k] = job.layout.heads(both.values[k]);
    job.out[kDy + k] = job.layout.heads(both.tangents[k]);
  }
  return job.run(launch), both;
}

// Few heads are cut into parts, each with sums of its own.
int64_t parts_for(const Softmax& job, int64_t sums, Device device) {
  const int64_t heads = std::max<int64_t>(job.batch.count() * job.key_heads, 1);
  const int64_t blocks = job.work.tasks / heads;
  const int64_t parts = is_host(device) ? std::min(8 / heads, blocks / 4)
                                        : std::min({512 / heads, blocks, (1 << 26) / (sums + 1)});
  return std::max<int64_t>(parts, 1);
}

Tensors back(const Call& given, const Tensors& in, const Tensors& grads, unsigned wanted) {
  const Call call = with_operands(given, in);
  const Tensor& q = in[kQ];
  const DType wide = compute_type(call.dtype);
  const Device device = q.device();
  const auto head_major = [&](const Tensor& x) {
    return call.is_token_major ? transposed(x, -3, -2) : x;
  };
  Tensors out(kSlots);
  for (const int slot : {kQ, kK, kV, kQRope, kKRope}) {
    if (has(wanted, slot)) out[slot] = fresh(in[slot], call, in[slot].size(-1), in[slot].dtype());
  }
  if (has(wanted, kSinks)) out[kSinks] = fresh(q, call, 1, wide);
  if (has(wanted, kBias)) {
    out[kBias] = Tensor::empty(with_channels(head_major(q), key_room(call)), wide, device);
    assign(out[kBias], 0);
  }
  if (Launch::computes()) {
    const Input only[] = {q};
    const Launch launch(call.site, only);
    const Aside aside;
    Prepared<Direction::backward> job(call, device);
    clear_padding(call, {out[kQ], out[kQRope], out[kSinks]}, -1);
    for (int k = 0; k < std::ssize(grads); ++k) job.seeds[k] = job.layout.heads(grads[k]);
    for (int slot = 0; slot < kSlots; ++slot) job.out[slot] = job.layout.operand(slot, out[slot]);
    const Dims shape = with_channels(head_major(in[kK]), job.sums_width());
    job.parts = q.rank() < kMaxRank ? parts_for(job, count_of(shape), device) : 1;
    job.work.tasks = job.batch.count() * job.key_heads * job.parts;
    Tensor sums;
    if (job.parts > 1 || !is_host(device) || job.keys.offsets != nullptr || job.work.tasks == 0 ||
        job.keys.size == 0) {
      sums = Tensor::empty(job.parts > 1 ? inserted(shape, 0, job.parts) : shape, wide, device);
      assign(sums, 0);
      job.sums = sums.data();
    }
    job.run(launch);
    if (job.parts > 1) sums = reduce(sums, {Fold::sum, 1, false, wide}).values;
    for (const int slot : {kK, kKRope, kV}) {
      if (!sums.defined() || !out[slot].defined()) continue;
      const int64_t first = slot == kK ? 0 : (slot == kV ? job.values_column() : job.channels);
      assign(head_major(out[slot]), sums.narrow(-1, first, out[slot].size(-1)));
    }
  }
  if (has(wanted, kBias)) out[kBias] = sum_to(out[kBias], in[kBias].shape(), in[kBias].dtype());
  if (has(wanted, kSinks)) {
    const Tensor& sinks = in[kSinks];
    out[kSinks] = reshape(sum_to(out[kSinks], {sinks.size(0), 1}, sinks.dtype()), sinks.shape());
  }
  return out;
}

}  // namespace

Tensors attend(const Call& call) {
  const Tensors& in = call.in;
  const bool is_plain = !in[kBlockTable].defined() && !in[kQScale].defined() &&
                        !in[kKScale].defined() && !in[kVScale].defined() && call.level == 0 &&
                        is_floating(in[kK].dtype()) && is_floating(in[kV].dtype());
  const auto run = [&](Launch& launch, const Tensors& plain) {
    return forward(with_operands(call, plain), launch, plain);
  };
  NamedRules rules;
  if (is_plain && any_variable(in))
    rules = {{std::bind_front(along, call), std::bind_front(back, call)}, (1U << kSlots) - 1};
  return launch_named(call.site, arguments_of(call), run, rules);
}

void merge_into(const Launch& launch, const Tensor& y, const Tensor& logsumexp, const Tensors& ys,
                const Tensors& tops, const Tensors& totals) {
  const auto by_part = [](const Tensor& x) {
    tiles::Array array = array_of(x);
    std::rotate(array.stride + 1, array.stride + x.rank() - 1, array.stride + x.rank());
    return array;
  };
  const auto whole = [&](const Tensor& x) {
    return x.defined() ? by_part(unsqueezed(x, 0)) : tiles::Array();
  };
  tiles::attention::MergeKernel job = {};
  for (std::size_t i = 0; i < ys.size(); ++i)
    job.lists[i] = {by_part(ys[i]), by_part(tops[i]),
                    totals.empty() ? tiles::Array() : by_part(totals[i])};
  job.parts = ys[0].size(0) * std::ssize(ys);
  job.each = std::max<int64_t>(ys[0].size(0), 1);
  job.rows = batch_of(batch_shape(y, 1));
  job.channels = y.size(-1);
  job.block = std::clamp<int64_t>(2048 / (job.channels + 1), 1, 64);
  job.y = whole(y);
  job.logsumexp = whole(logsumexp);
  job.work = {ceil_div(job.rows.count(), job.block), y.numel() * (job.parts + 1),
              compute_type(ys[0].dtype())};
  run_tiles(launch, job);
}

}  // namespace eaves::attention
