#include <numeric>

#include "eaves/ops/conversion.h"
#include "eaves/ops/recurrent.h"
#include "ops/operator.h"
#include "ops/recurrent/recurrence.h"
#include "skeleton/host.h"

namespace eaves {
namespace {

constexpr Site kSite = "lstm";

using List = std::vector<std::int64_t>;

// The slices of `x` at `places` along the axis, with zeros for -1.
Tensor picked(const Tensor& x, const List& places, int axis) {
  const Dims shape = with_item(Dims::filled(x.rank(), 1), axis, std::ssize(places));
  Tensor index;
  {
    const Aside aside;
    index = tensor_of(places, shape, x.device(), kSite);
  }
  return gather_along(x, index, {axis}, filled(0, {}, x.dtype(), x.device()), kSite);
}

List inverse_of(const List& places, std::int64_t count) {
  List inverse(count, -1);
  for (std::int64_t i = 0; i < std::ssize(places); ++i) inverse[places[i]] = i;
  return inverse;
}

// How the sequences of a batch become the rows of steps.
struct Packed {
  List sizes;
  std::int64_t batch = 0;
  // With lengths: the sequences from the longest down, and each row's place in the padded batch.
  List order = {};
  List rows = {};
};

Packed packed_as_given(const Tensor& x, const List& sizes) {
  require(x.rank() == 2, "x", "two axes, as it is packed", x.shape(), kSite);
  const bool fall =
      std::ranges::is_sorted(sizes, std::greater()) && sizes.back() >= 0 && sizes[0] <= x.size(0);
  require(fall && std::reduce(sizes.begin(), sizes.end()) == x.size(0), "batch_sizes",
          "sizes that never rise, with a sum of " + text(x.size(0)), "others", kSite);
  return {sizes, sizes[0]};
}

// `x` is [time, batch, features].
Packed packed_by_lengths(const Tensor& x, const List& lengths) {
  const std::int64_t batch = x.size(1);
  require(x.size(0) > 0, "x", "at least one step", x.shape(), kSite);
  if (lengths.empty()) return {List(x.size(0), batch), batch};
  require(std::ssize(lengths) == batch, "lengths", text(batch) + " of them", std::ssize(lengths),
          kSite);
  for (const std::int64_t length : lengths)
    require(length >= 0 && length <= x.size(0), "lengths", "0 to " + text(x.size(0)), length,
            kSite);
  Packed packed = {{}, batch, List(batch)};
  std::iota(packed.order.begin(), packed.order.end(), 0);
  std::ranges::stable_sort(packed.order, std::greater(),
                           [&](std::int64_t i) { return lengths[i]; });
  for (std::int64_t t = 0; t < lengths[packed.order[0]]; ++t) {
    std::int64_t& size = packed.sizes.emplace_back(0);
    while (size < batch && lengths[packed.order[size]] > t)
      packed.rows.push_back(t * batch + packed.order[size++]);
  }
  return packed;
}

struct Layers {
  const Tensors& params;
  bool has_biases;
  std::int64_t count;
  int directions;

  std::int64_t each() const { return has_biases ? 4 : 2; }
  const Tensor* of(std::int64_t layer, int direction) const {
    return &params[(layer * directions + direction) * each()];
  }

  // Gives the width of a state.
  std::int64_t check(std::int64_t features) const {
    require(count > 0, "num_layers", "a positive number", count, kSite);
    require(count <= std::ssize(params) && std::ssize(params) == count * directions * each(),
            "params", text(each()) + " for each direction of each layer", std::ssize(params),
            kSite);
    for (const Tensor& x : params) require_floating(x, "params", kSite);
    const std::int64_t width = params[1].rank() == 2 ? params[1].size(1) : 0;
    for (std::int64_t i = 0; i < std::ssize(params); ++i) {
      const bool is_first = i < directions * each();
      Dims shape = 4 * width;
      if (i % each() < 2)
        shape.push_back(i % each() == 1 ? width : (is_first ? features : directions * width));
      require_shape(params[i], shape, "params[" + text(i) + "]", "four gates for each of a state",
                    kSite);
    }
    return width;
  }
};

// `x` is rows, and the states are in the steps' order. Everything is in the dtype of `x`.
LstmResult run_layers(Tensor x, const Tensors& states, const Layers& layers, const List& sizes,
                      const LstmOptions& options) {
  const auto wide = [dtype = x.dtype()](const Tensor& t) { return as_dtype(t, dtype); };
  Tensors all[3];
  for (std::int64_t layer = 0; layer < layers.count; ++layer) {
    Tensors outputs;
    for (int direction = 0; direction < layers.directions; ++direction) {
      const Tensor* own = layers.of(layer, direction);
      const auto part = [&](const Tensor& whole) {
        if (!whole.defined()) return whole;
        return whole.narrow(0, layer * layers.directions + direction, 1)
            .view({whole.size(1), whole.size(2)});
      };
      const Tensor bias = layers.has_biases ? plus(wide(own[2]), wide(own[3])) : Tensor();
      const Tensors found = recur({x, wide(own[0]), bias, wide(own[1]), part(states[0]),
                                   part(states[1]), part(options.gates)},
                                  {sizes, direction == 1}, kSite);
      outputs.push_back(found[0]);
      for (int k = 0; k < (options.return_gates ? 3 : 2); ++k) all[k].push_back(found[k + 1]);
    }
    x = layers.directions == 1 ? outputs[0] : cat(outputs, 1);
  }
  const auto stacked = [](const Tensors& parts) {
    if (parts.empty()) return Tensor();
    return parts.size() == 1 ? unsqueezed(parts[0], 0) : stack(parts, 0);
  };
  return {x, stacked(all[0]), stacked(all[1]), stacked(all[2])};
}

}  // namespace

LstmResult lstm(const Tensor& x, const Tensors& hx, const Tensors& params, bool has_biases,
                std::int64_t num_layers, double dropout, bool train, bool bidirectional,
                bool batch_first, const LstmOptions& options) {
  require_floating(x, "x");
  require(dropout >= 0 && dropout <= 1, "dropout", "0 to 1", dropout);
  require(dropout == 0 || !train || num_layers == 1, "dropout",
          "0 in training; call one layer at a time, with dropout between", dropout);
  const bool is_padded = options.batch_sizes.empty();
  require(is_padded || (options.lengths.empty() && !batch_first), "batch_sizes",
          "none with lengths or batch_first", "some");
  require(!is_padded || x.rank() == 3, "x", "three axes", x.shape());
  const Tensor steps = batch_first ? transposed(x, 0, 1) : x;
  const Packed packed = is_padded ? packed_by_lengths(steps, options.lengths)
                                  : packed_as_given(x, options.batch_sizes);
  const Layers layers = {params, has_biases, num_layers, bidirectional ? 2 : 1};
  const std::int64_t width = layers.check(x.size(-1));
  const Dims state_shape = {num_layers * layers.directions, packed.batch, width};
  require(hx.empty() || hx.size() == 2, "hx", "h and c, or neither", std::ssize(hx));
  const DType wide = compute_type(x.dtype());
  Tensors states;
  for (const Tensor& state : hx) {
    require_floating(state, "hx");
    require_shape(state, state_shape, "hx", "a state for each direction and sequence");
    states.push_back(as_dtype(state, wide));
  }
  if (hx.empty()) states.assign(2, filled(0, state_shape, wide, x.device()));

  const std::int64_t count = is_padded ? steps.size(0) * steps.size(1) : x.size(0);
  Tensor rows = reshape(steps, {count, x.size(-1)});
  const bool is_sorted = !packed.order.empty();
  if (is_sorted) {
    rows = picked(rows, packed.rows, 0);
    for (Tensor& state : states) state = picked(state, packed.order, 1);
  }
  if (options.gates.defined()) {
    require(!options.return_gates, "return_gates", "false, as they are given", "true");
    require_dtype(options.gates, options.gates.dtype() == wide, "gates", name(wide));
    require_shape(options.gates, {state_shape[0], rows.size(0), 4 * width}, "gates",
                  "those that return_gates gives");
  }
  LstmResult all = run_layers(as_dtype(rows, wide), states, layers, packed.sizes, options);
  for (Tensor* y : {&all.output, &all.h, &all.c}) *y = as_dtype(*y, x.dtype());
  if (is_sorted) {
    all.output = picked(all.output, inverse_of(packed.rows, count), 0);
    for (Tensor* state : {&all.h, &all.c})
      *state = picked(*state, inverse_of(packed.order, packed.batch), 1);
  }
  if (is_padded) all.output = all.output.view(with_item(steps.shape(), 2, all.output.size(1)));
  if (batch_first) all.output = transposed(all.output, 0, 1);
  return all;
}
EAVES_OP(lstm);

}  // namespace eaves
