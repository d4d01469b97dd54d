#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <deque>
#include <memory>

namespace feedrail::internal {

/// Freed buffers, by size class and age. All threads share one under a lock, so the usual calls
/// touch few cache lines and seldom allocate.
class BufferStock {
 public:
  static constexpr int kClassesPerDoubling = 8;

  /// `capacity` is a multiple of an eighth of the power of two below it, as are those asked for.
  void Add(void* start, int64_t capacity) {
    std::unique_ptr<Shelf>& shelf = shelves_[ClassOf(capacity)];
    if (!shelf) shelf = std::make_unique<Shelf>();
    shelf->push_back({start, capacity, ++added_});
    bytes_ += capacity;
  }

  /// From the smallest class in the range that has any, the buffer likeliest to be in the cache.
  /// Null if none has.
  void* TakeNewest(int64_t least, int64_t most) {
    for (size_t at = ClassOf(least); at <= ClassOf(most); ++at) {
      if (!shelves_[at] || shelves_[at]->empty()) continue;
      const Entry entry = shelves_[at]->back();
      shelves_[at]->pop_back();
      return Taken(entry);
    }
    return nullptr;
  }

  /// Null if there is none.
  void* TakeOldest() {
    Shelf* oldest = nullptr;
    for (const std::unique_ptr<Shelf>& shelf : shelves_) {
      if (!shelf || shelf->empty()) continue;
      if (oldest == nullptr || shelf->front().number < oldest->front().number) oldest = shelf.get();
    }
    if (oldest == nullptr) return nullptr;
    const Entry entry = oldest->front();
    oldest->pop_front();
    return Taken(entry);
  }

  int64_t bytes() const { return bytes_; }

 private:
  struct Entry {
    void* start;
    int64_t capacity;
    int64_t number;
  };
  using Shelf = std::deque<Entry>;

  /// Rounds down.
  static size_t ClassOf(int64_t capacity) {
    const auto bytes = static_cast<uint64_t>(capacity);
    const uint64_t step = std::bit_floor(bytes) / kClassesPerDoubling;
    const int doublings = std::countr_zero(step);
    return size_t{kClassesPerDoubling} * doublings + (bytes >> doublings) - kClassesPerDoubling;
  }

  void* Taken(const Entry& entry) {
    bytes_ -= entry.capacity;
    return entry.start;
  }

  int64_t bytes_ = 0;
  int64_t added_ = 0;
  std::array<std::unique_ptr<Shelf>, size_t{64} * kClassesPerDoubling> shelves_;
};

}  // namespace feedrail::internal
