#include "aclnn/function.h"

#include <utility>

#include "core/overlap.h"

namespace eaves::acl {
namespace {

Dims squeezed(const Dims& shape) {
  Dims sizes;
  for (const int64_t size : shape) {
    if (size != 1) sizes.push_back(size);
  }
  return sizes;
}

Tensor fitted(const Tensor& result, Out y) {
  if (kind_of(y.dtype()) < kind_of(result.dtype())) {
    fail(Error::Kind::type, kCaller, y.name, "a dtype that can hold " + text(result.dtype()),
         name(y.dtype()));
  }
  if (result.shape() == y.shape()) return result;
  if (squeezed(result.shape()) != squeezed(y.shape())) {
    require_shape(y, result.shape(), y.name, "the result's", kCaller);
  }
  return result.view(y.shape());
}

// Gives the caller's output for the first result that fits it.
class Lender : public Allocator {
 public:
  explicit Lender(Tensor memory) : memory_(std::move(memory)) {}

  Tensor allocate(const Dims& shape, const Dims& strides, DType dtype, Device where) override {
    if (memory_.defined() && same_view(memory_, {memory_.data(), dtype, shape, strides, where})) {
      return {std::exchange(memory_, {}).data(), dtype, shape, strides, where};
    }
    const ContextScope heap({});
    const Tensor block = Tensor::empty(shape, dtype, where);
    return {block.data(), dtype, shape, strides, where, block.owner()};
  }

 private:
  Tensor memory_;
};

}  // namespace

void put(Out y, const std::function<Tensor()>& f) {
  if (!y.defined()) return;
  if (checks()) return void(fitted(f(), y));
  into(y, [&] { return fitted(f(), y); });
}

void put(std::initializer_list<const Argument*> outs, const std::function<Tensors()>& f) {
  Tensors targets;
  for (const Argument* y : outs) {
    if (y->defined()) targets.push_back(*y);
  }
  const auto wanted = [&] {
    const Tensors all = f();
    Tensors results;
    for (int i = 0; const Argument* y : outs) {
      if (y->defined()) results.push_back(fitted(all[i], *y));
      ++i;
    }
    return results;
  };
  checks() ? void(wanted()) : into(targets, wanted);
}

void put_gradient(Out dx, const Tensor& dy, const Tensor& x,
                  const std::function<Tensor(const Tensor&)>& f) {
  require_floating(dy, "dy", kCaller);
  require_floating(x, "x", kCaller);
  Dims shape = x.shape();
  expect(broadcast(shape, dy.shape()), "dy", "a shape that broadcasts with x's", dy.shape());
  const Tensor at = as_wide_as(as_wide_as(x, dy), dx).expand(shape);
  Tensor gradient;
  {
    // vjp() has no `out`, but takes its result from the allocator.
    Lender lender(overlaps(dx, x) || overlaps(dx, dy) ? Tensor() : Tensor(dx));
    const ContextScope scope({.allocator = &lender, .shape_only = checks()});
    const auto function = [&](const Tensors& in) { return Tensors{f(in[0])}; };
    gradient = vjp(function, {at}, {dy.expand(shape)})[0];
  }
  put(dx, [&] { return gradient; });
}

DType index_dtype(Out places) {
  require_dtype(places, places.dtype() == DType::int32 || places.dtype() == DType::int64,
                places.name, "int32 or int64", kCaller);
  return places.dtype();
}

Tensor wide(const Tensor& x) { return x.dtype() >= DType::float32 ? x : cast(x, DType::float32); }

Tensor as_wide_as(const Tensor& x, const Tensor& y) {
  if (!is_floating(x.dtype()) || promote(x.dtype(), y.dtype()) == x.dtype()) return x;
  return cast(x, promote(x.dtype(), y.dtype()));
}

Tensor reshaped(const Tensor& x, const Dims& shape) {
  return (view_strides(x, shape) ? x : contiguous(x)).view(shape);
}

Tensor sliced(const Tensor& x, int along, int64_t first, int64_t count, int64_t step) {
  if (count == 0) return x.narrow(along, 0, 0);
  const Dims strides = with_item(x.strides(), along, count > 1 ? x.strides()[along] * step : 0);
  return {x.narrow(along, first, 1).data(),
          x.dtype(),
          with_item(x.shape(), along, count),
          strides,
          x.device(),
          x.owner()};
}

Tensor iota(int64_t count, Device where) {
  const Tensor one = fill(Tensor(nullptr, DType::int64, Dims(), where), 1);
  return sub(cumsum(one.expand(count), 0), 1);
}

void expect_rank(In x, int least, int most) {
  if (x.rank() >= least && x.rank() <= most) return;
  fail(Error::Kind::value, kCaller, x.name,
       "rank " + text(least) + (most > least ? " to " + text(most) : ""), text(x.shape()));
}

}  // namespace eaves::acl
