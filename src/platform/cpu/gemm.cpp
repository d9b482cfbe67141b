// The gemm kernel. A task is a tile of the result, which stays in the compute type until its whole
// depth is added.
#include <optional>

#include "platform/batch.h"
#include "platform/cpu/box.h"
#include "platform/cpu/gemm_tiling.h"
#include "platform/cpu/library.h"
#include "platform/cpu/packed.h"
#include "platform/cpu/parallel.h"
#include "platform/cpu/transfer.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

using namespace gemm_axes;

template <class V>
class Multiplier {
 public:
  Multiplier(const Plan& plan, const GemmTiling& tiling)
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
    const bool direct = tiling_.method == GemmTiling::library && out_.dtype == plan_.compute &&
                        has_rows(plan_, out_, kRows, kColumns);
    const Matrix<T> c = direct ? in_place<T>(out_, kRows)
                               : room(sums_, round_up(tiling_.rows, PackedProduct::kRows),
                                      round_up(tiling_.columns, PackedProduct::kColumns));
    if (adds && !direct) load_addend(c);
    if (adds && direct && plan_.in[2].data != out_.data) copy_addend(c);
    for (; start_[kDepth] < plan_.shape[kDepth]; start_[kDepth] += tiling_.depth) {
      size_[kDepth] = std::min(tiling_.depth, plan_.shape[kDepth] - start_[kDepth]);
      add_product(c, {size_[kRows], size_[kColumns], size_[kDepth], !adds && start_[kDepth] == 0});
    }
    if (!direct) store_result(c);
  }

 private:
  using T = typename V::Element;

  char* corner(const Operand& x) const {
    return batch_item(plan_, x, kBatch, item_) + start_[0] * x.stride[0] + start_[1] * x.stride[1] +
           start_[2] * x.stride[2];
  }

  template <class S>
  Matrix<S> in_place(const Operand& x, GemmAxis down) const {
    return {reinterpret_cast<S*>(corner(x)), x.stride[down] / size_of(x.dtype)};
  }

  // The extra line keeps rows out of each other's cache sets.
  static Matrix<T> room(Scratch& scratch, std::int64_t rows, std::int64_t columns) {
    const std::int64_t step = round_up(columns, 16) + 16;
    if (scratch.get() == nullptr)
      scratch = Scratch(rows * step * sizeof(T), Scratch::uninitialised);
    return {scratch.get<T>(), step};
  }

  void widen(Matrix<T> to, const Operand& x, GemmAxis down, GemmAxis along) const {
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

  std::int64_t most(GemmAxis axis) const {
    return axis == kDepth ? tiling_.depth : (axis == kRows ? tiling_.rows : tiling_.columns);
  }

  // This tile's part of `x`, in the compute type, with contiguous rows.
  Matrix<T> staged(Scratch& scratch, const Operand& x, GemmAxis down, GemmAxis along) const {
    const Matrix<T> panel = room(scratch, most(down), most(along));
    widen(panel, x, down, along);
    return panel;
  }

  template <class S>
  void give_to_library(Matrix<float> c, const ProductSize& size) const {
    const auto matrix = [&](const Operand& x, GemmAxis down, GemmAxis along) {
      return has_rows(plan_, x, down, along) ? in_place<S>(x, down)
                                             : in_place<S>(x, along).transposed();
    };
    library_multiply(c, matrix(a_, kRows, kDepth), matrix(b_, kDepth, kColumns), size);
  }

  Factor factor(const Operand& x, GemmAxis index) const {
    return {corner(x), x.dtype, x.stride[index], x.stride[kDepth]};
  }

  // Whether neighbours in `x` are in one column of the result.
  bool lies_turned(const Operand& x) const {
    return tiling_.method == GemmTiling::packs && x.stride[kRows] == size_of(x.dtype) &&
           std::abs(x.stride[kColumns]) > x.stride[kRows];
  }

  // Calls f(values, j) to fill, or to take, each column of `c` as a contiguous run.
  template <class F>
  void for_turned(Matrix<T> c, bool to_tile, F f) {
    constexpr std::int64_t kGroup = 16;
    constexpr std::int64_t kSize = sizeof(T);
    const Matrix<T> turned = room(spare_, kGroup, tiling_.rows);
    for (std::int64_t j = 0; j < size_[kColumns]; j += kGroup) {
      const std::int64_t count = std::min(kGroup, size_[kColumns] - j);
      const auto each_column = [&] {
        for (std::int64_t i = 0; i < count; ++i) f(reinterpret_cast<char*>(turned.row(i)), j + i);
      };
      const Matrix<T> part = {c.data + j, c.row_step};
      if (to_tile) each_column();
      const auto [to, from] = to_tile ? std::pair(part, turned) : std::pair(turned, part);
      Box box = {reinterpret_cast<char*>(to.data), reinterpret_cast<char*>(from.data)};
      box.add({to_tile ? count : size_[kRows], kSize, from.row_step * kSize});
      box.add({to_tile ? size_[kRows] : count, to.row_step * kSize, kSize});
      move_box(box, kSize);
      if (!to_tile) each_column();
    }
  }

  void load_addend(Matrix<T> c) {
    const Operand& x = plan_.in[2];
    if (!lies_turned(x)) return widen(c, x, kRows, kColumns);
    const Gather gather = gather_for(x.dtype, plan_.compute);
    const char* source = corner(x);
    for_turned(c, true, [&](char* column, std::int64_t j) {
      prefetch_run(source, (j + 2) * x.stride[kColumns], size_[kRows] * x.stride[kRows]);
      gather(column, source + j * x.stride[kColumns], {1, size_[kRows], 0, x.stride[kRows], false});
    });
  }

  void store_result(Matrix<T> c) {
    const bool turned = lies_turned(out_);
    const GemmAxis down = turned ? kColumns : kRows;
    const GemmAxis along = turned ? kRows : kColumns;
    const Scatter scatter = scatter_for(out_.dtype, plan_.compute);
    char* target = corner(out_);
    const auto put = [&](char* line, std::int64_t i) {
      if (out_.stride[along] == size_of(out_.dtype))
        prefetch_run(target, (i + 2) * out_.stride[down], size_[along] * out_.stride[along]);
      scatter(target + i * out_.stride[down], line,
              {1, size_[along], 0, out_.stride[along], false});
    };
    if (turned) return for_turned(c, false, put);
    for (std::int64_t i = 0; i < size_[kRows]; ++i) put(reinterpret_cast<char*>(c.row(i)), i);
  }

  void add_product(Matrix<T> c, ProductSize size) {
    if constexpr (V::kWidth > 1) {
      if (tiling_.method == GemmTiling::library) {
        return a_.dtype == DType::float32 ? give_to_library<float>(c, size)
                                          : give_to_library<BFloat16>(c, size);
      }
      if (tiling_.method == GemmTiling::packs) {
        if (!packed_) packed_.emplace(tiling_.pairs, tiling_.columns);
        return packed_->add(c, factor(a_, kRows), factor(b_, kColumns), size);
      }
    }
    const bool dots = tiling_.method == GemmTiling::dots;
    const GemmAxis down = dots ? kColumns : kDepth;
    const GemmAxis along = dots ? kDepth : kColumns;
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
      if constexpr (V::kWidth > 1 && products::kReadsHalves) {
        if (b_.dtype == DType::float16) {
          return with(in_place<math::Float16>(b_, down), b_.stride[down]);
        }
      }
    }
    with(staged(right_, b_, down, along), 0);
  }

  const Plan& plan_;
  const GemmTiling& tiling_;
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
  std::optional<PackedProduct> packed_;
};

void multiply_tiles(const Plan& plan) {
  const GemmTiling tiling(plan);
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

void gemm(const Plan& plan, const GemmKernel& /*job*/) {
  is_better_turned(plan) ? multiply_tiles(turned(plan)) : multiply_tiles(plan);
}

const Register<GemmKernel, gemm> registered;

}  // namespace
}  // namespace eaves::cpu
