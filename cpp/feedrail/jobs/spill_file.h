#pragma once

#include <arrow/io/type_fwd.h>

#include <cstdint>
#include <memory>

#include "feedrail/core/batches.h"

namespace feedrail::internal {

/// Blocks as Arrow IPC streams, end to end, in a file in TMPDIR that has no name. Reading is
/// thread-safe.
class SpillFile {
 public:
  struct Extent {
    int64_t offset = 0;
    int64_t size = 0;
  };

  Result<Extent> Append(const arrow::RecordBatch& rows);

  /// The block as a view of the file, to copy rows from.
  Result<BatchPtr> View(Extent extent) const;

 private:
  Result<Extent> Write(const arrow::RecordBatch& rows);

  std::shared_ptr<arrow::io::FileOutputStream> output_;
};

}  // namespace feedrail::internal
