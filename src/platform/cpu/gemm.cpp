// The gemm kernel. A task is a tile of the result, which stays in the compute type until its whole
// depth is added. Large products go to the library if the CPU multiplies their dtype, and others
// are widened and packed here. Products of few rows are bound by reading `b`, so they read it where
// it lies, in long runs.
#include "platform/batch.h"
#include "platform/cpu/box.h"
#include "platform/cpu/library.h"
#include "platform/cpu/packed.h"
#include "platform/cpu/parallel.h"
#include "platform/cpu/transfer.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

enum PlanAxis { kColumns, kRows, kDepth, kBatch };

// Up to here the register kernels measure faster than widening and packing `b`.
constexpr std::int64_t kMostThinRows = 48;

// Whether `x` has contiguous rows that do not overlap.
bool has_rows(const Plan& plan, const Operand& x, PlanAxis down, PlanAxis along) {
  return x.stride[along] == size_of(x.dtype) &&
         x.stride[down] >= plan.shape[along] * x.stride[along];
}

bool suits_library(const Plan& plan) {
  const Operand& a = plan.in[0];
  const Operand& b = plan.in[1];
  // Describing a bfloat16 product to the library takes as long as a small one.
  const bool takes = a.dtype == DType::bfloat16
                         ? plan.count(0, kBatch) >= 1 << 21 && has_bfloat16_products()
                         : a.dtype == DType::float32 && has_library();
  return takes && a.dtype == b.dtype &&
         (has_rows(plan, a, kRows, kDepth) || has_rows(plan, a, kDepth, kRows)) &&
         (has_rows(plan, b, kDepth, kColumns) || has_rows(plan, b, kColumns, kDepth));
}

struct Tiling {
  enum Method { library, packs, dots, mixes };

  explicit Tiling(const Plan& plan) {
    const Operand& b = plan.in[1];
    const std::int64_t m = plan.shape[kRows];
    method = std::abs(b.stride[kDepth]) < std::abs(b.stride[kColumns]) || plan.shape[kColumns] == 1
                 ? dots
                 : mixes;
    if (m > kMostThinRows && plan.compute == DType::float32) {
      method = suits_library(plan) ? library : packs;
    }
    const auto even = [&](PlanAxis axis, std::int64_t most, std::int64_t unit) {
      const std::int64_t size = plan.shape[axis];
      return std::min(size, round_up(ceil_div(size, ceil_div(size, most)), unit));
    };
    const bool large = method == library || method == packs;
    rows = large ? even(kRows, 1056, packed::kRows) : even(kRows, kMostThinRows, 4);
    if (large) {
      // Smaller tiles pack their operands more often, but the threads need equal shares of them.
      const std::int64_t widest = plan.out[0].dtype == DType::float32 ? 2048 : 1024;
      columns = even(kColumns, method == packs ? packed::kMostColumns : widest, 32);
      depth = even(kDepth, method == packs ? packed::kDepth : 2048, 16);
      const std::int64_t team = team_size(plan);
      const auto is_uneven = [&] { return tasks(plan) % team != 0 && tasks(plan) < 8 * team; };
      for (std::int64_t count = across(plan) + 1; is_uneven() && columns > 96; ++count) {
        columns = round_up(ceil_div(plan.shape[kColumns], count), 32);
      }
      while (tasks(plan) < team && rows > 96) rows = round_up(rows / 2, packed::kRows);
    } else if (method == dots) {
      columns = even(kColumns, 256, 16);
      depth = even(kDepth, std::max<std::int64_t>(8192 / rows, 256), 16);
    } else {
      const std::int64_t share = ceil_div(plan.shape[kColumns], team_size(plan));
      columns = even(kColumns,
                     std::max<std::int64_t>(std::min<std::int64_t>(8192 / rows, share), 512), 64);
      depth = even(kDepth, 256, 16);
    }
  }

  std::int64_t across(const Plan& plan) const { return ceil_div(plan.shape[kColumns], columns); }
  std::int64_t tiles(const Plan& plan) const {
    return across(plan) * ceil_div(plan.shape[kRows], rows);
  }
  std::int64_t tasks(const Plan& plan) const { return tiles(plan) * plan.count(kBatch, plan.rank); }

  Method method;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
};

template <class V>
class Multiplier {
 public:
  Multiplier(const Plan& plan, const Tiling& tiling)
      : plan_(plan), tiling_(tiling), a_(plan.in[0]), b_(plan.in[1]), out_(plan.out[0]) {}

  void run(std::int64_t task) {
    item_ = task / tiling_.tiles(plan_);
    task %= tiling_.tiles(plan_);
    start_[kColumns] = task % tiling_.across(plan_) * tiling_.columns;
    start_[kRows] = task / tiling_.across(plan_) * tiling_.rows;
    start_[kDepth] = 0;
    size_[kColumns] = std::min(tiling_.columns, plan_.shape[kColumns] - start_[kColumns]);
    size_[kRows] = std::min(tiling_.rows, plan_.shape[kRows] - start_[kRows]);
    const bool adds = plan_.inputs > 2;
    const bool direct = tiling_.method == Tiling::library && out_.dtype == plan_.compute &&
                        has_rows(plan_, out_, kRows, kColumns);
    const Matrix<T> c = direct ? in_place<T>(out_, kRows)
                               : room(sums_, round_up(tiling_.rows, packed::kRows),
                                      round_up(tiling_.columns, packed::kColumns));
    if (adds && !direct) widen(c, plan_.in[2], kRows, kColumns);
    if (adds && direct && plan_.in[2].data != out_.data) copy_addend(c);
    for (; start_[kDepth] < plan_.shape[kDepth]; start_[kDepth] += tiling_.depth) {
      size_[kDepth] = std::min(tiling_.depth, plan_.shape[kDepth] - start_[kDepth]);
      add_product(c, {size_[kRows], size_[kColumns], size_[kDepth], !adds && start_[kDepth] == 0});
    }
    const Scatter scatter = scatter_for(out_.dtype, plan_.compute);
    char* target = corner(out_);
    for (std::int64_t i = 0; !direct && i < size_[kRows]; ++i, target += out_.stride[kRows]) {
      if (out_.stride[kColumns] == size_of(out_.dtype)) {
        prefetch_run(target, 2 * out_.stride[kRows], size_[kColumns] * out_.stride[kColumns]);
      }
      scatter(target, reinterpret_cast<char*>(c.row(i)),
              {1, size_[kColumns], 0, out_.stride[kColumns], false});
    }
  }

 private:
  using T = typename V::Element;

  static constexpr std::int64_t kStrip = 48;  // Rows of `a` that are packed at once.

  char* corner(const Operand& x) const {
    return batch_item(plan_, x, kBatch, item_) + start_[0] * x.stride[0] + start_[1] * x.stride[1] +
           start_[2] * x.stride[2];
  }

  template <class S>
  Matrix<S> in_place(const Operand& x, PlanAxis down) const {
    return {reinterpret_cast<S*>(corner(x)), x.stride[down] / size_of(x.dtype)};
  }

  // The extra line keeps rows out of each other's cache sets.
  static Matrix<T> room(Scratch& scratch, std::int64_t rows, std::int64_t columns) {
    const std::int64_t step = round_up(columns, 16) + 16;
    if (scratch.get() == nullptr)
      scratch = Scratch(rows * step * sizeof(T), Scratch::uninitialised);
    return {scratch.get<T>(), step};
  }

  void widen(Matrix<T> to, const Operand& x, PlanAxis down, PlanAxis along) const {
    const Gather gather = gather_for(x.dtype, plan_.compute);
    const std::int64_t bytes =
        x.stride[along] == size_of(x.dtype) ? size_[along] * x.stride[along] : 0;
    const char* row = corner(x);
    for (std::int64_t i = 0; i < size_[down]; ++i, row += x.stride[down]) {
      prefetch_run(row, 4 * x.stride[down], bytes);
      gather(reinterpret_cast<char*>(to.row(i)), row, {1, size_[along], 0, x.stride[along], false});
      std::fill(to.row(i) + size_[along], to.row(i) + round_up(size_[along], 16), 0);
    }
  }

  // Through a spare row, since a gather may write past its last value.
  void copy_addend(Matrix<T> to) {
    const Operand& x = plan_.in[2];
    const Gather gather = gather_for(x.dtype, plan_.compute);
    T* const spare = room(spare_, 2, tiling_.columns).data;
    for (std::int64_t i = 0; i < size_[kRows]; ++i) {
      if (i == 0 || x.stride[kRows] != 0) {
        gather(reinterpret_cast<char*>(spare), corner(x) + i * x.stride[kRows],
               {1, size_[kColumns], 0, x.stride[kColumns], false});
      }
      std::copy_n(spare, size_[kColumns], to.row(i));
    }
  }

  std::int64_t most(PlanAxis axis) const {
    return axis == kDepth ? tiling_.depth : (axis == kRows ? tiling_.rows : tiling_.columns);
  }

  // This tile's part of `x`, in the compute type, with contiguous rows.
  Matrix<T> staged(Scratch& scratch, const Operand& x, PlanAxis down, PlanAxis along) const {
    const Matrix<T> panel = room(scratch, most(down), most(along));
    widen(panel, x, down, along);
    return panel;
  }

  template <class S>
  void give_to_library(Matrix<float> c, const ProductSize& size) const {
    const auto matrix = [&](const Operand& x, PlanAxis down, PlanAxis along) {
      return has_rows(plan_, x, down, along) ? in_place<S>(x, down)
                                             : in_place<S>(x, along).transposed();
    };
    library_multiply(c, matrix(a_, kRows, kDepth), matrix(b_, kDepth, kColumns), size);
  }

  // Moves `count` indices of `x`'s `axis` from `first` on, over this step's depth, to `to`, in
  // which an index is `index_step` values from the next and a depth `depth_step`.
  void pack(float* to, const Operand& x, PlanAxis axis, std::int64_t first, std::int64_t count,
            std::int64_t index_step, std::int64_t depth_step) {
    const char* from = corner(x) + first * x.stride[axis];
    const std::int64_t depth = size_[kDepth];
    const Gather gather = gather_for(x.dtype, DType::float32);
    const bool by_index = std::abs(x.stride[kDepth]) <= std::abs(x.stride[axis]);
    const Block block = by_index ? Block{count, depth, x.stride[axis], x.stride[kDepth], false}
                                 : Block{depth, count, x.stride[kDepth], x.stride[axis], false};
    const std::int64_t row_step = by_index ? index_step : depth_step;
    const bool turns = (by_index ? depth_step : index_step) != 1;
    if (turns && spare_.get() == nullptr) spare_ = Scratch(kStrip * packed::kStep * sizeof(float));
    for (std::int64_t i = 0; i < block.rows; ++i) {
      float* row = turns ? spare_.get<float>() + i * block.columns : to + i * row_step;
      const char* source = from + i * block.row_step;
      if (block.column_step == size_of(x.dtype)) {
        prefetch_run(source, (by_index ? 4 : 24) * block.row_step,
                     block.columns * block.column_step);
      }
      gather(reinterpret_cast<char*>(row), source, {1, block.columns, 0, block.column_step, false});
    }
    if (!turns) return;
    Box box = {reinterpret_cast<char*>(to), spare_.get()};
    box.add({block.rows, 4, 4 * block.columns});
    box.add({block.columns, 4 * (by_index ? depth_step : index_step), 4});
    move_box(box, 4);
  }

  void pack_and_multiply(Matrix<float> c, ProductSize size) {
    if (left_.get() == nullptr) {
      left_ = Scratch(kStrip * packed::kStep * sizeof(float));
      right_ = Scratch(round_up(tiling_.columns, packed::kColumns) * tiling_.depth * sizeof(float));
    }
    for (std::int64_t j = 0; j < size.columns; j += packed::kColumns) {
      const std::int64_t count = std::min<std::int64_t>(packed::kColumns, size.columns - j);
      pack(right_.get<float>() + j * size.depth, b_, kColumns, j, count, 1, packed::kColumns);
    }
    size.forecast = &forecast_;
    for (std::int64_t first = 0; first < size.rows; first += kStrip) {
      const std::int64_t rows = std::min(kStrip, size.rows - first);
      pack(left_.get<float>(), a_, kRows, first, rows, packed::kStep, 1);
      foresee_rows(first + rows, std::min(kStrip, size.rows - first - rows));
      for (std::int64_t i = 0; i < rows; i += packed::kRows) {
        packed::multiply({c.row(first + i), c.row_step}, left_.get<float>() + i * packed::kStep,
                         right_.get<float>(), size);
      }
    }
  }

  void foresee_rows(std::int64_t first, std::int64_t rows) {
    forecast_.finish();
    const bool by_rows = a_.stride[kDepth] == size_of(a_.dtype);
    if (!by_rows && a_.stride[kRows] != size_of(a_.dtype)) return;
    const char* start = corner(a_) + first * a_.stride[kRows];
    for (std::int64_t i = 0; i < (by_rows ? rows : size_[kDepth]); ++i) {
      forecast_.add(start + i * a_.stride[by_rows ? kRows : kDepth],
                    (by_rows ? size_[kDepth] : rows) * size_of(a_.dtype));
    }
  }

  void add_product(Matrix<T> c, ProductSize size) {
    if constexpr (V::kWidth > 1) {
      if (tiling_.method == Tiling::library) {
        return a_.dtype == DType::float32 ? give_to_library<float>(c, size)
                                          : give_to_library<BFloat16>(c, size);
      }
      if (tiling_.method == Tiling::packs) return pack_and_multiply(c, size);
    }
    const bool dots = tiling_.method == Tiling::dots;
    const PlanAxis down = dots ? kColumns : kDepth;
    const PlanAxis along = dots ? kDepth : kColumns;
    const Matrix<T> a = staged(left_, a_, kRows, kDepth);
    const auto with = [&]<class S>(Matrix<S> b, std::int64_t row_bytes) {
      if (dots) {
        const bool is_one_run = row_bytes == size.depth * std::int64_t{sizeof(S)};
        size.ahead = is_one_run ? 512 : row_bytes;
        return stream_rows<V>(c, a, b, size);
      }
      // A few rows of `b` at a time. The prefetchers follow long ones best without help.
      const bool is_long = size.columns * sizeof(S) >= 4096 && size.rows <= 4;
      const std::int64_t band = is_long ? 8 : 16;
      // The bands meet in a sum of their own, so that rounding errors grow slowly with the depth.
      const Matrix<T> sum = size.fresh ? c : room(spare_, tiling_.rows, tiling_.columns);
      const std::int64_t ahead = is_long ? 0 : band * row_bytes;
      for (std::int64_t k = 0; k < size.depth; k += band) {
        multiply<V>(sum, Matrix<T>{a.data + k, a.row_step}, Matrix<S>{b.row(k), b.row_step},
                    {size.rows, size.columns, std::min(band, size.depth - k), k == 0, ahead});
      }
      for (std::int64_t i = 0; !size.fresh && i < size.rows; ++i) {
        std::transform(c.row(i), c.row(i) + size.columns, sum.row(i), c.row(i), std::plus());
      }
    };
    const bool whole = dots ? size.depth >= V::kWidth : size.columns % V::kWidth == 0;
    if (whole && b_.stride[along] == size_of(b_.dtype)) {
      if (b_.dtype == plan_.compute) return with(in_place<T>(b_, down), b_.stride[down]);
      if constexpr (V::kWidth > 1) {
        if (b_.dtype == DType::bfloat16) return with(in_place<BFloat16>(b_, down), b_.stride[down]);
      }
    }
    with(staged(right_, b_, down, along), 0);
  }

  const Plan& plan_;
  const Tiling& tiling_;
  const Operand& a_;
  const Operand& b_;
  const Operand& out_;
  std::int64_t item_ = 0;
  std::int64_t start_[3] = {};
  std::int64_t size_[3] = {};
  Scratch left_;
  Scratch right_;
  Scratch sums_;
  Scratch spare_;
  Forecast forecast_;
};

void gemm(const Plan& plan, const GemmKernel& /*job*/) {
  const Tiling tiling(plan);
  const std::int64_t work =
      plan.shape[kColumns] * plan.count(kDepth, plan.rank) * ceil_div(plan.shape[kRows], 16);
  parallel(plan, tiling.tasks(plan), work, [&](std::int64_t first, std::int64_t last) {
    const auto with = [&](auto multiplier) {
      for (std::int64_t task = first; task < last; ++task) multiplier.run(task);
    };
    plan.compute == DType::float32 ? with(Multiplier<FineLanes>(plan, tiling))
                                   : with(Multiplier<Real>(plan, tiling));
  });
}

const Register<GemmKernel, gemm> registered;

}  // namespace
}  // namespace eaves::cpu
