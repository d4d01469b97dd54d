#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <type_traits>
#include <utility>

#include "feedrail/core/cancellation.h"
#include "feedrail/storage/transfer.h"

namespace feedrail::internal {

/// Work on storage that runs once.
class IoJob {
 public:
  virtual ~IoJob() = default;

 protected:
  virtual void Work() = 0;

 private:
  friend class Io;
  /// Does the work unless another thread has begun to.
  void Run();

  std::atomic<bool> begun_ = false;
  std::atomic<bool> done_ = false;
  std::mutex mutex_;
  std::condition_variable finished_;
};

/// A result on its way. Any number of readers of one run may wait for it. If none holds it any
/// more when its turn comes, the work is left out.
template <typename T>
class Pending final : public IoJob {
 public:
  explicit Pending(std::function<Result<T>()> work) : work_(std::move(work)) {}

 private:
  friend class Io;
  void Work() override { result_ = Guarded(std::exchange(work_, nullptr)); }

  std::function<Result<T>()> work_;
  Result<T> result_;
};

/// One reader's requests to one storage, any number at a time. Remote ones run on the session's
/// I/O threads, and waiting for them holds no place in a ThreadPool. Local ones run when, and on
/// the thread where, they are waited for, which leaves the bytes in that core's cache.
/// Thread-safe.
class Io {
 public:
  /// `meter` and `cancellation` may be null. The latter must outlive this object.
  Io(std::shared_ptr<const Storage> storage, std::shared_ptr<IoMeter> meter,
     const Cancellation* cancellation);
  ~Io();
  Io(const Io&) = delete;
  Io& operator=(const Io&) = delete;

  /// Starts `work(transfer)`, which returns a Result. It must own all that it refers to, since it
  /// may outlive the reader.
  template <typename Work>
  auto Start(Work work) {
    using T = typename std::invoke_result_t<Work, const Transfer&>::ValueType;
    auto job = std::make_shared<Pending<T>>(
        [transfer = transfer_, work = std::move(work)] { return work(transfer); });
    Submit(job);
    return job;
  }

  /// Fails with Cancelled at once when the run stops.
  template <typename T>
  Result<T> Wait(const std::shared_ptr<Pending<T>>& job) {
    ARROW_RETURN_NOT_OK(Await(*job));
    return job->result_;
  }

  /// Makes the calling thread the one whose waits the meter counts. Threads that help it wait
  /// during the same seconds.
  void TimeThisThread() { timed_ = std::this_thread::get_id(); }

  /// As IoSession's. What is still held is released with this object. Local reads hold nothing.
  bool MayFetchAhead(int64_t bytes) const;
  void Hold(int64_t change);
  int64_t held() const { return held_; }

  const Storage& storage() const { return *storage_; }
  const Transfer& transfer() const { return transfer_; }
  IoMeter& meter() const { return *meter_; }
  bool caches() const { return transfer_.caches(); }

 private:
  void Submit(const std::shared_ptr<IoJob>& job);
  Status Await(IoJob& job);

  std::shared_ptr<const Storage> storage_;
  std::shared_ptr<IoMeter> meter_;
  /// `meter_`, or if that has no session, one with a session of its own that adds to it.
  std::shared_ptr<IoMeter> counted_;
  const Cancellation* cancellation_;
  Transfer transfer_;
  std::atomic<int64_t> held_ = 0;
  std::atomic<std::thread::id> timed_ = std::this_thread::get_id();
};

}  // namespace feedrail::internal
