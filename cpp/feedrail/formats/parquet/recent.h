#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

namespace feedrail::internal::pq {

/// Keeps the values that were put last, up to a number of bytes. Thread-safe.
template <typename Value>
class Recent {
 public:
  using Key = std::pair<size_t, int64_t>;  ///< A file, and a place in it.

  explicit Recent(int64_t budget) : budget_(budget) {}

  int64_t budget() const { return budget_; }

  std::shared_ptr<Value> Find(Key key) const {
    const std::scoped_lock lock(mutex_);
    const auto found = entries_.find(key);
    return found == entries_.end() ? nullptr : found->second.value;
  }

  /// Returns the value that the key had, or else `value`. `bytes` count for it from now on.
  std::shared_ptr<Value> Put(Key key, std::shared_ptr<Value> value, int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    const auto [entry, is_new] = entries_.try_emplace(key, Entry{std::move(value)});
    if (is_new) order_.push_back(key);
    bytes_ += bytes - std::exchange(entry->second.bytes, bytes);
    value = entry->second.value;
    for (; bytes_ > budget_; order_.pop_front()) {
      bytes_ -= entries_.extract(order_.front()).mapped().bytes;
    }
    return value;
  }

 private:
  struct Entry {
    std::shared_ptr<Value> value;
    int64_t bytes = 0;
  };

  int64_t budget_;
  mutable std::mutex mutex_;
  std::map<Key, Entry> entries_;
  std::deque<Key> order_;
  int64_t bytes_ = 0;
};

}  // namespace feedrail::internal::pq
