#include "eaves/tensor.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/check.h"
#include "core/layout.h"
#include "core/memory.h"
#include "core/promotion.h"
#include "core/variable.h"

namespace eaves {
namespace {

// Below this, byte offsets and sums of two of them fit in 64 bits.
constexpr double kMaxElements = 0x1p59;

template <class T>
[[noreturn, gnu::noinline]] void fail_layout(const char* argument, const char* expected,
                                             const T& got) {
  fail(Error::Kind::value, "Tensor", argument, expected, text(got));
}

void require_memory(const Tensor& x, Site site = EAVES_CALLER) {
  if (x.defined() && !x.is_number()) return;
  fail(Error::Kind::type, site, "this", "a tensor in memory", x.defined() ? "a number" : "none");
}

Tensor view_of(const Tensor& base, const View& view, const Dims& shape, const Dims& strides,
               std::int64_t offset = 0) {
  char* data = static_cast<char*>(base.data());
  if (data != nullptr) data += offset * size_of(base.dtype());
  Tensor result(data, base.dtype(), shape, strides, base.device(), base.owner());
  return is_variable(base) ? follow_view(base, view, result) : result;
}

}  // namespace

Tensor::Tensor(const void* data, DType dtype, const Dims& shape, const Dims& strides, Device device,
               std::shared_ptr<void> owner)
    : data_(const_cast<void*>(data)),
      owner_(std::move(owner)),
      device_(device),
      dtype_(dtype),
      state_(State::memory),
      shape_(shape),
      strides_(strides) {
  if (static_cast<int>(dtype) >= kDTypeCount)
    fail_layout("dtype", "a DType", static_cast<int>(dtype));
  if (strides.size() != shape.size()) fail_layout("strides", "one for each axis", strides);
  // In double, so that they cannot overflow. Sizes of zero do not count.
  double volume = 1;
  double reach = 0;
  for (int i = 0; i < shape.size(); ++i) {
    if (shape[i] < 0) fail_layout("shape", "sizes of zero or more", shape);
    const auto size = static_cast<double>(std::max<std::int64_t>(shape[i], 1));
    volume *= size;
    reach += std::abs(static_cast<double>(strides[i])) * (size - 1);
  }
  if (volume >= kMaxElements) fail_layout("shape", "fewer than 2^59 elements", shape);
  if (reach >= kMaxElements) fail_layout("strides", "offsets under 2^59", strides);
}

Tensor::Tensor(const void* data, DType dtype, const Dims& shape, Device device)
    : Tensor(data, dtype, shape, contiguous_strides(shape), device) {}

Tensor Tensor::empty(const Dims& shape, DType dtype, Device device) {
  return allocate(shape, contiguous_strides(shape), dtype, device);
}

bool Tensor::is_contiguous() const {
  std::int64_t step = 1;
  for (int i = rank() - 1; i >= 0; --i) {
    if (shape_[i] != 1 && strides_[i] != step) return numel() == 0;
    step *= shape_[i];
  }
  return true;
}

std::int64_t Tensor::size(std::int64_t dim) const {
  const int i = axis(dim, rank());
  return rank() == 0 ? 1 : shape_[i];
}

void* Tensor::data_as(DType dtype) const {
  if (dtype != dtype_) fail(Error::Kind::type, "data", "T", name(dtype_), name(dtype));
  return data();
}

Tensor Tensor::view(const Dims& shape) const {
  require_memory(*this);
  const Tensor wanted(nullptr, dtype_, shape);
  if (wanted.numel() != numel()) {
    fail(Error::Kind::value, "view", "shape", text(numel()) + " elements", text(shape));
  }
  const std::optional<Dims> strides = view_strides(*this, shape);
  require(strides.has_value(), "shape", "one that these strides can show without a copy", shape);
  return view_of(*this, {View::view, shape}, shape, *strides);
}

Tensor Tensor::permute(const Dims& dims) const {
  require_memory(*this);
  require(dims.size() == rank(), "dims", "each axis once", dims);
  axes(dims, rank(), "permute", "dims");
  Dims order;
  Dims shape;
  Dims strides;
  for (const std::int64_t dim : dims) {
    const int i = axis(dim, rank());
    order.push_back(i);
    shape.push_back(shape_[i]);
    strides.push_back(strides_[i]);
  }
  return view_of(*this, {View::permute, order}, shape, strides);
}

Tensor Tensor::expand(const Dims& shape) const {
  require_memory(*this);
  Dims wide = shape;
  if (!broadcast(wide, shape_) || wide != shape) {
    fail(Error::Kind::value, "expand", "shape", "one that " + text(shape_) + " broadcasts to",
         text(shape));
  }
  Dims strides;
  for (int i = 0; i < shape.size(); ++i)
    strides.push_back(broadcast_stride(*this, i, shape.size()));
  return view_of(*this, {View::expand, shape}, shape, strides);
}

Tensor Tensor::narrow(std::int64_t dim, std::int64_t start, std::int64_t length) const {
  require_memory(*this);
  require(rank() > 0, "this", "a tensor with an axis", shape_);
  const int i = axis(dim, rank());
  if (start < 0 || length < 0 || length > shape_[i] - start) {
    fail(Error::Kind::index, "narrow", "start and length", "a range within " + text(shape_[i]),
         text(start) + " and " + text(length));
  }
  Dims shape = shape_;
  shape[i] = length;
  const std::int64_t offset = length == 0 ? 0 : start * strides_[i];
  return view_of(*this, {View::narrow, {i, start, length}}, shape, strides_, offset);
}

}  // namespace eaves
