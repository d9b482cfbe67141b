// Operators that move or keep elements by their position.
#include "eaves/ops/conversion.h"
#include "eaves/ops/math.h"
#include "ops/operator.h"
#include "skeleton/each_index.h"
#include "skeleton/sequence.h"
#include "skeleton/triangle.h"

namespace eaves {
namespace {

struct Nibbles {
  EAVES_FN std::int64_t operator()(const std::int64_t* index, const Elements* bytes) const {
    const std::int64_t at[kMaxAxes] = {index[0], index[1] / 2};
    const std::int64_t nibble = (bytes->at<std::int64_t>(at) >> (index[1] % 2 * 4)) & 15;
    return (nibble ^ 8) - 8;
  }
};

struct Mirrored {
  static constexpr bool kIntegers = true;
  static constexpr bool kDifferentiable = false;
  EAVES_FN auto operator()(auto step, auto length) const {
    return select(step < length, length - 1 - step, step);
  }
};

constexpr Site kReverse = "reverse_sequence";

// `lengths` has x's rank. Reversing is its own transpose, which spares the backward a scatter.
Tensor reversed(const Tensor& x, const Tensor& lengths, int along) {
  if (is_variable(x)) {
    const Input inputs[] = {x};
    const auto forward = [=](const Tensors& in) { return reversed(in[0], lengths, along); };
    return Launch(kReverse, inputs)
        .trace_linear(forward, [=](const Tensors&, const Tensor& grad, unsigned /*wanted*/) {
          return Tensors{forward({grad})};
        });
  }
  const std::int64_t size = x.size(along);
  const Tensor index = [&] {
    const Aside aside;
    const Tensor steps = counting(size, DType::int64, x.device());
    return map(Mirrored{}, {steps.view(with_item(Dims::filled(x.rank(), 1), along, size)), lengths},
               {.dtype = size <= INT32_MAX ? DType::int32 : DType::int64, .compute = DType::int64},
               kReverse);
  }();
  return gather_along(x, index, {along}, {}, kReverse);
}

// Each axis that moves cuts every piece in two.
Tensor rolled(const Tensor& x, const Dims& shifts) {
  std::vector<Piece> pieces = {{x, Dims::filled(x.rank(), 0)}};
  for (int i = 0; i < x.rank(); ++i) {
    const std::int64_t kept = x.size(i) - shifts[i];
    for (std::size_t k = 0, count = pieces.size(); k < count && shifts[i] != 0; ++k) {
      pieces.push_back({pieces[k].x.narrow(i, kept, shifts[i]), pieces[k].start});
      pieces[k] = {pieces[k].x.narrow(i, 0, kept), with_item(pieces[k].start, i, shifts[i])};
    }
  }
  return assemble(pieces, x.shape(), contiguous_order(x.rank()), "roll");
}

// Whether each element of a matrix lies on the unwanted side. It is one value for each diagonal.
Tensor outside(const Tensor& x, std::int64_t edge, bool upper) {
  const Aside aside;
  const std::int64_t rows = x.size(-2);
  const std::int64_t columns = x.size(-1);
  const Tensor flags = Tensor::empty(rows + columns + 1, DType::boolean, x.device());
  const std::int64_t below = rows + edge;
  assign(flags.narrow(0, 0, below), upper);
  assign(flags.narrow(0, below, flags.numel() - below), !upper);
  return {flags.narrow(0, rows, 1).data(),
          DType::boolean,
          {rows, columns},
          {-1, 1},
          x.device(),
          flags.owner()};
}

Tensor triangle(const Tensor& x, std::int64_t diagonal, bool upper, Site site = EAVES_CALLER) {
  require_array(x, "x", site);
  require(x.rank() >= 2, "x", "at least two axes", x.shape(), site);
  if (x.numel() == 0) return arranged(x, {}, site);
  const std::int64_t edge = std::clamp(diagonal, -x.size(-2), x.size(-1)) + (upper ? 0 : 1);
  const Tensor y = try_triangle(x, {edge, upper}, site);
  return y.defined() ? y : masked_fill(x, outside(x, edge, upper), false);
}

}  // namespace

Tensor roll(const Tensor& x, const Dims& shifts, const Dims& dims) {
  require_array(x, "x");
  require(shifts.size() == std::max(dims.size(), 1), "shifts", "one for each of dims", shifts);
  if (dims.empty()) return roll(reshape(x, x.numel()), shifts, 0).view(x.shape());
  require(x.rank() > 0, "dims", "none, as x has no axes", dims);
  Dims total = Dims::filled(x.rank(), 0);
  for (int k = 0; k < dims.size(); ++k) {
    const int i = axis(dims[k], x.rank(), "roll", "dims");
    const std::int64_t size = std::max<std::int64_t>(x.size(i), 1);
    total[i] = (total[i] + shifts[k] % size + size) % size;
  }
  return rolled(x, total);
}
EAVES_OP(roll);

Tensor reverse_sequence(const Tensor& x, const Tensor& lengths, std::int64_t batch_dim,
                        std::int64_t seq_dim) {
  require_array(x, "x");
  require_integers(lengths, "lengths");
  require(x.rank() >= 2, "x", "at least two axes", x.shape());
  const int batch = axis(batch_dim, x.rank(), kReverse, "batch_dim");
  const int along = axis(seq_dim, x.rank(), kReverse, "seq_dim");
  require(along != batch, "seq_dim", "another axis than batch_dim", seq_dim);
  require_shape(lengths, x.size(batch), "lengths", "x's batch");
  require(lengths.device() == x.device(), "lengths", "a tensor on " + text(x.device()),
          lengths.device());
  const auto found = first_outside(lengths, 0, x.size(along), "lengths");
  require(!found, "lengths", "values from 0 to " + text(x.size(along)), found.value_or(0));
  return reversed(x, lengths.view(with_item(Dims::filled(x.rank(), 1), batch, x.size(batch))),
                  along);
}
EAVES_OP(reverse_sequence);

Tensor tril(const Tensor& x, std::int64_t diagonal) { return triangle(x, diagonal, false); }
EAVES_OP(tril);

Tensor triu(const Tensor& x, std::int64_t diagonal) { return triangle(x, diagonal, true); }
EAVES_OP(triu);

Tensor unpack_int4(const Tensor& x) {
  require_array(x, "x");
  require_dtype(x, x.dtype() == DType::uint8, "x", "uint8");
  require(x.rank() > 0, "x", "at least one axis", x.shape());
  const int last = x.rank() - 1;
  const std::int64_t rows = reduced_count(x, (1U << last) - 1);
  const std::int64_t width = 2 * x.size(last);
  return for_each_index(Nibbles{}, {rows, width}, DType::int8, {reshape(x, {rows, x.size(last)})})
      .view(with_item(x.shape(), last, width));
}
EAVES_OP(unpack_int4);

}  // namespace eaves
