// What the scan stage does to the rows of one split.

#include <arrow/array/array_primitive.h>
#include <arrow/array/util.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>

#include <algorithm>
#include <numeric>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/gather.h"
#include "feedrail/core/portions.h"
#include "feedrail/exec/scan/row_numbers.h"
#include "feedrail/exec/scan/scan.h"
#include "feedrail/stats/task_clock.h"

namespace feedrail::internal {

/// Takes a split's rows through the stages up to the last sample, one by one and in order.
class Scan::Sampler {
 public:
  Sampler(const Scan& scan, int64_t split)
      : scan_(scan), split_(split), passed_(scan.sampling_stages_) {}

  Status Start(const ReadContext& context) {
    if (passed_.empty() || !scan_.opened_.ordering->rows_have_identity) return {};
    return scan_.numbers_->IdentitiesOf(split_, context).Value(&identities_.emplace());
  }

  /// Whether the source's next row is kept.
  bool Take() {
    const int64_t row = row_++;
    int64_t number = row;
    for (size_t i = 0; i < passed_.size(); ++i) {
      if (const auto* sampled = std::get_if<ScanPlan::SampledRows>(&scan_.stages_[i])) {
        const Position position = identities_
                                      ? identities_->At(row, sampled->position_key)
                                      : Position{Hash(sampled->position_key, split_), number};
        if (!sampled->side.Holds(position)) return false;
        number = passed_[i]++;
      } else if (const End& end = std::get<End>(scan_.stages_[i]); split_ == end.split) {
        has_ended_ = has_ended_ || number + 1 >= end.row;
        if (number >= end.row) return false;
      }
    }
    return true;
  }

  /// Goes on to a later row. With identities, the rows between keep their numbers as the skipped
  /// records of a source do.
  void PassTo(int64_t row) {
    while (identities_ && row_ < row) Take();
    row_ = row;
  }

  Status Filter(SourceBlock& block) {
    PassTo(block.first_row);
    const std::vector<int64_t> before = passed_;
    const int64_t rows = block.rows->num_rows();
    const int64_t bytes = BytesOf(*block.rows);
    const TaskClock::Scope timed(
        std::get<ScanPlan::SampledRows>(scan_.stages_[before.size() - 1]).op);
    std::vector<RowRef> kept;
    for (uint32_t row = 0; row < rows; ++row) {
      if (Take()) kept.push_back({0, row});
    }
    ARROW_ASSIGN_OR_RAISE(block.rows, Gather({block.rows}, kept));
    block.first_row = before.back();
    TaskClock* clock = TaskClock::Current();
    for (size_t i = 0; clock != nullptr && i < before.size(); ++i) {
      const auto* sampled = std::get_if<ScanPlan::SampledRows>(&scan_.stages_[i]);
      if (sampled == nullptr) continue;
      const int64_t left = passed_[i] - before[i];
      clock->CountOutput(sampled->op, left, PortionOf(bytes, left, rows));
    }
    return {};
  }

  int64_t row() const { return row_; }
  int64_t kept() const { return passed_.back(); }
  /// A limit lets no further row through.
  bool has_ended() const { return has_ended_; }

 private:
  const Scan& scan_;
  int64_t split_;
  std::optional<RowIdentities> identities_;
  int64_t row_ = 0;
  std::vector<int64_t> passed_;  ///< The rows that each sample has let through.
  bool has_ended_ = false;
};

class Scan::Reader final : public SplitReader {
 public:
  Reader(const Scan& scan, int64_t split, int64_t first_row, const ReadContext& context)
      : scan_(scan),
        split_(split),
        first_row_(first_row),
        context_(context),
        path_(scan.PathOf(split)),
        sampler_(scan, split) {
    if (!scan.drops_rows()) return;
    // Whoever read the rows before `first_row` has dealt with their errors.
    context_.tolerate = [this, &context](const Status& error) {
      const int64_t next = scan_.is_filtered() ? filtered_rows_ : sampler_.kept();
      return next < first_row_ ? Status() : context.tolerate(error);
    };
  }

  Status Start() {
    ARROW_RETURN_NOT_OK(sampler_.Start(context_));
    if (scan_.adds_row_ids_ && !scan_.info_.row_files) {
      ARROW_ASSIGN_OR_RAISE(first_id_, scan_.numbers_->FirstOf(split_, context_));
    }
    ARROW_ASSIGN_OR_RAISE(const int64_t row, FirstSourceRow());
    return scan_.source_->Open(split_, row, context_).Value(&inner_);
  }

  Result<std::optional<SourceBlock>> Next() override {
    while (inner_) {
      ARROW_RETURN_NOT_OK(context_.cancellation->Check());
      ARROW_ASSIGN_OR_RAISE(std::optional<SourceBlock> block, inner_->Next());
      if (!block) break;
      ARROW_RETURN_NOT_OK(SetColumns(block->rows));
      if (scan_.adds_row_ids_) ARROW_RETURN_NOT_OK(AddRowIds(*block));
      ARROW_RETURN_NOT_OK(ChooseRows(*block));
      const int64_t passed = std::max<int64_t>(0, first_row_ - block->first_row);
      if (passed >= block->rows->num_rows()) continue;
      return passed == 0 ? block : SourceBlock{block->rows->Slice(passed), first_row_};
    }
    return std::nullopt;
  }

  int64_t HeldBytes() const override { return inner_ ? inner_->HeldBytes() : 0; }

 private:
  /// After a filter on values, only reading from the start tells where a number lies.
  Result<int64_t> FirstSourceRow() {
    if (!scan_.drops_rows() || first_row_ == 0) return first_row_;
    if (scan_.is_filtered() || !scan_.opened_.ordering->rows_have_identity ||
        scan_.info_.counting != SourceInfo::Counting::kFromMetadata) {
      return 0;
    }
    ARROW_ASSIGN_OR_RAISE(const auto blocks, scan_.source_->CountBlocks(split_, context_));
    const int64_t rows = RowsInBlocks(blocks);
    while (sampler_.kept() < first_row_ && sampler_.row() < rows) sampler_.Take();
    return sampler_.row();
  }

  Status SetColumns(BatchPtr& rows) const {
    if (scan_.projection_)
      ARROW_RETURN_NOT_OK(rows->SelectColumns(*scan_.projection_).Value(&rows));
    if (!scan_.adds_paths_) return {};
    ARROW_ASSIGN_OR_RAISE(
        const ArrayPtr paths,
        arrow::MakeArrayFromScalar(arrow::StringScalar(path_), rows->num_rows(), BufferPool()));
    return rows->AddColumn(rows->num_columns(), kPathColumn, paths).Value(&rows);
  }

  Status AddRowIds(SourceBlock& block) const {
    BatchPtr& rows = block.rows;
    if (!scan_.info_.schema) ARROW_RETURN_NOT_OK(CheckLacksRowIds(*rows->schema()));
    const int64_t count = rows->num_rows();
    ARROW_ASSIGN_OR_RAISE(const BufferPtr buffer, NewBuffer(count * sizeof(int64_t)));
    auto* ids = buffer->mutable_data_as<int64_t>();
    if (scan_.info_.row_files) {
      std::ranges::copy(scan_.source_->FilesOf(split_).subspan(block.first_row, count), ids);
    } else {
      std::iota(ids, ids + count, first_id_ + block.first_row);
    }
    const auto column = std::make_shared<arrow::Int64Array>(count, buffer, nullptr, 0);
    return rows->AddColumn(rows->num_columns(), kRowIdColumn, column).Value(&rows);
  }

  Status ChooseRows(SourceBlock& block) {
    TaskClock* unrecorded = TaskClock::Current();
    const auto record = [&] {
      if (TaskClock* clock = std::exchange(unrecorded, nullptr)) {
        clock->CountOutput(clock->running(), block.rows->num_rows(), BytesOf(*block.rows));
      }
    };
    if (scan_.sampling_stages_ > 0) {
      record();
      ARROW_RETURN_NOT_OK(sampler_.Filter(block));
      if (sampler_.has_ended()) inner_.reset();
    }
    for (const Stage& stage : std::span(scan_.stages_).subspan(scan_.sampling_stages_)) {
      if (block.rows->num_rows() == 0) break;
      if (const auto* end = std::get_if<End>(&stage)) {
        if (split_ != end->split || block.first_row + block.rows->num_rows() < end->row) continue;
        block.rows = block.rows->Slice(0, std::max<int64_t>(0, end->row - block.first_row));
        inner_.reset();
        continue;
      }
      record();
      ARROW_ASSIGN_OR_RAISE(
          KeyedRows kept,
          RunSegment(std::get<ScanPlan::FilteredRows>(stage).steps, {std::move(block.rows)},
                     {.cancellation = context_.cancellation, .path = path_}));
      block.rows = std::move(kept.rows);
      block.first_row = std::exchange(filtered_rows_, filtered_rows_ + block.rows->num_rows());
    }
    return {};
  }

  const Scan& scan_;
  int64_t split_;
  int64_t first_row_;
  ReadContext context_;
  std::string path_;
  Sampler sampler_;
  int64_t first_id_ = 0;
  int64_t filtered_rows_ = 0;  ///< That the filter has let through.
  std::unique_ptr<SplitReader> inner_;
};

Result<std::unique_ptr<SplitReader>> Scan::Open(int64_t split, int64_t first_row,
                                                const ReadContext& context) const {
  ARROW_RETURN_NOT_OK(failure_);
  const bool is_read = IsRead(split);
  if (is_read && stages_.empty() && !projection_ && !adds_paths_ && !adds_row_ids_) {
    return source_->Open(split, first_row, context);
  }
  auto reader = std::make_unique<Reader>(*this, split, first_row, context);
  if (is_read) ARROW_RETURN_NOT_OK(reader->Start());
  return reader;
}

Status Scan::SampleBlocks(int64_t split, const ReadContext& context,
                          std::vector<int64_t>& blocks) const {
  Sampler sampler(*this, split);
  ARROW_RETURN_NOT_OK(sampler.Start(context));
  for (int64_t& rows : blocks) {
    const int64_t before = sampler.kept();
    while (rows-- > 0 && !sampler.has_ended()) sampler.Take();
    rows = sampler.kept() - before;
  }
  return {};
}

}  // namespace feedrail::internal
