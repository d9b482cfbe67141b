#include "eaves/ops/conversion.h"
#include "ops/operator.h"
#include "skeleton/window.h"

namespace eaves {
namespace {

constexpr Site kPad = "pad";

// A stretch of an output axis that reads positions `from`, `from + step`, and so on.
struct Stretch {
  std::int64_t size;
  std::int64_t from;
  std::int64_t step;
};

struct Border {
  int axis;
  std::array<Stretch, 3> stretches;
};

Border border_of(int axis, std::int64_t size, std::int64_t before, std::int64_t after,
                 const std::string& mode) {
  const Stretch middle = {size, 0, 1};
  const std::int64_t widest = std::max(before, after);
  if (mode == "reflect") {
    require(widest < size, "pad", "widths under the axis's size, " + text(size), widest, kPad);
    return {axis, {{{before, before, -1}, middle, {after, size - 2, -1}}}};
  }
  if (mode == "replicate") {
    require(size > 0, "x", "at least one element to replicate", "an empty axis", kPad);
    return {axis, {{{before, 0, 0}, middle, {after, size - 1, 0}}}};
  }
  require(widest <= size, "pad", "widths up to the axis's size, " + text(size), widest, kPad);
  if (mode == "circular") return {axis, {{{before, size - before, 1}, middle, {after, 0, 1}}}};
  return {axis, {{{before, before - 1, -1}, middle, {after, size - 1, -1}}}};
}

std::vector<Piece> pieces_of(const Tensor& x, const std::vector<Border>& borders) {
  std::vector<Piece> pieces = {{x, Dims::filled(x.rank(), 0)}};
  for (const auto& [axis, stretches] : borders) {
    std::vector<Piece> more;
    for (Piece piece : pieces) {
      for (const Stretch& stretch : stretches) {
        if (stretch.size == 0) continue;
        const Tensor first = piece.x.narrow(axis, stretch.from, 1);
        const Dims strides = with_item(first.strides(), axis, first.strides()[axis] * stretch.step);
        more.push_back({{first.data(), x.dtype(), with_item(first.shape(), axis, stretch.size),
                         strides, x.device()},
                        piece.start});
        piece.start[axis] += stretch.size;
      }
    }
    pieces = std::move(more);
  }
  return pieces;
}

Window window_of(const Dims& from, const Dims& to, const std::vector<Border>& borders) {
  Window all;
  for (const Border& border : borders) {
    const auto add_taps = [border](Taps& taps, std::int64_t i) {
      for (const Stretch& stretch : border.stretches) {
        if (i < stretch.size) return taps.add(stretch.from + i * stretch.step);
        i -= stretch.size;
      }
    };
    all.push_back({border.axis, from[border.axis], to[border.axis], add_taps});
  }
  return all;
}

// The forward only copies. The backward adds up what was copied, as a window.
Tensor bordered(const Tensor& x, const std::vector<Border>& borders, const Dims& shape) {
  if (!is_variable(x)) return assemble(pieces_of(x, borders), shape, image_order(x), kPad);
  const Input inputs[] = {x};
  return Launch(kPad, inputs)
      .trace_linear([=](const Tensors& in) { return bordered(in[0], borders, shape); },
                    [=](const Tensors& in, const Tensor& grad, unsigned /*wanted*/) {
                      const Window window = window_of(in[0].shape(), shape, borders);
                      return Tensors{window_gradient(in[0], grad, window, kPad)};
                    });
}

}  // namespace

Tensor pad(const Tensor& x, const Dims& pad, const std::string& mode, const Tensor& value) {
  require_array(x, "x");
  require(pad.size() % 2 == 0 && pad.size() <= 2 * x.rank(), "pad",
          "two widths for each of some last axes", pad);
  const bool constant = mode == "constant";
  require(constant || mode == "reflect" || mode == "replicate" || mode == "circular" ||
              mode == "symmetric",
          "mode", "constant, reflect, replicate, circular or symmetric", mode);
  require(constant || !value.defined() || (value.is_number() && number(value) == 0), "value",
          "none in this mode", "one");
  Tensor kept = x;
  Dims shape = x.shape();
  Dims start = Dims::filled(x.rank(), 0);
  std::vector<Border> borders;
  for (int k = 0; k < pad.size(); k += 2) {
    const int i = x.rank() - 1 - k / 2;
    const auto side = [&](int which) { return checked_product(pad[k + which], 1, "pad", kPad); };
    const std::int64_t cut = std::max<std::int64_t>(-side(0), 0);
    const std::int64_t size = shape[i] - cut - std::max<std::int64_t>(-side(1), 0);
    require(size >= 0, "pad", "crops within " + text(x.shape()), pad);
    if (size != shape[i]) kept = kept.narrow(i, cut, size);
    const std::int64_t after = std::max<std::int64_t>(side(1), 0);
    start[i] = std::max<std::int64_t>(side(0), 0);
    shape[i] = start[i] + size + after;
    if (!constant && shape[i] != size) borders.push_back(border_of(i, size, start[i], after, mode));
  }
  if (!constant) return bordered(kept, borders, shape);
  return overlaid(fill_value(value_or(value, 0), x, "value").expand(shape), kept, start,
                  image_order(x));
}
EAVES_OP(pad);

}  // namespace eaves
