#include "feedrail/exec/runtime/stream.h"

#include <arrow/record_batch.h>

#include "feedrail/core/random.h"

namespace feedrail::internal {

Result<const Block*> Input::Peek(Timeline& waits) {
  while (pending_.num_rows() == 0) {
    if (!stream_) return nullptr;
    const Nanos start = Now();
    ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, stream_->Next());
    AppendWait(waits, block ? block->timeline : Timeline(), start, Now(), op_);
    if (!block) {
      stream_.reset();
    } else if (block->num_rows() > 0) {
      pending_ = *std::move(block);
      ++blocks_;
    } else if (block->rows->num_columns() > 0) {
      empty_schema_ = block->rows->schema();
    }
  }
  return &pending_;
}

Result<std::optional<Block>> Input::Take(int64_t rows, Timeline& waits) {
  ARROW_ASSIGN_OR_RAISE(const Block* next, Peek(waits));
  if (next == nullptr) return std::nullopt;
  Block block = pending_.TakeFront(rows);
  resume_point_ = block.resume_point;
  taken_ = block.num_rows();
  return block;
}

Status Admit(SchemaKeeper& keeper, Block& block) {
  if (!block.remote) return keeper.Admit(block.rows).Value(&block.rows);
  return keeper.Widen(block.remote->schema).Value(&block.remote->schema);
}

void CountPassing(const StreamContext& context, int op, const Block& block) {
  if (context.dry_run || block.num_rows() == 0) return;
  const Nanos now = Now();
  const BlockWork work{
      .op = op, .begin = now, .end = now, .rows = block.num_rows(), .bytes = block.bytes()};
  context.run->stats->RecordWork({&work, 1}, {});
}

StreamContext Branch(const StreamContext& context, int64_t index) {
  StreamContext branch = context;
  branch.epoch_key = Hash(context.epoch_key, index);
  return branch;
}

}  // namespace feedrail::internal
