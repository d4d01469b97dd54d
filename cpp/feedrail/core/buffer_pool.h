#pragma once

#include <arrow/type_fwd.h>

#include <atomic>
#include <cstdint>
#include <memory>

#include "feedrail/core/status.h"

namespace feedrail::internal {

/// The allocator for blocks. It keeps large freed buffers for reuse, because page faults on fresh
/// memory cost as much as decoding, but never so many that the process outgrows its earlier peak.
/// Arrow's own allocator is as fast, but holds tens of MiB more, which breaks small memory limits.
/// Shrinking a buffer is free and returns no memory. It lives for ever and survives a fork.
arrow::MemoryPool* BufferPool();

/// An uninitialised buffer from that pool.
Result<std::shared_ptr<arrow::Buffer>> NewBuffer(int64_t bytes);

/// Lets the pool keep more than its small idle stock while a run is in progress.
class BufferPoolLease {
 public:
  BufferPoolLease() = default;
  ~BufferPoolLease() { Set(0); }
  BufferPoolLease(const BufferPoolLease&) = delete;
  BufferPoolLease& operator=(const BufferPoolLease&) = delete;

  void Set(int64_t bytes);

 private:
  std::atomic<int64_t> bytes_ = 0;
};

/// Counts the forks that led to this process. An object that owns threads remembers the value at
/// its birth; a different one later means that its threads stayed behind in the parent.
int ForkGeneration();

}  // namespace feedrail::internal
