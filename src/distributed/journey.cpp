#include "distributed/journey.h"

#include <algorithm>

#include "distributed/leg.h"
#include "skeleton/basic.h"
#include "skeleton/host.h"
#include "skeleton/launch.h"

namespace eaves {
namespace {

using std::int64_t;

// On the CPU, the engine takes its time for each message from the product.
int64_t most_stages(Device device) { return is_host(device) ? 4 : 8; }

// A product of fewer rows spends too much of its time on reading the weight.
int64_t fewest_rows(Device device) { return is_host(device) ? 256 : 1024; }

std::string forms_of(const Tensors& fields) {
  std::string words;
  for (const Tensor& x : fields)
    words += (words.empty() ? "" : " and ") + text(x.size(1)) + " " + text(x.dtype());
  return words;
}

Greeting greeting_for(const Journey& journey, const Route& route) {
  std::string call = "(" + journey.terms + (journey.terms.empty() ? "" : "; ") + "rows of " +
                     forms_of(journey.from) + " to " + forms_of(journey.to);
  if (route.to.parts != 1) call += ", in " + text(route.to.parts) + " parts";
  if (route.transfer) call += ", as " + text(*route.transfer);
  if (journey.chunks) call += ", in " + text(*journey.chunks) + " chunks";
  if (!is_host(journey.from[0].device())) call += ", on a GPU";
  return {call + ")", route.balance(), std::max(route.from.rows, route.to.rows)};
}

class Pipeline {
 public:
  Pipeline(const Journey& journey, Site site) : journey_(journey) {
    for (const Route& route : journey.routes) {
      if (collectives_.empty() || !journey.is_in_place)
        collectives_.emplace_back(route.party, greeting_for(journey, route), site);
    }
    stages_ = count_stages();
    routes_ = stages_ == 1 && !journey.uncut.empty() ? &journey.uncut : &journey.routes;
    Tensors from = journey.from;
    for (const Route& route : *routes_) {
      Tensors to = journey.to;
      const bool ends_there = journey.is_in_place || &route == &routes_->back();
      for (std::size_t i = 0; i < to.size() && !ends_there; ++i) {
        const int64_t width = route.width_after(from[i].size(1));
        to[i] = Tensor::empty({route.to.rows, width}, to[i].dtype(), to[i].device());
      }
      Collective& collective = collectives_[journey.is_in_place ? 0 : legs_.size()];
      legs_.emplace_back(collective, route, from, to, journey.decoding, site);
      from = to;
    }
    for (Leg& leg : legs_) schedule(leg);
  }

  void run() {
    for (int64_t time = 0; time < stages_ + delay_; ++time) {
      for (const auto& [delay, work] : steps_) {
        if (time >= delay && time - delay < stages_) work({time - delay, stages_});
      }
    }
  }

 private:
  struct Step {
    int64_t delay;
    std::function<void(Stage)> work;
  };

  // Between the CPUs of one host, a message is a copy by the cores that the product needs. Cutting
  // the product would then only slow it down. Of two groups, ranks may differ on where they lie.
  bool overlaps() const {
    const bool is_local = collectives_.size() == 1 && collectives_[0].is_local();
    return (journey_.make || journey_.use) && ranks() > 1 &&
           !(is_local && is_host(journey_.from[0].device()));
  }

  int64_t ranks() const {
    int64_t count = 1;
    for (const Collective& collective : collectives_) count *= collective.party().size();
    return count;
  }

  // Ranks must find the same number, so it comes only from what their greetings share.
  int64_t count_stages() const {
    const Route& route = journey_.make ? journey_.routes.front() : journey_.routes.back();
    const End& end = journey_.make ? route.from : route.to;
    const int64_t parts = std::max<int64_t>(end.parts, 1);
    int64_t rows = 0;
    for (const Collective& collective : collectives_)
      rows = std::max(rows, collective.highest_load());
    const Device device = journey_.from[0].device();
    const int64_t usual = std::max(stages_for(rows, end.by_columns ? 1 : ranks(), device),
                                   std::min(stages_for(rows, 1, device), parts));
    const int64_t wanted = journey_.chunks.value_or(overlaps() ? usual : 1);
    return wanted <= parts ? wanted : wanted / parts * parts;
  }

  // Work on a stage's rows at one end. This rank's `own` wait for no message, so they are done
  // apart if they are enough for a product.
  void add_work(const Route& route, const End& end, bool own, const std::function<void(Span)>& f,
                int64_t delay) {
    const int64_t fewest = fewest_rows(journey_.from[0].device()) / 2;
    const bool may_part = (stages_ > 1 || overlaps()) && !end.by_columns && !end.is_shared;
    const auto work = [&route, &end, &f, own, fewest, may_part](Stage stage) {
      Spans spans = end.spans(route.party.rank(), stage);
      const bool is_apart = may_part && std::ranges::all_of(spans, [&](const Span& span) {
                              return span.rows >= fewest;
                            });
      if (own != is_apart) spans.clear();
      for (int peer = 0; peer < route.party.size() && !own; ++peer) {
        if (peer == route.party.rank()) continue;
        for (const Span& span : end.spans(peer, stage)) spans.push_back(span);
      }
      for (const Span& span : joined(spans)) f(span);
    };
    if (f) steps_.push_back({delay, work});
  }

  void schedule(Leg& leg) {
    const bool is_first = &leg == &legs_.front();
    const bool is_last = &leg == &legs_.back();
    const Route& first = routes_->front();
    const Route& last = routes_->back();
    if (is_first) add_work(first, first.from, false, journey_.make, delay_);
    steps_.push_back({delay_, [&leg](Stage stage) { leg.start(stage); }});
    if (is_first) add_work(first, first.from, true, journey_.make, delay_);
    steps_.push_back({delay_, [&leg](Stage stage) { leg.keep(stage); }});
    if (is_first && journey_.meanwhile) {
      // When the last rows have left, or the first are not yet here.
      const int64_t when = journey_.make ? stages_ - 1 : 0;
      steps_.push_back({delay_, [this, when](Stage stage) {
                          if (stage.index == when) journey_.meanwhile();
                        }});
    }
    if (is_last) add_work(last, last.to, true, journey_.use, delay_);
    // The next stage starts before this one is waited for, so that the link does not stand idle.
    // What nothing else waits for may take longer.
    delay_ += is_last && !journey_.use ? 2 : 1;
    steps_.push_back({delay_, [&leg](Stage stage) { leg.finish(stage); }});
    if (is_last) add_work(last, last.to, false, journey_.use, delay_);
  }

  const Journey& journey_;
  const Routes* routes_ = nullptr;
  std::deque<Collective> collectives_;
  std::deque<Leg> legs_;
  std::vector<Step> steps_;
  int64_t stages_ = 1;
  int64_t delay_ = 0;
};

}  // namespace

void travel(const Journey& journey, Site site) {
  if (!Launch::computes()) return;
  const Aside aside;
  Pipeline(journey, site).run();
  const int64_t filled = journey.routes.back().to.rows;
  for (const Tensor& y : journey.to) assign(y.narrow(0, filled, y.size(0) - filled), 0);
}

int64_t stages_for(int64_t rows, int64_t runs, Device device) {
  return std::clamp<int64_t>(rows / (std::max<int64_t>(runs, 2) * fewest_rows(device)), 1,
                             most_stages(device));
}

}  // namespace eaves
