#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "feedrail/exec/runtime/stream.h"

namespace feedrail::internal {

/// Rows that make a whole number of batches, or the stream's short last batch.
struct Slab {
  Block block;  ///< Its timeline is what the batcher waited for and did.
  int64_t batch_rows = 0;
  int64_t bytes = 0;
  Nanos ready = 0;
  /// Of a batch that spans blocks. Until JoinParts, `block` has its rows but no columns.
  /// Afterwards there are parts only if they hold columns that were not joined.
  std::vector<Block> parts;
  Status failure;  ///< Of JoinParts.
};

/// Rows [offset, offset + rows) of `block`.
struct BatchRows {
  BatchPtr block;
  int64_t offset = 0;
  int64_t rows = 0;
  /// If there are any, the same rows in pieces of one schema. They alone have the columns that
  /// were not joined, which are of type null in `block`.
  std::span<const Block> parts;

  const SchemaPtr& schema() const;
};

using ColumnTest = std::function<bool(const arrow::Field&)>;

/// Copies a slab's parts into its block, but for the columns that pass `stays_apart`, if given.
void JoinParts(Slab& slab, const Run& run, const ColumnTest& stays_apart);

/// Cuts a stream into slabs.
class Batcher {
 public:
  /// A `batch_size` of 0 makes each block a batch. `op` is the plan's last operator.
  Batcher(StreamPtr stream, int op, int64_t batch_size, bool drop_last);

  /// Nothing at the end.
  Result<std::optional<Slab>> Next();

  /// Whether the next slab needs no further block.
  bool has_rows() const { return left_in_block_ > 0 && left_in_block_ >= batch_size_; }
  const Input& input() const { return input_; }
  /// These two are final once Next has given nothing.
  const Timeline& last_waits() const { return waits_; }
  int64_t rows_dropped() const { return rows_dropped_; }

 private:
  Result<std::optional<Block>> Take(int64_t rows);
  Result<std::optional<Slab>> Collect();

  Input input_;
  int64_t batch_size_;
  bool drop_last_;
  SchemaKeeper keeper_;
  Timeline waits_;
  int64_t left_in_block_ = 0;
  int64_t rows_dropped_ = 0;
};

}  // namespace feedrail::internal
