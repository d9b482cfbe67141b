// The window kernel. For each output row, the taps of the outer axes mix whole input rows; if the
// innermost axis has taps too, they are then applied to that one row, by shuffles.
#include <optional>
#include <vector>

#include "math/composite.h"
#include "platform/cpu/vector_taps.h"
#include "platform/cpu/window_outlet.h"
#include "platform/cpu/window_pixels.h"
#include "platform/cpu/window_planes.h"
#include "platform/cpu/window_terms.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

template <class V>
void apply_singly(typename V::Element* out, const typename V::Element* row, const TapTable& taps,
                  std::int64_t count, bool max) {
  for (std::int64_t i = 0; i < count; ++i) {
    V total = 0;
    for (std::int64_t k = taps.begin[i]; k < taps.begin[i + 1]; ++k) {
      const V x = max ? V(row[taps.position[k]]) : V(row[taps.position[k]]) * taps.weight[k];
      total = k == taps.begin[i] ? x : (max ? maximum(total, x) : total + x);
    }
    out[i] = total.raw;
  }
}

class Windows {
 public:
  Windows(const Plan& plan, const WindowKernel& job)
      : plan_(plan), job_(job), out_(plan.out[0]), inner_(job.tables[0]), width_(plan.shape[0]) {
    // Past this the regrouped table would outgrow the caches.
    constexpr std::int64_t kMostVectorTaps = 1 << 20;
    if (inner_ != nullptr && plan.compute == DType::float32 &&
        std::max({inner_->begin[width_], inner_->input_size, width_}) <= kMostVectorTaps) {
      vector_taps_.emplace(*inner_, width_);
    }
  }

  void run(std::int64_t first, std::int64_t last) const {
    constexpr std::int64_t kStrip = 1024;
    const std::int64_t read = inner_ != nullptr ? inner_->input_size : std::min(width_, kStrip);
    Mixer mixer(plan_.compute, job_.fold, read);
    WindowOutlet outlet(plan_, job_.fold, plan_.compute, inner_ != nullptr ? width_ : read);
    // Two rows take turns, so that one is not read back while its stores are under way.
    const std::int64_t spacing = round_up(read * size_of(plan_.compute) + kTileSlack, 64);
    const Scratch mixed(inner_ != nullptr ? 2 * spacing : 0);
    char* waiting = nullptr;
    WindowTerms rows(plan_, job_, 1, first);
    for (std::int64_t row = first; row < last; ++row) {
      if (row > first) rows.advance();
      std::vector<Term>& terms = rows.terms();
      char* target = rows.target();
      if (inner_ != nullptr) {
        mixer.mix(mixed.get() + (row & 1) * spacing, terms, read);
        if (waiting != nullptr)
          apply(outlet.claim_bytes(waiting, width_), mixed.get() + (~row & 1) * spacing);
        waiting = target;
        continue;
      }
      for (std::int64_t j = 0; j < width_; j += kStrip) {
        const std::int64_t count = std::min(kStrip, width_ - j);
        mixer.mix(outlet.claim_bytes(target + j * out_.stride[0], count), terms, count);
        for (Term& term : terms) term.row += count * term.step, term.later += count * term.step;
      }
    }
    if (waiting != nullptr)
      apply(outlet.claim_bytes(waiting, width_), mixed.get() + (~last & 1) * spacing);
  }

 private:
  void apply(char* out, const char* row) const {
    const bool max = job_.fold == Fold::max;
    const auto with = [&]<class V>(V) {
      using T = typename V::Element;
      apply_singly<V>(reinterpret_cast<T*>(out), reinterpret_cast<const T*>(row), *inner_, width_,
                      max);
    };
    if (vector_taps_) {
      auto* to = reinterpret_cast<float*>(out);
      const auto* from = reinterpret_cast<const float*>(row);
      max ? vector_taps_->apply<true>(to, from) : vector_taps_->apply<false>(to, from);
    } else if (plan_.compute == DType::float32) {
      with(math::Single<float>());
    } else {
      plan_.compute == DType::float64 ? with(Real()) : with(Integer());
    }
  }

  const Plan& plan_;
  const WindowKernel& job_;
  const Operand& out_;
  const TapTable* inner_;
  std::int64_t width_;
  std::optional<VectorTaps> vector_taps_;
};

void run_windows(const Plan& plan, const WindowKernel& job) {
  const Windows windows(plan, job);
  parallel(plan, plan.count(1, plan.rank), 4 * plan.count(0, plan.rank),
           [&](std::int64_t first, std::int64_t last) { windows.run(first, last); });
}

// Rows much shorter than a vector: each plane goes as one row, under the products of its taps.
bool try_as_one_row(Plan plan, WindowKernel job) {
  const TapTable* inner = job.tables[0];
  const TapTable* outer = job.tables[1];
  const std::int64_t width = plan.shape[0];
  const auto is_dense = [](const Operand& x, std::int64_t n) {
    return x.stride[1] == n * x.stride[0];
  };
  if (inner == nullptr || outer == nullptr || plan.compute != DType::float32 ||
      std::min(width, inner->input_size) > 8 || plan.count(2, plan.rank) < 64 ||
      !is_dense(plan.in[0], inner->input_size) || !is_dense(plan.out[0], width)) {
    return false;
  }
  const std::int64_t taps = inner->begin[width] * outer->begin[plan.shape[1]];
  const std::int64_t read = inner->input_size * outer->input_size;
  if (read == 0 || std::max(taps, read) > 1 << 15 || taps > 4 * plan.count(0, 2)) return false;
  std::vector<std::int64_t> begin = {0};
  std::vector<std::int64_t> position;
  std::vector<double> weight;
  for (std::int64_t i = 0; i < plan.shape[1]; ++i) {
    for (std::int64_t j = 0; j < width; ++j) {
      for (std::int64_t a = outer->begin[i]; a < outer->begin[i + 1]; ++a) {
        for (std::int64_t b = inner->begin[j]; b < inner->begin[j + 1]; ++b) {
          position.push_back(outer->position[a] * inner->input_size + inner->position[b]);
          weight.push_back(outer->weight[a] * inner->weight[b]);
        }
      }
      begin.push_back(std::ssize(position));
    }
  }
  const TapTable both = {read, begin.data(), position.data(), weight.data()};
  job.tables[0] = &both;
  plan.shape[0] *= plan.shape[1];
  --plan.rank;
  for (int a = 1; a < plan.rank; ++a) {
    job.tables[a] = job.tables[a + 1];
    plan.shape[a] = plan.shape[a + 1];
    for (Operand* x : {plan.in, plan.out}) x->stride[a] = x->stride[a + 1];
  }
  run_windows(plan, job);
  return true;
}

void window(const Plan& plan, const WindowKernel& job) {
  if (!try_as_one_row(plan, job) && !try_small_planes(plan, job) && !try_pixel_rows(plan, job))
    run_windows(plan, job);
}

const Register<WindowKernel, window> registered;

}  // namespace
}  // namespace eaves::cpu
