#include "distributed/move.h"

#include "skeleton/basic.h"
#include "skeleton/named.h"

namespace eaves {

using std::int64_t;

Tensors moved_rows(const Tensors& fields, const Move& move, Site site) {
  Arguments arguments;
  for (const Tensor& x : fields) arguments.push_back({x, arguments.empty() ? "x" : "scale"});
  const auto forward = [=](Launch& launch, const Tensors& in) {
    Tensors out;
    for (int i = 0; i < (move.dtype ? 1 : std::ssize(in)); ++i) {
      const int64_t width = in[i].size(1) * (move.decoding.format.empty() ? 1 : 2);
      out.push_back(
          launch.exact_output(i, {move.rows, width}, {1, 0}, move.dtype.value_or(in[i].dtype())));
    }
    if (Launch::computes())
      travel({move.routes(), in, out, move.terms, {}, move.decoding, move.is_replicated}, site);
    return out;
  };
  const auto jvp = [=](const Tensors& in, const Tensors& tangents, bool values) {
    return Jvp{values ? moved_rows(in, move, site) : Tensors(1), moved_rows(tangents, move, site)};
  };
  const auto vjp = [=](const Tensors& in, const Tensors& grads, unsigned /*wanted*/) {
    if (move.is_replicated) return Tensors{as_dtype(grads[0], in[0].dtype())};
    const Move back = {[=] { return reversed(move.routes()); }, in[0].size(0),
                       "backward" + (move.terms.empty() ? "" : ", " + move.terms), in[0].dtype()};
    return moved_rows(grads, back, site);
  };
  const bool is_plain = fields.size() == 1 && is_floating(fields[0].dtype());
  return launch_named(site, arguments, forward, {{jvp, vjp}, is_plain ? 1U : 0U});
}

}  // namespace eaves
