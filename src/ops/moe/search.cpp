#include "eaves/ops/moe.h"
#include "ops/operator.h"
#include "platform/element_line.h"
#include "skeleton/each_index.h"
#include "skeleton/named.h"
#include "skeleton/planning.h"

namespace eaves {
namespace {

using std::int64_t;

struct Search {
  int axis;
  int64_t length;
  bool right;
  bool is_whole;

  template <class T>
  EAVES_FN int64_t find(const ElementLine& line, T value) const {
    // NOLINTNEXTLINE(misc-redundant-expression): only NaN differs from itself.
    const auto is_below = [](T a, T b) { return a < b || (b != b && a == a); };
    int64_t low = 0;
    for (int64_t count = length; count > 0;) {
      const T item = line.at<T>(low + count / 2);
      const bool is_passed = right ? !is_below(value, item) : is_below(item, value);
      low += is_passed ? count / 2 + 1 : 0;
      count = is_passed ? count - count / 2 - 1 : count / 2;
    }
    return low;
  }

  EAVES_FN int64_t operator()(const int64_t* index, const Elements* in) const {
    const ElementLine line(in[0], index, axis);
    return is_whole ? find(line, in[1].at<int64_t>(index)) : find(line, in[1].at<double>(index));
  }
};

}  // namespace

Tensor searchsorted(const Tensor& sorted_sequence, const Tensor& values,
                    const SearchsortedOptions& options) {
  require_array(sorted_sequence, "sorted_sequence");
  require_defined(values, "values");
  require(sorted_sequence.rank() > 0, "sorted_sequence", "at least one axis",
          sorted_sequence.shape());
  require(
      sorted_sequence.rank() == 1 || (values.rank() == sorted_sequence.rank() &&
                                      batch_shape(values, 1) == batch_shape(sorted_sequence, 1)),
      "values", "the sequence's shape, but for the last axis", values.shape());
  const int64_t length = sorted_sequence.size(-1);
  require(!options.out_int32 || length <= INT32_MAX, "out_int32", "a sequence that int32 can count",
          length);
  for (const Input x : {Input(sorted_sequence, "sorted_sequence"), Input(values, "values")}) {
    if (is_storage(x->dtype())) fail_storage(x->dtype(), x.name);
    require_dtype(*x, x->dtype() != DType::uint64, x.name, "a dtype other than uint64");
  }
  const DType dtype = result_type(sorted_sequence, values);
  const Tensor given = as_dtype(resident(detach(values), sorted_sequence.device()), dtype);
  const Tensor sought = given.rank() == 0 ? given.view(1) : given;
  const int last = sought.rank() - 1;
  const Tensor lines =
      as_dtype(detach(sorted_sequence), dtype).expand(with_item(sought.shape(), last, length));
  return for_each_index(Search{last, length, options.right, !is_floating(dtype)}, sought.shape(),
                        options.out_int32 ? DType::int32 : DType::int64, {lines, sought})
      .view(values.shape());
}
EAVES_OP(searchsorted);

}  // namespace eaves
