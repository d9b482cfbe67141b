#include "skeleton/basic.h"

#include "core/layout.h"
#include "core/memory.h"
#include "core/promotion.h"
#include "skeleton/map.h"

namespace eaves {
namespace {

struct Identity {
  static constexpr bool kIntegers = true;
  EAVES_FN auto operator()(auto x) const { return x; }
};

struct Plus {
  EAVES_FN auto operator()(auto a, auto b) const { return a + b; }
};

// A compute type that holds `from` exactly, so that the store is the only rounding.
DType carrier(DType from, DType to) {
  if (from == DType::uint64 && is_floating(to)) return DType::float64;
  return compute_type(from);
}

}  // namespace

Tensor copy(const Tensor& x, DType dtype, Site site) {
  return map(Identity{}, {x}, {.dtype = dtype, .compute = carrier(x.dtype(), dtype)}, site);
}

Tensor as_dtype(const Tensor& x, DType dtype) { return x.dtype() == dtype ? x : copy(x, dtype); }

Tensor reshape(const Tensor& x, const Dims& shape) {
  if (x.shape() == shape) return x;
  if (view_strides(x, shape)) return x.view(shape);
  const MapOptions options = {.compute = compute_type(x.dtype()), .contiguous = true};
  return map(Identity{}, {x}, options).view(shape);
}

void assign(const Tensor& out, const Tensor& value) {
  map(Identity{}, {value}, {.compute = carrier(value.dtype(), out.dtype()), .out = &out});
}

Tensor empty_like(const Tensor& x, DType dtype, Device device) {
  const Tensor* const operands[] = {&x};
  return allocate(x.shape(), dense_strides(x.shape(), memory_order(x.shape(), operands)), dtype,
                  device);
}

Tensor zeros_like(const Tensor& x) {
  Tensor zeros = empty_like(x, x.dtype(), x.device());
  assign(zeros, 0);
  return zeros;
}

Tensor plus(const Tensor& a, const Tensor& b) { return map(Plus{}, {a, b}); }

}  // namespace eaves
