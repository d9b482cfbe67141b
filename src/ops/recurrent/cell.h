// One step of an LSTM after its products, in each direction, between tensors that the caller has.
// `gates` is `[..., 4 * H]`, and the rest `[..., H]`. None has derivatives of its own.
#pragma once

#include "core/check.h"

namespace eaves {

/// The state's two results may replace its inputs. `y` is a second place for `h`, or is left out.
struct CellResults {
  Tensor h;
  Tensor c;
  Tensor y = {};
};

void step_cell(const Tensor& gates, const Tensor& c, const CellResults& out, Site site);

/// The results' tangents.
void push_cell(const Tensor& gates, const Tensor& c, const Tensor& gate_moves, const Tensor& c_move,
               const CellResults& out, Site site);

/// The gradients of the gates and `c`, from `grads`, any of which may be left out.
void pull_cell(const Tensor& gates, const Tensor& c, const CellResults& grads,
               const Tensor& gate_gradients, const Tensor& c_gradient, Site site);

}  // namespace eaves
