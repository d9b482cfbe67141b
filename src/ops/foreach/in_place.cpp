#include "core/overlap.h"
#include "eaves/ops/foreach.h"
#include "ops/operator.h"

namespace eaves {
namespace {

struct Same {
  static constexpr bool kIntegers = true;
  EAVES_FN auto operator()(auto x) const { return x; }
};

// The second result adds up to NaN if any value is not finite, and to zero otherwise.
struct Unscale {
  EAVES_FN auto operator()(auto x, auto scale) const { return pack(x * scale, x * 0); }
};

struct Flag {
  static constexpr bool kDifferentiable = false;
  EAVES_FN auto operator()(auto found, auto total) const { return select(isnan(total), 1, found); }
};

void require_targets(const Targets& targets, const char* argument, Site site = EAVES_CALLER) {
  require(!targets.empty(), argument, "at least one tensor", "none", site);
  for (const Tensor& y : targets) require_writable(y, argument, site);
}

}  // namespace

void foreach_copy(const Targets& targets, const Tensors& sources) {
  require_targets(targets, "targets");
  require(sources.size() == targets.size(), "sources", "one for each target", std::ssize(sources));
  Tensors from;
  Targets to;
  for (std::size_t i = 0; i < targets.size(); ++i) {
    require_shape(sources[i], targets[i].shape(), "sources", "its target's");
    require_dtype(sources[i],
                  sources[i].dtype() != DType::uint64 || !is_floating(targets[i].dtype()),
                  "sources", "a dtype that int64 holds");
    if (sources[i].data() != nullptr && same_view(sources[i], targets[i])) continue;
    from.push_back(sources[i]);
    to.push_back(targets[i]);
  }
  map_lists(Same{}, {&from}, {&to});
}
EAVES_OP(foreach_copy);

void foreach_zero(const Targets& tensors) {
  require_targets(tensors, "tensors");
  const Tensors zeros(tensors.size(), Tensor(false));
  map_lists(Same{}, {&zeros}, {&tensors});
}
EAVES_OP(foreach_zero);

void foreach_non_finite_check_and_unscale(const Targets& tensors, const Target& found_inf,
                                          const Tensor& inv_scale) {
  require_targets(tensors, "tensors");
  for (const Tensor& x : tensors) require_floating(x, "tensors");
  require_writable(found_inf, "found_inf", "foreach_non_finite_check_and_unscale");
  require_floating(found_inf, "found_inf");
  require(found_inf.numel() == 1, "found_inf", "one element", found_inf.shape());
  require(found_inf.device() == tensors[0].device(), "found_inf", "the tensors' device",
          found_inf.device());
  require(!overlaps_any(found_inf, tensors), "found_inf", "memory apart from the tensors",
          "an overlap");
  const Tensor given = value_or(inv_scale, 1.0);
  require(given.numel() == 1, "inv_scale", "one element", given.shape());

  const Tensors scales(tensors.size(), given.rank() == 0 ? given : given.view({}));
  const Tensor totals = Tensor::empty(std::ssize(tensors), DType::float32, found_inf.device());
  assign(totals, 0);
  Tensors sums;
  for (std::int64_t i = 0; i < std::ssize(tensors); ++i)
    sums.push_back(totals.narrow(0, i, 1).view({}));
  const Tensors unchanged;
  map_lists(Unscale{}, {&tensors, &scales}, {inv_scale.defined() ? &tensors : &unchanged, &sums});
  const Tensor total = sum_to(totals, {}, DType::float32);
  assign(found_inf, map(Flag{}, {found_inf, total}));
}
EAVES_OP(foreach_non_finite_check_and_unscale);

}  // namespace eaves
