// The processes that the operators of ops/distributed.h work across: see docs/distributed.md.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "eaves/tensor.h"

namespace eaves {
class Collective;  // Declared here, it stays hidden.
}

#pragma GCC visibility push(default)
namespace eaves {

/// Bytes that go to another rank, or come from it: contiguous uint8, and never empty.
struct Message {
  int peer;
  Tensor bytes;
};

/// Messages on their way. It keeps their tensors.
class Transfer {
 public:
  virtual ~Transfer() = default;

  /// Returns when all are sent and received; on a GPU, when the context's stream will wait for
  /// that. It throws if a peer has failed, or after `seconds`, or else the engine's own timeout.
  virtual void wait(std::optional<double> seconds) = 0;
};

/// All that eaves needs of an engine such as MPI.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// Starts these messages without waiting; on a GPU, after the work on the context's stream.
  /// Between two ranks, sends and receives pair up in order. Those of one call lie on one device,
  /// and a group of GPUs also gets small ones on the host.
  virtual std::unique_ptr<Transfer> exchange(const std::vector<Message>& sends,
                                             const std::vector<Message>& receives) = 0;

 private:
  friend class Collective;
  std::atomic<bool> is_spoilt_ = false;  // An operator has failed with messages on their way.
};

/// Ranks that make the same calls in the same order, from one thread at a time. When a rank or the
/// engine fails, operators throw an Error of kind `device`. Copies are shallow.
class Group {
 public:
  /// This process alone.
  Group() = default;
  explicit Group(std::shared_ptr<Communicator> communicator)
      : communicator_(std::move(communicator)) {}

  int rank() const { return communicator_ ? communicator_->rank() : 0; }
  int size() const { return communicator_ ? communicator_->size() : 1; }
  Communicator* communicator() const { return communicator_.get(); }

 private:
  std::shared_ptr<Communicator> communicator_;
};

}  // namespace eaves
#pragma GCC visibility pop
