#pragma once

#include <functional>

#include "feedrail/core/random.h"
#include "feedrail/exec/runtime/stream.h"

namespace feedrail::internal {

/// Between the segments of a transform, a block's resume point leads to this record of the input
/// block that it came from.
struct InputChunk {
  CursorPtr from;
  CursorPtr to;
  Position position;
  int64_t rows = 0;  ///< With those that the source has lost.

  auto fields() { return std::tie(from, to, position.key, position.row, rows); }
  uint64_t key() const { return Hash(position.key, position.row); }
};

/// Where a transform's output can be had a second time.
struct Donor {
  NodePtr input;
  /// The output for a cursor of `input`, less what is skipped.
  std::function<Result<StreamPtr>(const CursorPtr&, const StreamContext&)> open;
};

/// Gives each chunk as many rows as went in, by repeats: of its own rows if it has enough, else of
/// the rank's next rows, else of its first. So a skip moves no later row, and ranks can still work
/// out each other's cursors.
StreamPtr MakeUpSkips(StreamPtr chunks, Donor donor, int op, StreamContext context);

}  // namespace feedrail::internal
