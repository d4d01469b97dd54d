#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

namespace feedrail::internal::zarr {

/// Values that several readers of a run need, the most recently used up to a total size.
/// Thread-safe.
template <typename T>
class RunCache {
 public:
  explicit RunCache(int64_t limit) : limit_(limit) {}

  /// The value under `key`, else the one that `make` returns, which must not wait.
  template <typename Make>
  std::shared_ptr<T> Get(const std::string& key, int64_t bytes, const Make& make) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = by_key_.find(key); found != by_key_.end()) {
      by_use_.splice(by_use_.end(), by_use_, found->second);
      return found->second->value;
    }
    bytes += kOverhead;
    for (; !by_use_.empty() && bytes_ + bytes > limit_; by_use_.pop_front()) {
      bytes_ -= by_use_.front().bytes;
      by_key_.erase(by_use_.front().key);
    }
    bytes_ += bytes;
    by_key_[key] = by_use_.insert(by_use_.end(), {key, bytes, make()});
    return by_use_.back().value;
  }

  /// What an entry takes beside its value.
  static constexpr int64_t kOverhead = 512;

 private:
  struct Entry {
    std::string key;
    int64_t bytes;
    std::shared_ptr<T> value;
  };

  int64_t limit_;
  std::mutex mutex_;
  std::list<Entry> by_use_;
  std::unordered_map<std::string, typename std::list<Entry>::iterator> by_key_;
  int64_t bytes_ = 0;
};

}  // namespace feedrail::internal::zarr
