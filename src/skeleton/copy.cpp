#include "skeleton/copy.h"

#include "core/layout.h"
#include "skeleton/basic.h"
#include "skeleton/pieces.h"
#include "skeleton/transfer.h"

namespace eaves {

Tensor assemble(const std::vector<Piece>& pieces, const Dims& shape, const Dims& order, Site site) {
  std::vector<Input> inputs;
  inputs.reserve(pieces.size());
  for (const Piece& piece : pieces) inputs.push_back(Input::stored(piece.x, "tensors"));
  Launch launch(site, inputs);
  if (launch.traced()) {
    const auto forward = [=](const Tensors& parts) {
      std::vector<Piece> moved = pieces;
      for (std::size_t k = 0; k < parts.size(); ++k) moved[k].x = parts[k];
      return assemble(moved, shape, order, site);
    };
    return launch.trace_linear(forward, [=](const Tensors&, const Tensor& grad, unsigned) {
      Tensors views;
      for (const Piece& piece : pieces) views.push_back(box_of(grad, piece.start, piece.x.shape()));
      return views;
    });
  }
  Tensor result = launch.exact_output(0, shape, order, pieces[0].x.dtype());
  write_pieces(launch, pieces, result);
  return result;
}

Tensor arranged(const Tensor& x, const Dims& order, Site site) {
  return assemble({{x, Dims::filled(x.rank(), 0)}}, x.shape(),
                  order.empty() ? contiguous_order(x.rank()) : order, site);
}

Tensor overlaid(const Tensor& base, const Tensor& part, const Dims& start, const Dims& order,
                Site site) {
  return assemble(pieces_around(base, part, start, order), base.shape(), order, site);
}

Tensor box_of(Tensor whole, const Dims& start, const Dims& shape) {
  for (int i = 0; i < shape.size(); ++i) {
    if (shape[i] != whole.shape()[i]) whole = whole.narrow(i, start[i], shape[i]);
  }
  return whole;
}

void copy_into(const Tensor& target, const Tensor& source, Site site) {
  const bool crosses =
      (target.device().kind == Device::cpu) != (source.device().kind == Device::cpu);
  if (crosses && (target.device().kind == Device::cpu || source.rank() > 0)) {
    return transfer(target, source, site);
  }
  const Input inputs[] = {Input::stored(target), Input::stored(source)};
  const Launch launch(site, inputs);
  launch.require_constants();
  if (source.dtype() != target.dtype() || source.rank() == 0) return assign(target, source);
  write_whole(launch, source.expand(target.shape()), target);
}

Tensor flipped(const Tensor& x, int axis) {
  if (x.rank() == 0 || x.shape()[axis] == 0) return x;
  const Tensor last = x.narrow(axis, x.shape()[axis] - 1, 1);
  return {last.data(), x.dtype(), x.shape(), with_item(x.strides(), axis, -x.strides()[axis]),
          x.device(),  x.owner()};
}

}  // namespace eaves
