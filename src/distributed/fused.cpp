#include "distributed/fused.h"

#include "eaves/ops/math.h"
#include "skeleton/gemm.h"
#include "skeleton/reduce.h"

namespace eaves {
namespace {

using std::int64_t;

enum Slot { kA, kB, kBias, kAddend };

int64_t width_after(const Routes& routes, int64_t width) {
  for (const Route& route : routes) width = route.width_after(width);
  return width;
}

// Room for `x` at the end of the routes.
Tensor arrival_of(const Tensor& x, const Routes& routes) {
  return Tensor::empty({routes.back().to.rows, width_after(routes, x.size(1))}, x.dtype(),
                       x.device());
}

void exchange_and_multiply(const Fusion& how, const Factors& x, const Tensors& out,
                           const std::function<void()>& meanwhile, Site site) {
  Factors there = x;
  there.a = how.returns_exchanged ? out[1] : arrival_of(x.a, how.routes);
  Journey journey = {how.routes, {x.a}, {there.a}, how.terms, how.chunks};
  if (x.a_scale.defined()) {
    there.a_scale = arrival_of(x.a_scale, how.routes);
    journey.from.push_back(x.a_scale);
    journey.to.push_back(there.a_scale);
  }
  journey.use = [&](Span rows) { how.product.compute(out[0], there, rows, site); };
  journey.meanwhile = meanwhile;
  travel(journey, site);
}

void multiply_and_exchange(const Fusion& how, Factors x, const Tensor& y,
                           const std::function<void()>& meanwhile, Site site) {
  const Route& first = how.routes[0];
  if (how.adds_once && first.party.rank() != 0) x.bias = x.addend = {};
  const bool is_summed = (first.to.is_shared || x.addend.defined()) && is_floating(how.dtype);
  // Without a sum, only the result's own dtype travels.
  const DType dtype = is_summed ? compute_type(how.dtype) : how.dtype;
  const Tensor product = how.is_replicated && dtype == y.dtype()
                             ? y
                             : Tensor::empty({x.a.size(0), x.b.size(-1)}, dtype, y.device());
  Journey journey = {how.routes, {product}, {y}, how.terms, how.chunks, {}, how.is_replicated};
  if (how.is_replicated && first.from.parts > 1) {
    journey.uncut = all_reducing(first.party, x.a.size(0), 1);
    journey.uncut[0].transfer = first.transfer;
  }
  journey.make = [&](Span rows) { how.product.compute(product, x, rows, site); };
  journey.meanwhile = meanwhile;
  travel(journey, site);
}

Tensors forward(const Fusion& how, Launch& launch, const Factors& x,
                const std::function<void()>& meanwhile, Site site) {
  const int64_t rows = how.routes.back().to.rows;
  const int64_t width = how.exchanges_first ? x.b.size(-1) : width_after(how.routes, x.b.size(-1));
  Tensors out = {launch.exact_output(0, {rows, width}, {1, 0}, how.dtype)};
  if (how.returns_exchanged) {
    out.push_back(
        launch.exact_output(1, {rows, width_after(how.routes, x.a.size(1))}, {1, 0}, x.a.dtype()));
  }
  if (!Launch::computes()) return out;
  const Aside aside;
  how.exchanges_first ? exchange_and_multiply(how, x, out, meanwhile, site)
                      : multiply_and_exchange(how, x, out[0], meanwhile, site);
  return out;
}

Jvp push(const Fusion& how, const Factors& x, const Factors& moves, bool values, Site site) {
  const bool moves_b = moves.b.defined();
  const bool moves_a = moves.a.defined() || !moves_b;
  Fusion wide = how;
  if (moves_a && moves_b) wide.dtype = compute_type(how.dtype);
  const Factors first = {moves_a ? value_or(moves.a, filled_like(0, x.a)) : x.a,
                         moves_a ? x.b : moves.b, moves.bias, moves.addend};
  Jvp both = {values ? fuse(how, x, site) : Tensors(1 + how.returns_exchanged),
              fuse(wide, first, site)};
  if (moves_a && moves_b) {
    wide.returns_exchanged = false;
    const Tensor sum = plus(both.tangents[0], fuse(wide, {x.a, moves.b}, site)[0]);
    both.tangents[0] = as_dtype(sum, how.dtype);
  }
  if (how.returns_exchanged && !moves_a) assign(both.tangents[1], 0);
  return both;
}

// The gradients that are sums over the product's rows, which may come a few at a time.
class RowSums {
 public:
  RowSums(const Product& product, const Factors& x, unsigned wanted, Site site)
      : product_(product), x_(x), site_(site) {
    const auto zeros = [](const Tensor& like) {
      Tensor sum = empty_like(like, compute_type(like.dtype()), like.device());
      assign(sum, 0);
      return sum;
    };
    if (has(wanted, kB)) b_ = zeros(x.b);
    if (has(wanted, kBias)) bias_ = zeros(x.bias);
  }

  void add_rows(const Tensor& a, const Tensor& grad, Span rows) const {
    product_.for_groups(rows, [&](int64_t group, Span run) {
      if (b_.defined()) {
        const Tensor sum = of_group(b_, group);
        if (memory_order(sum)[0] == 1) {
          gemm_into(sum, transposed(run.of(a)), run.of(grad), sum, site_);
        } else {
          gemm_into(transposed(sum), transposed(run.of(grad)), run.of(a), transposed(sum), site_);
        }
      }
      if (bias_.defined()) {
        const Tensor sum = of_group(bias_, group);
        const Tensor more = sum_to(run.of(grad), sum.shape(), sum.dtype());
        into(sum, [&] { return add(sum, more); });
      }
    });
  }

  void store(Tensors& gradients) const {
    if (b_.defined()) gradients[kB] = as_dtype(b_, x_.b.dtype());
    if (bias_.defined()) gradients[kBias] = as_dtype(bias_, x_.bias.dtype());
  }

 private:
  const Product& product_;
  const Factors& x_;
  Site site_;
  Tensor b_;
  Tensor bias_;
};

Tensors pull_after_exchange(const Fusion& how, const Factors& x, const Tensors& grads,
                            unsigned wanted, Site site) {
  const int64_t rows = how.routes.back().to.rows;
  const Tensor grad =
      grads[0].defined() ? grads[0] : filled(0, {rows, x.b.size(-1)}, how.dtype, x.a.device());
  Tensors gradients(4);
  if (has(wanted, kA)) {
    const Fusion back = {reversed(how.routes), false,      {.ends = how.product.ends},
                         x.a.dtype(),          how.chunks, "backward to a, " + how.terms};
    const Tensor addend = how.returns_exchanged ? grads[1] : Tensor();
    gradients[kA] = fuse(back, {grad, transposed(x.b), {}, addend}, site)[0];
  }
  const RowSums sums(how.product, x, wanted, site);
  if (const Aside aside; has(wanted, kB)) {
    // The forward kept only this rank's rows.
    const Tensor a = arrival_of(x.a, how.routes);
    Journey journey = {how.routes, {x.a}, {a}, "backward to b, " + how.terms, how.chunks};
    journey.use = [&](Span run) { sums.add_rows(a, grad, run); };
    travel(journey, site);
  } else {
    sums.add_rows({}, grad, {0, rows});
  }
  sums.store(gradients);
  return gradients;
}

Tensors pull_before_exchange(const Fusion& how, const Factors& x, const Tensor& grad,
                             unsigned wanted, Site site) {
  Tensors gradients(4);
  if (has(wanted, kA)) gradients[kA] = Tensor::empty(x.a.shape(), x.a.dtype(), x.a.device());
  if (has(wanted, kAddend)) gradients[kAddend] = as_dtype(grad, x.addend.dtype());
  const RowSums sums(how.product, x, wanted, site);
  if (const Aside aside; Launch::computes()) {
    const Routes back = reversed(how.routes);
    const Tensor there = how.is_replicated ? grad : arrival_of(grad, back);
    const Product product = {.ends = how.product.ends};
    Journey journey = {back, {grad}, {there}, "backward, " + how.terms, how.chunks};
    journey.use = [&](Span rows) {
      if (has(wanted, kA)) product.compute(gradients[kA], {there, transposed(x.b)}, rows, site);
      sums.add_rows(x.a, there, rows);
    };
    how.is_replicated ? journey.use({0, x.a.size(0)}) : travel(journey, site);
  }
  sums.store(gradients);
  return gradients;
}

}  // namespace

Factors Fusion::at_product(const Factors& x) const {
  Factors there = x;
  for (Tensor* t : {&there.a, &there.a_scale}) {
    if (!t->defined()) continue;
    const int64_t width = exchanges_first ? width_after(routes, t->size(1)) : t->size(1);
    *t = {nullptr, t->dtype(), {0, width}, t->device()};
  }
  return there;
}

Tensors fuse(const Fusion& how, const Factors& x, Site site, const Meanwhile& meanwhile) {
  const auto run = [&](Launch& launch, const Tensors& in) {
    return forward(how, launch, Factors::of(in), meanwhile.work, site);
  };
  const auto jvp = [=](const Tensors& in, const Tensors& tangents, bool values) {
    return push(how, Factors::of(in), Factors::of(tangents), values, site);
  };
  const auto vjp = [=](const Tensors& in, const Tensors& grads, unsigned wanted) {
    return how.exchanges_first ? pull_after_exchange(how, Factors::of(in), grads, wanted, site)
                               : pull_before_exchange(how, Factors::of(in), grads[0], wanted, site);
  };
  Arguments all = x.named();
  all.insert(all.end(), meanwhile.reads.begin(), meanwhile.reads.end());
  return launch_named(site, all, run, {Rules{jvp, vjp}, how.product.is_plain(x) ? 15U : 0U});
}

}  // namespace eaves
