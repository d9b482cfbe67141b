// Looking up rows of a table, singly or in bags.
#include "eaves/ops/index.h"
#include "eaves/ops/math.h"
#include "ops/index/combine.h"
#include "ops/index/tile.h"
#include "skeleton/sequence.h"

namespace eaves {
namespace {

void require_table(const Tensor& weight, Site site = EAVES_CALLER) {
  require_array(weight, "weight", site);
  require(weight.rank() == 2, "weight", "two axes", weight.shape(), site);
}

Tensor without_row(const Tensor& gradient, std::int64_t row) {
  if (row >= 0) assign(gradient.narrow(0, row, 1), 0);
  return gradient;
}

// As a contiguous list of `dtype`.
Tensor listed(const Tensor& x, DType dtype) {
  if (!x.defined()) return x;
  const Aside aside;
  const Tensor list = as_dtype(reshape(x, x.numel()), dtype);
  return list.is_contiguous() ? list : arranged(list);
}

Bags bags_of(const Tensor& indices, const Tensor& offsets, const Tensor& weight,
             const EmbeddingBagOptions& options, Site site = EAVES_CALLER) {
  const Aside aside;
  const std::int64_t members = indices.numel();
  Bags bags = {{}, {}, padding_row(options.padding_idx, weight.size(0), site).value_or(-1)};
  if (offsets.defined()) {
    require_integers(offsets, "offsets", site);
    require(indices.rank() == 1, "indices", "one axis, as there are offsets", indices.shape(),
            site);
    const bool has_end = options.include_last_offset;
    require(offsets.rank() == 1 && (offsets.numel() > 0 || !has_end), "offsets",
            has_end ? "one axis, with the end on it" : "one axis", offsets.shape(), site);
    bags.bounds = listed(offsets, DType::int64);
    if (!has_end) {
      const Tensor end = filled(members, 1, DType::int64, offsets.device());
      bags.bounds = assemble({{bags.bounds, 0}, {end, offsets.numel()}}, offsets.numel() + 1, 0);
    }
    require(bags.size() > 0 || members == 0, "offsets", "at least one bag", offsets.shape(), site);
    check_bounds(bags.bounds, members, "offsets", site);
  } else {
    require(indices.rank() == 2, "indices", "two axes, as there are no offsets", indices.shape(),
            site);
    bags.bounds = counting(indices.size(0) + 1, DType::int64, indices.device(), indices.size(1));
  }
  check_index(indices, {weight.size(0)}, "indices", site);
  bags.rows = listed(indices, DType::int64);
  return bags;
}

// What becomes of the bags, and its derivatives for the table and the members' weights.
class Pooling {
 public:
  Pooling(Bags bags, Combine mode, Site site) : bags_(std::move(bags)), mode_(mode), site_(site) {}

  Tensor values(const Tensor& table, const Tensor& weights, bool wide = false) const {
    const DType compute = compute_type(table.dtype());
    return combine_bags(table, bags_, mode_, listed(weights, compute),
                        wide ? compute : table.dtype(), site_);
  }

  Tensor tangent(const Tensor& table, const Tensor& weights, const Tensors& tangents) const {
    if (mode_ == Combine::max) {
      return gather_along(tangents[0], bag_winners(table, bags_, site_), {0},
                          filled(0, {}, table.dtype(), table.device()), site_);
    }
    if (!weights.defined() || !tangents[1].defined()) return values(tangents[0], weights);
    if (!tangents[0].defined()) return values(table, tangents[1]);
    return as_dtype(plus(values(tangents[0], weights, true), values(table, tangents[1], true)),
                    table.dtype());
  }

  Tensors gradients(const Tensor& table, const Tensor& weights, const Tensor& grad,
                    unsigned wanted) const {
    if (mode_ == Combine::max) {
      return {scatter_sum(filled_like(0, table), bag_winners(table, bags_, site_), grad, {0}, true,
                          site_)};
    }
    const Tensor bag =
        run_owners(bags_.bounds.narrow(0, 1, bags_.size()), bags_.rows.numel(), site_);
    Tensors found(weights.defined() ? 2 : 1);
    if (has(wanted, 0)) {
      const DType wide = compute_type(table.dtype());
      const Tensor by = mode_ == Combine::mean ? shares(bag, wide) : listed(weights, wide);
      found[0] = without_row(scatter_picked(table.size(0), bags_.rows, grad, bag, by, site_),
                             bags_.skipped);
    }
    if (has(wanted, 1)) found[1] = dots(table, grad, bag).view(weights.shape());
    return found;
  }

 private:
  // Each member's share of its mean.
  Tensor shares(const Tensor& bag, DType dtype) const {
    const Tensor counts = scatter_sum(filled(0, bags_.size(), dtype, bag.device()), bag,
                                      ne(bags_.rows, bags_.skipped), {0});
    return gather_along(div(1, counts), bag, {0});
  }

  // Of each member's row with its bag's grad, as many at a time as the cache holds.
  Tensor dots(const Tensor& table, const Tensor& grad, const Tensor& bag) const {
    const std::int64_t members = bag.numel();
    Tensor all = Tensor::empty({members, 1}, table.dtype(), table.device());
    const Aside aside;
    const std::int64_t step = working_set(table.device()) / 4 / (table.size(1) + 1) + 1;
    for (std::int64_t first = 0; first < members; first += step) {
      const std::int64_t count = std::min(step, members - first);
      const auto part = [&](const Tensor& list) {
        return list.narrow(0, first, count).view({count, 1});
      };
      const Tensor sums =
          multiplied(gather_along(table, part(bags_.rows), {0}), gather_along(grad, part(bag), {0}),
                     {.sum_to = Dims{count, 1}});
      assign(part(all),
             bags_.skipped < 0 ? sums : where(eq(part(bags_.rows), bags_.skipped), 0, sums));
    }
    return all;
  }

  Bags bags_;
  Combine mode_;
  Site site_;
};

}  // namespace

namespace extended {
Tensor embedding(const Tensor& indices, const Tensor& weight,
                 std::optional<std::int64_t> padding_idx, const EmbeddingOptions& options) {
  require_integers(indices, "indices");
  require_table(weight);
  const Site site = "embedding";
  const Indexed how = {
      .axis = 0, .argument = "indices", .frozen = padding_row(padding_idx, weight.size(0))};
  const Tensor column = reshape(indices, {indices.numel(), 1});
  const Dims shape = inserted(indices.shape(), indices.rank(), weight.size(1));
  if (!options.scale_grad_by_freq || !is_variable(weight))
    return gather_along(weight, column, how).view(shape);
  const Input inputs[] = {column, weight};
  const Tensor rows =
      Launch(site, inputs)
          .trace_linear(
              [=](const Tensors& in) { return gather_along(in[1], in[0], how, {}, site); },
              [=](const Tensors& in, const Tensor& grad, unsigned /*wanted*/) {
                const Tensor means =
                    scatter_along(filled_like(0, in[1]), in[0], grad, how,
                                  {.combine = Combine::mean, .with_base = false}, site);
                return Tensors{{}, without_row(means, how.frozen.value_or(-1))};
              });
  return rows.view(shape);
}
EAVES_OP(embedding);
}  // namespace extended

Tensor embedding(const Tensor& indices, const Tensor& weight,
                 std::optional<std::int64_t> padding_idx) {
  return extended::embedding(indices, weight, padding_idx);
}

Tensor embedding_bag(const Tensor& indices, const Tensor& weight, const Tensor& offsets,
                     const EmbeddingBagOptions& options) {
  require_integers(indices, "indices");
  require_table(weight);
  require_floating(weight, "weight");
  const std::string& mode = options.mode;
  require(mode == "sum" || mode == "mean" || mode == "max", "mode", "sum, mean or max", mode);
  const Tensor& weights = options.per_sample_weights;
  if (weights.defined()) {
    require(mode == "sum", "mode", "sum, as there are per_sample_weights", mode);
    require_like(weights, weight, "per_sample_weights");
    require_shape(weights, indices.shape(), "per_sample_weights", "that of indices");
  }
  const Pooling pooling(bags_of(indices, offsets, weight, options), combine_named(mode, weight),
                        "embedding_bag");
  if (!is_variable(weight) && !is_variable(weights)) return pooling.values(weight, weights);
  const auto second = [](const Tensors& in) { return in.size() > 1 ? in[1] : Tensor(); };
  const auto forward = [=](const Tensors& in) {
    return Tensors{pooling.values(in[0], second(in))};
  };
  const auto jvp = [=](const Tensors& in, const Tensors& tangents, bool values) {
    return Jvp{values ? forward(in) : Tensors(1), {pooling.tangent(in[0], second(in), tangents)}};
  };
  const auto vjp = [=](const Tensors& in, const Tensors& grads, unsigned wanted) {
    return pooling.gradients(in[0], second(in), grads[0], wanted);
  };
  const Input inputs[] = {{weight, "weight"}, {weights, "per_sample_weights"}};
  return Launch("embedding_bag", {inputs, weights.defined() ? 2U : 1U})
      .trace(forward, {jvp, vjp})[0];
}
EAVES_OP(embedding_bag);

}  // namespace eaves
