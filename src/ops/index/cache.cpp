// Updates of a cache, at a position for each batch entry.
#include "core/overlap.h"
#include "eaves/ops/index.h"
#include "eaves/ops/math.h"
#include "ops/index/combine.h"
#include "ops/index/tile.h"
#include "skeleton/sequence.h"

namespace eaves {
namespace {

struct Quantize {
  static constexpr bool kDifferentiable = false;
  double lowest;
  double highest;
  EAVES_FN auto operator()(auto x, auto scale, auto zero) const {
    return at_most(at_least(round(x / scale + zero), lowest), highest);
  }
};

void require_room(const Tensor& cache, const Dims& updates, int along, Site site = EAVES_CALLER) {
  const bool fits = updates.size() == cache.rank() && updates[along] <= cache.size(along) &&
                    with_item(updates, along, cache.size(along)) == cache.shape();
  if (fits) return;
  fail(Error::Kind::value, site, "updates",
       "the cache's shape, " + text(cache.shape()) + ", or a shorter one along dim", text(updates));
}

void require_starts(const Tensor& starts, std::int64_t batch, Site site = EAVES_CALLER) {
  require_integers(starts, "starts", site);
  require_shape(starts, batch, "starts", "the batch", site);
}

void check_starts(const Tensor& starts, std::int64_t highest, Site site = EAVES_CALLER) {
  if (const auto found = first_outside(starts, 0, highest, "starts", site))
    fail(Error::Kind::index, site, "starts", "values from 0 to " + text(highest), text(*found));
}

// [batch, count]: where each update goes.
Tensor positions(const Tensor& starts, std::int64_t count) {
  const Aside aside;
  const Tensor firsts = unsqueezed(as_dtype(starts, DType::int64), 1);
  return count == 1 ? firsts : add(firsts, counting(count, DType::int64, starts.device()));
}

Tensor updated(const Tensor& cache, const Tensor& updates, const Tensor& starts, std::int64_t dim,
               bool circular, Site site = EAVES_CALLER) {
  require(cache.rank() >= 2, "cache", "at least two axes", cache.shape(), site);
  const int along = axis(dim, cache.rank(), site);
  require(along > 0, "dim", "an axis after the batch's", dim, site);
  require_room(cache, updates.shape(), along, site);
  const std::int64_t length = cache.size(along);
  const std::int64_t count = updates.size(along);
  const Tensor places = [&] {
    const Aside aside;
    const Tensor firsts =
        starts.defined() ? starts : filled(0, cache.size(0), DType::int64, cache.device());
    require_starts(firsts, cache.size(0), site);
    check_starts(firsts, circular ? INT64_MAX - length - 1 : length - count, site);
    const Tensor all = positions(firsts, count);
    return circular ? ravel({all}, length, Outside::wrap, "starts", site) : all;
  }();
  const Dims lined =
      with_item(with_item(Dims::filled(cache.rank(), 1), 0, cache.size(0)), along, count);
  return combined(cache, places.view(lined), updates, {.axis = along, .argument = "starts"},
                  {.combine = Combine::last, .keeps_order = true}, site);
}

}  // namespace

Tensor tensor_scatter(const Tensor& cache, const Tensor& updates, const Tensor& starts,
                      std::int64_t dim, const std::string& mode) {
  require_array(cache, "cache");
  require_like(updates, cache, "updates");
  require(mode == "linear" || mode == "circular", "mode", "linear or circular", mode);
  return updated(cache, updates, starts, dim, mode == "circular");
}
EAVES_OP(tensor_scatter);

void tensor_scatter_list(const Targets& caches, const Tensor& updates, const Tensor& starts,
                         std::int64_t dim) {
  const Site site = "tensor_scatter_list";
  require_array(updates, "updates");
  require(updates.rank() >= 2 && updates.size(0) == std::ssize(caches), "updates",
          "a slice with at least one axis for each of " + text(std::ssize(caches)) + " caches",
          updates.shape());
  require_starts(starts, updates.size(0));
  const Dims each(std::span(updates.shape().begin() + 1, updates.shape().end()));
  const int along = axis(dim, each.size());
  std::vector<Input> inputs = {{updates, "updates"}, {starts, "starts"}};
  std::vector<const Tensor*> written;
  for (const Tensor& cache : caches) {
    require_like(cache, updates, "caches");
    require_writable(cache, "caches", site);
    require_room(cache, each, along);
    inputs.emplace_back(cache, "caches");
    written.push_back(&cache);
  }
  require_apart(written, std::array{&updates, &starts}, "caches", site);
  const Launch launch(site, inputs);
  launch.require_constants();
  for (std::int64_t b = 0; b < std::ssize(caches); ++b)
    check_starts(starts.narrow(0, b, 1), caches[b].size(along) - each[along]);
  const Tensor places = positions(starts, each[along]);
  const Dims lined = with_item(Dims::filled(each.size(), 1), along, each[along]);
  for (std::int64_t b = 0; b < std::ssize(caches); ++b) {
    scatter_into(caches[b], places.narrow(0, b, 1).view(lined), updates.narrow(0, b, 1).view(each),
                 {.axis = along, .argument = "starts"});
  }
}
EAVES_OP(tensor_scatter_list);

Tensor quantize_scatter(const Tensor& cache, const Tensor& updates, const Tensor& starts,
                        const Tensor& scale, const Tensor& zero_point, std::int64_t dim) {
  require_integers(cache, "cache");
  require_dtype(cache, size_of(cache.dtype()) <= 2, "cache", "integers of 8 or 16 bits");
  require_array(updates, "updates");
  require_floating(updates, "updates");
  require_defined(scale, "scale");
  require_defined(zero_point, "zero_point");
  require_broadcasts(scale, updates.shape(), "scale");
  require_broadcasts(zero_point, updates.shape(), "zero_point");
  const double range = size_of(cache.dtype()) == 1 ? 256 : 65536;
  const double lowest = cache.dtype() >= DType::int8 ? -range / 2 : 0;
  const Tensor whole = [&] {
    const Aside aside;
    const Tensor in[] = {detach(updates), detach(scale), detach(zero_point)};
    return map(Quantize{lowest, lowest + range - 1},
               {{in[0], "updates"}, {in[1], "scale"}, {in[2], "zero_point"}},
               {cache.dtype(), compute_type(result_type(updates, scale, zero_point))},
               "quantize_scatter");
  }();
  return updated(cache, whole, starts, dim, false);
}
EAVES_OP(quantize_scatter);

}  // namespace eaves
