#include "feedrail/exec/runtime/stream.h"

#include <arrow/record_batch.h>

#include "feedrail/core/byte_sizes.h"
#include "feedrail/core/random.h"

namespace feedrail::internal {

uint64_t StreamContext::DrawKey() const {
  return wraps > 0 ? Hash(epoch_key, HashText("wrap"), wraps) : epoch_key;
}

void Spot::Clip(int64_t before, int64_t after) {
  const int64_t excess = std::max<int64_t>(0, offset - before);
  resume_point = resume_point.Advanced(excess);
  rows = offset - excess + std::min(rows - offset, after);
  offset -= excess;
  split_before = std::min(split_before, before);
  split_after = std::min(split_after, after);
}

Result<Spot> Node::Find(const CursorPtr& /*cursor*/, int64_t /*row*/,
                        const StreamContext& /*context*/) const {
  return OnlyDataTells();
}

Result<CursorPtr> Node::ShareOf(const Cursors& cursors, ShardAssigner& assigner,
                                const StreamContext& context) const {
  ARROW_ASSIGN_OR_RAISE(const Cursors shares, Reshard(cursors, assigner, context));
  return shares.at(0);
}

Result<Advanced> Node::Advance(const CursorPtr& cursor, int64_t rows,
                               const StreamContext& context) const {
  if (rows == 0) return Advanced{cursor, 0};
  ARROW_ASSIGN_OR_RAISE(const Spot last, Find(cursor, rows - 1, context));
  if (!last.is_past_end()) return Advanced{last.resume_point.After(last.offset + 1), rows};
  return Advance(cursor, std::min(last.offset, rows - 1), context);
}

Result<int64_t> Node::CountUpTo(const CursorPtr& cursor, int64_t most,
                                const StreamContext& context) const {
  if (most == 0) return 0;
  ARROW_ASSIGN_OR_RAISE(const Spot last, Find(cursor, most - 1, context));
  return last.is_past_end() ? last.offset : most;
}

Result<int64_t> EstimateLeft(const Node& node, const CursorPtr& cursor, StreamContext context) {
  context.count = CountKind::kEstimated;
  return node.Count(cursor, context);
}

Status CheckInputsFit(const StreamContext& context, int64_t done, int64_t all,
                      std::string_view what, std::string_view remedy) {
  constexpr int64_t kLeeway = 48 * kMiB;
  const MemoryBudget& budget = *context.run->budget;
  const int64_t used = budget.used();
  if (done < 2 || used - budget.limit() <= std::max(kLeeway, budget.limit() / 4)) return {};
  bool has_begun = false;
  context.run->stats->Update([&](Report& report) { has_begun = report.iterator.blocks_local > 0; });
  if (has_begun) return {};
  const int64_t needed = used / done * all;
  return Status::Invalid(
      "the ", all, " ", what, " hold about ", FormatBytes(static_cast<double>(needed)),
      " together, more than the memory limit of ", FormatBytes(static_cast<double>(budget.limit())),
      ". Use with_options(memory_limit='", needed / kMiB * 5 / 4 + 16, "MiB'), or ", remedy, ".");
}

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

Result<BatchPtr> GatherBlocks(const std::vector<Block>& blocks, std::span<const RowRef> picks,
                              SchemaKeeper& keeper) {
  std::vector<BatchPtr> batches;
  for (const Block& block : blocks) {
    ARROW_ASSIGN_OR_RAISE(batches.emplace_back(), keeper.Admit(block.rows));
  }
  ARROW_RETURN_NOT_OK(Unify(batches));
  return Gather(batches, picks);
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
