#include "platform/cuda/map.h"

namespace eaves::cuda {

void run_map(const Plan& plan, const MapLaunchers& launchers, const void* functor) {
  visit_compute<true>(plan, plan.summed == 0 && suits_coarse(plan), [&]<class V>(V) {
    MapLauncher launcher = std::is_same_v<V, Real> ? launchers.real : launchers.integer;
    if (kIsFloat<V>) launcher = std::is_same_v<V, Coarse> ? launchers.coarse : launchers.fine;
    if (plan.summed == 0) {
      const Layout layout =
          lay_out_as<V>(plan, {.width = kRun<V>, .spaced = prefers_spacing(plan, kRun<V>)});
      const int batch = kIsFloat<V> ? launchers.batch : 1;
      return launcher(plan, layout, plain_tour(layout.space.positions, batch), functor);
    }
    const FoldPass pass(plan, kRun<V>, plan.compute);
    launcher(plan, lay_out_as<V>(pass.plan(), pass.options()), pass.tour(), functor);
    pass.finish();
  });
}

}  // namespace eaves::cuda
