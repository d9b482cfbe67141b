#include "skeleton/coding.h"

namespace eaves {

tiles::Step step_of(const Term& term) {
  tiles::Step step = {term.op, term.activation, term.rounding,
                      term.restarts < 0 ? -1 : 1 - term.restarts};
  if (term.x.is_number()) {
    step.constant = number(term.x);
  } else {
    step.values = array_of(term.x, term.is_exponent ? Packing::exponent : Packing::none);
  }
  step.block[0] = term.block[1];
  step.block[1] = term.block[0];
  return step;
}

void Terms::list(Arguments& arguments) const {
  for (const Term& term : *this) arguments.push_back({term.x, term.name});
}

tiles::Steps Terms::steps() const {
  tiles::Steps all;
  for (const Term& term : *this) all.push(step_of(term));
  return all;
}

Dims Coding::shape() const {
  if (!is_paired(packing)) return values.shape();
  return with_item(values.shape(), values.rank() + paired_axis, 2 * values.size(paired_axis));
}

Coding Coding::transposed() const {
  Coding turned = {eaves::transposed(values), name, packing, -3 - paired_axis, terms};
  for (Term& term : turned.terms) {
    if (term.x.rank() >= 2) term.x = eaves::transposed(term.x);
    std::swap(term.block[0], term.block[1]);
    if (term.restarts >= 0) term.restarts = 1 - term.restarts;
  }
  return turned;
}

void Coding::list(Arguments& arguments) const {
  arguments.push_back({values, name});
  terms.list(arguments);
}

}  // namespace eaves
