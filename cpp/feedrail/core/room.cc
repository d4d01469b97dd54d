#include "feedrail/core/room.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <utility>
#include <vector>

namespace feedrail::internal {
namespace {

thread_local const RoomKeeper* current_room_keeper = nullptr;

}  // namespace

Status AwaitRoomToWork(int64_t bytes) {
  return current_room_keeper != nullptr ? current_room_keeper->await_(bytes) : Status();
}

void ReleaseFreedPages(int64_t bytes) {
  // malloc_trim spares the end of a thread's heap, so this borrows the memory to discard its pages.
  constexpr int64_t kPieceBytes = int64_t{1} << 20;
  constexpr int64_t kMostKeptBytes = int64_t{64} << 20;
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  std::vector<std::unique_ptr<void, decltype(&std::free)>> pieces;
  pieces.reserve(kMostKeptBytes / kPieceBytes);
  for (int64_t left = std::min(bytes, kMostKeptBytes); left > 0; left -= kPieceBytes) {
    void* start = pieces.emplace_back(std::malloc(kPieceBytes), &std::free).get();
    size_t size = kPieceBytes;
    if (start == nullptr || std::align(page, page, start, size) == nullptr) return;
    madvise(start, size / page * page, MADV_DONTNEED);
  }
}

RoomKeeper::RoomKeeper(std::function<Status(int64_t bytes)> await)
    : await_(std::move(await)), outer_(std::exchange(current_room_keeper, this)) {}

RoomKeeper::~RoomKeeper() { current_room_keeper = outer_; }

}  // namespace feedrail::internal
