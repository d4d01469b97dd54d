#pragma once

#include <cstdint>

#include "feedrail/formats/row_access.h"

namespace feedrail::internal {

/// A Source whose rows can be read alone once it has found where they lie, which takes reading,
/// derives from this in place of RowAccess. Thread-safe.
class RowFinder {
 public:
  struct Found {
    RowAccessPtr rows;
    int64_t held_bytes = 0;  ///< What it keeps in memory, mapped files aside.
  };

  virtual ~RowFinder() = default;

  /// As RowAccess::reads_rows_alone.
  virtual bool finds_rows() const = 0;

  virtual Result<Found> FindRows(const OpenContext& context) const = 0;
};

}  // namespace feedrail::internal
