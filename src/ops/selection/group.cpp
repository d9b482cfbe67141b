// Operators that bring the members of groups together.
#include "eaves/ops/math.h"
#include "eaves/ops/selection.h"
#include "ops/operator.h"
#include "platform/tasks/coordinates.h"
#include "skeleton/compaction.h"
#include "skeleton/histogram.h"
#include "skeleton/host.h"
#include "skeleton/task.h"

namespace eaves {
namespace {

constexpr std::int64_t kMostPartitions = 1 << 16;
constexpr Site kPartition = "dynamic_partition";
constexpr Site kCoalesce = "coalesce";

using Sizes = std::vector<std::int64_t>;

// `x` with its first `leading` axes as one of `rows`.
Dims as_rows(const Tensor& x, int leading, std::int64_t rows) {
  Dims shape = rows;
  for (int i = leading; i < x.rank(); ++i) shape.push_back(x.size(i));
  return shape;
}

// A 1-D index of the rows of a tensor of `rank` axes.
Tensor on_rows(const Tensor& index, int rank) {
  return index.view(with_item(Dims::filled(rank, 1), 0, index.numel()));
}

Sizes part_sizes(const Tensor& partitions, std::int64_t parts, std::optional<std::int64_t> given) {
  const Sizing sizing({{partitions, "partitions"}}, given, kPartition);
  const Tensor counts = count_integers(reshape(partitions, partitions.numel()), parts, DType::int64,
                                       {}, "partitions", kPartition);
  Sizes sizes(parts, given ? sizing.size(counts) : 0);
  if (!given) copy_into({sizes.data(), parts}, counts, kPartition);
  return sizes;
}

// Calls f(part, the index of its rows) for each part.
template <class F>
void for_parts(const Tensor& partitions, const Sizes& sizes, int rank, F f) {
  const std::int64_t rows = partitions.numel();
  std::optional<Aside> scratch(std::in_place);
  const Tensor order =
      sort_indices(reshape(partitions, rows), 0, {0, rows, false, false}, DType::int64, kPartition);
  scratch.reset();
  for (std::int64_t part = 0, start = 0; part < std::ssize(sizes); start += sizes[part++]) {
    const Tensor own = Launch::computes()
                           ? order.narrow(0, start, sizes[part])
                           : Tensor(nullptr, DType::int64, sizes[part], order.device());
    f(part, on_rows(own, rank));
  }
}

Tensors partitioned(const Tensor& x, const Tensor& partitions, const Sizes& sizes) {
  const Input inputs[] = {x, partitions};
  Launch launch(kPartition, inputs);
  const Dims shape = as_rows(x, partitions.rank(), partitions.numel());
  if (launch.traced()) {
    const auto forward = [=](const Tensors& in) { return partitioned(in[0], in[1], sizes); };
    const auto jvp = [=](const Tensors& in, const Tensors& tangents, bool values) {
      return Jvp{values ? forward(in) : Tensors(), partitioned(tangents[0], in[1], sizes)};
    };
    const auto vjp = [=](const Tensors& in, const Tensors& grads, unsigned /*wanted*/) {
      const Tensor rows = Tensor::empty(shape, in[0].dtype(), in[0].device());
      if (!std::ranges::all_of(grads, &Tensor::defined)) assign(rows, 0);
      for_parts(in[1], sizes, shape.size(), [&](std::int64_t part, const Tensor& index) {
        if (grads[part].defined() && grads[part].numel() > 0)
          scatter_into(rows, index, grads[part], {0}, kPartition);
      });
      return Tensors{rows.view(in[0].shape()), {}};
    };
    return launch.trace(forward, {jvp, vjp});
  }
  const Tensor rows = reshape(x, shape);
  Tensors parts;
  for_parts(partitions, sizes, shape.size(), [&](std::int64_t /*part*/, const Tensor& index) {
    parts.push_back(gather_along(rows, index, {0}, {}, kPartition));
  });
  return parts;
}

// Runs tasks::Ravel or tasks::Unravel.
template <class Body>
void translate(const Tensor& coordinates, const Tensor& positions, const Dims& size) {
  const Input inputs[] = {coordinates};
  const Launch launch(kCoalesce, inputs);
  Body body = {{spans_for(launch, positions.numel()),
                static_cast<int>(coordinates.size(0)),
                {},
                coordinates.data<std::int64_t>(),
                positions.data<std::int64_t>()}};
  std::copy_n(size.begin(), body.rank, body.shape);
  if (body.rank > 0) run_tasks(launch, body, body.entries.count(), 4 * body.entries.span);
}

// Each entry's position in the dense tensor.
Tensor positions_of(const Tensor& indices, const Dims& size) {
  for (int i = 0; i < indices.size(0); ++i) {
    const auto found = first_outside(indices.narrow(0, i, 1), 0, size[i] - 1, "indices", kCoalesce);
    if (!found) continue;
    fail(Error::Kind::index, kCoalesce, "indices",
         "values from 0 to " + text(size[i] - 1) + " on axis " + text(i), text(*found));
  }
  Tensor positions = Tensor::empty(indices.size(1), DType::int64, indices.device());
  if (indices.size(0) == 0) assign(positions, 0);
  translate<tasks::Ravel>(dense_input(indices, DType::int64, indices.device()), positions, size);
  return positions;
}

struct Merged {
  Tensor slots;  // Each entry's place among the distinct coordinates.
  Tensor distinct;
};

// Whether a flag for each position costs less than a sort. A device sorts in order to scatter.
bool is_crowded(const Tensor& indices, const Dims& size) {
  return is_host(indices.device()) && count_of(size) / 4 < indices.size(1);
}

Merged merge_by_flags(const Tensor& indices, const Dims& size, std::optional<std::int64_t> given) {
  Marks marks;
  Tensor slots;
  Tensor positions;
  {
    const Sizing sizing({{indices, "indices"}}, given, kCoalesce);
    positions = positions_of(indices, size);
    const Tensor flags = Tensor::empty(size, DType::boolean);
    assign(flags, false);
    scatter_into(flags.view(flags.numel()), positions,
                 filled(true, positions.shape(), DType::boolean, {}), {0}, kCoalesce);
    marks = mark_elements(sizing, flags, Mark::nonzero, 1, kCoalesce);
  }
  {
    const Aside aside;
    slots = gather_along(mark_numbers(marks, marks.length, kCoalesce), positions, {0});
  }
  return {slots, marked_indices(marks, size, kCoalesce)};
}

Merged merge_by_sort(const Tensor& indices, const Dims& size, std::optional<std::int64_t> given) {
  const std::int64_t entries = indices.size(1);
  Sorted sorted;
  Marks marks;
  {
    const Sizing sizing({{indices, "indices"}}, given, kCoalesce);
    sorted = sort_lines(positions_of(indices, size), 0, {0, entries, false, false}, kCoalesce);
    marks = mark_elements(sizing, sorted.values, Mark::run_start, 1, kCoalesce);
  }
  const Tensor distinct = Tensor::empty({size.size(), marks.count}, DType::int64, indices.device());
  const Aside aside;
  translate<tasks::Unravel>(distinct, marked_values(marks, sorted.values, kCoalesce), size);
  const Tensor slots = Tensor::empty(entries, DType::int64, indices.device());
  scatter_into(slots, sorted.indices, mark_numbers(marks, entries, kCoalesce), {0}, kCoalesce);
  return {slots, distinct};
}

void check_sparse(const Tensor& indices, const Tensor& values, const Dims& size) {
  require_integers(indices, "indices", kCoalesce);
  require_array(values, "values", kCoalesce);
  require(indices.rank() == 2, "indices", "two axes", indices.shape(), kCoalesce);
  const std::int64_t entries = indices.size(1);
  require(values.rank() > 0 && values.size(0) == entries, "values", text(entries) + " entries",
          values.shape(), kCoalesce);
  const std::int64_t axes = indices.size(0);
  const bool names_all = size.size() == axes + values.rank() - 1 &&
                         std::equal(size.begin() + axes, size.end(), values.shape().begin() + 1);
  require(size.size() == axes || names_all, "size",
          text(axes) + " sparse sizes, alone or before those of an entry", size, kCoalesce);
  std::int64_t room = 1;
  for (int i = 0; i < axes; ++i) {
    require(size[i] >= (entries > 0 ? 1 : 0), "size", "room for the entries", size, kCoalesce);
    require(!__builtin_mul_overflow(room, size[i], &room), "size", "fewer than 2^63 positions",
            size, kCoalesce);
  }
}

}  // namespace

Tensors dynamic_partition(const Tensor& x, const Tensor& partitions, std::int64_t num_partitions,
                          const SizeOptions& options) {
  require_array(x, "x");
  require_integers(partitions, "partitions");
  const Dims& leading = partitions.shape();
  require(
      leading.size() <= x.rank() && std::equal(leading.begin(), leading.end(), x.shape().begin()),
      "partitions", "the leading axes of " + text(x.shape()), leading);
  require(num_partitions > 0 && num_partitions <= kMostPartitions, "num_partitions",
          "1 to " + text(kMostPartitions), num_partitions);
  return partitioned(x, partitions, part_sizes(partitions, num_partitions, options.output_size));
}
EAVES_OP(dynamic_partition);

Coalesced coalesce(const Tensor& indices, const Tensor& values, const Dims& size,
                   const SizeOptions& options) {
  check_sparse(indices, values, size);
  const Dims sparse(std::span(size.begin(), indices.size(0)));
  const auto [slots, distinct] = is_crowded(indices, sparse)
                                     ? merge_by_flags(indices, sparse, options.output_size)
                                     : merge_by_sort(indices, sparse, options.output_size);
  const Tensor zeros =
      filled(0, as_rows(values, 1, distinct.size(1)), values.dtype(), values.device());
  return {scatter_sum(zeros, on_rows(slots, values.rank()), values, {0}, true), distinct};
}
EAVES_OP(coalesce);

Tensor expand_into_jagged_permute(const Tensor& permute, const Tensor& offsets,
                                  const SizeOptions& options) {
  require_integers(permute, "permute");
  require_array(offsets, "offsets");
  const DType dtype = offsets.dtype();
  require_dtype(offsets, dtype == DType::int32 || dtype == DType::int64, "offsets",
                "int32 or int64");
  require(permute.rank() == 1, "permute", "one axis", permute.shape());
  require(offsets.rank() == 1 && offsets.numel() > 0, "offsets",
          "one axis, with one more than there are segments", offsets.shape());
  const std::int64_t segments = offsets.numel() - 1;
  Tensor stops;
  Tensor ends;
  std::int64_t total = 0;
  {
    const Sizing sizing({{permute, "permute"}, {offsets, "offsets"}}, options.output_size);
    const Tensor edges = as_dtype(offsets, DType::int64);
    const auto negative = first_outside(edges, 0, INT64_MAX, "offsets");
    require(!negative, "offsets", "values of zero or more", negative.value_or(0));
    const Tensor lengths = sub(edges.narrow(0, 1, segments), edges.narrow(0, 0, segments));
    const std::int64_t most = INT64_MAX / std::max<std::int64_t>(permute.numel(), 1);
    const auto step = first_outside(lengths, 0, most, "offsets' steps");
    require(!step, "offsets", "steps from 0 to " + text(most), step.value_or(0));
    const Indexed how = {.axis = 0, .argument = "permute"};
    stops = gather_along(edges.narrow(0, 1, segments), permute, how);
    ends = scan(gather_along(lengths, permute, how), 0, DType::int64);
    total = sizing.size(last_sum(ends));
  }
  const Input inputs[] = {permute, offsets};
  Launch launch("expand_into_jagged_permute", inputs);
  Tensor result = dense_output(launch, 0, total, dtype);
  const Spans spans = spans_for(launch, total);
  run_tasks(launch,
            tasks::Ramps{spans, permute.numel(), ends.data<std::int64_t>(),
                         stops.data<std::int64_t>(), result.data(), dtype == DType::int32},
            spans.count(), spans.span);
  return result;
}
EAVES_OP(expand_into_jagged_permute);

}  // namespace eaves
