// Slices, and cuts into several parts.
#include <bit>

#include "eaves/ops/conversion.h"
#include "ops/operator.h"
#include "skeleton/parts.h"

namespace eaves {
namespace {

using Bound = std::optional<std::int64_t>;

// Works out the arguments that `slice` and `slice_scatter` share.
class Slicing {
 public:
  Slicing(const Tensor& x, const Dims& dim, const Dims& start, const Dims& end, const Dims& step,
          const SliceOptions& masks, Site site = EAVES_CALLER)
      : site_(site), part_{x.shape(), Dims::filled(x.rank(), 0), {}, Dims::filled(x.rank(), 1)} {
    require_array(x, "x", site);
    for (int i = 0; i < x.rank(); ++i) part_.along.push_back(i);
    const int count = std::max({dim.size(), start.size(), end.size(), step.size()});
    require_items(dim, count, "dim");
    require_items(start, count, "start");
    require_items(end, count, "end");
    require_items(step, count, "step");
    const unsigned ellipsis = bits(masks.ellipsis_mask, count, "ellipsis_mask");
    const unsigned added = bits(masks.new_axis_mask, count, "new_axis_mask") & ~ellipsis;
    const unsigned single = bits(masks.shrink_axis_mask, count, "shrink_axis_mask");
    const unsigned no_start = start.empty() ? ~0U : bits(masks.begin_mask, count, "begin_mask");
    const unsigned no_end = end.empty() ? ~0U : bits(masks.end_mask, count, "end_mask");
    require(std::popcount(ellipsis) <= 1, "ellipsis_mask", "at most one bit", masks.ellipsis_mask,
            site);
    require(dim.empty() || (ellipsis | added) == 0, "dim", "none beside an ellipsis or a new axis",
            dim, site);
    const int cut = count - std::popcount(ellipsis | added);
    require(cut <= x.rank(), "x", "at least " + text(cut) + " axes", x.shape(), site);
    axes(dim, x.rank(), site);

    Axes dropped = 0;
    Dims new_axes;  // How many of x's axes stand before each.
    for (int k = 0, next = 0; k < count; ++k) {
      if (has(ellipsis, k)) {
        next += x.rank() - cut;
      } else if (has(added, k)) {
        new_axes.push_back(next);
      } else if (const int i = dim.empty() ? next++ : axis(dim[k], x.rank()); has(single, k)) {
        take_one(i, start.empty() ? 0 : start[k]);
        dropped |= 1U << i;
      } else {
        take_range(i, has(no_start, k) ? Bound() : start[k], has(no_end, k) ? Bound() : end[k],
                   step.empty() ? 1 : step[k]);
      }
    }
    for (int i = 0; i <= x.rank(); ++i) {
      for (auto n = std::ranges::count(new_axes, i); n > 0; --n) shape_.push_back(1);
      if (i < x.rank() && !has(dropped, i)) shape_.push_back(part_.shape[i]);
    }
  }

  /// It keeps x's axes.
  const Part& part() const { return part_; }
  /// The slice's own, which may differ by axes of size 1.
  const Dims& shape() const { return shape_; }

 private:
  void require_items(const Dims& list, int count, std::string_view argument) const {
    require(list.empty() || list.size() == count, argument, text(count) + " integers, or none",
            list, site_);
  }

  // As in TensorFlow, bits beyond the items mean nothing.
  unsigned bits(std::int64_t mask, int count, std::string_view argument) const {
    require(mask >= 0, argument, "a mask of zero or more", mask, site_);
    return static_cast<unsigned>(mask & ((1 << count) - 1));
  }

  void take_one(int i, std::int64_t index) {
    const std::int64_t size = part_.shape[i];
    if (index < -size || index >= size) {
      fail(Error::Kind::index, site_, "start", "an index within " + text(size), text(index));
    }
    part_.start[i] = index < 0 ? index + size : index;
    part_.shape[i] = 1;
  }

  void take_range(int i, Bound start, Bound end, std::int64_t step) {
    require(step != 0, "step", "steps other than zero", step, site_);
    const std::int64_t size = part_.shape[i];
    const std::int64_t low = step > 0 ? 0 : -1;
    const std::int64_t high = low + size;
    const auto place = [&](Bound given, std::int64_t open) {
      return given ? std::clamp(*given < 0 ? *given + size : *given, low, high) : open;
    };
    const std::int64_t first = place(start, step > 0 ? low : high);
    const std::int64_t length = (place(end, step > 0 ? high : low) - first) * (step > 0 ? 1 : -1);
    part_.shape[i] = length > 0 ? std::abs((length - 1) / step) + 1 : 0;
    part_.start[i] = length > 0 ? first : 0;
    part_.steps[i] = part_.shape[i] > 1 ? step : 1;
  }

  Site site_;
  Part part_;
  Dims shape_;
};

// So many tensors would exhaust the memory before any error.
constexpr std::int64_t kMostParts = 1 << 24;

int axis_to_cut(const Tensor& x, std::int64_t dim, Site site = EAVES_CALLER) {
  require_array(x, "x", site);
  require(x.rank() > 0, "x", "at least one axis", x.shape(), site);
  return axis(dim, x.rank(), site);
}

// `count` parts of `each`, but for a last one that ends at `total`.
std::vector<std::int64_t> even_sizes(std::int64_t count, std::int64_t each, std::int64_t total,
                                     Site site = EAVES_CALLER) {
  require(count <= kMostParts, "x", "at most " + text(kMostParts) + " parts", count, site);
  std::vector<std::int64_t> sizes(count, each);
  if (count > 0) sizes.back() = total - (count - 1) * each;
  return sizes;
}

}  // namespace

Tensor slice(const Tensor& x, const Dims& dim, const Dims& start, const Dims& end, const Dims& step,
             const SliceOptions& options) {
  const Slicing slicing(x, dim, start, end, step, options);
  return reshape(picked(x, slicing.part(), memory_order(x)), slicing.shape());
}
EAVES_OP(slice);

Tensor slice_scatter(const Tensor& x, const Tensor& src, const Dims& dim, const Dims& start,
                     const Dims& end, const Dims& step, const SliceOptions& options) {
  const Slicing slicing(x, dim, start, end, step, options);
  require_array(src, "src");
  require_shape(src, slicing.shape(), "src", "the slice's");
  require(src.device() == x.device(), "src", "a tensor on " + text(x.device()), src.device());
  return patched(x, slicing.part(), reshape(as_dtype(src, x.dtype()), slicing.part().shape),
                 memory_order(x));
}
EAVES_OP(slice_scatter);

Tensors split(const Tensor& x, const std::vector<std::int64_t>& split_size_or_sections,
              std::int64_t dim) {
  constexpr std::string_view kSizes = "split_size_or_sections";
  const int along = axis_to_cut(x, dim);
  const std::int64_t total = x.size(along);
  if (split_size_or_sections.size() == 1) {
    const std::int64_t each = split_size_or_sections[0];
    require(each > 0 || (each == 0 && total == 0), kSizes, "a positive size", each);
    const std::int64_t count = total == 0 ? 1 : (total - 1) / each + 1;
    return separated(x, along, even_sizes(count, each, total), true);
  }
  std::int64_t sum = 0;
  for (const std::int64_t size : split_size_or_sections) {
    require(size >= 0, kSizes, "sizes of zero or more", size);
    sum = checked_product(sum + checked_product(size, 1, kSizes), 1, kSizes);
  }
  require(sum == total, kSizes, "sizes that add up to " + text(total), "a sum of " + text(sum));
  return separated(x, along, split_size_or_sections, true);
}
EAVES_OP(split);

Tensors chunk(const Tensor& x, std::int64_t chunks, std::int64_t dim) {
  const int along = axis_to_cut(x, dim);
  require(chunks > 0, "chunks", "a positive integer", chunks);
  const std::int64_t total = x.size(along);
  const std::int64_t each = total == 0 ? 0 : (total - 1) / chunks + 1;
  return separated(x, along, even_sizes(total == 0 ? chunks : (total - 1) / each + 1, each, total),
                   true);
}
EAVES_OP(chunk);

Tensors unbind(const Tensor& x, std::int64_t dim) {
  const int along = axis_to_cut(x, dim);
  return separated(x, along, even_sizes(x.size(along), 1, x.size(along)), false);
}
EAVES_OP(unbind);

}  // namespace eaves
