// A Communicator on MPI's point-to-point calls.
#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>
#include <string>
#include <thread>

#include "eaves/context.h"
#include "eaves/error.h"
#include "eaves/mpi.h"

namespace eaves {
namespace {

using Clock = std::chrono::steady_clock;

// MPI counts in int.
constexpr std::int64_t kLongestMessage = 1 << 30;
// Short enough that a socket's buffer does not run dry, and long enough to leave the core alone.
constexpr std::chrono::microseconds kPause(200);

// Around every MPI call of every group, so that MPI_THREAD_SERIALIZED is enough.
std::mutex engine;

[[noreturn]] void fail(const std::string& why) { throw Error(Error::Kind::device, why); }

void check(int status) {
  if (status == MPI_SUCCESS) return;
  char words[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(status, words, &length);
  fail("MPI says: " + std::string(words, length));
}

struct Requests {
  std::vector<MPI_Request> handles;
  std::vector<int> peers;
  Tensors kept;
  int status = MPI_SUCCESS;

  bool have_ended() {
    int done = 1;
    if (status == MPI_SUCCESS)
      status = MPI_Testall(std::ssize(handles), handles.data(), &done, MPI_STATUSES_IGNORE);
    return done != 0 || status != MPI_SUCCESS;
  }
};

class Mpi : public Communicator {
 public:
  Mpi(MPI_Comm communicator, const MpiOptions& options) : options_(options) {
    int level = MPI_THREAD_SINGLE;
    const std::lock_guard lock(engine);
    check(MPI_Query_thread(&level));
    check(MPI_Comm_dup(communicator, &own_));
    check(MPI_Comm_set_errhandler(own_, MPI_ERRORS_RETURN));
    check(MPI_Comm_rank(own_, &rank_));
    check(MPI_Comm_size(own_, &size_));
    if (level >= MPI_THREAD_SERIALIZED) helper_ = std::thread([this] { keep_moving(); });
  }

  ~Mpi() override {
    {
      const std::lock_guard lock(engine);
      is_closing_ = true;
      int has_ended = 0;
      MPI_Finalized(&has_ended);
      if (has_ended == 0 && !has_failed_) MPI_Comm_free(&own_);
    }
    has_work_.notify_one();
    if (helper_.joinable()) helper_.join();
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  std::unique_ptr<Transfer> exchange(const std::vector<Message>& sends,
                                     const std::vector<Message>& receives) override {
    const Device device = (sends.empty() ? receives : sends)[0].bytes.device();
    if (device.kind != Device::cpu) {
      if (!options_.is_cuda_aware) fail("tensors on a GPU need MpiOptions::is_cuda_aware");
      synchronize(device);
    }
    auto transfer = std::make_unique<Pending>(*this);
    const std::lock_guard lock(engine);
    if (has_failed_) fail("an earlier call failed; make a new group");
    for (const Message& message : receives) post(*transfer->requests, message, MPI_Irecv);
    for (const Message& message : sends) post(*transfer->requests, message, MPI_Isend);
    has_work_.notify_one();
    return transfer;
  }

 private:
  struct Pending : Transfer {
    explicit Pending(Mpi& owner) : mpi(owner) {
      const std::lock_guard lock(engine);
      requests = mpi.open_.emplace(mpi.open_.end());
    }
    ~Pending() override { mpi.close(requests); }
    void wait(std::optional<double> seconds) override {
      mpi.wait(*requests, seconds.value_or(mpi.options_.timeout));
    }

    Mpi& mpi;
    std::list<Requests>::iterator requests;
  };

  template <class Start>
  void post(Requests& requests, const Message& message, Start start) {
    requests.kept.push_back(message.bytes);
    const std::int64_t bytes = message.bytes.numel();
    for (std::int64_t at = 0; at < bytes; at += kLongestMessage) {
      requests.peers.push_back(message.peer);
      check(start(static_cast<char*>(message.bytes.data()) + at,
                  static_cast<int>(std::min(bytes - at, kLongestMessage)), MPI_BYTE, message.peer,
                  0, own_, &requests.handles.emplace_back(MPI_REQUEST_NULL)));
    }
  }

  static void wait(Requests& requests, double seconds) {
    const Clock::time_point start = Clock::now();
    std::unique_lock lock(engine);
    while (!requests.have_ended()) {
      const std::chrono::duration<double> waited = Clock::now() - start;
      if (waited.count() > seconds) return give_up(requests, seconds);
      lock.unlock();
      waited < 5 * kPause ? std::this_thread::yield() : std::this_thread::sleep_for(kPause / 4);
      lock.lock();
    }
    check(requests.status);
  }

  // Returns only if all has arrived after all.
  static void give_up(Requests& requests, double seconds) {
    for (std::size_t i = 0; i < requests.handles.size(); ++i) {
      int done = 0;
      check(MPI_Test(&requests.handles[i], &done, MPI_STATUS_IGNORE));
      if (done != 0) continue;
      fail("rank " + std::to_string(requests.peers[i]) + " did not answer within " +
           std::to_string(static_cast<std::int64_t>(seconds * 1000)) + " ms");
    }
  }

  void close(std::list<Requests>::iterator requests) {
    // A message that has begun cannot be called back, so its memory is never freed.
    static auto& abandoned = *new std::list<Requests>;
    std::list<Requests> ended;  // Its tensors are released after the lock.
    const std::lock_guard lock(engine);
    bool is_open = false;
    for (MPI_Request& handle : requests->handles) {
      if (handle == MPI_REQUEST_NULL) continue;
      is_open = has_failed_ = true;
      MPI_Cancel(&handle);
      MPI_Request_free(&handle);
    }
    std::list<Requests>& keeper = is_open ? abandoned : ended;
    keeper.splice(keeper.end(), open_, requests);
  }

  // Most MPIs move a long message only while they are being called.
  void keep_moving() {
    std::unique_lock lock(engine);
    while (!is_closing_) {
      if (open_.empty()) {
        has_work_.wait(lock);
        continue;
      }
      for (Requests& requests : open_) requests.have_ended();
      lock.unlock();
      std::this_thread::sleep_for(kPause);
      lock.lock();
    }
  }

  MpiOptions options_;
  MPI_Comm own_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  std::list<Requests> open_;
  bool has_failed_ = false;
  bool is_closing_ = false;
  std::condition_variable has_work_;
  std::thread helper_;
};

}  // namespace

Group mpi_group(MPI_Comm communicator, const MpiOptions& options) {
  int has_begun = 0;
  int has_ended = 0;
  MPI_Initialized(&has_begun);
  MPI_Finalized(&has_ended);
  const auto require = [](bool ok, const char* complaint) {
    if (!ok) throw Error(Error::Kind::value, std::string("mpi_group: ") + complaint);
  };
  require(has_begun != 0 && has_ended == 0, "expected a call between MPI_Init and MPI_Finalize");
  require(communicator != MPI_COMM_NULL, "communicator: expected one, got MPI_COMM_NULL");
  require(options.timeout > 0, "timeout: expected a positive number of seconds");
  return Group(std::make_shared<Mpi>(communicator, options));
}

}  // namespace eaves
