#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "feedrail/core/batches.h"
#include "feedrail/formats/source.h"

namespace feedrail::internal {

/// Rows of which any range can be produced directly. Thread-safe.
class RowStore {
 public:
  virtual ~RowStore() = default;

  /// The given columns of the rows, in buffers of their own.
  virtual Result<BatchPtr> Read(int64_t first, int64_t count,
                                const std::vector<int>& columns) const = 0;

  /// The size of the rows over all columns.
  virtual int64_t Bytes(int64_t first, int64_t count) const = 0;
};

struct RowLayout {
  SchemaPtr schema;
  int64_t rows = 0;
  uint64_t fingerprint = 0;
  /// The row at which each split ends. If empty, or if the user asks for a number of splits, they
  /// are equal: by default as many as make each about one block.
  std::vector<int64_t> split_ends;
  bool holds_finished_blocks = false;  ///< See SourceInfo.
};

/// Cuts a RowStore into splits and blocks.
OpenSource MakeRowSource(std::shared_ptr<const RowStore> store, RowLayout layout);

}  // namespace feedrail::internal
