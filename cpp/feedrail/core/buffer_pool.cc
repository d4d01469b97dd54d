#include "feedrail/core/buffer_pool.h"

#include <arrow/buffer.h>
#include <arrow/memory_pool.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <vector>

#include "feedrail/core/buffer_stock.h"
#include "feedrail/core/clock.h"
#include "feedrail/core/page_arenas.h"
#include "feedrail/core/status.h"

namespace feedrail::internal {
namespace {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kIsSanitized = true;
#elif defined(__has_feature)
constexpr bool kIsSanitized = __has_feature(address_sanitizer) || __has_feature(thread_sanitizer);
#else
constexpr bool kIsSanitized = false;
#endif

constexpr int64_t kCapacityPrefixBytes = 64;  // Holds the capacity; also the alignment.
constexpr int64_t kSmallestRecycled = int64_t{16} << 10;
constexpr int64_t kSmallestMapped = int64_t{64} << 10;
constexpr int64_t kIdleStock = int64_t{32} << 20;
constexpr int64_t kLargestRequest = int64_t{1} << 48;

/// Eight size classes per doubling, so that blocks of about the same size share buffers.
int64_t CapacityFor(int64_t size) {
  const int64_t needed = size + kCapacityPrefixBytes;
  const auto step = std::max(kCapacityPrefixBytes,
                             static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(needed)) /
                                                  BufferStock::kClassesPerDoubling));
  return (needed + step - 1) / step * step;
}

int64_t& CapacityAt(void* start) { return *static_cast<int64_t*>(start); }

PageArenas& Arenas() {
  static auto* const arenas = new PageArenas;  // Outlives every buffer, as the pool does.
  return *arenas;
}

void* TakeFromSystem(int64_t capacity) {
  void* start = nullptr;
  if (capacity < kSmallestMapped) {
    start = std::aligned_alloc(kCapacityPrefixBytes, capacity);
  } else if (capacity <= PageArenas::kLargest) {
    start = Arenas().Take(capacity);
  } else {
    start = mmap(nullptr, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return nullptr;
    madvise(start, capacity, MADV_HUGEPAGE);
  }
  if (start != nullptr) CapacityAt(start) = capacity;
  return start;
}

void ReturnToSystem(std::span<void* const> starts) {
  std::vector<PageArenas::Extent> pieces;
  for (void* start : starts) {
    if (const int64_t capacity = CapacityAt(start); capacity < kSmallestMapped) {
      std::free(start);
    } else if (capacity <= PageArenas::kLargest) {
      pieces.push_back({start, capacity});
    } else {
      munmap(start, capacity);
    }
  }
  if (!pieces.empty()) Arenas().Return(pieces);
}

/// Small buffers come from malloc, which keeps what each thread has freed for that thread alone.
/// Where they are most of the memory, as with thousands of columns, the process would hold the sum
/// of all threads' peaks. So while there are many, this has malloc give back its free pages.
class SmallBuffers {
 public:
  void DidAllocate(int64_t bytes) { held_.fetch_add(bytes, std::memory_order_relaxed); }

  void DidFree(int64_t bytes) {
    if (held_.fetch_sub(bytes, std::memory_order_relaxed) < kManyBytes) return;
    if (freed_.fetch_add(bytes, std::memory_order_relaxed) < kTrimmedBytes) return;
    freed_ = 0;
    Nanos last = last_trim_;
    if (const Nanos now = Now();
        now - last < kTrimInterval || !last_trim_.compare_exchange_strong(last, now))
      return;
#ifdef __GLIBC__
    malloc_trim(0);
#endif
  }

 private:
  static constexpr int64_t kManyBytes = int64_t{64} << 20;
  static constexpr int64_t kTrimmedBytes = int64_t{16} << 20;
  static constexpr Nanos kTrimInterval = 100 * kMillisecond;

  std::atomic<int64_t> held_ = 0;
  std::atomic<int64_t> freed_ = 0;
  std::atomic<Nanos> last_trim_ = 0;
};

class RecyclingPool final : public arrow::MemoryPool {
 public:
  static RecyclingPool& Instance() {
    // Never destroyed: arrays that users hold are freed into it until the process ends.
    static RecyclingPool* const pool = [] {
      pthread_atfork(
          [] {
            Instance().mutex_.lock();
            Arenas().mutex().lock();
          },
          [] {
            Arenas().mutex().unlock();
            Instance().mutex_.unlock();
          },
          [] {
            ++Instance().forks_;
            Instance().leased_ = 0;
            Arenas().mutex().unlock();
            Instance().mutex_.unlock();
          });
      return new RecyclingPool;
    }();
    return *pool;
  }

  Status Allocate(int64_t size, int64_t alignment, uint8_t** out) override {
    if (alignment > kCapacityPrefixBytes)
      return Status::Invalid("unsupported alignment ", alignment);
    void* start = nullptr;
    if (size >= 0 && size <= kLargestRequest) {
      const int64_t capacity = CapacityFor(size);
      if (capacity >= kSmallestRecycled) start = TakeFromStock(capacity);
      if (start == nullptr) start = TakeFromSystem(capacity);
    }
    if (start == nullptr) return Status::OutOfMemory("could not allocate ", size, " bytes");
    stats_.DidAllocateBytes(CapacityAt(start));
    if (CapacityAt(start) < kSmallestRecycled) small_.DidAllocate(CapacityAt(start));
    *out = static_cast<uint8_t*>(start) + kCapacityPrefixBytes;
    return {};
  }

  Status Reallocate(int64_t old_size, int64_t new_size, int64_t alignment, uint8_t** ptr) override {
    if (new_size <= CapacityAt(*ptr - kCapacityPrefixBytes) - kCapacityPrefixBytes) return {};
    uint8_t* larger = nullptr;
    ARROW_RETURN_NOT_OK(Allocate(new_size, alignment, &larger));
    std::memcpy(larger, *ptr, old_size);
    Free(*ptr, old_size, alignment);
    *ptr = larger;
    return {};
  }

  void Free(uint8_t* buffer, int64_t /*size*/, int64_t /*alignment*/) override {
    void* start = buffer - kCapacityPrefixBytes;
    const int64_t capacity = CapacityAt(start);
    stats_.DidFreeBytes(capacity);
    if (capacity < kSmallestRecycled) {
      std::free(start);
      small_.DidFree(capacity);
      return;
    }
    std::unique_lock lock(mutex_);
    stock_.Add(start, capacity);
    Trim(kIdleStock + leased_, lock);
  }

  void Lease(int64_t change) {
    std::unique_lock lock(mutex_);
    leased_ = std::max<int64_t>(0, leased_ + change);
    Trim(kIdleStock + leased_, lock);
  }

  int forks() const { return forks_; }

  int64_t bytes_allocated() const override { return stats_.bytes_allocated(); }
  int64_t total_bytes_allocated() const override { return stats_.total_bytes_allocated(); }
  int64_t num_allocations() const override { return stats_.num_allocations(); }
  std::string backend_name() const override { return "feedrail"; }

 private:
  /// On a miss, makes way for the fresh buffer instead.
  void* TakeFromStock(int64_t capacity) {
    std::unique_lock lock(mutex_);
    void* start = stock_.TakeNewest(capacity, capacity + capacity / 4);
    if (start == nullptr) Trim(std::max(kIdleStock / 2, stock_.bytes() - capacity), lock);
    return start;
  }

  /// Gives up the oldest buffers until `bytes` remain, and unlocks.
  void Trim(int64_t bytes, std::unique_lock<std::mutex>& lock) {
    std::vector<void*> surplus;
    while (stock_.bytes() > bytes) surplus.push_back(stock_.TakeOldest());
    lock.unlock();
    ReturnToSystem(surplus);
  }

  std::mutex mutex_;
  BufferStock stock_;
  int64_t leased_ = 0;
  std::atomic<int> forks_ = 0;
  arrow::internal::MemoryPoolStats stats_;
  SmallBuffers small_;
};

}  // namespace

arrow::MemoryPool* BufferPool() {
  // A sanitizer has to see where each buffer ends, and when it is freed.
  return kIsSanitized ? arrow::system_memory_pool() : &RecyclingPool::Instance();
}

Result<std::shared_ptr<arrow::Buffer>> NewBuffer(int64_t bytes) {
  return arrow::AllocateBuffer(bytes, BufferPool());
}

void BufferPoolLease::Set(int64_t bytes) {
  RecyclingPool::Instance().Lease(bytes - bytes_.exchange(bytes));
}

int ForkGeneration() { return RecyclingPool::Instance().forks(); }

}  // namespace feedrail::internal
