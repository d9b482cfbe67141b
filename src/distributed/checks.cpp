#include "distributed/checks.h"

#include "core/promotion.h"
#include "skeleton/basic.h"
#include "skeleton/planning.h"

namespace eaves {

using std::int64_t;

void require_chunks(std::optional<int64_t> chunks, Site site) {
  require(!chunks || (*chunks >= 1 && *chunks <= 1024), "chunks", "from 1 to 1024",
          chunks.value_or(0), site);
}

void require_transfer(std::optional<DType> transfer, DType of, Site site) {
  if (!transfer || (is_floating(of) && (kind_of(*transfer) == 2 || transfer == DType::int8)))
    return;
  fail(Error::Kind::type, site, "transfer",
       is_floating(of) ? "a floating dtype, float8 or int8" : "none, for integer sums",
       name(*transfer));
}

void require_norm(const Tensor& residual, const Tensor& w, double eps, Site site) {
  require_array(residual, "residual", site);
  require_floating(residual, "residual", site);
  require(residual.rank() > 0, "residual", "at least one axis", residual.shape(), site);
  require_floating(w, "w", site);
  require_shape(w, residual.size(-1), "w", "the residual's last axis", site);
  require(eps >= 0, "eps", "zero or more", eps, site);
}

int64_t rows_of_each(const Tensor& x, const Group& group, const char* argument, Site site) {
  require(x.rank() > 0 && x.size(0) % group.size() == 0, argument,
          "a first axis that " + text(group.size()) + " ranks divide", x.shape(), site);
  return (x.rank() > 1 ? count_of(batch_shape(x, 1)) : x.size(0)) / group.size();
}

}  // namespace eaves
