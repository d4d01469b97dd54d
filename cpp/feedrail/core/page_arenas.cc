#include "feedrail/core/page_arenas.h"

#include <sys/mman.h>
#include <unistd.h>

#include <utility>
#include <vector>

namespace feedrail::internal {
namespace {

constexpr int64_t kHugePage = int64_t{2} << 20;
constexpr int64_t kArenaBytes = int64_t{32} << 20;

int64_t WholePages(int64_t bytes) {
  static const int64_t page = sysconf(_SC_PAGESIZE);
  return (bytes + page - 1) / page * page;
}

uint8_t* MapArena() {
  void* mapped = mmap(nullptr, kArenaBytes + kHugePage, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const uintptr_t skipped = -reinterpret_cast<uintptr_t>(mapped) % kHugePage;
  uint8_t* start = static_cast<uint8_t*>(mapped) + skipped;
  if (skipped > 0) munmap(mapped, skipped);
  munmap(start + kArenaBytes, kHugePage - skipped);
  madvise(start, kArenaBytes, MADV_HUGEPAGE);
  return start;
}

/// Otherwise the kernel would in time fill the holes that returned pieces leave. It comes no sooner
/// than needed, as a piece that waits for storage is touched long after it was taken.
void KeepHoles(uint8_t* arena) { madvise(arena, kArenaBytes, MADV_NOHUGEPAGE); }

}  // namespace

void* PageArenas::Take(int64_t bytes) {
  bytes = WholePages(bytes);
  const std::scoped_lock lock(mutex_);
  if (current_ == nullptr || used_ + bytes > kArenaBytes) {
    Retire();
    current_ = MapArena();
    used_ = 0;
    if (current_ == nullptr) return nullptr;
  }
  ++pieces_[current_];
  return current_ + std::exchange(used_, used_ + bytes);
}

void PageArenas::Retire() {
  if (current_ == nullptr) return;
  if (std::exchange(has_holes_, false)) KeepHoles(current_);
  if (used_ < kArenaBytes) madvise(current_ + used_, kArenaBytes - used_, MADV_DONTNEED);
  current_ = nullptr;
}

// The system calls are slow, so they are made without the lock.
void PageArenas::Return(std::span<const Extent> pieces) {
  std::map<uint8_t*, std::vector<Extent>> by_arena;
  std::unique_lock lock(mutex_);
  for (const Extent& piece : pieces) {
    const auto arena = std::prev(pieces_.upper_bound(static_cast<uint8_t*>(piece.start)));
    by_arena[arena->first].push_back(piece);
  }
  for (const auto& [arena, returned] : by_arena) {
    if (pieces_[arena] > std::ssize(returned)) {
      // They still count, so the arena stays. Unmapping each could exhaust the process's mappings.
      const bool is_retired = arena != current_;
      has_holes_ = has_holes_ || !is_retired;
      lock.unlock();
      if (is_retired) KeepHoles(arena);
      for (const Extent& piece : returned) {
        madvise(piece.start, WholePages(piece.bytes), MADV_DONTNEED);
      }
      lock.lock();
    }
    pieces_[arena] -= std::ssize(returned);
    if (pieces_[arena] > 0) continue;
    pieces_.erase(arena);
    if (arena == current_) current_ = nullptr;
    lock.unlock();
    munmap(arena, kArenaBytes);
    lock.lock();
  }
}

}  // namespace feedrail::internal
