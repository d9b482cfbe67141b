// Moves rows along one route, a stage at a time.
#pragma once

#include <deque>

#include "distributed/route.h"
#include "eaves/ops/quant.h"

namespace eaves {

/// `from` and `to` are matrices that travel together, such as codes and their scales. Where two
/// become one, they are dequantised on arrival, with `decoding`.
class Leg {
 public:
  Leg(Collective& collective, const Route& route, Tensors from, Tensors to,
      DequantizeOptions decoding, Site site);

  /// Sends the other ranks their rows. Stages finish in the order in which they start.
  void start(Stage stage);
  /// Puts this rank's own rows in place, unless they are to be added up.
  void keep(Stage stage) const;
  void finish(Stage stage);

 private:
  struct Flight {
    std::unique_ptr<Transfer> transfer;
    std::vector<Tensors> inboxes;  // For each rank. Empty if its rows arrive in their place.
  };

  Tensors packed(int peer, Stage stage) const;
  Tensors encoded(const Tensors& fields) const;
  Tensors decoded(const Tensors& fields) const;
  Tensors places(int peer, Span span) const;
  void unpack(const Tensors& fields, int peer, Stage stage) const;
  void add_up(const Tensors& terms, Stage stage) const;

  Collective& collective_;
  const Route& route_;
  Tensors from_;
  Tensors to_;
  DequantizeOptions decoding_;
  Site site_;
  Tensors forms_;  // Of what travels, without rows.
  std::deque<Flight> flights_;
};

}  // namespace eaves
