#include "skeleton/basic.h"

#include <algorithm>
#include <cmath>

#include "core/layout.h"
#include "core/memory.h"
#include "core/promotion.h"
#include "math/convert.h"
#include "skeleton/copy.h"
#include "skeleton/map.h"
#include "skeleton/planning.h"
#include "skeleton/storage.h"
#include "skeleton/tape.h"

namespace eaves {
namespace {

struct Identity {
  static constexpr bool kIntegers = true;
  EAVES_FN auto operator()(auto x) const { return x; }
};

struct Plus {
  EAVES_FN auto operator()(auto a, auto b) const { return a + b; }
};

struct Product {
  static constexpr bool kIntegers = true;
  EAVES_FN auto operator()(auto a, auto b) const { return a * b; }
};

// A compute type that holds `from` exactly, so that the store is the only rounding.
DType carrier(DType from, DType to) {
  if (from == DType::uint64 && kind_of(to) == 2) return DType::float64;
  return compute_type(from);
}

// Whether the last launch has written it into an output of into(), in the dtype that that has.
bool is_delivered(const Tensor& x) {
  const Transform* now = thread_state().transform;
  return now != nullptr && now->launches == now->expected_launches &&
         std::ranges::any_of(now->outs, [&](const Tensor& out) {
           return out.data() == x.data() && out.dtype() == x.dtype();
         });
}

}  // namespace

std::int64_t count_of(const Dims& shape) {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  return count;
}

Tensor converted(const Tensor& x, DType dtype, Site site) {
  return map(Identity{}, {x}, {.dtype = dtype, .compute = carrier(x.dtype(), dtype)}, site);
}

Tensor as_dtype(const Tensor& x, DType dtype) {
  return x.dtype() == dtype || is_delivered(x) ? x : converted(x, dtype);
}

Tensor reshape(const Tensor& x, const Dims& shape) {
  if (x.shape() == shape) return x;
  if (view_strides(x, shape)) return x.view(shape);
  return arranged(x).view(shape);
}

Tensor flat_rows(const Tensor& x) { return reshape(x, {count_of(batch_shape(x, 1)), x.size(-1)}); }

void assign(const Tensor& out, const Tensor& value) {
  if (is_complex(out.dtype()) || is_complex(value.dtype())) return assign_complex(out, value);
  // Numbers are int64 or float64, which have no vectors. Most lose nothing in float32.
  const bool is_exact = value.is_number() && is_floating(out.dtype()) &&
                        std::abs(number(value)) < 0x1p24 &&
                        static_cast<float>(number(value)) == number(value);
  const DType compute = is_exact ? compute_type(out.dtype()) : carrier(value.dtype(), out.dtype());
  map(Identity{}, {Input::stored(value)}, {.compute = compute, .out = &out});
}

Tensor empty_like(const Tensor& x, DType dtype, Device device) {
  return allocate(x.shape(), dense_strides(x.shape(), memory_order(x)), dtype, device);
}

Tensor zeros_like(const Tensor& x) {
  Tensor zeros = empty_like(x, x.dtype(), x.device());
  assign(zeros, 0);
  return zeros;
}

Tensor filled(const Tensor& value, const Dims& shape, DType dtype, Device device) {
  const Tensor one = Tensor::empty({}, dtype, device);
  assign(one, value);
  return one.expand(shape);
}

Tensor filled_like(const Tensor& value, const Tensor& x) {
  return filled(value, x.shape(), x.dtype(), x.device());
}

Tensor fill_value(const Tensor& value, const Tensor& x, std::string_view argument, Site site) {
  if (!value.is_number())
    fail(Error::Kind::type, site, argument, "a number", value.defined() ? "a tensor" : "none");
  require_fits(value, x.dtype(), argument, site);
  return filled(value, {}, x.dtype(), x.device());
}

Tensor compact(const Tensor& x) {
  Tensor small = x;
  for (int i = 0; i < x.rank(); ++i) {
    if (x.strides()[i] == 0 && x.shape()[i] > 1) small = small.narrow(i, 0, 1);
  }
  return small;
}

Tensor unsqueezed(const Tensor& x, int axis) { return x.view(inserted(x.shape(), axis, 1)); }

Tensor transposed(const Tensor& x, int a, int b) {
  Dims order;
  for (int i = 0; i < x.rank(); ++i) order.push_back(i);
  std::swap(order[axis(a, x.rank())], order[axis(b, x.rank())]);
  return x.permute(order);
}

std::int64_t read_integer(const Tensor& x, Site site) {
  return math::visit_storage(x.dtype(), [&]<class T>(T value) {
    if (x.device().kind == Device::cpu) {
      std::memcpy(&value, x.data(), sizeof value);
    } else {
      copy_into(Tensor(&value, x.dtype(), x.shape()), x, site);
    }
    return math::convert<std::int64_t>(value);
  });
}

Tensor plus(const Tensor& a, const Tensor& b) {
  if (!is_complex(a.dtype())) return map(Plus{}, {a, b});
  Tensor sum = empty_like(a, a.dtype(), a.device());
  const Tensor pairs = as_pairs(sum);
  map(Plus{}, {as_pairs(a), as_pairs(b)}, {.out = &pairs});
  return sum;
}

Tensor multiplied(const Tensor& a, const Tensor& b, const MapOptions& options, Site site) {
  return map(Product{}, {a, b}, options, site);
}

}  // namespace eaves
