#include "feedrail/exec/scan/scan.h"

#include <arrow/record_batch.h>

#include <algorithm>
#include <utility>

#include "feedrail/core/gather.h"
#include "feedrail/core/random.h"
#include "feedrail/formats/row_subsets.h"
#include "feedrail/formats/source_decorator.h"
#include "feedrail/stats/task_clock.h"

namespace feedrail::internal {
namespace {

using Filter = std::function<Result<BatchPtr>(SourceBlock)>;

/// Numbers the kept rows afresh. Only reading tells where a number lies, so it always starts at
/// the split's start.
class FilteringReader final : public SplitReader {
 public:
  static Result<std::unique_ptr<SplitReader>> Open(const Source& source, int64_t split,
                                                   int64_t first_row, const ReadContext& context,
                                                   Filter filter) {
    auto reader = std::make_unique<FilteringReader>(first_row, context, std::move(filter));
    ARROW_ASSIGN_OR_RAISE(reader->inner_, source.Open(split, 0, reader->context_));
    reader->inner_filters_ = source.info().counts_own_rows;
    return reader;
  }

  FilteringReader(int64_t first_row, const ReadContext& context, Filter filter)
      : context_(context), filter_(std::move(filter)), first_row_(first_row) {
    // Whoever read the rows before `first_row` has dealt with their errors.
    context_.tolerate = [this, &context](const Status& error) {
      return row_ < first_row_ ? Status() : context.tolerate(error);
    };
  }

  Result<std::optional<SourceBlock>> Next() override {
    while (true) {
      ARROW_RETURN_NOT_OK(context_.cancellation->Check());
      ARROW_ASSIGN_OR_RAISE(std::optional<SourceBlock> block, inner_->Next());
      if (!block) return block;
      TaskClock* clock = TaskClock::Current();
      if (clock != nullptr && !inner_filters_) {
        clock->CountOutput(clock->running(), block->rows->num_rows(), BytesOf(*block->rows));
      }
      ARROW_ASSIGN_OR_RAISE(const BatchPtr kept, filter_(*std::move(block)));
      const int64_t start = std::exchange(row_, row_ + kept->num_rows());
      const int64_t first = std::max(start, first_row_);
      if (first < row_) return SourceBlock{kept->Slice(first - start), first};
    }
  }

  int64_t HeldBytes() const override { return inner_->HeldBytes(); }

 private:
  ReadContext context_;
  Filter filter_;
  std::unique_ptr<SplitReader> inner_;
  int64_t first_row_;
  int64_t row_ = 0;
  bool inner_filters_ = false;
};

class SampledSource final : public SourceDecorator {
 public:
  SampledSource(SourcePtr inner, Sample sample, uint64_t position_key, int op)
      : SourceDecorator(std::move(inner)), sample_(sample), position_key_(position_key), op_(op) {
    info_.counts_own_rows = true;
    const double share = sample.is_test ? sample.test_share : 1 - sample.test_share;
    info_.estimated_rows = static_cast<int64_t>(share * static_cast<double>(info_.estimated_rows));
  }

  Result<std::unique_ptr<SplitReader>> Open(int64_t split, int64_t first_row,
                                            const ReadContext& context) const override {
    const auto filter = [sample = sample_, op = op_, key = Hash(position_key_, split)](
                            const SourceBlock& block) -> Result<BatchPtr> {
      const TaskClock::Scope timed(op);
      ARROW_ASSIGN_OR_RAISE(BatchPtr kept, sample.Filter(block.rows, {key, block.first_row}));
      if (TaskClock* clock = TaskClock::Current())
        clock->CountOutput(op, kept->num_rows(), BytesOf(*kept));
      return kept;
    };
    return FilteringReader::Open(*inner_, split, first_row, context, filter);
  }

  Result<std::vector<int64_t>> CountBlocks(int64_t split,
                                           const ReadContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(std::vector<int64_t> blocks, inner_->CountBlocks(split, context));
    Position position{Hash(position_key_, split), 0};
    for (int64_t& rows : blocks) {
      const int64_t end = position.row + std::exchange(rows, 0);
      for (; position.row < end; ++position.row) rows += sample_.Holds(position) ? 1 : 0;
    }
    std::erase(blocks, 0);
    return blocks;
  }

  SourcePtr Select(const std::vector<std::string>& columns) const override {
    SourcePtr selected = inner_->Select(columns);
    return selected ? SampleOf(std::move(selected), sample_, position_key_, op_) : nullptr;
  }

 private:
  Sample sample_;
  uint64_t position_key_;
  int op_;
};

Result<std::unique_ptr<SplitReader>> OpenThrough(const Source& source,
                                                 const std::vector<SegmentStep>& steps,
                                                 int64_t split, int64_t first_row,
                                                 const ReadContext& context) {
  const SegmentContext segment{.cancellation = context.cancellation, .path = source.PathOf(split)};
  return FilteringReader::Open(
      source, split, first_row, context, [&steps, segment](SourceBlock block) -> Result<BatchPtr> {
        ARROW_ASSIGN_OR_RAISE(KeyedRows piece, RunSegment(steps, {std::move(block.rows)}, segment));
        return std::move(piece.rows);
      });
}

class TransformedSource final : public SourceDecorator {
 public:
  TransformedSource(SourcePtr inner, std::vector<SegmentStep> steps, SchemaPtr schema,
                    SourcePtr counting_source, std::vector<SegmentStep> counting_steps)
      : SourceDecorator(std::move(inner)),
        steps_(std::move(steps)),
        counting_source_(std::move(counting_source)),
        counting_steps_(std::move(counting_steps)) {
    info_.counts_own_rows = true;
    info_.schema = std::move(schema);
    info_.counting = std::max(info_.counting, SourceInfo::Counting::kByScanning);
  }

  Result<std::unique_ptr<SplitReader>> Open(int64_t split, int64_t first_row,
                                            const ReadContext& context) const override {
    return OpenThrough(*inner_, steps_, split, first_row, context);
  }

  Result<std::vector<int64_t>> CountBlocks(int64_t split,
                                           const ReadContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(const auto reader,
                          OpenThrough(*counting_source_, counting_steps_, split, 0, context));
    std::vector<int64_t> blocks;
    while (true) {
      ARROW_ASSIGN_OR_RAISE(const std::optional<SourceBlock> block, reader->Next());
      if (!block) return blocks;
      blocks.push_back(block->rows->num_rows());
    }
  }

  SourcePtr Refine(int64_t rows) const override {
    SourcePtr refined = inner_->Refine(rows);
    SourcePtr counting = counting_source_->Refine(rows);
    if (!refined || !counting) return nullptr;
    return std::make_shared<TransformedSource>(std::move(refined), steps_, info_.schema,
                                               std::move(counting), counting_steps_);
  }

 private:
  std::vector<SegmentStep> steps_;
  SourcePtr counting_source_;
  std::vector<SegmentStep> counting_steps_;
};

}  // namespace

bool Sample::Holds(Position position) const {
  return (ToUnit(Hash(key, position.key, position.row)) < test_share) == is_test;
}

Result<BatchPtr> Sample::Filter(const BatchPtr& rows, Position first) const {
  std::vector<RowRef> kept;
  for (uint32_t row = 0; row < rows->num_rows(); ++row) {
    if (Holds({first.key, first.row + row})) kept.push_back({0, row});
  }
  return Gather({rows}, kept);
}

SourcePtr SampleOf(SourcePtr source, Sample sample, uint64_t position_key, int op) {
  if (const auto* subsets = dynamic_cast<const RowSubsets*>(source.get())) {
    return subsets->Subset(
        [&](int64_t split, int64_t row) { return sample.Holds({Hash(position_key, split), row}); });
  }
  return std::make_shared<SampledSource>(std::move(source), sample, position_key, op);
}

SourcePtr Through(SourcePtr source, std::vector<SegmentStep> steps, SchemaPtr schema,
                  SourcePtr counting_source, std::vector<SegmentStep> counting_steps) {
  return WithCountCache(
      std::make_shared<TransformedSource>(std::move(source), std::move(steps), std::move(schema),
                                          std::move(counting_source), std::move(counting_steps)));
}

}  // namespace feedrail::internal
