#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <span>

namespace feedrail::internal {

/// Fresh memory for buffers that are too small to get huge pages of their own, cut from arenas
/// that have them. Faulting in 4 KiB pages takes longer than decoding a table into them.
/// Thread-safe.
class PageArenas {
 public:
  static constexpr int64_t kLargest = int64_t{8} << 20;

  struct Extent {
    void* start;
    int64_t bytes;
  };

  /// Null if the system has no more. `bytes` is at most kLargest.
  void* Take(int64_t bytes);

  /// Gives the pieces' memory back to the system. Their addresses are not used again.
  void Return(std::span<const Extent> pieces);

  /// For a fork to hold.
  std::mutex& mutex() { return mutex_; }

 private:
  void Retire();

  std::mutex mutex_;
  std::map<uint8_t*, int64_t> pieces_;  ///< How many are in use, by the arena's start.
  uint8_t* current_ = nullptr;
  int64_t used_ = 0;
  bool has_holes_ = false;  ///< Whether a piece of the current arena was returned.
};

}  // namespace feedrail::internal
