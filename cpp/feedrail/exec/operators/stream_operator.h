#pragma once

// The operators that see blocks in order. `op` is each one's number in the statistics.

#include <cstdint>
#include <optional>
#include <vector>

#include "feedrail/exec/runtime/stream.h"
#include "feedrail/exec/scan/scan.h"

namespace feedrail::internal {

/// The first `rows` rows: of each rank if `per_rank`, else of all ranks together.
NodePtr MakeLimitNode(NodePtr input, int op, int64_t rows, bool per_rank);

/// A step that its source has already done. Only counts the blocks.
NodePtr MakeCountingNode(NodePtr input, int op);

/// `times` passes over the input, each with draws of its own; kEndless for no end.
NodePtr MakeRepeatNode(NodePtr input, int op, int64_t times);

/// One side of a train_test_split, chosen by row number in an input whose order never changes.
NodePtr MakeSampleNode(NodePtr input, int op, Sample sample);

struct UnionOptions {
  SchemaPtr schema;  ///< Null if unknown.
  /// Under a shuffle: take runs of this many rows from the inputs by turns, in proportion to their
  /// `sizes`, so that all run out together. 0 gives one input after the other.
  int64_t run_rows = 0;
  std::vector<int64_t> sizes;
  uint64_t key = 0;
};

NodePtr MakeUnionNode(std::vector<NodePtr> inputs, int op, UnionOptions options);

struct MixOptions {
  SchemaPtr schema;  ///< Null if unknown.
  std::vector<double> weights;
  uint64_t key = 0;
  int64_t round_rows = 1;
};

/// Draws each row's input at random, among those that have not run out.
NodePtr MakeMixNode(std::vector<NodePtr> inputs, int op, MixOptions options);

struct ShuffleOptions {
  uint64_t key = 0;
  int64_t window_rows = 0;  ///< 0 for a split at a time.
  /// Also end a window at this size, except in equal_counts, where only counts may decide. 0 for
  /// none.
  int64_t window_bytes = 0;
  int64_t estimated_rows = 0;  ///< Of the input, for naming the memory that a window needs.
  BlockShape shape;
};

/// Permutes the rows of each window.
NodePtr MakeShuffleNode(NodePtr input, int op, ShuffleOptions options);

struct EqualShardsOptions {
  bool equal = true;  ///< Else each rank delivers its share, however large.
  bool pad = false;   ///< Round up by repeating rows, not down by dropping some.
  std::optional<int64_t> rows_per_rank;
  std::string obstacle;  ///< Why the rows cannot be counted, if they cannot.
};

/// The top of a sharded plan: makes the ranks' row counts equal.
NodePtr MakeEqualShardsNode(NodePtr input, EqualShardsOptions options);

}  // namespace feedrail::internal
