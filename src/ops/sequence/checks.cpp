#include "ops/sequence/checks.h"

#include <cmath>

#include "skeleton/attention_layout.h"
#include "skeleton/planning.h"

namespace eaves {

using namespace attention;

void require_offsets(const Tensor& offsets, const char* argument, Site site) {
  require_list(offsets, argument, site);
  require(offsets.numel() > 0, argument, "one more than there are sequences", offsets.shape(),
          site);
}

void require_each(const Tensor& list, std::int64_t count, const char* argument, Site site) {
  if (!list.defined()) return;
  require_integers(list, argument, site);
  require_shape(list, count, argument, "one for each sequence", site);
}

void require_cache(const Tensor& cache, const char* argument, Site site) {
  coding_of(cache, argument, {}, -1, 0, site);
  require(cache.rank() == 4, argument, "shape [pages, page_size, heads, channels]", cache.shape(),
          site);
}

void require_table(const Tensor& table, Site site) {
  require_integers(table, "block_table", site);
  require(table.rank() == 2, "block_table", "a row for each sequence", table.shape(), site);
}

void require_mask(const Tensor& mask, const Dims& shape, const char* argument, Site site) {
  if (!mask.defined()) return;
  require_array(mask, argument, site);
  require_dtype(mask, mask.dtype() == DType::boolean || is_floating(mask.dtype()), argument,
                "bool or a floating dtype", site);
  require_broadcasts(mask, shape, argument, site);
}

void check_sequences(Call& call, std::optional<double> scale, bool takes_codes) {
  const Site site = call.site;
  const Tensors& in = call.in;
  const Arguments named = arguments_of(call);
  const auto name = [&](int slot) { return named[slot].name; };
  const auto has_one = [&](int slot) { return in[slot].defined(); };
  const Tensor& q = in[kQ];
  const Tensor& k = in[kK];
  for (const int slot : {kQ, kK, kV}) {
    if (slot == kV && has_one(kWeights)) continue;
    takes_codes ? void(coding_of(in[slot], name(slot), {}, -1, 0, site))
                : require_floating(in[slot], name(slot), site);
  }
  for (const int slot : {kQueryOffsets, kKeyOffsets}) require_offsets(in[slot], name(slot), site);
  require(q.rank() == (has_one(kQueryOffsets) ? 3 : 4), "query",
          "shape [batch, tokens, heads, channels], or with offsets no batch axis", q.shape(), site);
  require(k.rank() == (has_one(kKeyOffsets) ? 3 : 4), "key",
          "shape [batch, tokens, heads, channels], or with offsets no batch axis", k.shape(), site);
  const std::int64_t count = has_one(kQueryOffsets) ? in[kQueryOffsets].numel() - 1 : q.size(0);
  if (has_one(kKeyOffsets)) {
    require_defined(in[kQueryOffsets], "query_offsets", site);
    require_each(in[kKeyOffsets], count + 1, "key_offsets", site);
    require(!has_one(kKeyLengths) && !has_one(kBlockTable), "key_offsets",
            "none, beside lengths or a table", "some", site);
  } else if (has_one(kBlockTable)) {
    require_table(in[kBlockTable], site);
    require(in[kBlockTable].size(0) == count, "block_table", text(count) + " rows",
            in[kBlockTable].shape(), site);
    require_defined(in[kKeyLengths], "key_lengths", site);
  } else {
    require(k.size(0) == count, "key", "a batch of " + text(count), k.shape(), site);
  }
  require(!has_one(kQueryOffsets) || !has_one(kQueryLengths), "query_lengths",
          "none, beside offsets", "some", site);
  for (const int slot : {kQueryLengths, kKeyLengths, kPrefix, kReach})
    require_each(in[slot], count, name(slot), site);

  const std::int64_t heads = q.size(-2);
  require(k.size(-1) == q.size(-1), "key", text(q.size(-1)) + " channels", k.shape(), site);
  require(k.size(-2) > 0 ? heads % k.size(-2) == 0 : heads == 0, "key",
          "heads that divide " + text(heads), k.shape(), site);
  const auto like = [](const Tensor& x, const Tensor& channels) {
    return with_item(x.shape(), x.rank() - 1, channels.rank() > 0 ? channels.size(-1) : 1);
  };
  if (has_one(kV))
    require_shape(in[kV], like(k, in[kV]), "value", "key's, but for the channels", site);
  for (const int slot : {kQRope, kKRope}) {
    if (!has_one(kQRope) && !has_one(kKRope)) break;
    require_floating(in[slot], name(slot), site);
    require_shape(in[slot], like(slot == kQRope ? q : k, in[kQRope]), name(slot),
                  "its heads', with the rotary channels", site);
  }
  for (int i = 0; i < 3; ++i) {
    const Tensor& x = in[kQScale + i];
    if (!x.defined()) continue;
    require_floating(x, name(kQScale + i), site);
    require_broadcasts(x, like(in[i], x), name(kQScale + i), site);
    const std::int64_t runs = x.rank() > 0 ? x.size(-1) : 1;
    require(runs > 0 && in[i].size(-1) % runs == 0, name(kQScale + i),
            "a last axis that divides the channels", x.shape(), site);
  }
  const Dims scores = {heads, q.size(-3), key_room(call)};
  for (const int slot : {int{kBias}, int{kMask}})
    require_mask(in[slot], has_one(kQueryOffsets) ? scores : inserted(scores, 0, count), name(slot),
                 site);
  if (has_one(kSinks)) {
    require_floating(in[kSinks], "sinks", site);
    require_shape(in[kSinks], heads, "sinks", "one for each head", site);
  }
  const std::int64_t depth = q.size(-1) + (has_one(kQRope) ? in[kQRope].size(-1) : 0);
  call.scale = scale.value_or(1 / std::sqrt(std::max<std::int64_t>(depth, 1)));
  call.dtype = is_floating(q.dtype()) ? q.dtype() : DType::float32;
  call.sight.from_end = true;
}

AttentionStats stats_of(const Tensors& both) {
  return {both[0], both[1].view(batch_shape(both[1], 1))};
}

}  // namespace eaves
