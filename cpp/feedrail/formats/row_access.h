#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "feedrail/core/batches.h"
#include "feedrail/formats/source.h"

namespace feedrail::internal {

using RowList = std::span<const int64_t>;

/// Rows of which each can be read alone, at little more than the cost of its own bytes. A Source
/// that can do so derives from this too, and numbers its rows through all of its splits.
/// Thread-safe.
class RowAccess {
 public:
  virtual ~RowAccess() = default;

  /// False for a source whose files turn out not to allow it. Nothing else is then called.
  virtual bool reads_rows_alone() const { return true; }

  /// The same rows, which it may read faster by mapping files, if the process then has no more than
  /// `most_bytes` mapped. Null if it has no use for that.
  virtual std::shared_ptr<const RowAccess> Mapped(int64_t /*most_bytes*/) const { return nullptr; }

  virtual int64_t num_rows() const = 0;

  /// About the row's decoded size, found without reading it.
  virtual int64_t BytesOfRow(int64_t row) const = 0;

  /// As Source::PathOf. Asked only of a source that leaves the column "path" to the scan stage.
  virtual std::string PathOfRow(int64_t /*row*/) const { return ""; }

  /// At least one row, in the order given, in buffers of their own. A number may come twice.
  virtual Result<BatchPtr> Take(RowList rows, const ReadContext& context) const = 0;
};

using RowAccessPtr = std::shared_ptr<const RowAccess>;

/// Null unless the source reads rows alone.
RowAccessPtr RowAccessOf(const SourcePtr& source);

/// The part that holds a row, of parts that lie end to end and stop at `ends`.
size_t PartWithRow(RowList ends, int64_t row);

/// Take for such parts. `take` gets a part and its own numbers of the rows that it holds.
Result<BatchPtr> TakeFromParts(RowList ends, RowList rows,
                               const std::function<Result<BatchPtr>(size_t, RowList)>& take);

/// Take for one batch, of fewer than 2^32 rows.
Result<BatchPtr> TakeFromBatch(const BatchPtr& batch, RowList rows);

}  // namespace feedrail::internal
