#include "eaves/ops/conversion.h"
#include "ops/operator.h"
#include "skeleton/sequence.h"

namespace eaves {
namespace {

constexpr Site kInterleave = "repeat_interleave";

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

// The slice that each position repeats. In the padding it is one past the last.
Tensor owners(const Tensor& repeats, const RepeatInterleaveOptions& options) {
  const std::int64_t slices = repeats.numel();
  if (repeats.data() == nullptr && slices > 0) {
    const std::int64_t size = options.padded_size.value_or(options.output_size.value_or(-1));
    require(size >= 0, "output_size", "a size, as repeats has no data", "none", kInterleave);
    return {nullptr, DType::int64, size, repeats.device()};
  }
  Tensor ends;
  std::int64_t total = options.padded_size.value_or(0);
  {
    const Aside aside(true);
    const Tensor counts = as_dtype(repeats.view(slices), DType::int64).expand(slices);
    require_counts(counts, INT64_MAX / std::max<std::int64_t>(slices, 1));
    ends = scan(counts, 0, DType::int64);
    const Tensor last = slices > 0 ? ends.narrow(0, slices - 1, 1) : Tensor(0);
    if (!options.padded_size) {
      total = total_of(last, 1, options.output_size);
    } else {
      if (options.output_size) total_of(last, 1, options.output_size);
      const auto sum = first_outside(last, 0, total, "repeats' sum", kInterleave);
      require(!sum, "padded_size", "at least the sum of the repeats, " + text(sum.value_or(0)),
              total, kInterleave);
    }
  }
  return run_owners(ends, total, kInterleave);
}

// `counts` has one for each axis, or more.
Tensor repeated(const Tensor& x, const Dims& counts, std::string_view argument, Site site) {
  // Each count takes an axis of its own. If there are too many, the first goes separately.
  const auto repeats = [](std::int64_t count) { return count != 1; };
  const std::int64_t added = std::ranges::count_if(counts, repeats);
  if (added > 1 && x.rank() + added > kMaxRank) {
    const int first = static_cast<int>(std::ranges::find_if(counts, repeats) - counts.begin());
    // A gradient stays wide between the two sums.
    const Tensor start = is_variable(x) ? as_dtype(x, compute_type(x.dtype())) : x;
    const Tensor most = repeated(start, with_item(counts, first, 1), argument, site);
    const Dims alone = with_item(Dims::filled(counts.size(), 1), first, counts[first]);
    return as_dtype(repeated(most, alone, argument, site), x.dtype());
  }
  Dims spaced;
  Dims wide;
  Dims result;
  for (int i = 0; i < counts.size(); ++i) {
    require(counts[i] >= 0, argument, "counts of zero or more", counts, site);
    const int own = i - (counts.size() - x.rank());
    const std::int64_t size = own < 0 ? 1 : x.shape()[own];
    if (counts[i] != 1) spaced.push_back(1), wide.push_back(counts[i]);
    if (size != 1) spaced.push_back(size), wide.push_back(size);
    result.push_back(checked_product(size, counts[i], argument, site));
  }
  return arranged(x.view(spaced).expand(wide), {}, site).view(result);
}

}  // namespace

Tensor repeat(const Tensor& x, const Dims& repeats) {
  require_array(x, "x");
  require(repeats.size() >= x.rank(), "repeats", "a count for each axis", repeats);
  return repeated(x, repeats, "repeats", "repeat");
}
EAVES_OP(repeat);

Tensor tile(const Tensor& x, const Dims& dims) {
  require_array(x, "x");
  Dims counts = dims;
  while (counts.size() < x.rank()) counts = inserted(counts, 0, 1);
  return repeated(x, counts, "dims", "tile");
}
EAVES_OP(tile);

Tensor repeat_interleave(const Tensor& x, const Tensor& repeats, std::optional<std::int64_t> dim,
                         const RepeatInterleaveOptions& options) {
  require_array(x, "x");
  require_dtype(repeats, kind_of(repeats.dtype()) == 1, "repeats", "integers");
  const int along = dim ? axis(*dim, x.rank()) : 0;
  const Tensor slices = dim && x.rank() > 0 ? x : reshape(x, x.numel());
  const std::int64_t size = slices.size(along);
  require(repeats.rank() <= 1 && (repeats.numel() == 1 || repeats.numel() == size), "repeats",
          "one count, or " + text(size), repeats.shape());
  const std::int64_t padded = options.padded_size.value_or(0);
  require(checked_product(padded, 1, "padded_size") >= 0, "padded_size", "a size of zero or more",
          padded);
  Tensor counts = repeats;
  if (repeats.numel() == 1 && repeats.data() != nullptr) {
    const std::int64_t total = total_of(repeats, size, options.output_size);
    const std::int64_t count = size > 0 ? total / size : 0;
    if (options.padded_size.value_or(total) == total) {
      const Tensor wide =
          unsqueezed(slices, along + 1).expand(inserted(slices.shape(), along + 1, count));
      return arranged(wide).view(with_item(slices.shape(), along, total));
    }
    require(padded > total, "padded_size", "at least the sum of the repeats, " + text(total),
            padded);
    const Aside aside;
    counts = filled(count, size, DType::int64, x.device());
  }
  const Tensor index = owners(counts, options);
  const Tensor zero = options.padded_size ? filled(0, {}, x.dtype(), x.device()) : Tensor();
  return gather_along(slices,
                      index.view(with_item(Dims::filled(slices.rank(), 1), along, index.numel())),
                      {along}, zero);
}
EAVES_OP(repeat_interleave);

}  // namespace eaves
