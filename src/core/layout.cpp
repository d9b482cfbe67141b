#include "core/layout.h"

#include <algorithm>
#include <cstdlib>

namespace eaves {
namespace {

// Positive if axis a lies outside axis b, negative if inside, zero if no operand tells.
int compare_axes(int a, int b, const Dims& shape, std::span<const Tensor* const> operands) {
  for (const Tensor* x : operands) {
    const int skipped = shape.size() - x->rank();
    const auto stride = [&](int i) {
      const bool present = i >= skipped && x->shape()[i - skipped] == shape[i];
      return present ? std::abs(x->strides()[i - skipped]) : 0;
    };
    if (stride(a) == 0 || stride(b) == 0) continue;
    if (stride(a) != stride(b)) return stride(a) > stride(b) ? 1 : -1;
    if (shape[a] > shape[b]) return 1;
  }
  return 0;
}

}  // namespace

Dims contiguous_order(int rank) {
  Dims order;
  for (int i = rank - 1; i >= 0; --i) order.push_back(i);
  return order;
}

bool broadcast(Dims& shape, const Dims& other) {
  if (other.empty() || shape == other) return true;
  Dims wide = Dims::filled(std::max(shape.size(), other.size()), 1);
  for (int back = 1; back <= wide.size(); ++back) {
    const std::int64_t a = back <= shape.size() ? shape[shape.size() - back] : 1;
    const std::int64_t b = back <= other.size() ? other[other.size() - back] : 1;
    if (a != b && a != 1 && b != 1) return false;
    wide[wide.size() - back] = a == 1 ? b : a;
  }
  shape = wide;
  return true;
}

void require_broadcasts(const Tensor& x, const Dims& shape, std::string_view argument, Site site) {
  require_defined(x, argument, site);
  if (Dims wide = shape; broadcast(wide, x.shape()) && wide == shape) return;
  fail(Error::Kind::value, site, argument, "a shape that broadcasts to " + text(shape),
       text(x.shape()));
}

Dims memory_order(const Dims& shape, std::span<const Tensor* const> operands) {
  Dims order = contiguous_order(shape.size());
  if (std::ranges::all_of(operands, &Tensor::is_contiguous)) return order;
  // An insertion sort, since the comparison is no strict order.
  for (int next = 1; next < order.size(); ++next) {
    int moving = next;
    for (int i = next - 1; i >= 0; --i) {
      const int verdict = compare_axes(static_cast<int>(order[i]), static_cast<int>(order[moving]),
                                       shape, operands);
      if (verdict < 0) break;
      if (verdict > 0) std::swap(order[i], order[moving]), moving = i;
    }
  }
  return order;
}

Dims memory_order(const Tensor& x) {
  const Tensor* const operands[] = {&x};
  return memory_order(x.shape(), operands);
}

Dims image_order(const Tensor& x) {
  if (x.rank() == 4 || x.rank() == 5) {
    const Dims order = x.rank() == 4 ? Dims{1, 3, 2, 0} : Dims{1, 4, 3, 2, 0};
    if (dense_strides(x.shape(), order) == x.strides() || memory_order(x) == order) return order;
  }
  return contiguous_order(x.rank());
}

Dims inserted(const Dims& dims, int i, std::int64_t item) {
  Dims longer(std::span(dims.begin(), i));
  longer.push_back(item);
  for (; i < dims.size(); ++i) longer.push_back(dims[i]);
  return longer;
}

Axes repeated_axes(const Dims& x, const Dims& shape) {
  Axes repeated = 0;
  for (int i = 0; i < shape.size(); ++i) {
    const int own = i - (shape.size() - x.size());
    if (shape[i] != 1 && (own < 0 || x[own] == 1)) repeated |= 1U << i;
  }
  return repeated;
}

Dims reduced_shape(const Dims& shape, Axes reduced, bool keepdim) {
  Dims result;
  for (int i = 0; i < shape.size(); ++i) {
    if (keepdim || !has(reduced, i)) result.push_back(has(reduced, i) ? 1 : shape[i]);
  }
  return result;
}

Dims dense_strides(const Dims& shape, const Dims& order) {
  Dims strides = shape;
  std::int64_t step = 1;
  for (const std::int64_t axis : order) {
    const int i = static_cast<int>(axis);
    strides[i] = step;
    require(!__builtin_mul_overflow(step, std::max<std::int64_t>(shape[i], 1), &step), "shape",
            "fewer than 2^59 elements", shape, "Tensor");
  }
  return strides;
}

Dims contiguous_strides(const Dims& shape) {
  return dense_strides(shape, contiguous_order(shape.size()));
}

bool lies_in(const Tensor& x, const Dims& order) {
  const Dims dense = dense_strides(x.shape(), order);
  for (int i = 0; i < x.rank(); ++i) {
    if (x.shape()[i] > 1 && x.strides()[i] != dense[i]) return false;
  }
  return true;
}

std::optional<Dims> view_strides(const Tensor& x, const Dims& shape) {
  if (x.is_contiguous()) return contiguous_strides(shape);
  // From the innermost axis on, new axes use up runs of x's axes that are evenly spaced.
  Dims strides = shape;
  int old = x.rank() - 1;
  std::int64_t left = 1;  // Elements of the current run not used yet,
  std::int64_t step = 1;  // and their spacing.
  for (int i = shape.size() - 1; i >= 0; --i) {
    while (left % shape[i] != 0) {
      if (old < 0) return std::nullopt;
      const std::int64_t size = x.shape()[old];
      if (left == 1) step = x.strides()[old];
      if (size != 1 && x.strides()[old] != step * left) return std::nullopt;
      left *= size;
      --old;
    }
    strides[i] = step;
    step *= shape[i];
    left /= shape[i];
  }
  return strides;
}

}  // namespace eaves
