#include "ops/index/combine.h"

#include "eaves/ops/math.h"
#include "ops/operator.h"
#include "skeleton/sequence.h"

namespace eaves {
namespace {

// One of `count` equal parts of x; nothing if there are none.
struct Part {
  static constexpr bool kDifferentiable = false;
  EAVES_FN auto operator()(auto x, auto count) const { return select(count == 0, 0, x / count); }
};

// The product of a factor's fellows, from that of all but the zeros, and the number of those.
struct Fellows {
  static constexpr bool kDifferentiable = false;
  EAVES_FN auto operator()(auto x, auto product, auto zeros) const {
    return select(x == 0, select(zeros == 1, product, 0), select(zeros == 0, product / x, 0));
  }
};

Tensor part(const Tensor& x, const Tensor& count, DType dtype) {
  return map(Part{}, {x, count}, {.dtype = dtype});
}

// The derivatives of one call, at its inputs: the base, the index and the source.
class Derivatives {
 public:
  Derivatives(const Tensors& in, const Indexed& how, const Combining& with, Site site)
      : base_(in[0]),
        source_(in[2]),
        index_(distinct_lines(in[1].expand(in[2].shape()), how.axis)),
        how_(how),
        with_(with),
        site_(site),
        dtype_(base_.dtype()),
        wide_(with.combine == Combine::prod ? DType::float64 : compute_type(dtype_)) {}

  Tensor tangent(const Tensor& of_base, const Tensor& of_source) const {
    if (with_.combine == Combine::last || adds(with_.combine))
      return scatter_along(of_base, index_, of_source, how_, with_, site_);
    if (with_.combine == Combine::prod) {
      const Slopes slopes = product_slopes();
      const Tensor own = mul(slopes.base, as_dtype(of_base, wide_));
      return as_dtype(sums(own, mul(slopes.source, as_dtype(of_source, wide_))), dtype_);
    }
    const Slopes ties = extremum_ties();
    const Tensor own = where(ties.base, as_dtype(of_base, wide_), 0);
    return part(sums(own, where(ties.source, of_source, 0)), tie_counts(ties), dtype_);
  }

  Tensors gradients(const Tensor& grad, bool of_base, bool of_source) const {
    const auto both = [&](auto base, auto source) {
      return Tensors{of_base ? base() : Tensor(), {}, of_source ? source() : Tensor()};
    };
    if (with_.combine == Combine::last)
      return both([&] { return cleared(grad); }, [&] { return taken_by_winners(grad); });
    if (adds(with_.combine)) {
      const Tensor share = with_.combine == Combine::sum ? grad : part(grad, members(), dtype_);
      return both([&] { return with_.with_base ? share : cleared(grad); },
                  [&] { return with_.weight == 1 ? at(share) : mul(at(share), with_.weight); });
    }
    if (with_.combine == Combine::prod) {
      const Slopes slopes = product_slopes();
      return both([&] { return as_dtype(mul(slopes.base, grad), dtype_); },
                  [&] { return as_dtype(mul(slopes.source, at(grad)), dtype_); });
    }
    const Slopes ties = extremum_ties();
    const Tensor share = part(grad, tie_counts(ties), dtype_);
    return both([&] { return where(ties.base, share, 0); },
                [&] { return where(ties.source, at(share), 0); });
  }

 private:
  struct Slopes {
    Tensor base;
    Tensor source;
  };

  static Tensor distinct_lines(const Tensor& index, int axis) {
    if (index.rank() == 0) return index;
    const Tensor lines = compact(index);
    return lines.expand(with_item(lines.shape(), axis, index.size(axis)));
  }

  Tensor constant(std::int64_t value, const Dims& shape, DType dtype) const {
    return filled(value, shape, dtype, base_.device());
  }

  // One for each position of each distinct line of indices.
  Dims positions() const { return with_item(index_.shape(), how_.axis, base_.size(how_.axis)); }

  Tensor at(const Tensor& x) const { return gather_along(x, index_, how_, {}, site_); }

  Tensor sums(const Tensor& base, const Tensor& source) const {
    return scatter_sum(base, index_, source, how_, false, site_);
  }

  // `x` with `value` wherever something arrives.
  Tensor cleared(const Tensor& x, std::int64_t value = 0) const {
    return scatter_along(x, index_, constant(value, source_.shape(), x.dtype()), how_,
                         {Combine::last}, site_);
  }

  // Of each mean.
  Tensor members() const {
    return sums(constant(with_.with_base ? 1 : 0, positions(), wide_),
                constant(1, index_.shape(), wide_));
  }

  // Each position hands its grad back to the last source that names it.
  Tensor taken_by_winners(const Tensor& grad) const {
    const std::int64_t count = source_.size(how_.axis);
    const DType dtype = count <= INT32_MAX ? DType::int32 : DType::int64;
    const Tensor order = counting(count, dtype, base_.device())
                             .view(with_item(Dims::filled(index_.rank(), 1), how_.axis, count));
    const Tensor winners =
        scatter_along(constant(-1, positions(), dtype), index_, order.expand(index_.shape()), how_,
                      {Combine::last}, site_);
    return scatter_along(filled_like(0, source_), winners, grad, {how_.axis},
                         {.combine = Combine::last, .skips = true}, site_);
  }

  // Which values equal their extremum.
  Slopes extremum_ties() const {
    const Tensor result = scatter_along(base_, index_, source_, how_, with_, site_);
    const Tensor own = eq(base_, result);
    return {with_.with_base ? own : cleared(constant(1, base_.shape(), DType::boolean)),
            eq(source_, at(result))};
  }

  Tensor tie_counts(const Slopes& ties) const {
    return sums(as_dtype(ties.base, wide_), ties.source);
  }

  Slopes product_slopes() const {
    const Tensor base =
        with_.with_base ? as_dtype(base_, wide_) : cleared(as_dtype(base_, wide_), 1);
    const auto nonzero = [](const Tensor& x) { return where(eq(x, 0), 1, x); };
    const Tensor product =
        scatter_along(nonzero(base), index_, nonzero(source_), how_, {Combine::prod}, site_);
    const Tensor zeros = sums(as_dtype(eq(base, 0), DType::float32), eq(source_, 0));
    const Tensor alone = cleared(constant(1, base_.shape(), DType::boolean));
    const Tensor own = with_.with_base ? map(Fellows{}, {base, product, zeros})
                                       : constant(0, base_.shape(), wide_);
    return {where(alone, 1, own), map(Fellows{}, {source_, at(product), at(zeros)})};
  }

  Tensor base_;
  Tensor source_;
  Tensor index_;
  Indexed how_;
  Combining with_;
  Site site_;
  DType dtype_;
  DType wide_;
};

}  // namespace

Combine combine_named(const std::string& reduce, const Tensor& x, Site site) {
  require_array(x, "x", site);
  if (reduce == "sum") return Combine::sum;
  if (reduce == "prod") return Combine::prod;
  const bool is_max = reduce == "amax" || reduce == "max";
  require(is_max || reduce == "amin" || reduce == "min" || reduce == "mean", "reduce",
          "sum, prod, mean, amax or max, or amin or min", reduce, site);
  require_dtype(x, x.dtype() != DType::uint64, "x", "a dtype that int64 holds", site);
  if (reduce == "mean") return Combine::mean;
  return is_max ? Combine::max : Combine::min;
}

Tensor combined(const Tensor& base, const Tensor& index, const Tensor& source, const Indexed& how,
                const Combining& with, Site site) {
  if (!is_variable(base) && !is_variable(source))
    return scatter_along(base, index, source, how, with, site);
  const auto forward = [=](const Tensors& in) {
    return Tensors{scatter_along(in[0], in[1], in[2], how, with, site)};
  };
  const auto jvp = [=](const Tensors& in, const Tensors& tangents, bool values) {
    const auto of = [&](int i) {
      return tangents[i].defined() ? tangents[i] : filled_like(0, in[i]);
    };
    return Jvp{values ? forward(in) : Tensors(1),
               {Derivatives(in, how, with, site).tangent(of(0), of(2))}};
  };
  const auto vjp = [=](const Tensors& in, const Tensors& grads, unsigned wanted) {
    return Derivatives(in, how, with, site).gradients(grads[0], has(wanted, 0), has(wanted, 2));
  };
  const Input inputs[] = {{base, "x"}, {index, how.argument}, {source, "source"}};
  return Launch(site, inputs).trace(forward, {jvp, vjp})[0];
}

}  // namespace eaves
