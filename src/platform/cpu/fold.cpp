#include "platform/cpu/fold.h"

#include <bit>
#include <numeric>

#include "platform/cpu/fold_shortcuts.h"
#include "platform/cpu/fold_sink.h"
#include "platform/cpu/fold_vectors.h"
#include "platform/cpu/strips.h"
#include "platform/cpu/walker.h"

namespace eaves::cpu {
namespace {

// The space is [outer, folded, inner]. A task is one outer index, one chunk of the folded axes, and
// one strip of the inner ones.
struct Split {
  static constexpr std::int64_t kWidestStrip = 4096;

  explicit Split(const Plan& plan)
      : outer(plan.outer_count()),
        folded(plan.folded_count()),
        inner(plan.inner_count()),
        strips(ceil_div(inner, kWidestStrip)),
        strip(std::min(inner, round_up(ceil_div(inner, strips), 64))) {
    // Many rows keep a chunk's partial results small beside its input, but a few threads come
    // first.
    const auto with = [&](std::int64_t rows, std::int64_t tasks) {
      return std::min({folded * strip / kGrain, folded / rows, ceil_div(tasks, outer * strips)});
    };
    chunks = std::max({with(128, 16), with(1024, 256), std::int64_t{1}});
    chunk = round_up(ceil_div(folded, chunks), 64);
    chunks = ceil_div(folded, chunk);
    strip = strip_for_team(plan, outer * chunks, inner, strip);
    strips = ceil_div(inner, strip);
  }

  std::int64_t outer, folded, inner, strips, strip, chunks, chunk;
};

template <class Rule, class V>
class Folding {
 public:
  Folding(const Plan& plan, const MapLoops* loops, const void* functor)
      : plan_(plan),
        loops_(loops),
        functor_(functor),
        split_(plan),
        outputs_(std::popcount(plan.summed)) {}

  void run() {
    const std::int64_t kept = split_.outer * split_.inner;
    const std::int64_t elements = kept * split_.folded;
    const std::int64_t partials = outputs_ * split_.chunks * kept;
    if (split_.chunks > 1) partials_ = std::make_unique_for_overwrite<Total[]>(partials);
    const std::int64_t tasks = split_.outer * split_.chunks * split_.strips;
    parallel(plan_, tasks, elements, [&](std::int64_t first, std::int64_t last) {
      Worker worker(*this);
      if (split_.inner > 1) {
        worker.columns(first, last);
      } else if (split_.folded <= 256) {
        worker.short_rows(first, last);
      } else {
        worker.long_rows(first, last);
      }
      worker.flush();
    });
    if (split_.chunks > 1) {
      parallel(plan_, kept, partials,
               [&](std::int64_t first, std::int64_t last) { merge_chunks(first, last); });
    }
  }

 private:
  using T = typename V::Element;
  using Vectors = VectorFold<Rule, V>;
  using Wide = std::conditional_t<std::is_integral_v<T>, Integer, Real>;
  using Total = Folded<Wide>;

  // Groups of rows that a column's accumulator takes before it is added to the total.
  static constexpr std::int64_t kBlock = 64;

  template <class F>
  static void visit(Values values, F f) {
    if constexpr (V::kWidth > 1) {
      if (values.is_bfloat16) return f(reinterpret_cast<const BFloat16*>(values.data));
    }
    f(reinterpret_cast<const T*>(values.data));
  }

  template <class U>
  U finished(U value) const {
    if constexpr (std::is_integral_v<T>) return value;
    return plan_.divisor == 1 ? value : value / plan_.divisor;
  }

  Total* partials(int output, std::int64_t chunk) {
    return &partials_[(output * split_.chunks + chunk) * split_.outer * split_.inner];
  }

  void emit(Sink<T>& sink, std::int64_t kept, const Total* totals, std::int64_t count) const {
    sink.seek(kept);
    for (std::int64_t done = 0; done < count; done += sink.kBatch) {
      const std::int64_t batch = std::min(count - done, sink.kBatch);
      const auto [values, indices] = sink.claim(batch);
      for (std::int64_t i = 0; i < batch; ++i) {
        values[i] = static_cast<T>(finished(totals[done + i].value).raw);
        if (Rule::kIndexed) indices[i] = static_cast<std::int64_t>(totals[done + i].index.raw);
      }
    }
  }

  void merge_chunks(std::int64_t first, std::int64_t last) {
    for (int k = 0; k < outputs_; ++k) {
      Total* totals = partials(k, 0);
      for (std::int64_t chunk = 1; chunk < split_.chunks; ++chunk) {
        const Total* next = partials(k, chunk);
        for (std::int64_t i = first; i < last; ++i) totals[i] = Rule::merge(totals[i], next[i]);
      }
      Sink<T> sink;
      sink.open(plan_, k, Rule::kIndexed);
      emit(sink, first, totals + first, last - first);
      sink.flush();
    }
  }

  // One thread's share.
  class Worker {
   public:
    explicit Worker(Folding& job)
        : job_(job), split_(job.split_), walker_(job.plan_, job.loops_, job.functor_) {
      for (int k = 0; k < job.outputs_; ++k) sinks_[k].open(job.plan_, k, Rule::kIndexed);
    }

    void flush() {
      for (int k = 0; k < job_.outputs_; ++k) sinks_[k].flush();
    }

    // Many whole rows at a time, each result in a lane.
    void short_rows(std::int64_t first, std::int64_t last) {
      const std::int64_t length = split_.folded;
      std::int64_t batch = walker_.capacity() / length;
      if (batch > V::kWidth) batch -= batch % V::kWidth;
      // Batches start at the same rows on any thread. The two vectors of a map's step may be
      // compiled with different roundings, so an element must always fall in the same one.
      first = round_up(first, batch);
      last = std::min(round_up(last, batch), split_.outer);
      walker_.seek(first * length);
      for (int k = 0; k < job_.outputs_; ++k) sinks_[k].seek(first);
      for (std::int64_t row = first; row < last; row += batch) {
        const std::int64_t rows = std::min(batch, last - row);
        walker_.take(rows * length, values_);
        for (int k = 0; k < job_.outputs_; ++k) {
          visit(values_[k], [&](const auto* p) {
            for (std::int64_t r = 0; r < rows; r += V::kWidth) {
              const std::int64_t count = std::min<std::int64_t>(rows - r, V::kWidth);
              emit_lanes(sinks_[k], Vectors::rows(p + r * length, count, length), count);
            }
          });
        }
      }
    }

    void long_rows(std::int64_t first, std::int64_t last) {
      for (std::int64_t task = first; task < last; ++task) {
        const std::int64_t row = task / split_.chunks;
        const std::int64_t chunk = task % split_.chunks;
        const std::int64_t end = std::min(split_.folded, (chunk + 1) * split_.chunk);
        Total totals[kMaxOutputs];
        std::fill_n(totals, job_.outputs_, Rule::template start<Wide>());
        if (task == first) walker_.seek(row * split_.folded + chunk * split_.chunk);
        for (std::int64_t at = chunk * split_.chunk; at < end; at += walker_.capacity()) {
          const std::int64_t count = std::min(end - at, walker_.capacity());
          walker_.take(count, values_);
          for (int k = 0; k < job_.outputs_; ++k) {
            visit(values_[k], [&](const auto* p) {
              const auto block = Vectors::all(p, count);
              const Total next = {first_lane(block.value), Wide(first_lane(block.index)) + at};
              totals[k] = Rule::append(totals[k], next);
            });
          }
        }
        for (int k = 0; k < job_.outputs_; ++k) deliver(k, chunk, row, totals + k, 1);
      }
    }

    // The inner axes are kept: rows are added to a row of accumulators. Narrow rows go in groups,
    // side by side, to fill the vectors.
    void columns(std::int64_t first, std::int64_t last) {
      std::int64_t group = 1;
      if (split_.inner <= 256) {
        const std::int64_t whole_steps = kStep<V> / std::gcd<std::int64_t>(split_.inner, kStep<V>);
        group = std::min(512 / split_.inner, split_.folded);
        if (group > whole_steps) group -= group % whole_steps;
      }
      const std::int64_t room = round_up(group * split_.strip, 16);
      const Scratch accumulators(2 * room * job_.outputs_ * sizeof(T));
      const Scratch totals(room * job_.outputs_ * sizeof(Total));
      for (std::int64_t task = first; task < last; ++task) {
        column_task(task, group, room, accumulators.get<T>(), totals.get<Total>());
      }
    }

   private:
    void column_task(std::int64_t task, std::int64_t group, std::int64_t room, T* accumulators,
                     Total* totals) {
      const std::int64_t start = task % split_.strips * split_.strip;
      const std::int64_t chunk = task / split_.strips % split_.chunks;
      const std::int64_t outer = task / split_.strips / split_.chunks;
      const std::int64_t width = std::min(split_.strip, split_.inner - start);
      const std::int64_t end = std::min(split_.folded, (chunk + 1) * split_.chunk);
      const auto state = [&](int k, int part) { return accumulators + (2 * k + part) * room; };
      for (int k = 0; k < job_.outputs_; ++k) {
        std::fill_n(totals + k * room, width, Rule::template start<Wide>());
      }
      for (std::int64_t base = chunk * split_.chunk; base < end; base += kBlock * group) {
        for (int k = 0; k < job_.outputs_; ++k) {
          std::fill_n(state(k, 0), room, first_lane(Rule::template start<V>().value));
          if (Rule::kIndexed) std::fill_n(state(k, 1), room, 0);
        }
        for (std::int64_t row = base; row < std::min(end, base + kBlock * group); row += group) {
          if (row == base || split_.strips > 1) {
            walker_.seek((outer * split_.folded + row) * split_.inner + start);
          }
          const std::int64_t span = std::min(group, end - row) * width;
          for (std::int64_t at = 0; at < span; at += walker_.capacity()) {
            const std::int64_t count = std::min(span - at, walker_.capacity());
            walker_.take(count, values_);
            for (int k = 0; k < job_.outputs_; ++k) {
              visit(values_[k], [&](const auto* p) {
                Vectors::columns(p, count, static_cast<T>(row - base), state(k, 0) + at,
                                 state(k, 1) + at);
              });
            }
          }
        }
        for (int k = 0; k < job_.outputs_; ++k) {
          for (std::int64_t r = 0; r < group; ++r) {
            add_block(totals + k * room, state(k, 0) + r * width, state(k, 1) + r * width, width,
                      base + r);
          }
        }
      }
      for (int k = 0; k < job_.outputs_; ++k) {
        deliver(k, chunk, outer * split_.inner + start, totals + k * room, width);
      }
    }

    static void add_block(Total* totals, const T* values, const T* indices, std::int64_t width,
                          std::int64_t base) {
      for (std::int64_t i = 0; i < width; ++i) {
        totals[i] = Rule::merge(totals[i], Total{values[i], Wide(indices[i]) + base});
      }
    }

    void deliver(int k, std::int64_t chunk, std::int64_t kept, const Total* totals,
                 std::int64_t count) {
      if (split_.chunks == 1) return job_.emit(sinks_[k], kept, totals, count);
      std::copy_n(totals, count, job_.partials(k, chunk) + kept);
    }

    void emit_lanes(Sink<T>& sink, Folded<V> state, std::int64_t count) const {
      const auto [values, indices] = sink.claim(count);
      store(values, job_.finished(state.value));
      if constexpr (Rule::kIndexed) {
        T positions[V::kWidth];
        store(positions, state.index);
        for (int i = 0; i < V::kWidth; ++i) indices[i] = static_cast<std::int32_t>(positions[i]);
      }
    }

    Folding& job_;
    const Split& split_;
    Walker walker_;
    Values values_[kMaxOutputs];
    Sink<T> sinks_[Rule::kIndexed ? 1 : kMaxOutputs];
  };

  const Plan& plan_;
  const MapLoops* loops_;
  const void* functor_;
  Split split_;
  int outputs_;
  std::unique_ptr<Total[]> partials_;
};

}  // namespace

void run_fold(const Plan& plan, const MapLoops* loops, const void* functor) {
  if (loops == nullptr && try_fold_shortcut(plan)) return;
  visit_fold(plan.fold, [&]<class Rule>(Rule) {
    if (plan.compute == DType::float32) return Folding<Rule, FineLanes>(plan, loops, functor).run();
    if (plan.compute == DType::float64) return Folding<Rule, Real>(plan, loops, functor).run();
    Folding<Rule, Integer>(plan, loops, functor).run();
  });
}

}  // namespace eaves::cpu
