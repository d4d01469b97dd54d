#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/status.h"

namespace feedrail::internal {

/// A number of bytes and the highest it has been. Thread-safe.
class Gauge {
 public:
  /// Returns whether that set a new peak.
  bool Add(int64_t bytes);

  int64_t current() const { return current_; }
  int64_t peak() const { return peak_; }

 private:
  std::atomic<int64_t> current_ = 0;
  std::atomic<int64_t> peak_ = 0;
};

/// One run's memory limit. Nothing ever blocks on it. A stage asks HasRoom before it works ahead,
/// and does not ask for the block that its consumer is waiting for: room for that one is kept
/// free. So work that ran ahead can starve no one, and an item larger than the limit runs alone.
/// Thread-safe.
class MemoryBudget {
 public:
  MemoryBudget(int64_t limit, std::shared_ptr<Gauge> used)
      : limit_(limit), used_(std::move(used)) {}

  int64_t limit() const { return limit_; }
  int64_t used() const { return used_->current(); }
  bool HasRoom(int64_t bytes) const { return used_->current() + kept_ + bytes <= limit_; }

  /// Lets the buffer pool return this run's stock, even if some blocks are still around.
  void Close();

  /// The room that one stage keeps free for its oldest block.
  class Headroom {
   public:
    explicit Headroom(std::shared_ptr<MemoryBudget> budget) : budget_(std::move(budget)) {}
    ~Headroom() { budget_->kept_ -= bytes_; }
    Headroom(const Headroom&) = delete;
    Headroom& operator=(const Headroom&) = delete;

    void Set(int64_t bytes) { budget_->kept_ += bytes - std::exchange(bytes_, bytes); }
    int64_t bytes() const { return bytes_; }

   private:
    std::shared_ptr<MemoryBudget> budget_;
    int64_t bytes_ = 0;
  };

 private:
  friend class Reservation;

  const int64_t limit_;
  std::shared_ptr<Gauge> used_;
  std::atomic<int64_t> kept_ = 0;
  std::atomic<bool> closed_ = false;
  BufferPoolLease lease_;
};

/// Bytes that count against a budget, and towards one operator's peak, while this object lives.
class Reservation {
 public:
  /// `owner` may be null.
  Reservation(std::shared_ptr<MemoryBudget> budget, std::shared_ptr<Gauge> owner, int64_t bytes);
  ~Reservation() { Resize(0); }
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;

  void Resize(int64_t bytes);
  int64_t bytes() const { return bytes_; }

 private:
  std::shared_ptr<MemoryBudget> budget_;
  std::shared_ptr<Gauge> owner_;
  int64_t bytes_ = 0;
};

}  // namespace feedrail::internal
