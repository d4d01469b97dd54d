#pragma once

// A user's code may compute on a library's threads, and sleep meanwhile. The kernel does not say
// for whom a thread works, so while there are such calls, a thread of ours takes samples. It gives
// another thread's time to the calls if
//  - that thread also computes while the loop waits, which those of the loop's step do not, and
//  - a call is blocked as on a pool, or the thread was started by a call.

#include <memory>

#include "feedrail/core/clock.h"

namespace feedrail::internal {

class RunStats;
class ThreadWatch;

/// Times a call of a user's code, from its construction, on the calling thread.
class WatchedCall {
 public:
  /// Calls of one run with the same `code`, an operator or a negative number, pool their samples.
  WatchedCall(const RunStats& stats, int code);
  ~WatchedCall();
  WatchedCall(const WatchedCall&) = delete;
  WatchedCall& operator=(const WatchedCall&) = delete;

  /// Takes the thread's own figures for the call so far. Adds to `cpu` what other threads have
  /// computed for it, which may exceed `wall`, and to `core_wait` how long it queued for them.
  void AddLibraryThreads(Nanos wall, Nanos& cpu, Nanos& core_wait) const;

 private:
  struct Entry;
  friend class ThreadWatch;

  std::shared_ptr<Entry> entry_;
};

}  // namespace feedrail::internal
