// One call that all ranks make together. Engines corrupt memory or hang if sizes differ between
// ranks, so each call begins with a greeting, in which every rank tells all others what it will do.
#pragma once

#include <functional>

#include "core/check.h"
#include "eaves/group.h"

namespace eaves {

using Integers = std::vector<std::int64_t>;

/// The ranks that take part.
struct Party {
  Group group;
  std::optional<Integers> live = {};
  std::optional<double> timeout = {};

  int rank() const { return group.rank(); }
  int size() const { return group.size(); }
  bool has(int peer) const;
  void check(Site site) const;
};

struct Greeting {
  std::string call;           ///< All that must be the same on every rank, in words.
  std::uint64_t balance = 0;  ///< The ranks' add up to zero if each expects what it is sent.
  std::int64_t load = 0;
};

class Collective {
 public:
  /// If ranks disagree, all of them throw, and the group stays usable.
  Collective(Party party, const Greeting& greeting, Site site);
  ~Collective();
  Collective(const Collective&) = delete;
  Collective& operator=(const Collective&) = delete;

  const Party& party() const { return party_; }
  std::int64_t highest_load() const { return highest_load_; }
  /// Whether no network lies between the ranks.
  bool is_local() const { return is_local_; }

  /// The tensors are contiguous, of any dtype, and may be empty. Null if there is nothing to do.
  std::unique_ptr<Transfer> start(std::vector<Message> sends, std::vector<Message> receives);
  void wait(std::unique_ptr<Transfer> transfer);

 private:
  void compare(const Greeting& greeting);

  Party party_;
  Site site_;
  std::int64_t highest_load_;
  bool is_local_ = true;
  int open_transfers_ = 0;
};

/// Runs `work`, which is a collective or leads up to one. If it throws before its greeting, the
/// other ranks are told so, and throw too where they would have waited.
void in_concert(const Party& party, Site site, const std::function<void()>& work);

}  // namespace eaves
