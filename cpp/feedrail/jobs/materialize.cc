#include "feedrail/jobs/materialize.h"

#include <arrow/record_batch.h>

#include <algorithm>
#include <utility>

#include "feedrail/core/cast.h"
#include "feedrail/core/gather.h"
#include "feedrail/core/random.h"
#include "feedrail/formats/memory/memory.h"
#include "feedrail/formats/memory/row_source.h"
#include "feedrail/jobs/spill_file.h"

namespace feedrail::internal {
namespace {

class KeptRows final : public RowStore {
 public:
  Status Add(BatchPtr rows, bool spill) {
    ARROW_ASSIGN_OR_RAISE(schema_,
                          CommonSchema(schema_ ? schema_ : rows->schema(), rows->schema()));
    Chunk chunk{.rows = rows->num_rows(), .bytes = BytesOf(*rows)};
    ends_.push_back((ends_.empty() ? 0 : ends_.back()) + chunk.rows);
    if (spill) {
      ARROW_ASSIGN_OR_RAISE(chunk.extent, file_.Append(*rows));
    } else {
      chunk.batch = std::move(rows);
    }
    chunks_.push_back(std::move(chunk));
    return {};
  }

  Result<BatchPtr> Take(RowList rows, const std::vector<int>& columns,
                        const ReadContext& /*context*/) const override {
    return TakeFromParts(ends_, rows, [&](size_t number, RowList own) -> Result<BatchPtr> {
      const Chunk& chunk = chunks_[number];
      ARROW_ASSIGN_OR_RAISE(BatchPtr part, chunk.batch ? chunk.batch : file_.View(chunk.extent));
      ARROW_ASSIGN_OR_RAISE(part, TakeFromBatch(part, own));
      ARROW_ASSIGN_OR_RAISE(part, Conform(part, schema_));
      return part->SelectColumns(columns);
    });
  }

  Result<BatchPtr> Read(int64_t first, int64_t count, const std::vector<int>& columns,
                        const ReadContext& /*context*/) const override {
    std::vector<BatchPtr> parts;
    for (const auto [chunk, offset, rows] : Cover(first, count)) {
      ARROW_ASSIGN_OR_RAISE(BatchPtr part, chunk->batch ? chunk->batch : file_.View(chunk->extent));
      ARROW_ASSIGN_OR_RAISE(part, Conform(part->Slice(offset, rows), schema_));
      ARROW_ASSIGN_OR_RAISE(parts.emplace_back(), part->SelectColumns(columns));
    }
    return parts.size() == 1 ? Copy(parts[0]) : Concatenate(std::move(parts));
  }

  int64_t Bytes(int64_t first, int64_t count) const override {
    int64_t bytes = 0;
    for (const auto [chunk, offset, rows] : Cover(first, count)) {
      bytes += static_cast<int64_t>(static_cast<__int128_t>(chunk->bytes) * rows / chunk->rows);
    }
    return bytes;
  }

  const SchemaPtr& schema() const { return schema_; }
  const std::vector<int64_t>& ends() const { return ends_; }

 private:
  struct Chunk {
    int64_t rows = 0;
    int64_t bytes = 0;
    BatchPtr batch;  ///< Null if spilled.
    SpillFile::Extent extent;
  };
  struct ChunkRows {
    const Chunk* chunk;
    int64_t offset;
    int64_t rows;
  };

  std::vector<ChunkRows> Cover(int64_t first, int64_t count) const {
    std::vector<ChunkRows> parts;
    for (auto i = std::ranges::upper_bound(ends_, first) - ends_.begin(); count > 0; ++i) {
      const int64_t rows = std::min(count, ends_[i] - first);
      parts.push_back({&chunks_[i], first - (ends_[i] - chunks_[i].rows), rows});
      first += rows;
      count -= rows;
    }
    return parts;
  }

  SchemaPtr schema_;
  std::vector<Chunk> chunks_;
  std::vector<int64_t> ends_;
  SpillFile file_;
};

}  // namespace

Result<SourceOptions> Materialize(const Job& job) {
  if (job.plan.scope().is_bucketed) {
    return Status::Invalid("materialize keeps rows, not batches. Call it before bucket().");
  }
  ARROW_ASSIGN_OR_RAISE(const auto drain, Drain::Start(job, std::nullopt));
  ARROW_RETURN_NOT_OK(drain->CheckEnds());
  const Run& run = *drain->context().run;
  const auto held = run.Reserve(kNoOperator, 0);
  const auto store = std::make_shared<KeptRows>();
  RowLayout layout{.holds_finished_blocks = true};
  while (true) {
    ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, drain->Next());
    if (!block) break;
    const int64_t bytes = BytesOf(*block->rows);
    const bool spill = held->bytes() + bytes > run.budget->limit() / 4 * 3;
    // A slice would keep all of the block that it was cut from.
    if (!spill && block->memory && block->memory->bytes() > 2 * bytes) {
      ARROW_ASSIGN_OR_RAISE(block->rows, Copy(block->rows));
    }
    layout.rows += block->num_rows();
    layout.fingerprint = Hash(layout.fingerprint, SampleFingerprint(*block->rows));
    ARROW_RETURN_NOT_OK(store->Add(block->rows, spill));
    block.reset();
    if (spill) {
      run.stats->Update([&](Report& report) { report.memory.spilled += bytes; });
    } else {
      held->Resize(held->bytes() + bytes);
    }
  }
  layout.schema = store->schema() ? store->schema() : drain->EmptySchema();
  if (drain->executable().splits_are_chosen) layout.split_ends = store->ends();
  return SourceOptions{
      .name = "materialize",
      .open = std::make_shared<OpenSource>(MakeRowSource(store, std::move(layout))),
      .is_in_memory = true};
}

}  // namespace feedrail::internal
