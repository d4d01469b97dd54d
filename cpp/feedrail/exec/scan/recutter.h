#pragma once

#include <deque>
#include <optional>

#include "feedrail/exec/runtime/stream.h"

namespace feedrail::internal {

/// Cuts a split's blocks to the wanted shape. What it gives from any of its own cuts on depends
/// only on where the reader's blocks end, so a resumed run makes the same cuts.
class Recutter {
 public:
  /// The first block has `first_rows` rows, unless that is 0.
  Recutter(BlockShape shape, int64_t first_rows) : shape_(shape), first_rows_(first_rows) {}

  /// Nothing for the split's end.
  void Push(std::optional<Block> block);

  /// Nothing if it needs another Push, or has given everything. Joined rows count towards `op`.
  Result<std::optional<Block>> Pop(const Run& run, int op);

 private:
  Block TakeFront(int64_t rows);

  BlockShape shape_;
  int64_t first_rows_;
  std::deque<Block> blocks_;
  int64_t rows_ = 0;
  bool ended_ = false;
};

}  // namespace feedrail::internal
