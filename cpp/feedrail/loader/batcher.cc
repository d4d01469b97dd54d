#include "feedrail/loader/batcher.h"

#include <arrow/array/data.h>
#include <arrow/type.h>

#include <utility>

#include "feedrail/core/gather.h"
#include "feedrail/core/wide_rows.h"

namespace feedrail::internal {

namespace {

/// Replaces the columns that pass the test by nulls, which cost nothing to join. If there are any,
/// `parts` get the batches as they were.
Status SetColumnsAside(std::vector<BatchPtr>& batches, const ColumnTest& stays_apart,
                       std::vector<Block>& parts) {
  ARROW_RETURN_NOT_OK(Unify(batches));
  arrow::FieldVector fields = batches[0]->schema()->fields();
  std::vector<size_t> apart;
  for (size_t c = 0; c < fields.size(); ++c) {
    if (!stays_apart(*fields[c])) continue;
    apart.push_back(c);
    fields[c] = arrow::field(fields[c]->name(), arrow::null());
  }
  if (apart.empty()) return {};
  const SchemaPtr schema = arrow::schema(std::move(fields));
  for (size_t i = 0; i < batches.size(); ++i) {
    const int64_t rows = batches[i]->num_rows();
    arrow::ArrayDataVector columns = batches[i]->column_data();
    for (const size_t c : apart) {
      columns[c] = arrow::ArrayData::Make(arrow::null(), rows, {nullptr}, rows);
    }
    parts[i].rows =
        std::exchange(batches[i], arrow::RecordBatch::Make(schema, rows, std::move(columns)));
  }
  return {};
}

}  // namespace

const SchemaPtr& BatchRows::schema() const {
  return (parts.empty() ? block : parts[0].rows)->schema();
}

void JoinParts(Slab& slab, const Run& run, const ColumnTest& stays_apart) {
  const Nanos begin = Now();
  std::vector<BatchPtr> batches;
  batches.reserve(slab.parts.size());
  for (Block& part : slab.parts) batches.push_back(std::move(part.rows));
  slab.failure = Guarded([&]() -> Result<BatchPtr> {
                   if (stays_apart && batches.size() > 1) {
                     ARROW_RETURN_NOT_OK(SetColumnsAside(batches, stays_apart, slab.parts));
                   }
                   return Concatenate(std::move(batches));
                 }).Value(&slab.block.rows);
  slab.block.memory.reset();
  slab.block.memory = slab.parts.size() == 1
                          ? slab.parts[0].memory
                          : run.Reserve(kNoOperator, FootprintOf(*slab.block.rows));
  if (!slab.failure.ok() || !slab.parts[0].rows) {
    slab.parts.clear();
    slab.bytes = BytesOf(*slab.block.rows);
  }
  slab.ready = Now();
  slab.block.timeline.push_back({begin, slab.ready, Activity::kBatching});
  run.stats->RecordStage(slab.block.timeline.back());
}

Batcher::Batcher(StreamPtr stream, int op, int64_t batch_size, bool drop_last)
    : input_(std::move(stream), nullptr, op), batch_size_(batch_size), drop_last_(drop_last) {}

Result<std::optional<Slab>> Batcher::Next() {
  ARROW_ASSIGN_OR_RAISE(const Block* next, input_.Peek(waits_));
  if (next == nullptr) return std::nullopt;
  const int64_t available = next->num_rows();
  const int64_t batch_rows = batch_size_ > 0 ? batch_size_ : available;
  if (available < batch_rows) return Collect();
  ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, Take(available / batch_rows * batch_rows));
  if (!block) return std::nullopt;
  block->timeline = std::exchange(waits_, {});
  const int64_t bytes = BytesOf(*block->rows);
  return Slab{*std::move(block), batch_rows, bytes, Now()};
}

Result<std::optional<Block>> Batcher::Take(int64_t rows) {
  ARROW_ASSIGN_OR_RAISE(const Block* next, input_.Peek(waits_));
  if (next == nullptr) return std::nullopt;
  left_in_block_ = std::max<int64_t>(0, next->num_rows() - rows);
  ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, input_.Take(rows, waits_));
  ARROW_ASSIGN_OR_RAISE(block->rows, keeper_.Admit(block->rows));
  return block;
}

Result<std::optional<Slab>> Batcher::Collect() {
  Slab slab{.batch_rows = batch_size_};
  int64_t rows = 0;
  while (rows < batch_size_) {
    ARROW_ASSIGN_OR_RAISE(std::optional<Block> part, Take(batch_size_ - rows));
    if (!part) break;
    // The resume point is asked only about the batch's end, which is the end of its last part.
    slab.block.resume_point = part->resume_point.Advanced(-rows);
    rows += part->num_rows();
    slab.bytes += BytesOf(*part->rows);
    slab.parts.push_back({.rows = std::move(part->rows), .memory = std::move(part->memory)});
  }
  if (rows < batch_size_ && drop_last_) {
    rows_dropped_ = rows;
    return std::nullopt;
  }
  slab.block.rows = BareRows(rows);
  slab.block.timeline = std::exchange(waits_, {});
  return slab;
}

}  // namespace feedrail::internal
