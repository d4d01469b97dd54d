#include "feedrail/exec/scan/scan.h"

#include <arrow/array/util.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>

#include <algorithm>
#include <numeric>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/random.h"
#include "feedrail/formats/pruning.h"
#include "feedrail/stats/task_clock.h"
#include "feedrail/storage/session.h"

namespace feedrail::internal {
namespace {

int64_t ShareOfRows(int64_t rows, double share) {
  return static_cast<int64_t>(share * static_cast<double>(rows));
}

/// Whether a row passes all the samples, each of which numbers the rows that the one before left.
std::function<bool(int64_t, int64_t)> KeepsOf(const std::vector<ScanPlan::SampledRows>& samples) {
  return [&samples, next = std::vector<int64_t>()](int64_t split, int64_t row) mutable {
    if (row == 0) next.assign(samples.size(), 0);
    for (size_t i = 0; i < samples.size(); ++i) {
      if (!samples[i].side.Holds({Hash(samples[i].position_key, split), next[i]++})) return false;
    }
    return true;
  };
}

}  // namespace

class Scan::Reader final : public SplitReader {
 public:
  Reader(const Scan& scan, int64_t split, int64_t first_row, const ReadContext& context)
      : scan_(scan),
        split_(split),
        first_row_(first_row),
        context_(context),
        path_(scan.PathOf(split)),
        next_rows_(scan.stages_.size()) {
    if (!scan.drops_rows()) return;
    // Whoever read the rows before `first_row` has dealt with their errors.
    context_.tolerate = [this, &context](const Status& error) {
      return next_rows_[scan_.last_filter_] < first_row_ ? Status() : context.tolerate(error);
    };
  }

  /// Where rows are numbered afresh, only reading from the start tells where a number lies.
  Status Start() {
    return scan_.source_->Open(split_, scan_.drops_rows() ? 0 : first_row_, context_)
        .Value(&inner_);
  }

  Result<std::optional<SourceBlock>> Next() override {
    while (inner_) {
      ARROW_RETURN_NOT_OK(context_.cancellation->Check());
      ARROW_ASSIGN_OR_RAISE(std::optional<SourceBlock> block, inner_->Next());
      if (!block) break;
      ARROW_RETURN_NOT_OK(SetColumns(block->rows));
      ARROW_RETURN_NOT_OK(ChooseRows(*block));
      const int64_t passed = std::max<int64_t>(0, first_row_ - block->first_row);
      if (passed >= block->rows->num_rows()) continue;
      return passed == 0 ? block : SourceBlock{block->rows->Slice(passed), first_row_};
    }
    return std::nullopt;
  }

  int64_t HeldBytes() const override { return inner_ ? inner_->HeldBytes() : 0; }

 private:
  Status SetColumns(BatchPtr& rows) const {
    if (scan_.projection_)
      ARROW_RETURN_NOT_OK(rows->SelectColumns(*scan_.projection_).Value(&rows));
    if (!scan_.adds_paths_) return {};
    ARROW_ASSIGN_OR_RAISE(
        const ArrayPtr paths,
        arrow::MakeArrayFromScalar(arrow::StringScalar(path_), rows->num_rows(), BufferPool()));
    return rows->AddColumn(rows->num_columns(), kPathColumn, paths).Value(&rows);
  }

  Status ChooseRows(SourceBlock& block) {
    TaskClock* unrecorded = TaskClock::Current();
    for (size_t i = 0; i < scan_.stages_.size() && block.rows->num_rows() > 0; ++i) {
      if (const auto* end = std::get_if<End>(&scan_.stages_[i])) {
        if (split_ != end->split || block.first_row + block.rows->num_rows() < end->row) continue;
        block.rows = block.rows->Slice(0, std::max<int64_t>(0, end->row - block.first_row));
        inner_.reset();
        continue;
      }
      if (TaskClock* clock = std::exchange(unrecorded, nullptr)) {
        clock->CountOutput(clock->running(), block.rows->num_rows(), BytesOf(*block.rows));
      }
      ARROW_ASSIGN_OR_RAISE(block.rows, Filter(scan_.stages_[i], block));
      block.first_row = std::exchange(next_rows_[i], next_rows_[i] + block.rows->num_rows());
    }
    return {};
  }

  Result<BatchPtr> Filter(const Stage& stage, SourceBlock& block) const {
    if (const auto* filtered = std::get_if<ScanPlan::FilteredRows>(&stage)) {
      ARROW_ASSIGN_OR_RAISE(KeyedRows kept,
                            RunSegment(filtered->steps, {std::move(block.rows)},
                                       {.cancellation = context_.cancellation, .path = path_}));
      return std::move(kept.rows);
    }
    const auto& [side, position_key, op] = std::get<ScanPlan::SampledRows>(stage);
    const TaskClock::Scope timed(op);
    ARROW_ASSIGN_OR_RAISE(BatchPtr kept,
                          side.Filter(block.rows, {Hash(position_key, split_), block.first_row}));
    if (TaskClock* clock = TaskClock::Current()) {
      clock->CountOutput(op, kept->num_rows(), BytesOf(*kept));
    }
    return kept;
  }

  const Scan& scan_;
  int64_t split_;
  int64_t first_row_;
  ReadContext context_;
  std::string path_;
  std::vector<int64_t> next_rows_;  ///< The number that each stage gives its next row.
  std::unique_ptr<SplitReader> inner_;
};

Result<std::shared_ptr<const Scan>> Scan::Make(OpenedSource opened, const ScanPlan& plan,
                                               const OpenContext& context) {
  auto scan = std::make_shared<Scan>();
  scan->opened_ = std::move(opened);
  scan->columns_ = plan.columns;
  ARROW_RETURN_NOT_OK(scan->Prune(plan.predicates, context));
  scan->Request();
  for (const ScanPlan::RowChoice& choice : plan.row_choices) {
    ARROW_RETURN_NOT_OK(scan->Choose(choice, context));
  }
  return scan;
}

Status Scan::Prune(std::vector<Predicate> predicates, const OpenContext& context) {
  const Source& source = *opened_.source;
  for (Predicate& predicate : predicates) {
    // A union may have widened a column, which can round its values.
    std::erase_if(predicate.columns, [&](const auto& names) {
      const auto stored = source.info().schema->GetFieldByName(names.second);
      const auto filtered = predicate.schema->GetFieldByName(names.first);
      return !stored || !filtered || !stored->type()->Equals(filtered->type());
    });
    ARROW_ASSIGN_OR_RAISE(
        const std::vector<bool> possible,
        SplitsThatMayMatch(source, *predicate.expression, predicate.columns, context));
    for (size_t split = 0; split < possible.size(); ++split) {
      if (possible[split]) continue;
      pruned_.resize(possible.size());
      pruned_[split] = true;
    }
  }
  return {};
}

Status Scan::Choose(const ScanPlan::RowChoice& choice, const OpenContext& context) {
  if (const auto* sampled = std::get_if<ScanPlan::SampledRows>(&choice)) {
    if (!stages_.empty() || !pruned_.empty() || !info_.can_leave_out_rows) {
      Add(*sampled);
      return {};
    }
    by_source_.push_back(*sampled);
    opened_.counts = std::make_shared<BlockCounts>();  // Those of all rows no longer hold.
    Request();
  } else if (const auto* filtered = std::get_if<ScanPlan::FilteredRows>(&choice)) {
    const auto counter = std::make_shared<Scan>(*this);
    counter->columns_ = filtered->counting_columns;
    counter->Request();
    counter->Add(ScanPlan::FilteredRows{filtered->counting_steps});
    counter_ = counter;
    filtered_counts_ = std::make_shared<BlockCounts>();
    Add(*filtered);
  } else {
    const int64_t rows = std::get<ScanPlan::FirstRows>(choice).rows;
    const ReadContext counting = CountingContext(*context.cancellation, {}, context.session);
    for (int64_t split = 0, before = 0; split < info_.num_splits; ++split) {
      ARROW_ASSIGN_OR_RAISE(const std::vector<int64_t> blocks, CountBlocks(split, counting));
      const int64_t count = std::reduce(blocks.begin(), blocks.end());
      if (before + count >= rows) Add(End{rows, split, rows - before});
      before += count;
    }
  }
  return {};
}

void Scan::Add(Stage stage) {
  if (const auto* end = std::get_if<End>(&stage)) {
    info_.num_splits = end->split + 1;
    info_.estimated_rows = end->rows;
  } else if (const auto* sampled = std::get_if<ScanPlan::SampledRows>(&stage)) {
    const double share = sampled->side.test_share;
    info_.estimated_rows =
        ShareOfRows(info_.estimated_rows, sampled->side.is_test ? share : 1 - share);
  } else {
    info_.schema = std::get<ScanPlan::FilteredRows>(stage).schema;
    info_.counting = std::max(info_.counting, SourceInfo::Counting::kByScanning);
  }
  info_.can_shuffle_splits = false;
  if (!std::holds_alternative<End>(stage)) last_filter_ = static_cast<int>(stages_.size());
  stages_.push_back(std::move(stage));
}

void Scan::Request() {
  ScanRequest request{.columns = columns_,
                      .split_rows = variant_.split_rows,
                      .shuffle_key = variant_.shuffle_key,
                      .block_bytes = variant_.block_bytes};
  adds_paths_ = opened_.adds_paths && (!columns_ || std::erase(*request.columns, kPathColumn) > 0);
  if (!by_source_.empty()) request.keeps = KeepsOf(by_source_);
  const bool asks = request.columns || variant_ != ScanVariant() || request.keeps;
  source_ = asks ? opened_.source->Serve(request) : nullptr;
  if (!source_) source_ = opened_.source;
  info_ = source_->info();

  projection_.reset();
  if (request.columns && *request.columns != info_.schema->field_names()) {
    arrow::FieldVector fields;
    projection_.emplace();
    for (const std::string& name : *request.columns) {
      fields.push_back(
          info_.schema->field(projection_->emplace_back(info_.schema->GetFieldIndex(name))));
    }
    info_.schema = arrow::schema(std::move(fields), info_.schema->metadata());
  }
  if (adds_paths_) {
    info_.schema = *info_.schema->AddField(info_.schema->num_fields(),
                                           arrow::field(kPathColumn, arrow::utf8()));
  }
  if (adds_paths_ || !pruned_.empty()) info_.can_shuffle_splits = false;
  if (!pruned_.empty()) {
    const auto kept = static_cast<double>(std::ssize(pruned_) - pruned_splits());
    info_.estimated_rows =
        ShareOfRows(info_.estimated_rows, kept / static_cast<double>(pruned_.size()));
  }
  for (Stage& stage : std::exchange(stages_, {})) Add(std::move(stage));
}

std::shared_ptr<const Scan> Scan::With(ScanVariant variant) const {
  // All but a filter know their rows by the splits' numbers.
  const auto is_filter = [](const Stage& stage) {
    return std::holds_alternative<ScanPlan::FilteredRows>(stage);
  };
  if (!pruned_.empty() || !std::ranges::all_of(stages_, is_filter)) variant.split_rows.reset();
  const auto scan = std::make_shared<Scan>(*this);
  if (variant == variant_) return scan;
  scan->variant_ = variant;
  scan->Request();
  if (counter_) scan->counter_ = counter_->With(variant);
  return scan;
}

bool Scan::IsRead(int64_t split) const {
  return (pruned_.empty() || !pruned_[split]) &&
         (opened_.notes.empty() || !opened_.notes.contains(PathOf(split)));
}

Result<std::unique_ptr<SplitReader>> Scan::Open(int64_t split, int64_t first_row,
                                                const ReadContext& context) const {
  const bool is_read = IsRead(split);
  if (is_read && stages_.empty() && !projection_ && !adds_paths_) {
    return source_->Open(split, first_row, context);
  }
  auto reader = std::make_unique<Reader>(*this, split, first_row, context);
  if (is_read) ARROW_RETURN_NOT_OK(reader->Start());
  return reader;
}

void Scan::Prefetch(int64_t split, int64_t first_row, const ReadContext& context) const {
  if (IsRead(split)) source_->Prefetch(split, first_row, context);
}

Result<std::vector<int64_t>> Scan::CountByReading(int64_t split, const ReadContext& context) const {
  ARROW_ASSIGN_OR_RAISE(const auto reader, Open(split, 0, context));
  std::vector<int64_t> blocks;
  while (true) {
    ARROW_ASSIGN_OR_RAISE(const std::optional<SourceBlock> block, reader->Next());
    if (!block) return blocks;
    blocks.push_back(block->rows->num_rows());
  }
}

Result<std::vector<int64_t>> Scan::CountBlocks(int64_t split, const ReadContext& context) const {
  if (!IsRead(split)) return std::vector<int64_t>();
  const auto count = [&] {
    return counter_ ? counter_->CountByReading(split, context)
                    : source_->CountBlocks(split, context);
  };
  BlockCounts& known = counter_ ? *filtered_counts_ : *opened_.counts;
  ARROW_ASSIGN_OR_RAISE(std::vector<int64_t> blocks,
                        info_.counting == SourceInfo::Counting::kByScanning
                            ? known.Get(variant_.split_rows.value_or(0), split, count)
                            : count());
  for (const Stage& stage : std::span(stages_).subspan(counter_ ? counter_->stages_.size() : 0)) {
    const auto* sampled = std::get_if<ScanPlan::SampledRows>(&stage);
    int64_t row = 0;
    for (int64_t& rows : blocks) {
      const int64_t first = std::exchange(row, row + rows);
      if (sampled != nullptr) {
        const uint64_t key = Hash(sampled->position_key, split);
        rows = 0;
        for (int64_t at = first; at < row; ++at) rows += sampled->side.Holds({key, at}) ? 1 : 0;
      } else if (const End& end = std::get<End>(stage); split == end.split) {
        rows = std::clamp<int64_t>(end.row - first, 0, rows);
      }
    }
    std::erase(blocks, 0);
  }
  return blocks;
}

int64_t Scan::EstimateRows(int64_t split) const {
  return IsRead(split) ? source_->EstimateRows(split) : 0;
}

ReadContext CountingContext(const Cancellation& cancellation, const ErrorPolicy& errors,
                            std::shared_ptr<IoSession> session) {
  return {&cancellation, NewMeter(std::move(session)),
          [skip = errors.skip](const Status& error) { return skip ? Status() : error; }};
}

}  // namespace feedrail::internal
