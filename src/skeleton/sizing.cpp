#include "skeleton/sizing.h"

#include "skeleton/basic.h"
#include "skeleton/index.h"

namespace eaves {

Sizing::Sizing(std::initializer_list<Input> deciding, std::optional<std::int64_t> given, Site site)
    : given_(given), site_(site), aside_(!given) {
  require(given.value_or(0) >= 0, "output_size", "zero or more", given.value_or(0), site);
  for (const Input& x : deciding) {
    if (given || x->data() != nullptr || x->numel() == 0) continue;
    fail(Error::Kind::value, site, "output_size", "a size, as " + text(x.name) + " has no data",
         "none");
  }
}

std::int64_t Sizing::size(const Tensor& found) const {
  if (!given_) return read_integer(found, site_);
  if (const auto other = first_outside(found, *given_, *given_, "the result's size", site_)) {
    fail(Error::Kind::value, site_, "output_size", "the result's size, " + text(*other),
         text(*given_));
  }
  return *given_;
}

Tensor last_sum(const Tensor& ends) {
  return ends.numel() > 0 ? ends.narrow(0, ends.numel() - 1, 1) : Tensor(0);
}

}  // namespace eaves
