#pragma once

#include <cstdint>
#include <functional>

#include "feedrail/core/status.h"

namespace feedrail::internal {

/// For work that has learned, as from an image's header, that it is about to need `bytes`. They
/// count against the memory limit until the thread hands over its next block. Work that runs ahead
/// of its consumer waits here for room, so hold no lock. Fails if the run is stopped meanwhile.
Status AwaitRoomToWork(int64_t bytes);

/// For a thread that has freed so many bytes of another library's. malloc would keep them for this
/// thread alone, and so the process would hold the sum of all threads' peaks.
void ReleaseFreedPages(int64_t bytes);

/// While it lives, it answers this thread's calls of AwaitRoomToWork. Without one they never wait.
class RoomKeeper {
 public:
  explicit RoomKeeper(std::function<Status(int64_t bytes)> await);
  ~RoomKeeper();
  RoomKeeper(const RoomKeeper&) = delete;
  RoomKeeper& operator=(const RoomKeeper&) = delete;

 private:
  friend Status AwaitRoomToWork(int64_t bytes);

  std::function<Status(int64_t bytes)> await_;
  const RoomKeeper* outer_;
};

}  // namespace feedrail::internal
