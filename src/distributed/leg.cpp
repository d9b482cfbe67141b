#include "distributed/leg.h"

#include <algorithm>

#include "core/overlap.h"
#include "eaves/ops/algebra.h"
#include "eaves/ops/conversion.h"
#include "eaves/ops/math.h"
#include "eaves/transform.h"
#include "skeleton/basic.h"
#include "skeleton/copy.h"

namespace eaves {
namespace {

// The values of a row that share a scale in a quantised transfer.
constexpr std::int64_t kTransferBlock = 128;

Tensor part_of(const Tensor& x, const End& end, int peer, Span span) {
  if (!end.by_columns) return span.of(x);
  const std::int64_t width = x.size(1) / std::ssize(end.segments);
  return span.of(x).narrow(1, peer * width, width);
}

std::int64_t rows_of(const Spans& spans) {
  std::int64_t rows = 0;
  for (const Span& span : spans) rows += span.rows;
  return rows;
}

Tensor with_rows(const Tensor& like, std::int64_t rows) {
  return Tensor::empty({rows, like.size(1)}, like.dtype(), like.device());
}

}  // namespace

Leg::Leg(Collective& collective, const Route& route, Tensors from, Tensors to,
         DequantizeOptions decoding, Site site)
    : collective_(collective),
      route_(route),
      from_(std::move(from)),
      to_(std::move(to)),
      decoding_(std::move(decoding)),
      site_(site) {
  if (route.transfer) decoding_ = {.block = kTransferBlock};
  decoding_.dtype = to_[0].dtype() == DType::float64 ? DType::float64 : DType::float32;
  for (const Tensor& x : from_) forms_.push_back(part_of(x, route.from, 0, {0, 0}));
  forms_ = encoded(forms_);
}

// A rank's rows as one matrix for each field: a view if they lie in one run.
Tensors Leg::packed(int peer, Stage stage) const {
  Spans spans = route_.from.spans(peer, stage);
  if (spans.empty()) spans = {{0, 0}};
  Tensors fields;
  for (const Tensor& x : from_) {
    Tensors runs;
    for (const Span& span : spans) runs.push_back(part_of(x, route_.from, peer, span));
    fields.push_back(runs.size() == 1 ? runs[0] : cat(runs));
  }
  return fields;
}

Tensors Leg::encoded(const Tensors& fields) const {
  if (!route_.transfer) return fields;
  if (is_floating(*route_.transfer)) return {as_dtype(fields[0], *route_.transfer)};
  return dynamic_quantize(fields[0], {}, {.block = kTransferBlock, .dtype = *route_.transfer});
}

Tensors Leg::decoded(const Tensors& fields) const {
  if (fields.size() == to_.size()) return fields;
  return {dequantize(fields[0], fields[1], {}, decoding_)};
}

Tensors Leg::places(int peer, Span span) const {
  Tensors found;
  for (const Tensor& y : to_) found.push_back(part_of(y, route_.to, peer, span));
  return found;
}

void Leg::start(Stage stage) {
  const Party& party = route_.party;
  std::vector<Message> sends;
  std::vector<Message> receives;
  Flight flight = {nullptr, std::vector<Tensors>(party.size())};
  Tensors parcel;
  // Each rank begins with its neighbours, so that they do not all send to one at once.
  for (int step = 1; step < party.size(); ++step) {
    const int receiver = (party.rank() + step) % party.size();
    if (party.has(receiver)) {
      if (parcel.empty() || !route_.from.is_shared) {
        parcel = encoded(packed(receiver, stage));
        for (Tensor& x : parcel) x = x.is_contiguous() ? x : arranged(x, {}, site_);
      }
      for (const Tensor& x : parcel) sends.push_back({receiver, x});
    }

    const int sender = (party.rank() + party.size() - step) % party.size();
    const Spans spans = route_.to.spans(sender, stage);
    if (spans.empty()) continue;
    if (!party.has(sender)) {
      for (const Span& span : spans) assign(places(sender, span)[0], 0);
      continue;
    }
    Tensors room = places(sender, spans[0]);
    const auto is_alike = [](const Tensor& x, const Tensor& form) {
      return x.dtype() == form.dtype() && x.is_contiguous();
    };
    if (route_.to.is_shared || spans.size() > 1 || !std::ranges::equal(room, forms_, is_alike)) {
      room.clear();
      for (const Tensor& form : forms_) room.push_back(with_rows(form, rows_of(spans)));
      flight.inboxes[sender] = room;
    }
    for (const Tensor& x : room) receives.push_back({sender, x});
  }
  flight.transfer = collective_.start(std::move(sends), std::move(receives));
  flights_.push_back(std::move(flight));
}

void Leg::unpack(const Tensors& fields, int peer, Stage stage) const {
  std::int64_t at = 0;
  for (const Span& span : route_.to.spans(peer, stage)) {
    const Tensors targets = places(peer, span);
    for (std::size_t i = 0; i < targets.size(); ++i)
      copy_into(targets[i], fields[i].narrow(0, at, span.rows), site_);
    at += span.rows;
  }
}

void Leg::keep(Stage stage) const {
  const int own = route_.party.rank();
  if (!route_.to.is_shared && !same_view(from_[0], to_[0]))
    unpack(decoded(packed(own, stage)), own, stage);
}

void Leg::add_up(const Tensors& terms, Stage stage) const {
  std::int64_t at = 0;
  for (const Span& span : route_.to.spans(0, stage)) {
    Tensors parts;
    for (const Tensor& term : terms) parts.push_back(term.narrow(0, at, span.rows));
    into(span.of(to_[0]),
         [&] { return parts.size() == 2 ? add(parts[0], parts[1]) : add_n(parts); });
    at += span.rows;
  }
}

void Leg::finish(Stage stage) {
  Flight flight = std::move(flights_.front());
  flights_.pop_front();
  collective_.wait(std::move(flight.transfer));
  const int own = route_.party.rank();
  if (route_.to.is_shared) flight.inboxes[own] = packed(own, stage);
  // In the order of the ranks, so that the bits depend on nothing else.
  Tensors terms;
  for (int peer = 0; peer < route_.party.size(); ++peer) {
    if (flight.inboxes[peer].empty()) continue;
    const Tensors fields = decoded(flight.inboxes[peer]);
    route_.to.is_shared ? terms.push_back(fields[0]) : unpack(fields, peer, stage);
  }
  if (route_.to.is_shared) add_up(terms, stage);
}

}  // namespace eaves
