#include "distributed/handle.h"

#include "skeleton/host.h"

namespace eaves {

using std::int64_t;

Handle Handle::of(const Tensor& counts, int ranks, Site site) {
  const Integers all = read_integers(counts, site);
  for (const int64_t count : all) {
    require(count >= 0 && count <= INT64_MAX / std::ssize(all), "counts", "those of moe_dispatch",
            count, site);
  }
  const int64_t slots = counts.size(1);
  const auto second = all.begin() + ranks * slots;
  const auto third = second + ranks * slots;
  return {{{all.begin(), second}, slots}, {{second, third}, slots}, {{third, all.end()}, slots}};
}

Integers Handle::items() const {
  Integers all = sent.items;
  all.insert(all.end(), received.items.begin(), received.items.end());
  all.insert(all.end(), gathered.items.begin(), gathered.items.end());
  return all;
}

Routes Handle::routes(const Party& party, const Group& tensor_group) const {
  Routes out = {scattering(party, sent, received)};
  if (tensor_group.size() > 1) out.push_back(gathering({tensor_group}, gathered));
  return out;
}

}  // namespace eaves
