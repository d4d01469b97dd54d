// Stands in for core/buffer_pool.cc, whose recycled buffers the address sanitizer cannot watch and
// whose mappings libFuzzer does not count.

#include <arrow/buffer.h>
#include <arrow/memory_pool.h>

#include "feedrail/core/buffer_pool.h"

namespace feedrail::internal {

arrow::MemoryPool* BufferPool() { return arrow::system_memory_pool(); }

Result<std::shared_ptr<arrow::Buffer>> NewBuffer(int64_t bytes) {
  return arrow::AllocateBuffer(bytes, BufferPool());
}

void BufferPoolLease::Set(int64_t bytes) { bytes_ = bytes; }

int ForkGeneration() { return 0; }

}  // namespace feedrail::internal
