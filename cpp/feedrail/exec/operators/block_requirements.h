#pragma once

#include "feedrail/core/ordering.h"
#include "feedrail/exec/scan/source_node.h"
#include "feedrail/plan/bound.h"

namespace feedrail::internal {

/// A guess at a step's output that takes every function to keep its rows as they are.
struct SizeEstimate {
  int64_t rows = 0;  ///< Each is 0 if unknown.
  int64_t row_bytes = 0;
  int columns = 0;
};

SizeEstimate EstimateSize(const Bound& bound);

/// Whether it repeats for ever.
bool RunsForEver(const Bound& bound);

/// What the steps further on ask of a step's blocks. It follows from the plan, its data and the
/// ordering policy alone.
struct BlockRequirements {
  const OrderingPolicy* ordering = nullptr;  ///< Never null.
  SplitOrder order;
  int64_t multiple = 1;
  int64_t window_rows = 0;    ///< Of the shuffle that `order` is for.
  int64_t interleave = 1;     ///< The splits that it would have read at once.
  bool whole_turns = false;   ///< Each of them gives a block at a time, whatever its size.
  int64_t function_rows = 0;  ///< The fewest rows that are worth a call; 0 without a function.
  int64_t filter_rows = 0;    ///< The fewest rows that leave whole batches after a filter.
  int64_t enlarged_rows = kEndless;  ///< The most that a step which enlarges rows wants at once.
  bool fetches = true;               ///< False if rows that are made on a cluster are wanted there.
  bool shuffled_splits = false;      ///< The source is to shuffle each split, with `order`'s key.

  int64_t sharers = 1;        ///< The streams and inputs that divide one default window.
  bool needs_counts = false;  ///< See SourceSetup.

  /// For an input whose blocks may be as they come.
  BlockRequirements Bare() const {
    return {.ordering = ordering, .sharers = sharers, .needs_counts = needs_counts};
  }

  /// For the input of a step that makes new blocks: just what a later shuffle asks of the sources.
  BlockRequirements OnlyOrder() const;

  /// For one of `inputs` inputs that are read side by side, which gives `share` of the rows.
  BlockRequirements Divided(int64_t inputs, double share) const;

  /// What a block aims for.
  int64_t BlockBytes() const;

  /// What a function's block aims for. It holds several at once, so it gets less of a share.
  int64_t FunctionBlockBytes() const;

  /// What a source's block aims for. Those that wait for their turn in a shuffle are smaller.
  int64_t SourceBlockBytes(SizeEstimate size) const;

  /// For a source that is read in pieces. Its blocks end on a grid only where that is of use.
  BlockShape PieceShape(SizeEstimate size, bool splits_are_chosen, bool makes_up_skips) const;

  /// The rows after which a block must end, so that Node::Find can tell where one does.
  int64_t CellRows(SizeEstimate size, bool splits_are_chosen) const;

  /// For a step with `rows` rows in all, or an unknown number for 0.
  BlockShape Shape(int64_t rows, bool splits_are_chosen) const;

  /// Whether a window holds only part of `rows` rows, so that it matters which.
  bool Interleaves(int64_t rows) const {
    return window_rows > 0 && (rows == 0 || rows > window_rows);
  }

  /// The most rows that one split gives in its turn.
  int64_t TurnRows() const;

  /// For a source whose rows are of unknown size, so that a window may hold few: shortens the
  /// turns, as far as a function's calls allow. `schema` may be null.
  void AllowForLargeRows(const SchemaPtr& schema);

  /// The size of split that lets a window draw from many places.
  int64_t PieceRows(int64_t row_bytes) const;

  /// The size of split that gives each rank or stream many, of a source with `rows` rows.
  int64_t PieceRowsForRanks(int64_t rows, int64_t streams) const;

  /// Turns what is asked of an operator's output into what is asked of its input.
  void PassThrough(const Operator& op);
};

}  // namespace feedrail::internal
