#include "skeleton/index_lists.h"

#include "platform/tiles/array.h"
#include "skeleton/basic.h"
#include "skeleton/dense.h"
#include "skeleton/each_index.h"
#include "skeleton/index.h"
#include "skeleton/lines.h"

namespace eaves {
namespace {

using std::int64_t;

const int64_t* list_at(const Tensor& x) { return static_cast<const int64_t*>(x.data()); }

struct Gap {
  EAVES_FN int64_t operator()(const int64_t* index, const Elements* in) const {
    const int64_t next = index[0] + 1;
    return in[0].at<int64_t>(&next) - in[0].at<int64_t>(index);
  }
};

struct Bound {
  int64_t count;
  int64_t total;

  EAVES_FN int64_t operator()(const int64_t* index, const Elements* in) const {
    const int64_t before = index[0] - 1;
    return before < 0 ? 0 : (before < count ? in[0].at<int64_t>(&before) : total);
  }
};

struct UsedPage {
  const int64_t* lengths;
  int64_t page_size;

  EAVES_FN int64_t operator()(const int64_t* index, const Elements* in) const {
    return index[1] * page_size < lengths[index[0]] ? in[0].at<int64_t>(index) : 0;
  }
};

// The inputs are the slots and the same sorted, and `order` has the places that those came from.
struct LastSlot {
  const int64_t* order;
  int64_t count;

  EAVES_FN int64_t operator()(const int64_t* index, const Elements* in) const {
    const auto slot = in[0].at<int64_t>(index);
    const int64_t last =
        tiles::last_from(count, slot, [&](int64_t i) { return in[1].at<int64_t>(&i); });
    return slot >= 0 && order[last] == index[0] ? slot : -1;
  }
};

// Of a sorted list.
struct Repeated {
  EAVES_FN int64_t operator()(const int64_t* index, const Elements* in) const {
    const int64_t next = index[0] + 1;
    const auto x = in[0].at<int64_t>(index);
    return x == in[0].at<int64_t>(&next) ? x : -1;
  }
};

struct Position {
  const int64_t* bounds;
  const int64_t* starts;
  int64_t count;
  int64_t stride;
  const int64_t* table;
  int64_t width;
  int64_t page_size;

  EAVES_FN int64_t operator()(const int64_t* index, const Elements* /*in*/) const {
    int64_t run = index[0];
    if (bounds != nullptr) run = tiles::last_from(count, run, [&](int64_t s) { return bounds[s]; });
    if (count == 0 || starts[run] < 0 || (bounds != nullptr && index[0] >= bounds[count]))
      return -1;
    const int64_t at =
        starts[run] + (bounds != nullptr ? index[0] - bounds[run] : 0) * stride + index[1];
    return table == nullptr ? at : table[run * width + at / page_size] * page_size + at % page_size;
  }
};

void check(const Tensor& x, int64_t low, int64_t high, const char* argument,
           std::string_view expected, Site site) {
  if (const auto found = first_outside(x, low, high, argument, site))
    fail(Error::Kind::value, site, argument, expected, text(*found));
}

Sorted sorted(const Tensor& list) { return sort_lines(list, 0, {0, list.numel(), false, false}); }

}  // namespace

Tensor checked_list(const Tensor& x, int64_t low, int64_t high, const char* argument, Site site) {
  if (!x.defined()) return x;
  if (const auto found = first_outside(x, low, high, argument, site)) {
    fail(Error::Kind::index, site, argument, "values from " + text(low) + " to " + text(high),
         text(*found));
  }
  return dense_input(x, DType::int64, x.device());
}

Tensor gaps_of(const Tensor& bounds) {
  const Aside aside;
  return for_each_index(Gap{}, bounds.numel() - 1, DType::int64, {bounds});
}

Tensor bounds_of(const Tensor& counts) {
  const Aside aside;
  const int64_t count = counts.numel();
  return for_each_index(Bound{count, 0}, count + 1, DType::int64, {scan(counts, 0, DType::int64)});
}

void check_bounds(const Tensor& bounds, int64_t total, const char* argument, Site site) {
  const int64_t count = bounds.numel() - 1;
  check(bounds.narrow(0, 0, 1), 0, 0, argument, "a start at 0", site);
  check(bounds.narrow(0, count, 1), total, total, argument, "an end at " + text(total), site);
  check(bounds, 0, total, argument, "positions from 0 to " + text(total), site);
  check(gaps_of(bounds), 0, total, argument, "ranges of length 0 or more", site);
}

Tensor checked_offsets(const Tensor& offsets, int64_t total, const char* argument, Site site) {
  if (!offsets.defined()) return offsets;
  Tensor bounds = dense_input(offsets, DType::int64, offsets.device());
  check_bounds(bounds, total, argument, site);
  return bounds;
}

Tensor group_bounds(const Tensor& ends, bool are_counts, int64_t total, const char* argument,
                    Site site) {
  const Aside aside;
  check(ends, 0, total, argument, "values from 0 to " + text(total), site);
  const int64_t count = ends.numel();
  Tensor bounds = for_each_index(Bound{count, total}, count + 2, DType::int64,
                                 {are_counts ? scan(ends, 0, DType::int64) : ends}, site);
  check(are_counts ? bounds : gaps_of(bounds), 0, total, argument,
        are_counts ? "a sum of at most " + text(total) : "groups of length 0 or more", site);
  return bounds;
}

Tensor checked_table(const Tensor& table, const Tensor& lengths, int64_t pages, int64_t page_size,
                     Site site) {
  const Aside aside;
  const Tensor used = for_each_index(UsedPage{list_at(lengths), page_size}, table.shape(),
                                     DType::int64, {table}, site);
  return checked_list(used, 0, std::max<int64_t>(pages - 1, 0), "block_table", site);
}

Tensor last_slots(const Tensor& slots, int64_t rows, const char* argument, Site site) {
  const Aside aside;
  if (const auto found = first_outside(slots, INT64_MIN, rows - 1, argument, site))
    fail(Error::Kind::index, site, argument, "values below " + text(rows), text(*found));
  const int64_t count = slots.numel();
  Tensor list = dense_input(slots, DType::int64, slots.device()).view(count);
  if (count < 2) return list;
  const auto [values, order] = sorted(list);
  return for_each_index(LastSlot{list_at(order), count}, count, DType::int64, {list, values}, site);
}

void check_distinct(const Tensor& list, const char* argument, Site site) {
  const Aside aside;
  const int64_t count = list.numel();
  if (count < 2) return;
  check(
      for_each_index(Repeated{}, count - 1, DType::int64, {sorted(list.view(count)).values}, site),
      -1, -1, argument, "no value twice", site);
}

Tensor positions_of(const RowRuns& runs, int64_t rows, int64_t columns) {
  const Aside aside;
  const Position f = {list_at(runs.bounds), list_at(runs.starts),
                      runs.starts.numel(),  runs.stride,
                      list_at(runs.table),  runs.table.defined() ? runs.table.size(1) : 0,
                      runs.page_size};
  return for_each_index(f, {rows, columns}, DType::int64, {unsqueezed(runs.starts, 1)});
}

}  // namespace eaves
