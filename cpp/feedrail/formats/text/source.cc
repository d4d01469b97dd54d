#include "feedrail/formats/text/source.h"

#include <arrow/compute/cast.h>
#include <arrow/datum.h>
#include <arrow/scalar.h>
#include <arrow/type.h>

#include <algorithm>
#include <unordered_map>

#include "feedrail/core/portions.h"
#include "feedrail/core/random.h"
#include "feedrail/formats/partitions.h"
#include "feedrail/formats/text/block_reader.h"
#include "feedrail/formats/text/characters.h"
#include "feedrail/formats/text/sample.h"
#include "feedrail/formats/tfrecord/split_plan.h"
#include "feedrail/storage/content_stamp.h"

namespace feedrail::internal::text {
namespace {

// Text is cut into byte ranges by the same rules as TFRecord.
using tfrecord::SplitPlan;

constexpr int64_t kMostBlocksAtOnce = 8;

// The order of shuffled rows depends on it.
constexpr int64_t kSmallDatasetBytes = int64_t{512} << 20;

struct Cutting {
  std::shared_ptr<const SplitPlan> splits;
  std::vector<bool> may_be_cut;
  int64_t mean_row_bytes = 0;
  int64_t fewest_rows = 0;
  int64_t look_back = 0;
  bool rows_span_lines = false;
};

class TextSource final : public Source {
 public:
  TextSource(Reading reading, Cutting cutting, SourceInfo info)
      : reading_(std::make_shared<const Reading>(std::move(reading))),
        cutting_(std::move(cutting)),
        info_(std::move(info)) {
    info_.schema = reading_->schema;
    info_.num_splits = cutting_.splits->size();
  }

  const SourceInfo& info() const override { return info_; }

  std::string PathOf(int64_t split) const override {
    return reading_->files->list().Show(RangeOf(split).file);
  }

  std::shared_ptr<RunState> NewRunState() const override { return NewWarnings(*reading_); }

  Result<std::unique_ptr<SplitReader>> Open(int64_t split, int64_t first_row,
                                            const ReadContext& context) const override {
    return OpenBlocks(reading_, RangeOf(split), first_row, context);
  }

  Result<std::vector<int64_t>> CountBlocks(int64_t split,
                                           const ReadContext& context) const override {
    const Range range = RangeOf(split);
    if (reading_->index) {
      ARROW_ASSIGN_OR_RAISE(const IndexedRange known,
                            reading_->index->Make(range.file, range.begin, range.end, context));
      if (known.rows) return AsOneBlock(*known.rows);
    }
    ARROW_ASSIGN_OR_RAISE(const auto rows, OpenRows(*reading_, range, context));
    std::vector<int64_t> blocks;
    while (rows != nullptr && !rows->done()) {
      Chunk chunk;
      ARROW_ASSIGN_OR_RAISE(const int64_t count, rows->Read(reading_->rule, INT64_MAX, chunk));
      if (count > 0) blocks.push_back(count);
      for (const auto& [number, fault] : chunk.faults) {
        const Status error = rows->Locate(fault, reading_->skips_errors);
        ARROW_RETURN_NOT_OK(IsDataError(error) ? context.tolerate(error) : error);
      }
    }
    return blocks;
  }

  int64_t EstimateRows(int64_t split) const override {
    const Range range = RangeOf(split);
    return cutting_.splits->EstimateRows(range.end - range.begin, info_.estimated_rows);
  }

  SourcePtr Serve(const ScanRequest& request) const override {
    Reading reading = request.columns ? WithColumns(*request.columns) : *reading_;
    if (request.block_bytes) {
      reading.rule.bytes = *request.block_bytes;
      reading.blocks_at_once = 1;
    }
    return std::make_shared<TextSource>(
        std::move(reading), request.split_rows ? CutFiner(*request.split_rows) : cutting_, info_);
  }

  Result<std::vector<ValueRange>> ColumnStatistics(const std::string& column,
                                                   const OpenContext& /*context*/) const override {
    std::vector<ValueRange> ranges;
    const auto& values = reading_->constants.at(info_.schema->GetFieldIndex(column));
    if (values == nullptr || !reading_->files->ordering().draws_pieces) return ranges;
    for (int64_t split = 0; split < info_.num_splits; ++split) {
      const auto& value = values->at(RangeOf(split).file);
      ranges.push_back(value->is_valid ? ValueRange{value, value, false, true, true}
                                       : ValueRange{nullptr, nullptr, true, false, true});
    }
    return ranges;
  }

 private:
  Reading WithColumns(const std::vector<std::string>& names) const {
    std::unordered_map<std::string, const Column*> decoded;
    for (const Column& column : reading_->projection.columns)
      decoded[column.field->name()] = &column;
    Reading narrow = *reading_;
    narrow.schema = SelectFields(*reading_->schema, names, reading_->constants, narrow.constants);
    narrow.projection.columns.clear();
    for (const std::string& name : names) {
      if (decoded.contains(name)) narrow.projection.columns.push_back(*decoded[name]);
    }
    return narrow;
  }

  /// A bound on the size of pieces. It is lower for a small dataset of short rows, such as a list
  /// of images, whose ranks would else get few pieces. Entering all of them still comes to little.
  int64_t Relaxed(int64_t bytes) const {
    if (!reading_->files->ordering().draws_pieces || cutting_.mean_row_bytes > kShortRowBytes)
      return bytes;
    const int64_t all =
        std::min(info_.estimated_rows, kSmallDatasetBytes) * cutting_.mean_row_bytes;
    return std::max(2 * kIndexCellBytes,
                    PortionOf(bytes, std::min(all, kSmallDatasetBytes), kSmallDatasetBytes));
  }

  Cutting CutFiner(int64_t rows) const {
    if (info_.splits_are_chosen) return cutting_;
    // Finding a split's first row must stay a small part of reading it.
    const OrderingPolicy& ordering = reading_->files->ordering();
    const int64_t least =
        ordering.draws_pieces && !cutting_.rows_span_lines
            ? 0
            : Relaxed(4 * reading_->files->reach()) / (cutting_.mean_row_bytes + 16);
    Cutting finer = cutting_;
    finer.splits = cutting_.splits->Refined(finer.may_be_cut, finer.mean_row_bytes,
                                            std::max({rows, least, finer.fewest_rows}),
                                            Relaxed(tfrecord::kSmallestPiece), ordering);
    return finer.splits ? finer : cutting_;
  }

  Range RangeOf(int64_t split) const {
    const tfrecord::Split part = cutting_.splits->at(split);
    return {.file = part.file,
            .begin = part.begin,
            .end = part.end,
            .look_back = cutting_.look_back,
            .step = std::clamp(reading_->rule.bytes / 2, Content::kSmallStep, Content::kStep)};
  }

  std::shared_ptr<const Reading> reading_;
  Cutting cutting_;
  SourceInfo info_;
};

/// What a value of this type takes even if it is null.
int64_t FixedBytes(const arrow::DataType& type) {
  if (type.id() != arrow::Type::STRUCT) return type.byte_width() > 0 ? type.byte_width() : 4;
  int64_t bytes = 0;
  for (const auto& field : type.fields()) bytes += FixedBytes(*field->type());
  return bytes;
}

Result<std::shared_ptr<const arrow::ScalarVector>> CastAll(arrow::ScalarVector values,
                                                           const arrow::Field& field) {
  for (auto& value : values) {
    const auto cast = arrow::compute::Cast(value, field.type());
    if (!cast.ok()) {
      return SchemaError("the folder value ", Shown(value->ToString()), " of column ",
                         Shown(field.name()), " is no ", *field.type(), ".");
    }
    value = cast->scalar();
  }
  return std::make_shared<const arrow::ScalarVector>(std::move(values));
}

/// How far a split looks back for the quote of a value that the sample has missed. For a remote
/// table without text, that would double the download to find what could only be an error.
int64_t LookBack(const Sample& sample, const TextFiles& files) {
  if (sample.complete) return 0;
  if (!files.list().storage->remote()) return files.FullLookBack();
  const std::vector<Column> columns = sample.inference->Infer(false).ValueOr(std::vector<Column>());
  const bool has_text = std::ranges::any_of(columns, [](const Column& column) {
    return column.field->type()->id() == arrow::Type::STRING;
  });
  return has_text ? files.FullLookBack() : 0;
}

std::shared_ptr<const RowIndex> IndexTextRows(const FileListPtr& list,
                                              const std::shared_ptr<const TextFiles>& files,
                                              const Typing& options, int64_t look_back,
                                              const OpenContext& open) {
  const auto tallier = [=](size_t file, RowTally& tally, const ReadContext& context) -> Status {
    ARROW_ASSIGN_OR_RAISE(
        const auto rows,
        RowReader::Open(*files, {file, tally.begin, tally.end, look_back}, true, context));
    return rows->Tally(tally);
  };
  const std::string kind = arrow::internal::JoinToString(
      files->format().Framing(), ", in '", options.encoding, options.splittable ? "', cut" : "'",
      ", rows up to ", files->line_bytes().most, ", quotes sought within ", files->reach(), " and ",
      look_back);
  return std::make_shared<RowIndex>(list, open, kind, kIndexSegmentBytes, tallier);
}

/// Sets the schema, the constants and the projection.
Status ChooseTextColumns(const Sample& sample, const Typing& options, Reading& reading) {
  auto inference = sample.inference->Infer(sample.complete);
  if (IsPastLimit(inference.status())) {
    const FileList& list = reading.files->list();
    return WithContext(inference.status(),
                       list.Show(0) + (list.files.size() > 1 ? " and others" : ""));
  }
  ARROW_ASSIGN_OR_RAISE(const std::vector<Column> inferred, std::move(inference));
  arrow::FieldVector fields;
  std::unordered_map<std::string, const Column*> in_files;
  for (const Column& column : inferred) {
    fields.push_back(column.field);
    in_files[column.field->name()] = &column;
  }
  ARROW_ASSIGN_OR_RAISE(const Partitions partitions,
                        ReadPartitions(reading.files->list(),
                                       options.schema ? options.schema : options.column_types));
  std::unordered_map<std::string, const arrow::ScalarVector*> in_folders;
  for (size_t i = 0; i < partitions.fields.size(); ++i) {
    if (in_files.contains(partitions.fields[i]->name())) continue;
    fields.push_back(partitions.fields[i]);
    in_folders[fields.back()->name()] = &partitions.values[i];
    // Blocks end where they do whichever folders above the named paths give columns.
    if (partitions.is_above[i] && !options.schema) {
      reading.rule.least_row_bytes -= FixedBytes(*fields.back()->type());
    }
  }
  if (options.schema != nullptr) fields = options.schema->fields();
  for (const auto& given :
       options.column_types ? options.column_types->fields() : arrow::FieldVector()) {
    const auto found = std::ranges::find(fields, given->name(), &arrow::Field::name);
    (found != fields.end() ? *found : fields.emplace_back()) = given;
  }

  arrow::FieldVector known;
  for (const auto& field : fields) {
    auto& constant = reading.constants.emplace_back();
    if (const auto folder = in_folders.find(field->name()); folder != in_folders.end()) {
      ARROW_ASSIGN_OR_RAISE(constant, CastAll(*folder->second, *field));
      continue;
    }
    known.push_back(field);
    const Column* const column = in_files[field->name()];
    if (column != nullptr && column->field == field) {
      reading.projection.columns.push_back(*column);
    } else {
      ARROW_ASSIGN_OR_RAISE(reading.projection.columns.emplace_back(),
                            sample.inference->Bind(field, column));
    }
  }
  if (options.schema == nullptr) reading.projection.known = arrow::schema(std::move(known));
  reading.schema = arrow::schema(std::move(fields),
                                 options.schema != nullptr ? options.schema->metadata() : nullptr);
  if (reading.schema->HasDistinctFieldNames()) return {};
  return Status::Invalid("schema names a column twice.");
}

}  // namespace

Result<SourcePtr> OpenText(FileListPtr files, std::shared_ptr<const Format> format,
                           const Typing& options, const OpenContext& context) {
  const OrderingPolicy& ordering = *context.ordering;
  ARROW_ASSIGN_OR_RAISE(Encoding encoding, EncodingNamed(options.encoding, options.splittable));
  const auto text_files =
      std::make_shared<TextFiles>(files, std::move(format), std::move(encoding), context);
  ARROW_ASSIGN_OR_RAISE(Sample sample,
                        TakeSample(*text_files, options.infer == Infer::kAll, context));
  Reading reading{.files = text_files,
                  .rule = {.least_row_bytes = ordering.text.least_row_bytes},
                  .skips_errors = context.skip_errors,
                  .warning = sample.warning};
  ARROW_RETURN_NOT_OK(ChooseTextColumns(sample, options, reading));
  int64_t& row_bytes = reading.rule.least_row_bytes;
  for (const auto& field : reading.schema->fields()) row_bytes += FixedBytes(*field->type());
  for (const Column& column : reading.projection.columns) {
    const auto bytes = column.notation.inferred
                           ? sample.inference->FixedBytesOf(column.field->name())
                           : std::nullopt;
    if (bytes) row_bytes += *bytes - FixedBytes(*column.field->type());
  }
  const int64_t row_weight = std::max(row_bytes, sample.mean_row_bytes);
  const int64_t fewest_rows = ordering.FewestRowsOfWidth(reading.schema->num_fields(), row_weight);
  reading.rule.bytes = std::max(ordering.block_bytes, fewest_rows * row_weight);

  const auto parts = tfrecord::ChooseParts(*files, sample.may_be_cut, sample.mean_row_bytes,
                                           context.num_splits, ordering.byte_ranges);
  Cutting cutting{std::make_shared<SplitPlan>(files, parts, false, ordering.draws_pieces),
                  std::move(sample.may_be_cut),
                  sample.mean_row_bytes,
                  fewest_rows,
                  LookBack(sample, *text_files),
                  sample.rows_span_lines};
  if (ordering.draws_pieces) {
    reading.index = IndexTextRows(files, text_files, options, cutting.look_back, context);
  }
  reading.blocks_at_once = static_cast<int>(std::clamp<int64_t>(
      context.threads / std::max<int64_t>(1, cutting.splits->size()), 1, kMostBlocksAtOnce));
  SourceInfo info{.estimated_rows = sample.estimated_rows,
                  .estimated_row_bytes = row_weight,
                  .fingerprint = Hash(cutting.splits->Fingerprint(), row_bytes,
                                      sample.estimated_rows, sample.mean_row_bytes),
                  .content = std::make_shared<ContentStamper>(std::move(files)),
                  .counting = SourceInfo::Counting::kByScanning,
                  .splits_are_chosen = context.num_splits > 0};
  return std::make_shared<TextSource>(std::move(reading), std::move(cutting), std::move(info));
}

}  // namespace feedrail::internal::text
