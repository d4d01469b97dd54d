#pragma once

#include <atomic>
#include <cstdint>

#include "feedrail/core/clock.h"

namespace feedrail::internal {

/// What one reader asked of storage. The executor drains it into the run's statistics after each
/// block, which is how a reader's time is divided between storage and decoding.
struct IoCounts {
  std::atomic<int64_t> requests = 0;
  std::atomic<int64_t> bytes = 0;
  std::atomic<int64_t> retries = 0;
  std::atomic<int64_t> missing_chunks = 0;
  std::atomic<Nanos> waited = 0;  ///< Time that the reader spent inside storage calls.
};

}  // namespace feedrail::internal
