#include "skeleton/unfold.h"

#include <algorithm>

#include "core/layout.h"
#include "eaves/transform.h"
#include "skeleton/basic.h"
#include "skeleton/copy.h"
#include "skeleton/gemm.h"
#include "skeleton/reduce.h"

namespace eaves {
namespace {

using enum ConvolutionKernel::Role;

class Unfolder {
 public:
  Unfolder(const Trio& trio, const Geometry& geometry, DType wide)
      : x_(trio[image]),
        w_(trio[weight]),
        y_(trio[result]),
        geometry_(geometry),
        wide_(wide),
        axes_(x_.rank() - 2),
        corner_({0, 0}),
        padded_shape_(x_.shape()) {
    for (int i = 0; i < axes_; ++i) {
      corner_.push_back(geometry.padding[i]);
      padded_shape_[i + 2] += 2 * geometry.padding[i];
    }
  }

  Tensor forward() const {
    Tensor y = Tensor::empty(y_.shape(), wide_, y_.device());
    const Tensor all = windows(padded());
    const Tensor filters = as_matrices(w_, 1);
    for_each_block([&](auto cut) {
      const Tensor part = cut(channels_first(y));
      copy_into(part, gemm(filters, columns(cut(all)), wide_).view(part.shape()));
    });
    return y;
  }

  Tensor weight_gradient() const {
    const Tensor all = windows(padded());
    Tensor sum;
    for_each_block([&](auto cut) {
      const Tensor grad = as_matrices(cut(channels_first(y_)), 1);
      sum = gemm(grad, transposed(columns(cut(all))), wide_, sum);
    });
    return sum.view(w_.shape());
  }

  Tensor image_gradient() const {
    const Tensor sums = Tensor::empty(padded_shape_, wide_, x_.device());
    assign(sums, 0);
    const Tensor filters = transposed(as_matrices(w_, 1));
    for_each_block([&](auto cut) {
      const Tensor part = cut(windows(sums));
      const Tensor grad = as_matrices(cut(channels_first(y_)), 1);
      add_windows(part, gemm(filters, grad, wide_).view(part.shape()), 0);
    });
    return box_of(sums, corner_, x_.shape());
  }

 private:
  static Tensor channels_first(const Tensor& y) { return transposed(y, 0, 1); }

  Tensor padded() const {
    if (padded_shape_ == x_.shape()) return x_;
    return overlaid(filled(0, padded_shape_, x_.dtype(), x_.device()), x_, corner_,
                    contiguous_order(x_.rank()));
  }

  // A view of a padded image: [channels, taps..., batch, positions...].
  Tensor windows(const Tensor& x) const {
    Dims shape = x.size(1);
    Dims strides = x.strides()[1];
    const auto add = [&](const Tensor& sizes, const Dims& steps) {
      for (int i = 0; i < axes_; ++i) {
        shape.push_back(sizes.size(i + 2));
        strides.push_back(sizes.size(i + 2) > 1 ? x.strides()[i + 2] * steps[i] : 0);
      }
    };
    add(w_, geometry_.dilation);
    shape.push_back(x.size(0));
    strides.push_back(x.strides()[0]);
    add(y_, geometry_.stride);
    return {x.data(), x.dtype(), shape, strides, x.device(), x.owner()};
  }

  // A matrix for each group, whose rows are `x`'s first `count` axes.
  Tensor as_matrices(const Tensor& x, int count) const {
    const std::int64_t rows = reduced_count(x, (1U << count) - 1);
    return reshape(x, {geometry_.groups, rows / geometry_.groups, x.numel() / rows});
  }

  Tensor columns(const Tensor& windows) const { return as_matrices(windows, 1 + axes_); }

  // Calls f with a function that cuts [..., batch, positions...] to one block.
  template <class F>
  void for_each_block(F f) const {
    const std::int64_t height = y_.size(2);
    const std::int64_t row = x_.size(1) * reduced_count(w_, ~3U) * reduced_count(y_, ~7U);
    const std::int64_t room = std::max(working_set(x_.device()), w_.numel());
    const std::int64_t rows = std::max<std::int64_t>(room / row, 1);
    const std::int64_t images = std::max<std::int64_t>(rows / height, 1);
    for (std::int64_t n = 0; n < y_.size(0); n += images) {
      for (std::int64_t i = 0; i < height; i += rows) {
        f([&](const Tensor& t) {
          return t.narrow(-axes_ - 1, n, std::min(images, y_.size(0) - n))
              .narrow(-axes_, i, std::min(rows, height - i));
        });
      }
    }
  }

  // Windows overlap, so they are added a few taps at a time: as many as lie within one stride.
  void add_windows(const Tensor& sums, const Tensor& terms, int axis) const {
    if (axis == axes_) return into(sums, [&] { return plus(sums, terms); });
    const std::int64_t taps = w_.size(axis + 2);
    const std::int64_t step = geometry_.dilation[axis] == 1 ? geometry_.stride[axis] : 1;
    for (std::int64_t tap = 0; tap < taps; tap += step) {
      const std::int64_t count = std::min(step, taps - tap);
      add_windows(sums.narrow(axis + 1, tap, count), terms.narrow(axis + 1, tap, count), axis + 1);
    }
  }

  const Tensor& x_;
  const Tensor& w_;
  const Tensor& y_;
  const Geometry& geometry_;
  DType wide_;
  int axes_;
  Dims corner_;
  Dims padded_shape_;
};

}  // namespace

Tensor solve_by_unfolding(ConvolutionKernel::Role unknown, const Trio& trio,
                          const Geometry& geometry, DType wide) {
  const Unfolder unfolder(trio, geometry, wide);
  if (unknown == result) return unfolder.forward();
  return unknown == weight ? unfolder.weight_gradient() : unfolder.image_gradient();
}

}  // namespace eaves
