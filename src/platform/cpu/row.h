// The CPU's row kernel: the one loop that is compiled for each functor. row_worker.h feeds it.
#pragma once

#include "platform/cpu/row_pass.h"
#include "platform/plan.h"

namespace eaves::cpu {

/// Contiguous rows, or in the across form tiles of them, `step` bytes apart. Activations and stored
/// rows are bfloat16 for the coarse loop; everything else is of the compute type.
struct RowBatch {
  struct Rows {
    char* data;  ///< Null for an output that is not wanted.
    std::int64_t step;
  };

  std::int64_t rows;
  std::int64_t length;
  std::int64_t rows_ahead;     ///< Of the row to prefetch.
  std::int64_t prefetch_step;  ///< In bytes.
  double share;
  bool across;
  bool stream;
  int last_lanes;  ///< Across: how many lanes of the last tile hold rows.
  /// 1 writes each row after the next one's passes, whose folds and roots then overlap the writing.
  int lag;
  char* kept[2];  ///< For even and odd rows.
  Rows in[kMaxInputs];
  Rows out[kMaxOutputs];  ///< A per-row number takes a whole vector.
};

/// Gives how many rows it did. It stops before a row that float32 cannot hold.
using RowLoop = std::int64_t (*)(const void* functor, const RowBatch& batch);

struct RowLoops {
  RowLoop coarse;
  RowLoop fine;
  RowLoop real;
  int activations;
  unsigned numbers;  ///< The outputs that are one number per row.
  math::RowUsage usage;
};

void run_rows(const Plan& plan, const RowLoops& loops, const void* functor);

/// Its lookahead has the activations and output 0.
template <class V, class F>
using PassOf = RowPass<V, kActivationsOf<F> + 1>;

/// Writes one row's results.
template <class V, class S, class F, class Results>
class RowWriter {
 public:
  EAVES_FN RowWriter(const RowBatch& batch, std::int64_t row, PassOf<V, F>& pass,
                     const Results& results)
      : batch_(batch), row_(row), pass_(pass), results_(results) {}

  EAVES_FN void write() const {
    math::unrolled<kCount>([&](auto k) EAVES_INLINE {
      if constexpr (!is_row(k)) {
        if (wanted(k)) store(target<T>(k), item(results_, k));
      }
    });
    if constexpr (V::kWidth == 1) {
      for (std::int64_t i = 0; i < batch_.length; ++i) put_singles(i);
    } else {
      // The tail overlaps what precedes it, and an output may be an input: it is computed first
      // and stored last.
      V tails[2][kCount];
      int count = 0;
      pass_.tail([&](std::int64_t i, LaneMask seen)
                     EAVES_INLINE { hold_tail(i, seen, tails[count++]); });
      for (std::int64_t i = 0; i < pass_.whole(); i += kStep<V>) put_step(i);
      count = 0;
      pass_.tail([&](std::int64_t i, LaneMask /*seen*/)
                     EAVES_INLINE { put_tail(i, tails[count++]); });
    }
  }

 private:
  using T = typename V::Element;
  static constexpr int kCount = Results::kSize;

  static constexpr bool is_row(int k) { return ((math::kNumbersIn<Results> >> k) & 1U) == 0; }
  static constexpr bool is_summed(int k) { return k >= kCount - kSummedOf<F>; }
  EAVES_FN bool wanted(int k) const { return kCount == 1 || batch_.out[k].data != nullptr; }

  template <class U>
  EAVES_FN U* target(int k) const {
    return reinterpret_cast<U*>(batch_.out[k].data + row_ * batch_.out[k].step);
  }

  // All results are computed before any is stored.
  EAVES_FN auto at(std::int64_t i) const {
    return math::with_indices<kCount>(
        [&](auto... k) EAVES_INLINE { return math::pack(V(element(item(results_, k), i))...); });
  }

  template <class G>
  EAVES_FN void for_wanted_rows(G g) const {
    math::unrolled<kCount>([&](auto k) EAVES_INLINE {
      if constexpr (is_row(k)) {
        if (wanted(k)) g(k);
      }
    });
  }

  EAVES_FN void accumulate(int k, std::int64_t i, V x) const {
    if constexpr (V::kWidth > 1) {
      x = select(LaneMask::first(row_ + 1 == batch_.rows ? batch_.last_lanes : V::kWidth), x, 0);
    }
    T* sums = target<T>(k) + slot<V::kWidth>(i);
    store(sums, load<V>(sums) + x);
  }

  EAVES_FN void put_singles(std::int64_t i) const {
    const auto x = at(i);
    for_wanted_rows([&](auto k) EAVES_INLINE {
      is_summed(k) ? accumulate(k, i, item(x, k)) : store(target<T>(k) + i, item(x, k));
    });
  }

  EAVES_FN void put_step(std::int64_t i) const {
    pass_.look_ahead();
    const auto x = at(i);
    const auto y = at(i + V::kWidth);
    for_wanted_rows([&](auto k) EAVES_INLINE {
      if constexpr (is_summed(k)) {
        accumulate(k, i, item(x, k));
        accumulate(k, i + V::kWidth, item(y, k));
      } else {
        if (k > 0 && !batch_.stream) prefetch<kStep<V> * sizeof(S)>(target<S>(k) + i);
        store_pair(target<S>(k) + i, item(x, k), item(y, k), batch_.stream);
      }
    });
  }

  EAVES_FN void hold_tail(std::int64_t i, LaneMask seen, V* held) const {
    const auto x = at(i);
    for_wanted_rows([&](auto k) EAVES_INLINE {
      held[k] = is_summed(k) ? select(seen, 0, item(x, k)) : item(x, k);
    });
  }

  EAVES_FN void put_tail(std::int64_t i, const V* held) const {
    for_wanted_rows([&](auto k) EAVES_INLINE {
      if constexpr (is_summed(k)) {
        accumulate(k, i, held[k]);
      } else {
        held[k].store(target<S>(k) + i);
      }
    });
  }

  const RowBatch& batch_;
  std::int64_t row_;
  PassOf<V, F>& pass_;
  const Results& results_;
};

template <class V, class S, class F, int N>
std::int64_t row_loop(const void* functor, const RowBatch& shared) {
  using T = typename V::Element;
  const F f = *static_cast<const F*>(functor);
  const RowBatch batch = shared;  // A local copy, which the stores cannot alias.
  constexpr int kOwn = kActivationsOf<F>;
  PassOf<V, F> pass(batch.length, batch.across, batch.share);
  const auto reduce = [&](std::int64_t row) EAVES_INLINE {
    const auto later = [&](RowBatch::Rows x)
                           EAVES_INLINE { return x.data + (row + batch.rows_ahead) * x.step; };
    Lookahead<kOwn + 1> next = {{}, batch.prefetch_step};
    math::unrolled<kOwn>([&](auto k) EAVES_INLINE { next.rows[k] = later(batch.in[k]); });
    next.rows[kOwn] =
        batch.stream || batch.out[0].data == nullptr ? next.rows[0] : later(batch.out[0]);
    pass.start_row(reinterpret_cast<T*>((row & 1) != 0 ? batch.kept[1] : batch.kept[0]), next);
    const auto input = [&](auto k) EAVES_INLINE {
      using U = std::conditional_t<(k < kOwn), S, T>;
      const char* data = batch.in[k].data + row * batch.in[k].step;
      return Stored<V, PassOf<V, F>, U>{&pass, reinterpret_cast<const U*>(data)};
    };
    return math::with_indices<N>([&](auto... k) EAVES_INLINE { return as_pack(f(input(k)...)); });
  };
  using Results = decltype(reduce(0));
  const int lag = V::kWidth > 1 ? batch.lag : 0;
  std::int64_t rows = batch.rows;
  Results latest = {};
  for (std::int64_t row = 0; row < rows + lag; ++row) {
    Results due = latest;
    if (row < rows) {
      latest = reduce(row);
      if (kMayOverflowOf<F> && pass.overflowed()) rows = row;
    }
    if (lag == 0) due = latest;
    if (row >= lag && row - lag < rows)
      RowWriter<V, S, F, Results>(batch, row - lag, pass, due).write();
  }
  return rows;
}

template <class F, int N>
RowLoops row_loops(const F& f) {
  math::RowUsage usage;
  math::with_indices<N>(math::ProbeCall<F>{f, &usage});
  return {row_loop<CoarseLanes, BFloat16, F, N>,
          row_loop<FineLanes, float, F, N>,
          row_loop<Real, double, F, N>,
          kActivationsOf<F>,
          math::kNumbersIn<math::RowResults<F, N>>,
          usage};
}

}  // namespace eaves::cpu
