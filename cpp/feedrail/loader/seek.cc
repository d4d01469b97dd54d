#include "feedrail/loader/seek.h"

#include <algorithm>
#include <utility>

namespace feedrail::internal {
namespace {

/// Drops up to `rows` rows, from up to `blocks` blocks. Leaves in `blocks` those that were missing.
Result<Advanced> DropRows(const Node& node, const CursorPtr& cursor, int64_t rows, int64_t& blocks,
                          const StreamContext& context) {
  ARROW_ASSIGN_OR_RAISE(StreamPtr stream, node.Open(cursor, context));
  Input input(std::move(stream), cursor, kNoOperator);
  int64_t dropped = 0;
  for (Timeline waits; dropped < rows && blocks > 0; waits.clear(), --blocks) {
    ARROW_ASSIGN_OR_RAISE(const std::optional<Block> block, input.Take(rows - dropped, waits));
    if (!block) break;
    dropped += block->num_rows();
  }
  return Advanced{input.cursor(), dropped};
}

}  // namespace

Result<Advanced> RunPast(const Node& node, const CursorPtr& cursor, int64_t rows,
                         const StreamContext& context) {
  int64_t blocks = kEndless;
  return DropRows(node, cursor, rows, blocks, context);
}

Status SeekPastEnd(int64_t sought, int64_t batches) {
  return Status::Invalid("seek(", sought, ") is past the end: the epoch has ", batches,
                         " batches.");
}

Status SeekBatch(Checkpoint& start, int64_t batches, int64_t batch_rows, bool drop_last,
                 const Executable& plan, const StreamContext& context) {
  const int64_t rows =
      batch_rows > 0 ? std::min(batches, kFarthest / batch_rows) * batch_rows : kEndless;
  int64_t blocks = batch_rows > 0 ? kEndless : batches;
  Result<Advanced> moved = batch_rows > 0 && context.ordering().draws_pieces
                               ? plan.root->Advance(start.cursor, rows, context)
                               : OnlyDataTells();
  if (moved.status().IsNotImplemented()) {
    moved = Guarded([&] { return DropRows(*plan.root, start.cursor, rows, blocks, context); });
    context.run->Close();
  }
  ARROW_RETURN_NOT_OK(moved);
  const int64_t found = batch_rows > 0
                            ? (moved->rows + (drop_last ? 0 : batch_rows - 1)) / batch_rows
                            : batches - blocks;
  if (found < batches) return SeekPastEnd(batches, found);
  start.begun = true;
  start.cursor = moved->cursor;
  start.rows = plan.batches ? batches : moved->rows;
  return {};
}

}  // namespace feedrail::internal
