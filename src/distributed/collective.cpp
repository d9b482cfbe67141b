#include "distributed/collective.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "skeleton/launch.h"

namespace eaves {
namespace {

// A greeting as it travels. A long call's words are cut, but its digest has them all.
struct Card {
  std::uint64_t digest;
  std::uint64_t balance;
  std::int64_t load;
  std::uint64_t host;
  char words[224];
};

thread_local std::uint64_t greetings = 0;

// Unlike std::hash, it is the same in every build.
std::uint64_t digest_of(std::string_view words) {
  std::uint64_t digest = 0xcbf29ce484222325;
  for (const char c : words) digest = (digest ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  return digest;
}

// The same for processes that share a kernel and its network devices. Zero if that is not known.
std::uint64_t find_host() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code error;
  const std::string network = std::filesystem::read_symlink("/proc/self/ns/net", error);
  return boot.empty() || error ? 0 : digest_of(boot + network);
}

void as_bytes(std::vector<Message>& messages) {
  std::erase_if(messages, [](const Message& m) { return m.bytes.numel() == 0; });
  for (Message& message : messages) {
    const Tensor x = message.bytes;
    message.bytes = {x.data(), DType::uint8, x.numel() * size_of(x.dtype()),
                     1,        x.device(),   x.owner()};
  }
}

template <class F>
auto on_engine(Site site, const F& f) {
  try {
    return f();
  } catch (const std::runtime_error& error) {
    throw Error(Error::Kind::device, text(site) + ": group: " + error.what());
  }
}

}  // namespace

bool Party::has(int peer) const { return !live || std::ranges::find(*live, peer) != live->end(); }

void Party::check(Site site) const {
  require(!timeout || (*timeout > 0 && *timeout < 1e9), "timeout", "a positive number of seconds",
          timeout.value_or(0), site);
  for (const std::int64_t peer : live.value_or(Integers{}))
    require(peer >= 0 && peer < size(), "live", "ranks below " + text(size()), peer, site);
  require(has(rank()), "live", "ranks that include this one, " + text(rank()), "others", site);
}

Collective::Collective(Party party, const Greeting& greeting, Site site)
    : party_(std::move(party)), site_(site), highest_load_(greeting.load) {
  ++greetings;
  if (party_.size() > 1 && party_.group.communicator()->is_spoilt_) {
    throw Error(Error::Kind::device,
                text(site) + ": group: an earlier call failed half way; make a new group");
  }
  compare(greeting);
}

Collective::~Collective() {
  if (open_transfers_ > 0) party_.group.communicator()->is_spoilt_ = true;
}

void Collective::compare(const Greeting& greeting) {
  std::string call = site_ + greeting.call;
  for (int peer = 0; peer < party_.size(); ++peer) {
    if (!party_.has(peer)) call += ", without rank " + text(peer);
  }
  static const std::uint64_t host = find_host();
  Card own = {digest_of(call), greeting.balance, greeting.load, host, {}};
  call.copy(own.words, sizeof own.words - 1);
  const auto cards = std::make_shared<std::vector<Card>>(party_.size(), own);
  const auto bytes_of = [&](int peer) {
    return Tensor(&(*cards)[peer], DType::uint8, sizeof(Card), 1, {}, cards);
  };
  std::vector<Message> sends;
  std::vector<Message> receives;
  for (int peer = 0; peer < party_.size(); ++peer) {
    if (peer == party_.rank() || !party_.has(peer)) continue;
    sends.push_back({peer, bytes_of(party_.rank())});
    receives.push_back({peer, bytes_of(peer)});
  }
  wait(start(sends, receives));

  std::uint64_t balance = 0;
  for (int peer = 0; peer < party_.size(); ++peer) {
    const Card& card = (*cards)[peer];
    const std::string words(card.words, strnlen(card.words, sizeof card.words));
    require(card.digest == own.digest, "group", "every rank to call " + call,
            "from rank " + text(peer) + ": " + words, site_);
    balance += party_.has(peer) ? card.balance : 0;
    highest_load_ = std::max(highest_load_, card.load);
    is_local_ = is_local_ && card.host == host && host != 0;
  }
  require(balance == 0, "group", "each rank to count on the rows that the others send it",
          "counts that disagree", site_);
}

std::unique_ptr<Transfer> Collective::start(std::vector<Message> sends,
                                            std::vector<Message> receives) {
  as_bytes(sends);
  as_bytes(receives);
  if (sends.empty() && receives.empty()) return nullptr;
  ++open_transfers_;
  return on_engine(site_, [&] { return party_.group.communicator()->exchange(sends, receives); });
}

void Collective::wait(std::unique_ptr<Transfer> transfer) {
  if (transfer == nullptr) return;
  on_engine(site_, [&] { transfer->wait(party_.timeout); });
  --open_transfers_;
}

void in_concert(const Party& party, Site site, const std::function<void()>& work) {
  party.check(site);
  const std::uint64_t before = greetings;
  try {
    work();
  } catch (const Error& error) {
    if (greetings != before || !Launch::computes()) throw;
    try {
      const Collective refusal(party, {", which refused: " + text(error.what())}, site);
    } catch (const Error&) {
      throw error;  // This rank's own says more than the disagreement.
    }
    throw;
  }
}

}  // namespace eaves
