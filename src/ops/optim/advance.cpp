#include "core/overlap.h"
#include "eaves/ops/optim.h"
#include "ops/operator.h"

namespace eaves {
namespace {

// A position's block, its place in that, and the next position.
struct Place {
  static constexpr bool kIntegers = true;
  std::int64_t block_size;

  template <class V>
  EAVES_FN auto operator()(V position) const {
    const V block = position / V(block_size);
    return pack(block, position - block * V(block_size), position + 1);
  }
};

struct Slot {
  static constexpr bool kIntegers = true;
  static constexpr bool kDifferentiable = false;
  std::int64_t block_size;

  template <class V>
  EAVES_FN V operator()(V block, V place) const {
    return block * V(block_size) + place;
  }
};

}  // namespace

void advance_step(const Target& input_tokens, const Target& input_positions, const Target& seq_lens,
                  const Target& slot_mapping, const Tensor& sampled_tokens,
                  const Tensor& block_tables, std::int64_t block_size) {
  const Site site = __func__;
  require(block_size > 0, "block_size", "1 or more", block_size);
  const Input all[] = {{input_tokens, "input_tokens"},
                       {input_positions, "input_positions"},
                       {seq_lens, "seq_lens"},
                       {slot_mapping, "slot_mapping"},
                       {sampled_tokens, "sampled_tokens"},
                       {block_tables, "block_tables"}};
  for (const Input& x : all) require_integers(*x, x.name);
  require(block_tables.rank() == 2, "block_tables", "two axes", block_tables.shape());
  const std::int64_t count = block_tables.size(0);
  require(sampled_tokens.shape() == Dims(count) || sampled_tokens.shape() == Dims{count, 1},
          "sampled_tokens", "one for each of " + text(count) + " sequences",
          sampled_tokens.shape());
  const bool is_narrow = seq_lens.dtype() == DType::int32;
  std::vector<const Tensor*> written;
  for (const Input& y : std::span(all).first(4)) {
    const bool is_length = y.tensor == &seq_lens;
    require_dtype(*y, y->dtype() == DType::int64 || (is_length && is_narrow), y.name,
                  is_length ? "int32 or int64" : "int64");
    require_shape(*y, count, y.name, "one for each row of block_tables");
    require_writable(*y, y.name, site);
    written.push_back(y.tensor);
  }
  const Tensor* const read[] = {&sampled_tokens, &block_tables};
  require_apart(written, read, "tensors", site);
  const Launch launch(site, all);
  const Aside aside;

  const std::int64_t room = checked_product(block_tables.size(1), block_size, "block_size");
  const std::int64_t most = std::min(room, is_narrow ? INT32_MAX : INT64_MAX) - 1;
  if (const auto found = first_outside(seq_lens, 0, most, "seq_lens")) {
    fail(Error::Kind::index, site, "seq_lens",
         "values from 0 to " + text(most) + ", which the blocks have room after", text(*found));
  }
  const auto [block, place, next] =
      map(Place{block_size}, {unsqueezed(seq_lens, 1)}, {.dtype = DType::int64});
  const Tensor slots = unsqueezed(slot_mapping, 1);
  map(Slot{block_size}, {gather_along(block_tables, block, {1}), place},
      {.compute = DType::int64, .out = &slots});
  assign(input_tokens, sampled_tokens.view(count));
  assign(input_positions, seq_lens);
  assign(seq_lens, next.view(count));
}
EAVES_OP(advance_step);

}  // namespace eaves
