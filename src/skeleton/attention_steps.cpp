#include "skeleton/attention_steps.h"

#include <algorithm>

#include "core/layout.h"
#include "core/variable.h"
#include "skeleton/basic.h"
#include "skeleton/copy.h"
#include "skeleton/gemm.h"
#include "skeleton/map.h"
#include "skeleton/reduce.h"

namespace eaves {
namespace {

using Job = AttentionKernel;

enum Slot { kQ, kK, kV, kMask, kSlots };

struct Score {
  double scale;
  EAVES_FN auto operator()(auto product, auto bias, auto allowed, auto is_past) const {
    return select(allowed != 0 && is_past != 0, scale * product + bias, -math::kInfinity);
  }
};

struct Weight {
  EAVES_FN auto operator()(auto score, auto top) const {
    return exp(score - select(top == -math::kInfinity, 0, top));
  }
};

// The total is zero for a query that sees no key, and otherwise at least one.
struct Share {
  EAVES_FN auto operator()(auto sum, auto total) const {
    return sum / select(total == 0, 1, total);
  }
};

struct LogTotal {
  EAVES_FN auto operator()(auto total, auto top) const {
    return log(select(total == 0, 1, total)) + top;
  }
};

// [queries, keys], as a view of one run of true and false.
Tensor causal_mask(std::int64_t queries, std::int64_t keys, Device device) {
  const Tensor flags = Tensor::empty(queries + keys, DType::boolean, device);
  assign(flags.narrow(0, 0, queries), true);
  assign(flags.narrow(0, queries, keys), false);
  return {flags.narrow(0, queries - 1, 1).data(),
          DType::boolean,
          {queries, keys},
          {-1, 1},
          device,
          flags.owner()};
}

Tensors attend_block(const Tensors& in, const Tensor& past, double scale, DType wide) {
  const Tensor& mask = in[kMask];
  const bool is_bias = mask.defined() && is_floating(mask.dtype());
  const Tensor scores = map(Score{scale},
                            {gemm(in[kQ], transposed(in[kK]), wide), is_bias ? mask : Tensor(0),
                             mask.defined() && !is_bias ? mask : Tensor(1), value_or(past, 1)},
                            {.dtype = wide, .contiguous = true});
  const Axes keys = 1U << (scores.rank() - 1);
  const Tensor top = reduce(detach(scores), {Fold::max, keys, true, wide}).values;
  const Tensor weights = map(Weight{}, {scores, top});
  const Tensor total = reduce(weights, {Fold::sum, keys, true, wide}).values;
  return {map(Share{}, {gemm(weights, in[kV], wide), total}), map(LogTotal{}, {total, top})};
}

class Steps {
 public:
  Steps(const Job& job, DType wide, const Tensors& in, const Tensors& out)
      : job_(job),
        wide_(wide),
        in_(in),
        out_(out),
        queries_(in[kQ].size(-2)),
        past_(job.causal ? causal_mask(queries_, job.keys, in[kQ].device()) : Tensor()) {}

  void run() {
    const std::int64_t heads = reduced_count(in_[kQ], (1U << (in_[kQ].rank() - 2)) - 1);
    const std::int64_t step =
        std::max<std::int64_t>(working_set(in_[kQ].device()) / (heads * job_.keys), 16);
    for (first_ = 0; first_ < queries_; first_ += step) {
      count_ = std::min(step, queries_ - first_);
      job_.direction == Job::backward ? backward() : forward();
    }
    for (const Slot slot : {kK, kV}) {
      if (totals_[slot].defined()) assign(out_[slot], totals_[slot]);
    }
  }

 private:
  // The block's rows of a tensor that has one for each query.
  Tensor cut(const Tensor& x) const {
    return x.rank() >= 2 && x.size(-2) == queries_ ? x.narrow(-2, first_, count_) : x;
  }

  Tensors block_of(int first) const {
    return {cut(in_[first + kQ]), in_[first + kK], in_[first + kV], cut(in_[first + kMask])};
  }

  Tensors compute(const Tensors& block) const {
    return attend_block(block, cut(past_), job_.scale, wide_);
  }

  void store(int slot, const Tensor& y) const {
    if (out_[slot].defined()) assign(cut(out_[slot]), y);
  }

  void forward() const {
    Tensors found;
    if (job_.direction == Job::forward) {
      found = compute(block_of(0));
    } else {
      const Jvp both =
          jvp([&](const Tensors& block) { return compute(block); }, block_of(0), block_of(kSlots));
      found = {both.values[0], both.values[1], both.tangents[0], both.tangents[1]};
    }
    for (int k = 0; k < std::ssize(found); ++k) store(k, found[k]);
  }

  void backward() {
    const Tensors block = block_of(0);
    Tensors varied(kSlots);
    for (int k = 0; k < kSlots; ++k) varied[k] = out_[k].defined() ? block[k] : Tensor();
    if (varied[kMask].defined()) {
      varied[kMask] = as_dtype(block[kMask], wide_).expand(cut(out_[kMask]).shape());
    }
    const auto f = [&](Tensors some) {
      for (int k = 0; k < kSlots; ++k) some[k] = value_or(some[k], block[k]);
      return compute(some);
    };
    const Tensors gradients = vjp(f, varied, {cut(in_[kSlots]), cut(in_[kSlots + 1])});
    store(kQ, gradients[kQ]);
    store(kMask, gradients[kMask]);
    for (const Slot slot : {kK, kV}) {
      totals_[slot] =
          totals_[slot].defined() ? plus(totals_[slot], gradients[slot]) : gradients[slot];
    }
  }

  const Job& job_;
  DType wide_;
  const Tensors& in_;
  const Tensors& out_;
  std::int64_t queries_;
  Tensor past_;
  std::int64_t first_ = 0;
  std::int64_t count_ = 0;
  Tensor totals_[kSlots];
};

}  // namespace

void attend_in_steps(const Job& job, DType wide, Tensors in, const Tensors& out) {
  const Aside aside;
  // Their gradients are sums over the blocks, whose terms should not be rounded.
  for (const Slot slot : {kK, kV}) {
    if (job.direction == Job::backward && out[slot].defined()) in[slot] = as_dtype(in[slot], wide);
  }
  Steps(job, wide, in, out).run();
}

}  // namespace eaves
