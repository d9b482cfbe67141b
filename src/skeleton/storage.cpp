#include "skeleton/storage.h"

#include "core/layout.h"
#include "core/promotion.h"
#include "core/variable.h"
#include "skeleton/basic.h"
#include "skeleton/tape.h"

namespace eaves {
namespace {

Tensor part(const Tensor& z, int index) {
  if (is_variable(z)) fail_derivative("view", "the parts of a complex tensor are constants");
  const DType real = compute_type(z.dtype());
  Dims strides = z.strides();
  for (int i = 0; i < z.rank(); ++i) strides[i] *= 2;
  char* data = static_cast<char*>(z.data());
  if (data != nullptr && index > 0) data += size_of(real);
  return {data, real, z.shape(), strides, z.device(), z.owner()};
}

}  // namespace

Tensor real_part(const Tensor& z) { return part(z, 0); }

Tensor imaginary_part(const Tensor& z) { return part(z, 1); }

Tensor as_pairs(const Tensor& z) {
  const Tensor real = real_part(z);
  return {real.data(),
          real.dtype(),
          inserted(z.shape(), z.rank(), 2),
          inserted(real.strides(), z.rank(), 1),
          z.device(),
          z.owner()};
}

void assign_complex(const Tensor& out, const Tensor& value) {
  if (!is_complex(out.dtype())) fail_storage(value.dtype(), "value");
  const bool is_real = !is_complex(value.dtype());
  // Without axes, a value on the host may go to any device.
  if (!is_real && value.rank() > 0 && out.rank() < kMaxRank) {
    return assign(as_pairs(out), as_pairs(value));
  }
  assign(real_part(out), is_real ? value : real_part(value));
  assign(imaginary_part(out), is_real ? 0 : imaginary_part(value));
}

Tensor cast_storage(const Tensor& x, DType dtype, Site site) {
  if (is_complex(x.dtype()) && !is_complex(dtype)) {
    fail(Error::Kind::type, site, "dtype", "one that can hold " + text(x.dtype()), name(dtype));
  }
  const Input inputs[] = {Input::stored(x)};
  Launch launch(site, inputs);
  if (launch.traced()) {
    return launch.trace_linear(
        [=](const Tensors& in) { return cast_storage(in[0], dtype, site); },
        [=](const Tensors& in, const Tensor& grad, unsigned) {
          const bool is_wider = is_complex(dtype) && !is_complex(in[0].dtype());
          return Tensors{cast_storage(is_wider ? real_part(grad) : grad, in[0].dtype(), site)};
        });
  }
  Tensor result = launch.exact_output(0, x.shape(), memory_order(x), dtype);
  assign(result, x);
  return result;
}

}  // namespace eaves
