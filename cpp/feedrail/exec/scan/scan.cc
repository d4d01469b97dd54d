#include "feedrail/exec/scan/scan.h"

#include <arrow/record_batch.h>

#include <algorithm>

#include "feedrail/core/random.h"
#include "feedrail/exec/scan/path_filters.h"
#include "feedrail/exec/scan/row_numbers.h"
#include "feedrail/formats/files/identity.h"
#include "feedrail/formats/pruning.h"
#include "feedrail/storage/session.h"

namespace feedrail::internal {
namespace {

int64_t ShareOfRows(int64_t rows, double share) {
  return static_cast<int64_t>(share * static_cast<double>(rows));
}

double ShareOfSide(const SplitSide& side) {
  return side.is_test ? side.test_share : 1 - side.test_share;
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

Result<std::shared_ptr<const Scan>> Scan::Make(OpenedSource opened, const ScanPlan& plan,
                                               const OpenContext& context) {
  auto scan = std::make_shared<Scan>();
  scan->opened_ = std::move(opened);
  scan->plan_ = std::make_shared<ScanPlan>(plan);
  scan->columns_ = plan.columns;
  scan->threads_ = context.threads;
  if (context.session) scan->cache_ = context.session->cache_options();
  scan->Request();
  ARROW_RETURN_NOT_OK(scan->Select(context));
  return scan;
}

Status Scan::Select(const OpenContext& context) {
  const bool chooses = !plan_->predicates.empty() || !plan_->row_choices.empty();
  if (chooses && info_.row_files && opened_.ordering->rows_have_identity) {
    kept_files_.emplace(info_.row_files->files.size(), true);
  }
  for (const Predicate& predicate : plan_->predicates) {
    ARROW_RETURN_NOT_OK(Prune(predicate, context));
  }
  auto choice = plan_->row_choices.begin();
  while (kept_files_ && choice != plan_->row_choices.end() && ChooseFiles(*choice)) ++choice;
  if (kept_files_) {
    Request();
  } else {
    Describe();
  }
  for (; choice != plan_->row_choices.end(); ++choice) {
    ARROW_RETURN_NOT_OK(Choose(*choice, context));
  }
  return {};
}

Status Scan::Prune(Predicate predicate, const OpenContext& context) {
  const bool knows_paths = adds_paths_ && opened_.ordering->draws_pieces;
  // A union may have widened a column, which can round its values.
  std::erase_if(predicate.columns, [&](const auto& names) {
    const arrow::Schema& known =
        knows_paths && names.second == kPathColumn ? *opened_.schema : *source_->info().schema;
    const auto stored = known.GetFieldByName(names.second);
    const auto filtered = predicate.schema->GetFieldByName(names.first);
    return !stored || !filtered || !stored->type()->Equals(filtered->type());
  });
  if (kept_files_) return RuleOutFiles(*opened_.source, predicate, context, *kept_files_);
  ARROW_ASSIGN_OR_RAISE(const std::vector<bool> possible,
                        knows_paths ? SplitsThatMayMatchWithPaths(*source_, predicate, context)
                                    : SplitsThatMayMatch(*source_, *predicate.expression,
                                                         predicate.columns, context));
  for (size_t split = 0; split < possible.size(); ++split) {
    if (possible[split]) continue;
    pruned_.resize(possible.size());
    pruned_[split] = true;
  }
  return {};
}

bool Scan::ChooseFiles(const ScanPlan::RowChoice& choice) {
  std::vector<bool>& kept = *kept_files_;
  if (const auto* sampled = std::get_if<ScanPlan::SampledRows>(&choice)) {
    const std::vector<uint64_t> identities = FileIdentities(*info_.row_files);
    for (size_t file = 0; file < kept.size(); ++file) {
      kept[file] = kept[file] && sampled->side.Holds({identities[file], 0});
    }
    return true;
  }
  const auto* first = std::get_if<ScanPlan::FirstRows>(&choice);
  if (first == nullptr) return false;
  int64_t left = first->rows;
  for (auto&& is_kept : kept) is_kept = is_kept && left-- > 0;
  return true;
}

Status Scan::Choose(const ScanPlan::RowChoice& choice, const OpenContext& context) {
  if (const auto* sampled = std::get_if<ScanPlan::SampledRows>(&choice)) {
    if (!stages_.empty() || !pruned_.empty() || !info_.can_leave_out_rows) {
      if (opened_.ordering->rows_have_identity) Number();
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
    Add(*filtered);
  } else {
    const int64_t rows = std::get<ScanPlan::FirstRows>(choice).rows;
    const ReadContext counting = CountingContext(*context.cancellation, {}, context.session);
    for (int64_t split = 0, before = 0; split < info_.num_splits; ++split) {
      ARROW_ASSIGN_OR_RAISE(const std::vector<int64_t> blocks, CountBlocks(split, counting));
      const int64_t count = RowsInBlocks(blocks);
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
    info_.estimated_rows = ShareOfRows(info_.estimated_rows, ShareOfSide(sampled->side));
    sampling_stages_ = stages_.size() + 1;
  } else {
    has_filter_ = true;
    info_.schema = std::get<ScanPlan::FilteredRows>(stage).schema;
    info_.counting = std::max(info_.counting, SourceInfo::Counting::kByScanning);
  }
  info_.can_shuffle_splits = false;
  stages_.push_back(std::move(stage));
}

void Scan::Request() {
  source_columns_ = columns_;
  const auto is_wanted = [&](const char* added) {
    return !columns_ || std::erase(*source_columns_, added) > 0;
  };
  adds_paths_ = opened_.adds_paths && is_wanted(kPathColumn);
  adds_row_ids_ = opened_.adds_row_ids && is_wanted(kRowIdColumn);
  ScanRequest request{.columns = source_columns_,
                      .split_rows = variant_.split_rows,
                      .shuffle_key = variant_.shuffle_key,
                      .block_bytes = variant_.block_bytes,
                      .cache_bytes = variant_.cache_bytes};
  if (!by_source_.empty()) request.keeps = KeepsOf(by_source_);
  if (kept_files_) {
    request.keeps = [this](int64_t split, int64_t row) -> bool {
      return (*kept_files_)[opened_.source->FilesOf(split)[row]];
    };
  }
  const bool asks = request.columns || variant_ != ScanVariant() || request.keeps;
  source_ = asks ? opened_.source->Serve(request) : nullptr;
  if (!source_) source_ = opened_.source;
  const bool had_numbers = std::exchange(numbers_, nullptr) != nullptr;
  if (had_numbers || (adds_row_ids_ && !source_->info().row_files)) Number();
  Describe();
}

void Scan::Number() {
  if (numbers_) return;
  numbers_ = std::make_shared<RowNumbers>(opened_, source_, variant_.split_rows.value_or(0));
}

void Scan::Describe() {
  info_ = source_->info();
  projection_.reset();
  if (source_columns_ && *source_columns_ != info_.schema->field_names()) {
    arrow::FieldVector fields;
    projection_.emplace();
    for (const std::string& name : *source_columns_) {
      fields.push_back(
          info_.schema->field(projection_->emplace_back(info_.schema->GetFieldIndex(name))));
    }
    info_.schema = arrow::schema(std::move(fields), info_.schema->metadata());
  }
  const auto append = [&](const char* name) {
    info_.schema =
        *info_.schema->AddField(info_.schema->num_fields(), opened_.schema->GetFieldByName(name));
  };
  if (adds_paths_) append(kPathColumn);
  if (adds_row_ids_ && info_.schema) append(kRowIdColumn);
  if (adds_paths_ || adds_row_ids_ || !pruned_.empty()) info_.can_shuffle_splits = false;
  if (!pruned_.empty()) {
    const auto kept = static_cast<double>(std::ssize(pruned_) - pruned_splits());
    info_.estimated_rows =
        ShareOfRows(info_.estimated_rows, kept / static_cast<double>(pruned_.size()));
  }
  for (Stage& stage : std::exchange(stages_, {})) Add(std::move(stage));
}

std::shared_ptr<const Scan> Scan::With(ScanVariant variant) const {
  const bool has_end = std::ranges::any_of(
      stages_, [](const Stage& stage) { return std::holds_alternative<End>(stage); });
  // Files are spread over their pieces, so those have no first rows. Without identities, a sample
  // knows its rows by the splits' numbers.
  const bool keeps_cut = opened_.ordering->rows_have_identity
                             ? has_end && info_.row_files
                             : has_end || sampling_stages_ > 0 || !pruned_.empty();
  if (keeps_cut) variant.split_rows.reset();
  const auto scan = std::make_shared<Scan>(*this);
  if (variant == variant_) return scan;
  scan->variant_ = variant;
  scan->Request();
  const bool is_recut =
      variant.split_rows != variant_.split_rows &&
      (variant_.split_rows || scan->source_->info().num_splits != source_->info().num_splits);
  if (!is_recut || !opened_.ordering->rows_have_identity || info_.row_files ||
      (!has_end && plan_->predicates.empty())) {
    if (counter_) scan->counter_ = counter_->With(variant);
    return scan;
  }
  scan->pruned_.clear();
  scan->stages_.clear();
  scan->sampling_stages_ = 0;
  scan->has_filter_ = false;
  scan->counter_.reset();
  const Cancellation never;
  const ScopedSession io(cache_, never);
  scan->failure_ = scan->Select({.threads = threads_,
                                 .cancellation = &never,
                                 .session = io.get(),
                                 .ordering = opened_.ordering});
  if (!scan->failure_.ok()) scan->pruned_.clear();
  return scan;
}

bool Scan::IsRead(int64_t split) const {
  return (pruned_.empty() || !pruned_[split]) &&
         (opened_.notes.empty() || !opened_.notes.contains(PathOf(split)));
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
  ARROW_RETURN_NOT_OK(failure_);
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
  if (!counter_ && sampling_stages_ > 0) ARROW_RETURN_NOT_OK(SampleBlocks(split, context, blocks));
  for (const Stage& stage :
       std::span(stages_).subspan(counter_ ? counter_->stages_.size() : sampling_stages_)) {
    const End& end = std::get<End>(stage);
    if (split != end.split) continue;
    for (int64_t row = 0; int64_t& rows : blocks) {
      rows = std::clamp<int64_t>(end.row - std::exchange(row, row + rows), 0, rows);
    }
  }
  std::erase(blocks, 0);
  return blocks;
}

int64_t Scan::EstimateRows(int64_t split) const {
  if (!IsRead(split)) return 0;
  int64_t rows = 0;
  if (source_->info().counting == SourceInfo::Counting::kFromMetadata) {
    const Cancellation never;
    const std::vector<int64_t> blocks =
        source_->CountBlocks(split, CountingContext(never, {}, nullptr))
            .ValueOr(std::vector<int64_t>{1});
    rows = RowsInBlocks(blocks);
  } else {
    rows = source_->EstimateRows(split);
  }
  for (const Stage& stage : stages_) {
    if (const auto* sampled = std::get_if<ScanPlan::SampledRows>(&stage)) {
      rows = std::max(std::min<int64_t>(rows, 1), ShareOfRows(rows, ShareOfSide(sampled->side)));
    } else if (const auto* end = std::get_if<End>(&stage); end != nullptr && split == end->split) {
      rows = end->row;
    }
  }
  return rows;
}

ReadContext CountingContext(const Cancellation& cancellation, const ErrorPolicy& errors,
                            std::shared_ptr<IoSession> session) {
  return {&cancellation, NewMeter(std::move(session)),
          [skip = errors.skip](const Status& error) { return skip ? Status() : error; }};
}

}  // namespace feedrail::internal
