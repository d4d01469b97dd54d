#pragma once

#include <cstdint>
#include <vector>

#include "feedrail/operators/operator.h"

namespace feedrail::internal {

/// Joins the parts of a function's result for one block into blocks, and emits all but the last.
/// Where those end follows from the parts alone, whichever method added them. After a Flush the
/// last may be empty.
class ResultCollector {
 public:
  /// `input` is the block that the function works on.
  ResultCollector(BatchPtr input, const OperatorContext& context);

  /// Nothing else refers to the part's buffers.
  Status Add(BatchPtr part);

  /// For a part in the function's memory, or in that of `given`. See TakeOwnership.
  Status AddBorrowed(const BatchPtr& part, const BatchPtr& given);

  /// Emits a full block now, and not with the next part, which would have to wait in memory too.
  Status Flush();
  bool HasFullBlock() const { return ordering_.cuts_by_bytes && IsFull(); }

  /// Returns what has not been emitted.
  Result<BatchPtr> Take();

  // Of all the parts so far.
  int64_t total_rows() const { return total_rows_; }
  int64_t total_bytes() const { return total_bytes_; }

 private:
  bool IsFull() const;
  bool HasSliver() const;
  void Count(int64_t rows, int64_t bytes);
  Status Emit();

  BatchPtr input_;
  const OperatorContext& context_;
  const OrderingPolicy& ordering_;
  std::vector<BatchPtr> parts_;
  int64_t count_ = 0;  ///< Of the parts in the next block, some of which may be joined already.
  int64_t bytes_ = 0;
  int64_t total_rows_ = 0;
  int64_t total_bytes_ = 0;
  BatchPtr empty_ = BareRows(0);
};

}  // namespace feedrail::internal
