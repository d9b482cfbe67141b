#include "eaves/ops/math.h"
#include "eaves/ops/reduction.h"
#include "eaves/ops/selection.h"
#include "ops/operator.h"
#include "platform/tasks/nucleus.h"
#include "skeleton/host.h"
#include "skeleton/task.h"

namespace eaves {
namespace {

struct Filters {
  const Tensor& k;
  const Tensor& p;
  const Tensor& min_p;
  bool samples;
};

Dims rows_of(const Tensor& x) { return reduced_shape(x.shape(), 1U << (x.rank() - 1), false); }

void check(const Tensor& x, const Filters& filters, Site site = EAVES_CALLER) {
  require_array(x, "x", site);
  require_floating(x, "x", site);
  require(x.rank() > 0 && x.size(-1) > 0, "x", "rows of at least one logit", x.shape(), site);
  if (filters.k.defined()) {
    require_dtype(filters.k, kind_of(filters.k.dtype()) == 1, "k", "integers", site);
    require_broadcasts(filters.k, rows_of(x), "k", site);
  }
  for (const Input& share : {Input(filters.p, "p"), Input(filters.min_p, "min_p")}) {
    if (!share->defined()) continue;
    require_broadcasts(*share, rows_of(x), share.name, site);
    if (!share->is_number()) require_floating(*share, share.name, site);
    const double value = share->is_number() ? number(*share) : 0;
    require(value >= 0 && value <= 1, share.name, "0 to 1", value, site);
  }
}

std::vector<Input> all_given(const Tensor& x, const Filters& filters, const Input& more) {
  std::vector<Input> inputs = {
      x, {filters.k, "k"}, {filters.p, "p"}, {filters.min_p, "min_p"}, more};
  std::erase_if(inputs, [](const Input& input) { return !input->defined(); });
  return inputs;
}

// What the filters keep of each row. It is made and used inside an Aside.
class Nucleus {
 public:
  Nucleus(const Launch& launch, const Tensor& x, const Filters& filters, const Tensor& order)
      : launch_(launch), width_(x.size(-1)), rows_(x.numel() / width_) {
    const auto for_rows = [&](const Tensor& given, const Tensor& otherwise, DType dtype) {
      Tensor all = Tensor::empty(rows_of(x), dtype, x.device());
      assign(all, value_or(given, otherwise));
      return held_.emplace_back(all).data();
    };
    job_.k = static_cast<std::int64_t*>(for_rows(filters.k, 0, DType::int64));
    job_.p = static_cast<double*>(for_rows(filters.p, 1, DType::float64));
    job_.min_p = static_cast<double*>(for_rows(filters.min_p, 0, DType::float64));
    job_.samples = filters.samples;
    falling_ = order.defined() ? Sorted{flipped(as_rows(x), 1), flipped(as_rows(order), 1)}
                               : leaders(as_rows(x));
    job_.values = table_of(falling_.values);
    job_.indices = table_of(falling_.indices);
    job_.segments = {falling_.values.size(1), tasks::Candidates::kSegment};
    job_.masses = scratch<double>(segments());
    job_.kept = scratch<std::int64_t>(rows_);
    run_tasks(launch, tasks::WeighSegment{job_}, segments(), kSegmentCost);
    run_tasks(launch, tasks::CutRow{job_}, rows_, 2 * kSegmentCost);
  }

  // The results are contiguous, and undefined if they are not wanted.
  void write(const Tensor& logits, const Tensor& noise = {}, double eps = 0,
             const Tensor& winners = {}) {
    if (logits.defined()) assign(logits, -math::kInfinity);
    const Tensor noise_rows = as_rows(noise);
    const tasks::KeepSegment keep = {job_,
                                     width_,
                                     table_of(as_rows(logits)),
                                     table_of(noise_rows),
                                     eps,
                                     scratch<double>(segments()),
                                     scratch<std::int64_t>(segments())};
    run_tasks(launch_, keep, segments(), kSegmentCost);
    if (!winners.defined()) return;
    const std::int64_t each = job_.segments.count();
    run_tasks(launch_,
              tasks::PickWinner{each, keep.scores, keep.winners, winners.data<std::int64_t>()},
              rows_, each);
  }

 private:
  static constexpr std::int64_t kSegmentCost = 8 * tasks::Candidates::kSegment;

  std::int64_t segments() const { return rows_ * job_.segments.count(); }
  Tensor as_rows(const Tensor& x) const { return x.defined() ? reshape(x, {rows_, width_}) : x; }

  template <class T>
  T* scratch(std::int64_t count) {
    return held_.emplace_back(Tensor::empty(count, dtype_of<T>(), launch_.device()))
        .template data<T>();
  }

  // Enough of each row's largest to hold all that k keeps. A device cannot say how many without a
  // wait.
  Sorted leaders(const Tensor& x) const {
    const auto top = [&](std::int64_t count) {
      return sort_lines(x, 1, {0, std::min(count, width_), true, false}, launch_.site());
    };
    if (!is_host(x.device())) return top(width_);
    const auto [least, most] = std::ranges::minmax(std::span(job_.k, rows_));
    if (least < 1 || most >= width_) return top(width_);
    if (job_.samples) return top(most);
    for (std::int64_t count = 2 * most + 32;; count *= 8) {  // Ties with the kth stay.
      Sorted found = top(count);
      const auto rank = [&](std::int64_t i) { return found.values.narrow(1, i, 1); };
      if (count >= width_ || read_integer(amin(lt(rank(count - 1), rank(most - 1)))) != 0)
        return found;
    }
  }

  const Launch& launch_;
  std::int64_t width_;
  std::int64_t rows_;
  Tensors held_;
  Sorted falling_;
  tasks::Candidates job_ = {};
};

}  // namespace

Tensor top_k_top_p(const Tensor& x, const Tensor& k, const Tensor& p,
                   const TopKTopPOptions& options) {
  const Filters filters = {k, p, options.min_p, false};
  check(x, filters);
  const Tensor& order = options.order;
  if (order.defined()) {
    require_integers(order, "order");
    require_shape(order, x.shape(), "order", "x's");
  }
  const std::vector<Input> inputs = all_given(x, filters, {order, "order"});
  Launch launch("top_k_top_p", inputs);
  Tensor logits = dense_output(launch, 0, x.shape(), x.dtype());
  if (!Launch::computes() || x.numel() == 0) return logits;
  const std::int64_t last = x.size(-1) - 1;
  if (const auto found = order.defined() ? first_outside(order, 0, last, "order") : std::nullopt)
    fail(Error::Kind::index, launch.site(), "order", "values from 0 to " + text(last),
         text(*found));
  const Aside aside;
  Nucleus(launch, x, filters, order).write(logits);
  return logits;
}
EAVES_OP(top_k_top_p);

Sampled top_k_top_p_sample(const Tensor& x, const Tensor& noise, const Tensor& k, const Tensor& p,
                           const SampleOptions& options) {
  const Filters filters = {k, p, options.min_p, true};
  check(x, filters);
  require_array(noise, "noise");
  require_floating(noise, "noise");
  require_shape(noise, x.shape(), "noise", "x's");
  require(options.eps >= 0, "eps", "zero or more", options.eps);
  const std::vector<Input> inputs = all_given(x, filters, {noise, "noise"});
  Launch launch("top_k_top_p_sample", inputs);
  Sampled result = {
      dense_output(launch, 0, rows_of(x), DType::int64),
      options.return_logits ? dense_output(launch, 1, x.shape(), x.dtype()) : Tensor()};
  if (!Launch::computes() || x.numel() == 0) return result;
  const Aside aside;
  Nucleus(launch, x, filters, {}).write(result.logits, noise, options.eps, result.indices);
  return result;
}
EAVES_OP(top_k_top_p_sample);

}  // namespace eaves
