#include "feedrail/exec/operators/taken_rows.h"

#include <arrow/record_batch.h>

#include <utility>

#include "feedrail/core/wide_rows.h"

namespace feedrail::internal {

void AddTakenPart(Block part, std::vector<Block>& parts, std::vector<RowRef>& rows) {
  for (uint32_t row = 0; row < part.num_rows(); ++row) {
    rows.push_back({static_cast<uint32_t>(parts.size()), row});
  }
  parts.push_back(std::move(part));
}

Status TakeRowsUpTo(int64_t count, Input& input, std::vector<Block>& parts,
                    std::vector<RowRef>& rows, Timeline& waits) {
  while (std::ssize(rows) < count) {
    ARROW_ASSIGN_OR_RAISE(std::optional<Block> part, input.Take(count - std::ssize(rows), waits));
    if (!part) break;
    AddTakenPart(*std::move(part), parts, rows);
  }
  return {};
}

Status GatherShard(const std::vector<Block>& parts, const std::vector<RowRef>& picks,
                   SchemaKeeper& keeper, const Run& run, Block& out) {
  const Nanos begin = Now();
  ARROW_RETURN_NOT_OK(WithContext(GatherBlocks(parts, picks, keeper).Value(&out.rows), "shard"));
  out.memory = run.Reserve(kNoOperator, FootprintOf(*out.rows));
  out.timeline.push_back({begin, Now(), Activity::kBatching});
  run.stats->RecordStage(out.timeline.back());
  return {};
}

}  // namespace feedrail::internal
