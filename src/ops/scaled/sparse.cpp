#include "eaves/ops/scaled.h"
#include "ops/operator.h"
#include "skeleton/each_index.h"
#include "skeleton/index_lists.h"
#include "skeleton/mix.h"
#include "skeleton/scatter.h"

namespace eaves {
namespace {

using std::int64_t;

// Gives the kept values, or the bytes of their places.
struct KeepTwo {
  bool gives_places;

  // The place among its four of value `n` of a row. Of equal sizes the earlier is kept.
  static EAVES_FN int place_of(const Elements& weight, int64_t row, int64_t n) {
    int sizes[4];
    for (int i = 0; i < 4; ++i) {
      const int64_t index[kMaxAxes] = {row, n / 2 * 4 + i};
      sizes[i] = std::abs(weight.at<int>(index));
    }
    int place = -1;
    for (int64_t kept = 0; kept <= n % 2;) {
      ++place;
      int ahead = 0;
      for (int i = 0; i < 4; ++i)
        ahead += sizes[i] > sizes[place] || (sizes[i] == sizes[place] && i < place) ? 1 : 0;
      kept += ahead < 2 ? 1 : 0;
    }
    return place;
  }

  EAVES_FN int operator()(const int64_t* index, const Elements* in) const {
    int places = 0;
    for (int i = 0; i < 4 && gives_places; ++i)
      places |= place_of(in[0], index[0], 4 * index[1] + i) << 2 * i;
    if (gives_places) return places;
    const int64_t from[kMaxAxes] = {index[0],
                                    index[1] / 2 * 4 + place_of(in[0], index[0], index[1])};
    return in[0].at<int>(from);
  }
};

// The checked coordinates of the values.
struct Pattern {
  Tensor rows;
  Tensor columns;
  int64_t height;

  Tensor times(const Tensor& values, const Tensor& b) const {
    return scatter_picked(height, rows, b, columns,
                          dense_input(values, compute_type(b.dtype()), b.device()), "sparse_mm");
  }
};

}  // namespace

Tensor sparse_mm(const Tensor& indices, const Tensor& values, const Dims& shape, const Tensor& b,
                 const SparseMmOptions& options) {
  const Site site = "sparse_mm";
  require_integers(indices, "indices");
  require_floating(values, "values");
  require_floating(b, "b");
  require(values.rank() == 1, "values", "one axis", values.shape());
  require_shape(indices, {2, values.size(0)}, "indices", "two for each value");
  require(shape.size() == 2 && shape[0] >= 0 && shape[1] >= 0, "shape", "two sizes", shape);
  const int outer = options.transpose_a ? 1 : 0;
  require(b.rank() == 2 && b.size(options.transpose_b ? 1 : 0) == shape[1 - outer], "b",
          "a matrix with " + text(shape[1 - outer]) + " inner values", b.shape());
  const auto pattern = [=](int first) {
    const auto list = [&](int i) {
      return checked_list(indices.narrow(0, i, 1).view(indices.size(1)), 0, shape[i] - 1, "indices",
                          site);
    };
    return Pattern{list(first), list(1 - first), shape[first]};
  };
  const auto along = [=](const Tensors& in, const Tensors& moves, bool wanted) {
    const Pattern a = pattern(outer);
    const auto wide = [](const Tensor& x) { return as_dtype(x, compute_type(x.dtype())); };
    Tensor sum =
        moves[0].defined() ? a.times(moves[0], wide(in[1])) : a.times(in[0], wide(moves[1]));
    if (moves[0].defined() && moves[1].defined()) sum = plus(sum, a.times(in[0], wide(moves[1])));
    return Jvp{{wanted ? a.times(in[0], in[1]) : Tensor()}, {as_dtype(sum, in[1].dtype())}};
  };
  const auto back = [=](const Tensors& in, const Tensors& grads, unsigned wanted) {
    const Pattern turned = pattern(1 - outer);
    return Tensors{has(wanted, 0) ? paired_dots(grads[0], turned.columns, in[1], turned.rows,
                                                in[0].dtype(), site)
                                  : Tensor(),
                   has(wanted, 1) ? turned.times(in[0], grads[0]) : Tensor()};
  };
  return launch_named(
      site,
      {{values, "values"}, {options.transpose_b ? transposed(b) : b, "b"}, {indices, "indices"}},
      [&](Launch&, const Tensors& in) { return Tensors{pattern(outer).times(in[0], in[1])}; },
      {{along, back}, 3})[0];
}
EAVES_OP(sparse_mm);

SemiStructured to_semi_structured(const Tensor& weight) {
  require_dtype(weight, weight.dtype() == DType::int8, "weight", "int8");
  require(weight.rank() == 2 && weight.size(1) % 8 == 0, "weight", "a matrix whose width 8 divides",
          weight.shape());
  return {
      for_each_index(KeepTwo{false}, {weight.size(0), weight.size(1) / 2}, DType::int8, {weight}),
      for_each_index(KeepTwo{true}, {weight.size(0), weight.size(1) / 8}, DType::uint8, {weight})};
}
EAVES_OP(to_semi_structured);

}  // namespace eaves
