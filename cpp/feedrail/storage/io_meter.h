#pragma once

#include <memory>
#include <utility>

#include "feedrail/stats/io_counts.h"

namespace feedrail::internal {

class IoSession;

/// What a reader's requests are counted in, and what they run on.
struct IoMeter : IoCounts {
  /// The I/O threads, memory, cache and cancellation that these requests share with the rest of
  /// their run. Without one, each open file has threads of its own, no cache and no way to be
  /// stopped.
  std::shared_ptr<IoSession> session;
};

inline std::shared_ptr<IoMeter> NewMeter(std::shared_ptr<IoSession> session) {
  auto meter = std::make_shared<IoMeter>();
  meter->session = std::move(session);
  return meter;
}

}  // namespace feedrail::internal
