#include "skeleton/attention_layout.h"

#include <algorithm>

#include "skeleton/index.h"
#include "skeleton/index_lists.h"
#include "skeleton/planning.h"

namespace eaves::attention {
namespace {

using std::int64_t;
using tiles::attention::Geometry;

int token_axis(const Call& call) { return call.is_token_major ? -3 : -2; }

}  // namespace

Arguments arguments_of(const Call& call) {
  constexpr const char* kNames[kOperands] = {
      "query",         "key",           "value",       "bias",          "query_rope",
      "key_rope",      "sinks",         "mask",        "query_scale",   "key_scale",
      "value_scale",   "query_offsets", "key_offsets", "query_lengths", "key_lengths",
      "block_table",   "prefix",        "lengths",     "indices",       "weights",
      "selection_mask"};
  Arguments named;
  for (int i = 0; i < kOperands; ++i) named.push_back({call.in[i], kNames[i]});
  if (!call.is_token_major) named[kBias].name = "attn_mask";
  return named;
}

int64_t key_room(const Call& call) {
  const Tensor& k = call.in[kK];
  const Tensor& table = call.in[kBlockTable];
  if (!table.defined()) return k.size(token_axis(call));
  return k.size(0) == 0 ? 0 : checked_product(table.size(1), k.size(1), "block_table", call.site);
}

tiles::Array Layout::heads(const Tensor& x) const {
  tiles::Array array = array_of(x);
  if (call_.is_token_major) std::swap(array.stride[1], array.stride[2]);
  return array;
}

tiles::Array Layout::operand(int slot, const Tensor& x) const {
  if (slot == kSinks && x.rank() == 1) return array_of(x.view({x.size(0), 1, 1}));
  return slot == kBias || slot == kMask ? array_of(x) : heads(x);
}

const int64_t* Layout::keep(const Tensor& list) {
  return static_cast<const int64_t*>(kept_.emplace_back(list).data());
}

Layout::Layout(Geometry& job, const Call& call, Device device) : call_(call) {
  const Aside aside;
  const Tensors& in = call.in;
  const Site site = call.site;
  const Tensor& q = in[kQ];
  const Tensor& k = in[kK];
  const auto there = [&](const Tensor& x) { return kept_.emplace_back(resident(x, device)); };
  for (int slot = 0; slot < kSlots; ++slot) job.in[slot] = operand(slot, there(in[slot]));
  job.mask = operand(kMask, there(in[kMask]));
  for (int i = 0; i < 3; ++i) {
    const Tensor& x = in[kQScale + i];
    job.scales[i] = heads(there(x));
    job.scale_runs[i] = x.rank() == 0 ? 1 : x.size(-1);
  }
  const int head_axis = call.is_token_major ? -2 : -3;
  const bool is_packed = in[kQueryOffsets].defined();
  job.batch = batch_of(is_packed ? Dims(in[kQueryOffsets].numel() - 1) : batch_shape(q, 3));
  job.key_heads = k.size(head_axis);
  job.group = std::max<int64_t>(q.size(head_axis) / std::max<int64_t>(job.key_heads, 1), 1);
  if (q.size(head_axis) == 0) job.key_heads = 0;
  job.channels = q.size(-1);
  job.rope = in[kQRope].defined() ? in[kQRope].size(-1) : 0;
  job.values = in[kV].defined() ? in[kV].size(-1) : 0;
  job.scale = call.scale;
  job.work.compute = compute_type(call.dtype);

  const int64_t queries = q.size(token_axis(call));
  const int64_t keys = key_room(call);
  const auto list = [&](Constant which, int64_t most, const char* name) {
    return checked_list(in[which], 0, most, name, site);
  };
  const Tensor lengths = list(kKeyLengths, keys, "key_lengths");
  job.queries = {queries, keep(checked_offsets(in[kQueryOffsets], queries, "query_offsets", site)),
                 keep(list(kQueryLengths, queries, "query_lengths"))};
  job.keys = {keys, keep(checked_offsets(in[kKeyOffsets], keys, "key_offsets", site)),
              keep(lengths)};
  if (in[kBlockTable].defined()) {
    job.pages = {keep(checked_table(in[kBlockTable], lengths, k.size(0), k.size(1), site)),
                 in[kBlockTable].size(1), k.size(1)};
  }
  job.sight = call.sight;
  job.sight.prefix = keep(list(kPrefix, INT64_MAX, "prefix"));
  job.sight.reach = keep(list(kReach, int64_t{1} << 60, "lengths"));
  if (!in[kIndices].defined()) return;
  const int64_t last = ceil_div(keys, call.key_block) - 1;
  if (const auto found = first_outside(in[kIndices], -1, last, "indices", site))
    fail(Error::Kind::index, site, "indices", "values from -1 to " + text(last), text(*found));
  job.unit = std::clamp<int64_t>(call.query_block, 1, std::max<int64_t>(queries, 1));
  job.lists = {heads(in[kIndices]), in[kIndices].size(-1),
               std::clamp<int64_t>(call.key_block, 1, std::max<int64_t>(keys, 1))};
  // With empty lists no key is seen.
  if (!job.lists.indices) job.keys = {};
}

void cut(Geometry& job, int64_t rows, int64_t span) {
  const int64_t tokens = job.unit != 0 ? job.unit : job.queries.size;
  const int64_t slots = job.lists.indices ? job.lists.length * job.lists.block : job.keys.size;
  job.block_rows = std::clamp<int64_t>(round_up(tokens * job.group, 8), 8, rows);
  job.span = std::clamp<int64_t>(slots, 1, span);
  job.work.tasks = job.batch.count() == 0 ? 0 : job.blocks() * job.key_heads;
  const int64_t shared = job.keys.offsets != nullptr ? std::max<int64_t>(job.batch.count(), 1) : 1;
  job.work.cost = job.work.tasks * ceil_div(job.block_rows, 16) * (slots / shared + 1) *
                  (job.depth() + job.values + 16);
}

}  // namespace eaves::attention
