#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "feedrail/core/batches.h"
#include "feedrail/formats/row_access.h"

namespace feedrail::internal {

/// Rows of which any can be produced directly. Thread-safe.
class RowStore {
 public:
  virtual ~RowStore() = default;

  /// The given columns of the rows, as RowAccess::Take gives them.
  virtual Result<BatchPtr> Take(RowList rows, const std::vector<int>& columns,
                                const ReadContext& context) const = 0;

  /// The same for consecutive rows.
  virtual Result<BatchPtr> Read(int64_t first, int64_t count, const std::vector<int>& columns,
                                const ReadContext& context) const;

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
  bool holds_finished_blocks = false;             ///< See SourceInfo.
  int64_t split_rows = 0;                         ///< In place of a block's worth, unless it is 0.
  std::shared_ptr<const ContentStamper> content;  ///< See SourceInfo.
  int64_t cache_bytes = 0;                        ///< See SourceInfo.
  std::vector<std::string> warnings;              ///< For each run that reads the rows.
};

/// Cuts a RowStore into splits and blocks. The source is a RowAccess too.
OpenSource MakeRowSource(std::shared_ptr<const RowStore> store, RowLayout layout);

}  // namespace feedrail::internal
