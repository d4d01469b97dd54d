#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "feedrail/core/cancellation.h"
#include "feedrail/core/memory_budget.h"
#include "feedrail/core/thread_pool.h"
#include "feedrail/storage/disk_cache.h"

namespace feedrail::internal {

/// The most requests that one run has in flight.
constexpr int kMaxRequests = 64;

/// What the storage requests of one run share. It costs nothing until a remote request is made.
/// Thread-safe.
class IoSession {
 public:
  struct Options {
    /// Where I/O threads are started. Without a group, the session waits for them when it ends.
    std::shared_ptr<ThreadGroup> threads;
    CacheOptions cache;
    std::shared_ptr<MemoryBudget> budget;  ///< May be null.
    /// Has the effect of Stop on those who wait. May be null, and must live until Stop.
    const Cancellation* cancellation = nullptr;
    Nanos deadline = 0;  ///< Has the same effect from then on. 0 for none.
  };

  explicit IoSession(Options options);
  ~IoSession();
  IoSession(const IoSession&) = delete;
  IoSession& operator=(const IoSession&) = delete;

  /// Drops waiting requests, wakes those that back off and lets the threads end. Nobody waits for
  /// a request that is on the wire, and a store that can hangs up.
  void Stop();
  Status Check() const;

  /// Runs `request` on an I/O thread, in the order given.
  void Submit(std::function<void()> request) { pool_.Submit(0, std::move(request)); }

  /// Whether a request that is submitted now would start at once.
  bool HasFreeConnection() const { return pool_.HasFreePlace(); }

  /// Fails with Cancelled as soon as the session stops.
  Status Sleep(Nanos duration);

  /// Whether so many bytes may be fetched before they are needed. Such bytes get a third of the
  /// memory limit at most.
  bool MayFetchAhead(int64_t bytes) const;
  /// Counts bytes that are being fetched, or wait to be used, against the memory limit.
  void Hold(int64_t change);

  const CacheOptions& cache_options() const { return options_.cache; }
  bool caches() const { return !options_.cache.directory.empty(); }
  /// Only if caches(). The folder is made on first use.
  Result<std::shared_ptr<const DiskCache>> Cache();

 private:
  Options options_;
  std::shared_ptr<ThreadGroup> threads_;
  ThreadPool pool_;
  std::atomic<bool> stopped_ = false;
  mutable std::mutex mutex_;
  std::optional<Reservation> held_;
  std::condition_variable stopping_;
  std::once_flag cache_opened_;
  Result<std::shared_ptr<const DiskCache>> cache_;
};

/// A session for requests outside a run, such as those for metadata. It stops with its scope.
class ScopedSession {
 public:
  ScopedSession(CacheOptions cache, const Cancellation& cancellation)
      : ScopedSession({.cache = std::move(cache), .cancellation = &cancellation}) {}
  explicit ScopedSession(IoSession::Options options)
      : session_(std::make_shared<IoSession>(std::move(options))) {}
  ~ScopedSession() { session_->Stop(); }
  ScopedSession(const ScopedSession&) = delete;
  ScopedSession& operator=(const ScopedSession&) = delete;

  const std::shared_ptr<IoSession>& get() const { return session_; }

 private:
  std::shared_ptr<IoSession> session_;
};

}  // namespace feedrail::internal
