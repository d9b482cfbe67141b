#include "skeleton/random.h"

#include "core/layout.h"
#include "skeleton/copy.h"
#include "skeleton/launch.h"
#include "skeleton/planning.h"

namespace eaves {

Tensor draw(const Tensor& like, const RandomKernel& job, Site site) {
  Launch launch(site, {});
  launch.move_to(like.device());
  Tensor result = launch.exact_output(0, like.shape(), memory_order(like), like.dtype());
  if (!Launch::computes() || result.numel() == 0) return result;
  const bool in_order = result.is_contiguous();
  const Tensor outputs[] = {in_order ? result
                                     : Tensor::empty(like.shape(), like.dtype(), like.device())};
  Plan plan;
  lay_out(plan, like.shape(), {}, outputs, contiguous_order(like.rank()), {}, {});
  launch.run(plan, job);
  if (!in_order) copy_into(result, outputs[0], site);
  return result;
}

}  // namespace eaves
