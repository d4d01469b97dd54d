// take_rows: a source's rows by their numbers. A rewrite puts the step directly after the source.

#include <arrow/record_batch.h>
#include <arrow/table.h>

#include <algorithm>

#include "feedrail/core/gather.h"
#include "feedrail/core/parallel.h"
#include "feedrail/formats/memory/memory.h"
#include "feedrail/jobs/deferred_node.h"
#include "feedrail/jobs/in_place.h"
#include "feedrail/plan/random_access.h"
#include "feedrail/plan/streams.h"

namespace feedrail::internal {
namespace {

/// A gap between wanted rows that costs more to read through than opening the split again does.
constexpr int64_t kLongestGapBytes = int64_t{1} << 20;

Status NoSuchRow(int64_t id, int64_t rows) {
  return Status::Invalid("take_rows: there is no row ", id, ", since the source has ", rows,
                         " rows.");
}

/// Copies the wanted rows out of the blocks that pass, which come in the order of their rows.
class RowPicker {
 public:
  /// `wanted` are in rising order.
  explicit RowPicker(RowList wanted) : wanted_(wanted) {}

  bool is_done() const { return wanted_.empty(); }
  int64_t next() const { return wanted_[0]; }

  /// `first` is the number of the block's first row.
  Status Pass(const BatchPtr& block, int64_t first) {
    if (next() < first) return Skipped();
    std::vector<int64_t> rows;
    for (; !is_done() && next() < first + block->num_rows(); wanted_ = wanted_.subspan(1)) {
      rows.push_back(next() - first);
    }
    return rows.empty() ? Status() : TakeFromBatch(block, rows).Value(&parts.emplace_back());
  }

  Status Skipped() const {
    return DataError("take_rows: row ", next(),
                     " is bad input that on_error='skip' leaves out. Read without it to see why.");
  }

  std::vector<BatchPtr> parts;

 private:
  RowList wanted_;
};

class TakeRowsNode final : public DeferredNode {
 public:
  TakeRowsNode(const Lowering& lowering, std::vector<int64_t> ids)
      : DeferredNode(lowering, lowering.bound.id),
        rows_(lowering.input(0, {.ordering = lowering.settings.ordering})),
        ids_(std::move(ids)) {}

  Result<int64_t> Count(const CursorPtr& cursor, const StreamContext& context) const override {
    return cursor ? DeferredNode::Count(cursor, context) : std::ssize(ids_);
  }

 private:
  Result<NodePtr> NodeFor(const StreamContext& context, bool /*reads*/) const override {
    const ReadContext reading =
        CountingContext(*context.cancellation, input().read->facts().errors, context.run->io);
    ARROW_ASSIGN_OR_RAISE(const BatchPtr rows, IsReadInPlace(input())
                                                   ? TakeInPlace(reading)
                                                   : TakeInOrder(context, reading));
    context.run->stats->Drain(*reading.io);
    ARROW_ASSIGN_OR_RAISE(const auto table, arrow::Table::FromRecordBatches({rows}));
    ARROW_ASSIGN_OR_RAISE(const OpenSource source, MakeTableSource({table}, false));
    return NodeOver(source);
  }

  Result<BatchPtr> TakeInPlace(const ReadContext& reading) const {
    ARROW_ASSIGN_OR_RAISE(const RowAccessPtr rows,
                          OpenInPlace(input(), settings(), *reading.cancellation));
    const int64_t last = std::ranges::max(ids_);
    if (last >= rows->num_rows()) return NoSuchRow(last, rows->num_rows());
    return rows->Take(ids_, reading);
  }

  Result<BatchPtr> TakeInOrder(const StreamContext& context, const ReadContext& reading) const {
    std::vector<int64_t> wanted = ids_;
    std::ranges::sort(wanted);
    const bool is_countable = input().scan->info().counting != SourceInfo::Counting::kImpossible;
    ARROW_ASSIGN_OR_RAISE(std::vector<BatchPtr> parts, is_countable
                                                           ? PickFromSplits(wanted, reading)
                                                           : PickFromStream(wanted, context));
    ARROW_ASSIGN_OR_RAISE(const BatchPtr sorted, Concatenate(std::move(parts)));
    std::vector<int64_t> places;
    places.reserve(ids_.size());
    for (const int64_t id : ids_) {
      places.push_back(std::ranges::lower_bound(wanted, id) - wanted.begin());
    }
    return TakeFromBatch(sorted, places);
  }

  Result<std::vector<BatchPtr>> PickFromStream(RowList wanted, const StreamContext& context) const {
    StreamContext ordered = context;
    ordered.ordered = true;
    ARROW_ASSIGN_OR_RAISE(const StreamPtr stream, rows_->Open(nullptr, ordered));
    RowPicker picker(wanted);
    for (int64_t first = 0; !picker.is_done();) {
      ARROW_ASSIGN_OR_RAISE(const std::optional<Block> block, stream->Next());
      if (!block) return NoSuchRow(wanted.back(), first);
      ARROW_RETURN_NOT_OK(picker.Pass(block->rows, first));
      first += block->num_rows();
    }
    return std::move(picker.parts);
  }

  /// Counts the splits up to the last wanted row, and reads those that hold any, side by side.
  Result<std::vector<BatchPtr>> PickFromSplits(RowList wanted, ReadContext reading) const {
    const auto scan =
        input().scan->With({.block_bytes = settings().ordering->shuffle.smallest_block});
    reading.run = scan->NewRunState();
    const int64_t splits = scan->info().num_splits;
    const int threads = scan->info().runs_user_code ? 1 : settings().threads;
    const int at_once = scan->info().counting == SourceInfo::Counting::kByScanning ? threads : 1;
    std::vector<int64_t> starts = {0};
    while (starts.back() <= wanted.back()) {
      const int64_t done = std::ssize(starts) - 1;
      if (done == splits) return NoSuchRow(wanted.back(), starts.back());
      std::vector<int64_t> counts(std::min<int64_t>(at_once, splits - done));
      ARROW_RETURN_NOT_OK(ParallelFor(std::ssize(counts), at_once, [&](int64_t i) -> Status {
        ARROW_RETURN_NOT_OK(reading.cancellation->Check());
        ARROW_ASSIGN_OR_RAISE(const auto blocks, scan->CountBlocks(done + i, reading));
        counts[i] = RowsInBlocks(blocks);
        return {};
      }));
      for (const int64_t rows : counts) starts.push_back(starts.back() + rows);
    }

    std::vector<std::pair<int64_t, RowPicker>> pickers;
    while (!wanted.empty()) {
      const auto split = static_cast<int64_t>(PartWithRow(starts, wanted[0])) - 1;
      const size_t count = std::ranges::lower_bound(wanted, starts[split + 1]) - wanted.begin();
      pickers.emplace_back(split, RowPicker(wanted.first(count)));
      wanted = wanted.subspan(count);
    }
    ARROW_RETURN_NOT_OK(ParallelFor(std::ssize(pickers), threads, [&](int64_t i) {
      auto& [split, picker] = pickers[i];
      return PickFromSplit(*scan, split, starts[split], picker, reading);
    }));
    std::vector<BatchPtr> parts;
    for (auto& [split, picker] : pickers)
      std::ranges::move(picker.parts, std::back_inserter(parts));
    return parts;
  }

  static Status PickFromSplit(const Scan& scan, int64_t split, int64_t start, RowPicker& picker,
                              const ReadContext& reading) {
    // A split that has to be scanned to be counted is also scanned to be entered.
    const bool can_jump = scan.info().counting == SourceInfo::Counting::kFromMetadata;
    const int64_t longest_gap =
        kLongestGapBytes / std::max<int64_t>(1, scan.info().estimated_row_bytes);
    std::unique_ptr<SplitReader> reader;
    for (int64_t end = start; !picker.is_done();) {
      ARROW_RETURN_NOT_OK(reading.cancellation->Check());
      if (!reader || (can_jump && picker.next() - end > longest_gap)) {
        ARROW_ASSIGN_OR_RAISE(reader, scan.Open(split, picker.next() - start, reading));
      }
      ARROW_ASSIGN_OR_RAISE(const std::optional<SourceBlock> block, reader->Next());
      if (!block) return picker.Skipped();
      ARROW_RETURN_NOT_OK(picker.Pass(block->rows, start + block->first_row));
      end = start + block->first_row + block->rows->num_rows();
    }
    return {};
  }

  NodePtr rows_;
  std::vector<int64_t> ids_;
};

class TakeRowsOperator final : public StreamOperator {
 public:
  explicit TakeRowsOperator(const TakeRowsOptions& options)
      : StreamOperator("take_rows", "take_rows"), ids_(options.ids) {}

  Properties properties() const override {
    return {.count = CountEffect::kComputable,
            .picks_by_position = true,
            .draws_order = false,
            .repeats_rows = true};
  }
  Result<SchemaPtr> OutputSchema(const SchemaPtr& input) const override { return input; }
  std::optional<Names> NeededColumns(const Names& wanted) const override { return wanted; }
  std::optional<std::string> PredicateInput(const std::string& /*output*/) const override {
    return {};
  }
  int64_t EstimateRows(int64_t /*input*/) const override { return std::ssize(ids_); }

  NodePtr Lower(const Lowering& lowering) const override {
    return std::make_shared<TakeRowsNode>(lowering, ids_);
  }

 private:
  std::vector<int64_t> ids_;
};

Status CheckKeepsSourceRows(const PlanNode& last) {
  const auto refuse = [](const std::string& step) {
    return Status::Invalid("take_rows goes by the row numbers of one source, so it cannot follow ",
                           step, ", which changes the rows. Call it on the dataset before that.");
  };
  if (last.scope.sharding) return refuse("shard");
  for (const PlanNode* node = &last; !node->inputs.empty(); node = &node->inputs[0].root()) {
    if (!node->step) continue;
    const CountEffect count = node->step->properties().count;
    if (node->inputs.size() > 1 ||
        (count != CountEffect::kKeeps && count != CountEffect::kUsuallyKeeps)) {
      return refuse(node->step->info().name);
    }
  }
  return {};
}

Result<StepPtr> MakeTakeRows(TakeRowsOptions& options, PlanDraft& draft) {
  if (draft.inputs.size() != 1 || options.ids.empty()) {
    return Status::Invalid("take_rows takes one dataset, and at least one id.");
  }
  ARROW_RETURN_NOT_OK(CheckKeepsSourceRows(draft.inputs[0].root()));
  if (const int64_t least = std::ranges::min(options.ids); least < 0) {
    return Status::Invalid("take_rows: there is no row ", least, ", since rows count from 0.");
  }
  return std::make_shared<TakeRowsOperator>(options);
}

}  // namespace

void Visit(Fields& field, TakeRowsOptions& x) { field("ids", x.ids); }

FEEDRAIL_REGISTER(StepType, kTakeRowsStep,
                  StepType::MadeBy<TakeRowsOptions, MakeTakeRows>("take_rows"));

}  // namespace feedrail::internal
