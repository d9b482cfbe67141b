// Native Sparse Attention's compressed keys: sums over windows of tokens.
#include "eaves/ops/math.h"
#include "ops/sequence/cache.h"
#include "skeleton/each_index.h"
#include "skeleton/index_lists.h"
#include "skeleton/mix.h"
#include "skeleton/planning.h"
#include "skeleton/scatter.h"
#include "skeleton/sequence.h"
#include "skeleton/sizing.h"

namespace eaves {
namespace {

using namespace attention;
using std::int64_t;

struct Windows {
  int64_t block;
  int64_t stride;

  EAVES_FN int64_t count(int64_t length) const {
    return length < block ? 0 : (length - block) / stride + 1;
  }
};

struct CountWindows : Windows {
  EAVES_FN int64_t operator()(const int64_t* index, const Elements* in) const {
    return count(in[0].at<int64_t>(index));
  }
};

// Where the window starts that ends with a sequence, or -1.
struct LastWindow : Windows {
  EAVES_FN int64_t operator()(const int64_t* index, const Elements* in) const {
    const int64_t start = in[0].at<int64_t>(index) - block;
    return start >= 0 && start % stride == 0 ? start : -1;
  }
};

void require_size(int64_t size, const char* argument, Site site) {
  require(size > 0 && size < 1 << 30, argument, "a positive size", size, site);
}

Windows windows_of(const Tensor& x, const Tensor& weight, int64_t stride, Site site) {
  require_floating(weight, "weight", site);
  require(weight.rank() == 2 && weight.size(0) > 0 && weight.size(1) == x.size(-2), "weight",
          "shape [block, " + text(x.size(-2)) + "]", weight.shape(), site);
  require_size(stride, "stride", site);
  return {weight.size(0), stride};
}

}  // namespace

Tensor nsa_compress(const Tensor& x, const Tensor& weight, int64_t stride,
                    const CompressOptions& options) {
  const Site site = "nsa_compress";
  const Tensor& offsets = options.offsets;
  require_floating(x, "x");
  require_offsets(offsets, "offsets", site);
  require(x.rank() == (offsets.defined() ? 3 : 4), "x",
          "shape [batch, tokens, heads, channels], or with offsets no batch axis", x.shape());
  const Windows windows = windows_of(x, weight, stride, site);
  const int64_t tokens = x.size(-3);
  const auto counts = [&] {
    return for_each_index(CountWindows{windows}, offsets.numel() - 1, DType::int64,
                          {gaps_of(checked_offsets(offsets, tokens, "offsets", site))}, site);
  };
  Dims shape = with_item(x.shape(), x.rank() - 3, windows.count(tokens));
  if (offsets.defined()) {
    const Sizing sizing({{offsets, "offsets"}}, options.output_size);
    shape[0] = sizing.size(reduce(counts(), {Fold::sum, 1, false, DType::int64}).values);
  } else {
    require(!options.output_size, "output_size", "none, without offsets",
            options.output_size.value_or(0));
  }
  const int64_t results = offsets.defined() ? shape[0] : shape[0] * shape[1];
  const Tensor index = [&] {
    const Aside aside;
    const RowRuns runs =
        offsets.defined() ? RowRuns{bounds_of(counts()),
                                    dense_input(offsets.narrow(0, 0, offsets.numel() - 1),
                                                DType::int64, offsets.device()),
                                    stride}
                          : RowRuns{counting(shape[0] + 1, DType::int64, x.device(), shape[1]),
                                    counting(shape[0], DType::int64, x.device(), tokens), stride};
    return positions_of(runs, results, windows.block);
  }();
  const Tensor table = reshape(x, {count_of(batch_shape(x, 2)), x.size(-2), x.size(-1)});
  return reshape(mix_rows({.table = {table, "x"},
                           .index = {index, "offsets"},
                           .weights = {weight, "weight"},
                           .dtype = x.dtype()},
                          site),
                 shape);
}
EAVES_OP(nsa_compress);

void nsa_compress_step(const Target& cache, const Tensor& x, const Tensor& weight, int64_t stride,
                       const Tensor& block_table, const Tensor& lengths, const Tensor& slots) {
  const Site site = "nsa_compress_step";
  require_floating(x, "x");
  require_cache(x, "x", site);
  require_floating(cache, "cache");
  const Windows windows = windows_of(x, weight, stride, site);
  require_table(block_table, site);
  const int64_t count = block_table.size(0);
  require_defined(lengths, "lengths");
  require_each(lengths, count, "lengths", site);
  const Tensor described(nullptr, x.dtype(), {count, x.size(2), x.size(3)}, x.device());
  require_slots(slots, described, site);
  const Coding coding = cache_for({cache, "cache"}, described, {}, {}, site);
  const int64_t room =
      x.size(0) == 0 ? 0 : checked_product(block_table.size(1), x.size(1), "block_table");
  change_named(site, {{cache, "cache"}},
               {{x, "x"},
                {weight, "weight"},
                {block_table, "block_table"},
                {lengths, "lengths"},
                {slots, "slots"}},
               [&](const Launch& launch) {
                 const Tensor ends = checked_list(lengths, 0, room, "lengths", site);
                 const Tensor starts =
                     for_each_index(LastWindow{windows}, count, DType::int64, {ends}, site);
                 const Tensor index =
                     positions_of({{},
                                   starts,
                                   1,
                                   checked_table(block_table, ends, x.size(0), x.size(1), site),
                                   x.size(1)},
                                  count, windows.block);
                 const Tensor rows = mix_rows({.table = {x, "x"},
                                               .index = {index, "lengths"},
                                               .weights = {weight, "weight"},
                                               .dtype = compute_type(cache.dtype())},
                                              site);
                 const Tensor wanted =
                     where(lt(starts, 0), -1, dense_input(slots, DType::int64, slots.device()));
                 place_heads(launch, {.source = Coding{rows, "x"},
                                      .cache = coding,
                                      .slots = slots_in({cache}, wanted, site)});
               });
}
EAVES_OP(nsa_compress_step);

CompressedAttention nsa_compressed_attention(const Tensor& query, const Tensor& key,
                                             const Tensor& value, int64_t block, int64_t stride,
                                             int64_t selection_block, int64_t count,
                                             const CompressedAttentionOptions& options) {
  const Site site = "nsa_compressed_attention";
  require_size(block, "block", site);
  require_size(stride, "stride", site);
  require_size(selection_block, "selection_block", site);
  require(count >= 0, "count", "zero or more", count);
  Call call = {.site = site};
  call.in[kQ] = query, call.in[kK] = key, call.in[kV] = value, call.in[kBias] = options.mask;
  call.in[kQueryOffsets] = options.query_offsets, call.in[kKeyOffsets] = options.key_offsets;
  call.in[kKeyLengths] = options.key_lengths, call.in[kBlockTable] = options.block_table;
  call.in[kReach] = options.lengths;
  check_sequences(call, options.scale, false);
  call.sight = {.right = 0, .stride = stride, .extent = block};
  Call ranking = call;
  for (Tensor& x : ranking.in) x = detach(x);
  ranking.in[kSelection] = detach(options.selection_mask);
  const int rank = query.rank();
  require_mask(options.selection_mask,
               with_item(with_item(query.shape(), rank - 2, key.size(-2)), rank - 1,
                         candidates_of(call, selection_block)),
               "selection_mask", site);
  const Tensor indices = rank_blocks(ranking, selection_block, count);
  const auto [y, logsumexp] = stats_of(attend(call));
  return {y, logsumexp, indices};
}
EAVES_OP(nsa_compressed_attention);

}  // namespace eaves
