#include "eaves/ops/reduction.h"
#include "ops/operator.h"
#include "skeleton/host.h"

namespace eaves {
namespace {

// 1 where the two differ, or with `same` where they do not. A sum stored as bool says if any did.
struct Differs {
  static constexpr bool kIntegers = true;
  static constexpr bool kDifferentiable = false;
  bool same = false;

  template <class V>
  EAVES_FN V operator()(V x, V y) const {
    return select(x == y, V(same ? 1 : 0), V(same ? 0 : 1));
  }
};

Tensor is_false(const Tensor& flags, DType dtype, Site site) {
  return map(Differs{true}, {flags, Tensor(0)}, {.dtype = dtype, .compute = DType::float32}, site);
}

Tensor quantify(bool every, const Tensor& x, const Dims& dim, bool keepdim,
                Site site = EAVES_CALLER) {
  require_array(x, "x", site);
  const Axes reduced = axes(dim, x.rank(), site);
  if (x.dtype() == DType::boolean && reduced_count(x, reduced) > 0) {
    return reduce(x, {every ? Fold::min : Fold::max, reduced, keepdim, x.dtype()}, site).values;
  }
  // No integer rounds to zero.
  const MapOptions options = {.dtype = DType::boolean,
                              .compute = promote(x.dtype(), DType::float32),
                              .sum_to = reduced_shape(x.shape(), reduced)};
  const Tensor found = map(Differs{every}, {detach(x), Tensor(0)}, options, site)
                           .view(reduced_shape(x.shape(), reduced, keepdim));
  const DType dtype = x.dtype() == DType::uint8 ? DType::uint8 : DType::boolean;
  return every ? is_false(found, dtype, site) : as_dtype(found, dtype);
}

Tensor differ(const Tensor& x, const Tensor& other, Site site) {
  const DType dtype = promote(x.dtype(), other.dtype());
  const bool is_short = size_of(dtype) <= 2;
  const auto rounded = [&](const Tensor& y) {
    return is_short && is_floating(dtype) ? as_dtype(y, dtype) : y;
  };
  const MapOptions options = {.dtype = DType::boolean,
                              .compute = is_short ? DType::float32 : compute_type(dtype),
                              .sum_to = Dims()};
  return map(Differs{}, {rounded(x), rounded(other)}, options, site);
}

// The sizes of a box that holds up to the first thousand elements in memory.
Dims first_elements(const Tensor& x) {
  Dims shape = x.shape();
  std::int64_t room = 1024;
  for (const std::int64_t i : memory_order(x)) {
    std::int64_t& size = shape[static_cast<int>(i)];
    size = std::min(size, room);
    room /= size;
  }
  return shape;
}

}  // namespace

Tensor all(const Tensor& x, const Dims& dim, bool keepdim) {
  return quantify(true, x, dim, keepdim);
}
EAVES_OP(all);

Tensor any(const Tensor& x, const Dims& dim, bool keepdim) {
  return quantify(false, x, dim, keepdim);
}
EAVES_OP(any);

Tensor tensor_equal(const Tensor& x, const Tensor& other) {
  require_array(x, "x");
  require_array(other, "other");
  const Tensor a = detach(x);
  const Tensor b = detach(other);
  const Input inputs[] = {a, b};
  Launch launch("tensor_equal", inputs);
  Tensor result = launch.exact_output(0, {}, {}, DType::boolean);
  if (!Launch::computes()) return result;
  bool differs = a.shape() != b.shape();
  // Tensors that differ mostly do so from the start. A device would have to be waited for.
  if (!differs && is_host(launch.device()) && a.numel() > 16384) {
    const Dims start = Dims::filled(a.rank(), 0);
    const Dims box = first_elements(a);
    differs =
        read_integer(differ(box_of(a, start, box), box_of(b, start, box), "tensor_equal")) != 0;
  }
  map(Differs{true}, {differs ? Tensor(1) : differ(a, b, "tensor_equal"), Tensor(0)},
      {.compute = DType::float32, .out = &result});
  return result;
}
EAVES_OP(tensor_equal);

}  // namespace eaves
