#include "feedrail/core/capped_pool.h"

#include <arrow/memory_pool.h>

#include <algorithm>
#include <string>
#include <utility>

#include "feedrail/core/buffer_pool.h"

namespace feedrail::internal {
namespace {

thread_local AllocationCap* current_cap = nullptr;

class Capped final : public arrow::MemoryPool {
 public:
  Status Allocate(int64_t size, int64_t alignment, uint8_t** out) override {
    ARROW_RETURN_NOT_OK(AllocationCap::Charge(size));
    return BufferPool()->Allocate(size, alignment, out);
  }

  Status Reallocate(int64_t old_size, int64_t new_size, int64_t alignment, uint8_t** ptr) override {
    ARROW_RETURN_NOT_OK(AllocationCap::Charge(new_size - old_size));
    return BufferPool()->Reallocate(old_size, new_size, alignment, ptr);
  }

  void Free(uint8_t* buffer, int64_t size, int64_t alignment) override {
    std::ignore = AllocationCap::Charge(-size);
    BufferPool()->Free(buffer, size, alignment);
  }

  int64_t bytes_allocated() const override { return BufferPool()->bytes_allocated(); }
  int64_t total_bytes_allocated() const override { return BufferPool()->total_bytes_allocated(); }
  int64_t num_allocations() const override { return BufferPool()->num_allocations(); }
  std::string backend_name() const override { return BufferPool()->backend_name(); }
};

}  // namespace

arrow::MemoryPool* CappedPool() {
  static auto* const pool = new Capped;  // Outlives every buffer.
  return pool;
}

AllocationCap::AllocationCap(Ceiling ceiling, std::string_view what)
    : ceiling_(ceiling), what_(what), outer_(std::exchange(current_cap, this)) {}

AllocationCap::~AllocationCap() { current_cap = outer_; }

Status AllocationCap::Charge(int64_t bytes) {
  AllocationCap* const cap = current_cap;
  if (cap == nullptr) return {};
  if (bytes > cap->ceiling_.most - cap->held_) return cap->ceiling_.Exceeded(cap->what_);
  cap->held_ = std::max<int64_t>(0, cap->held_ + bytes);
  return {};
}

}  // namespace feedrail::internal
