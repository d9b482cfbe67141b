#include "eaves/ops/conversion.h"
#include "ops/operator.h"
#include "skeleton/each_index.h"

namespace eaves {
namespace {

constexpr Site kInterleave = "repeat_interleave";

// The slice that an output position repeats: the first whose run ends after it.
struct Owner {
  std::int64_t slices;

  EAVES_FN std::int64_t operator()(const std::int64_t* index, const Elements* ends) const {
    std::int64_t low = 0;
    for (std::int64_t high = slices - 1; low < high;) {
      const std::int64_t middle = (low + high) / 2;
      const bool beyond = ends->at<std::int64_t>(&middle) <= index[0];
      low = beyond ? middle + 1 : low;
      high = beyond ? high : middle;
    }
    return low;
  }
};

void require_counts(const Tensor& counts, std::int64_t most) {
  const std::optional<std::int64_t> found = first_outside(counts, 0, most, "repeats", kInterleave);
  if (!found) return;
  fail(Error::Kind::value, kInterleave, "repeats",
       *found < 0 ? "counts of zero or more" : "counts of at most " + text(most), text(*found));
}

// `times` the one element of `count`. Where the caller has said what that is, it is only checked,
// which spares a wait for the device.
std::int64_t total_of(const Tensor& count, std::int64_t times, std::optional<std::int64_t> given) {
  const Aside aside(true);
  if (given && *given >= 0 && times > 0 && *given % times == 0 &&
      !first_outside(count, *given / times, *given / times, "repeats' sum", kInterleave)) {
    return *given;
  }
  const std::int64_t value = read_integer(count, kInterleave);
  require(value >= 0, "repeats", "counts of zero or more", value, kInterleave);
  const std::int64_t total = checked_product(value, times, "repeats", kInterleave);
  require(given.value_or(total) == total, "output_size", "the sum of the repeats, " + text(total),
          given.value_or(0), kInterleave);
  return total;
}

Tensor owners(const Tensor& repeats, std::optional<std::int64_t> output_size) {
  const std::int64_t slices = repeats.numel();
  if (repeats.data() == nullptr && slices > 0) {
    require(output_size.value_or(-1) >= 0, "output_size", "a size, as repeats has no data", "none",
            kInterleave);
    return {nullptr, DType::int64, *output_size, repeats.device()};
  }
  const Aside aside(true);
  const Tensor counts = as_dtype(repeats.view(slices), DType::int64).expand(slices);
  require_counts(counts, INT64_MAX / std::max<std::int64_t>(slices, 1));
  const Tensor ends = scan(counts, 0, DType::int64);
  const Tensor last = slices > 0 ? ends.narrow(0, slices - 1, 1) : Tensor(0);
  const std::int64_t total = total_of(last, 1, output_size);
  return for_each_index(Owner{slices}, total, DType::int64, {ends}, kInterleave);
}

}  // namespace

Tensor repeat(const Tensor& x, const Dims& repeats) {
  require_array(x, "x");
  require(repeats.size() >= x.rank(), "repeats", "a count for each axis", repeats);
  // Each count takes an axis of its own. If there are too many, the first goes separately.
  const auto counts = [](std::int64_t count) { return count != 1; };
  const std::int64_t repeated = std::ranges::count_if(repeats, counts);
  if (repeated > 1 && x.rank() + repeated > kMaxRank) {
    const int first = static_cast<int>(std::ranges::find_if(repeats, counts) - repeats.begin());
    // A gradient stays wide between the two sums.
    const Tensor start = is_variable(x) ? as_dtype(x, compute_type(x.dtype())) : x;
    const Dims alone = with_item(Dims::filled(repeats.size(), 1), first, repeats[first]);
    return as_dtype(repeat(repeat(start, with_item(repeats, first, 1)), alone), x.dtype());
  }
  Dims spaced;
  Dims wide;
  Dims result;
  for (int i = 0; i < repeats.size(); ++i) {
    require(repeats[i] >= 0, "repeats", "counts of zero or more", repeats);
    const int own = i - (repeats.size() - x.rank());
    const std::int64_t size = own < 0 ? 1 : x.shape()[own];
    if (repeats[i] != 1) spaced.push_back(1), wide.push_back(repeats[i]);
    if (size != 1) spaced.push_back(size), wide.push_back(size);
    result.push_back(checked_product(size, repeats[i], "repeats"));
  }
  return arranged(x.view(spaced).expand(wide)).view(result);
}
EAVES_OP(repeat);

Tensor repeat_interleave(const Tensor& x, const Tensor& repeats, std::optional<std::int64_t> dim,
                         const RepeatInterleaveOptions& options) {
  require_array(x, "x");
  require_dtype(repeats, kind_of(repeats.dtype()) == 1, "repeats", "integers");
  const int along = dim ? axis(*dim, x.rank()) : 0;
  const Tensor slices = dim && x.rank() > 0 ? x : reshape(x, x.numel());
  const std::int64_t size = slices.size(along);
  require(repeats.rank() <= 1 && (repeats.numel() == 1 || repeats.numel() == size), "repeats",
          "one count, or " + text(size), repeats.shape());
  if (repeats.numel() == 1 && repeats.data() != nullptr) {
    const std::int64_t total = total_of(repeats, size, options.output_size);
    const std::int64_t count = size > 0 ? total / size : 0;
    const Tensor wide =
        unsqueezed(slices, along + 1).expand(inserted(slices.shape(), along + 1, count));
    return arranged(wide).view(with_item(slices.shape(), along, total));
  }
  const Tensor index = owners(repeats, options.output_size);
  return gather_along(
      slices, index.view(with_item(Dims::filled(slices.rank(), 1), along, index.numel())), {along});
}
EAVES_OP(repeat_interleave);

}  // namespace eaves
