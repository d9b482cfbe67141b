// Collectives without a product.
#include "distributed/operator.h"
#include "distributed/product.h"

namespace eaves {
namespace {

using std::int64_t;

Tensor summed(const Tensor& x, const Tensor& scale, const Group& group,
              const RankSumOptions& options, bool scatters, Site site) {
  require_array(x, "x", site);
  const bool is_scaled = scale.defined();
  // Without blocks of scales to keep whole, a vector is cut anywhere.
  const bool is_column = !is_scaled && x.rank() < 2;
  Tensors fields = {is_column ? reshape(x, {x.numel(), 1}) : Tensor()};
  Move move = {.terms = "shape " + text(x.shape()), .is_replicated = !scatters};
  Dims shape = x.shape();
  if (is_scaled) {
    const Coding codes = coding_of(x, "x", options.format, -1, 2, site);
    const RowScales scales = row_scales(codes, {scale, "scale"}, options.block, "block", site);
    fields.push_back(scales.scale);
    move.decoding = {.block = scales.block, .format = options.format};
    move.terms += ", blocks of " + text(scales.block) + " " + options.format;
    shape = codes.shape();
  } else {
    require_floating(x, "x", site);
    require(options.format.empty() && options.block.empty(), "scale",
            "one, with a format or a block", "none", site);
  }
  if (!is_column) fields[0] = flat_rows(x);
  move.dtype = options.dtype.value_or(is_scaled ? DType::float32 : x.dtype());
  require_floating(*move.dtype, site);
  const int64_t rows = move.rows = scatters ? rows_of_each(x, group, "x", site) : fields[0].size(0);
  move.routes = [=] {
    if (!scatters) return all_reducing({group}, rows, 1);
    return Routes{gathering({group}, Counts::even(group.size(), 1, rows)).reversed()};
  };
  if (scatters) shape[0] /= group.size();
  return moved_rows(fields, move, site)[0].view(shape);
}

}  // namespace

Tensor all_reduce(const Tensor& x, const Tensor& scale, const Group& group,
                  const RankSumOptions& options) {
  const Site site = "all_reduce";
  return together({group}, site, [&] { return summed(x, scale, group, options, false, site); });
}
EAVES_OP(all_reduce);

Tensor reduce_scatter(const Tensor& x, const Tensor& scale, const Group& group,
                      const RankSumOptions& options) {
  const Site site = "reduce_scatter";
  return together({group}, site, [&] { return summed(x, scale, group, options, true, site); });
}
EAVES_OP(reduce_scatter);

Tensor barrier(const Tensor& x, const Group& group, const BarrierOptions& options) {
  const Site site = "barrier";
  const Party party = {group, options.live, options.timeout};
  in_concert(party, site, [&] {
    require_array(x, "x", site);
    if (!Launch::computes() || party.size() == 1) return;
    if (!is_host(x.device())) synchronize(x.device());
    const Collective meeting(party, {}, site);
  });
  return x;
}
EAVES_OP(barrier);

}  // namespace eaves
