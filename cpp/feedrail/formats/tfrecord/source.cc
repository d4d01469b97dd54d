#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <algorithm>
#include <utility>

#include "feedrail/core/random.h"
#include "feedrail/formats/index/row_index.h"
#include "feedrail/formats/tfrecord/block_decoder.h"
#include "feedrail/formats/tfrecord/framing.h"
#include "feedrail/formats/tfrecord/record_reader.h"
#include "feedrail/formats/tfrecord/sample.h"
#include "feedrail/formats/tfrecord/tfrecord.h"
#include "feedrail/storage/content_stamp.h"

namespace feedrail::internal {
namespace tfrecord {
namespace {

/// Foretells a record's decoded size from its length, so that blocks follow from framing alone.
struct RecordBlockRule {
  int64_t fixed_bytes = 0;    ///< What every row takes, even a null one.
  int64_t bytes_per_kib = 0;  ///< What the other values take for each KiB of payload.
  int64_t mean_length = 0;
  int64_t fewest_rows = 0;
  int64_t block_bytes = 0;

  int64_t FullWeight() const { return std::max(block_bytes, fewest_rows * Weight(mean_length)); }

  int64_t DecodedBytes(int64_t length) const { return fixed_bytes + length * bytes_per_kib / 1024; }

  /// Never less than the record itself, which bounds a block where the sample misleads.
  int64_t Weight(int64_t length) const {
    return std::max(length + kFramingBytes, DecodedBytes(length));
  }

  /// Adds a record to a block's weight. True, with the weight back at 0, if it is the last.
  bool Closes(int64_t& weight, int64_t length) const {
    weight += Weight(length);
    if (weight < FullWeight()) return false;
    weight = 0;
    return true;
  }
};

/// Everything about a source that its readers need.
struct RecordFiles {
  std::shared_ptr<const SplitPlan> splits;
  RecordBlockRule rule;
  Decoding decoding;
  std::vector<bool> may_be_plain;  ///< For each file.
  bool may_search = false;         ///< For a split's first record, and not follow the headers.
  const OrderingPolicy* ordering = nullptr;
  int64_t read_bytes = int64_t{1} << 20;
  std::shared_ptr<const RowIndex> index;  ///< Null unless OrderingPolicy::draws_pieces.
};

std::shared_ptr<const RowIndex> IndexRecords(const FileListPtr& files, bool nested, bool may_search,
                                             const OpenContext& open) {
  const Ceiling most = open.limits.record_bytes;
  const auto tallier = [=, segments = SplitPlan::InSegments(files, nested)](
                           size_t file, RowTally& tally, const ReadContext& context) -> Status {
    const int64_t id = segments->FirstOf(file) + tally.begin / kIndexSegmentBytes;
    ARROW_ASSIGN_OR_RAISE(
        const auto records,
        RecordReader::Open(*segments, id, may_search, most, context.io, *context.cancellation));
    tally.is_whole = records->compressed();
    for (Record record;;) {
      ARROW_RETURN_NOT_OK(context.cancellation->Check());
      ARROW_ASSIGN_OR_RAISE(const bool more, records->Next(record, false));
      if (!more) break;
      tally.Add(record.offset);
    }
    if (!tally.is_whole && tally.rows > 0 && tally.end < files->files[file].size) {
      segments->NoteStart(id + 1, records->offset());
    }
    return {};
  };
  const std::string kind =
      (nested ? "nested TFRecord, records up to " : "TFRecord, records up to ") +
      std::to_string(most.most);
  return std::make_shared<RowIndex>(files, open, kind, kIndexSegmentBytes, tallier);
}

/// Following the headers fetches an object's bytes twice, which would hold up a shuffled epoch of a
/// large dataset for minutes.
bool MaySearch(const FileList& files, const Sample& sample) {
  constexpr int64_t kMostFollowedBytes = int64_t{1} << 30;
  int64_t bytes = 0;
  for (const FileEntry& file : files.files) bytes += file.size;
  return files.storage->remote() && (sample.saw_every_record || bytes > kMostFollowedBytes);
}

class TFRecordReader final : public SplitReader {
 public:
  TFRecordReader(std::shared_ptr<const RecordFiles> dataset, std::unique_ptr<RecordReader> records,
                 int64_t first_row, ReadContext context)
      : dataset_(std::move(dataset)),
        records_(std::move(records)),
        decoder_(dataset_->decoding),
        first_row_(first_row),
        context_(std::move(context)) {}

  Result<std::optional<SourceBlock>> Next() override {
    while (records_ != nullptr) {
      if (!failure_.ok()) {
        if (!IsDataError(failure_)) return failure_;
        ARROW_RETURN_NOT_OK(context_.tolerate(std::exchange(failure_, Status())));
      }
      SourceBlock block;
      ARROW_ASSIGN_OR_RAISE(const int64_t rows, DecodeBlock(block.first_row));
      if (rows == 0) continue;
      ARROW_ASSIGN_OR_RAISE(block.rows, decoder_.Finish());
      return block;
    }
    return std::nullopt;
  }

  int64_t HeldBytes() const override { return records_ != nullptr ? records_->HeldBytes() : 0; }

 private:
  /// Decodes up to the end of a block or of the split, or up to a failure, which it leaves for
  /// the next call so that the rows before it are delivered. Returns the number of rows.
  Result<int64_t> DecodeBlock(int64_t& first_row) {
    int64_t rows = 0;
    for (Record record;;) {
      ARROW_RETURN_NOT_OK(context_.cancellation->Check());
      const bool wanted = next_row_ >= first_row_;
      const Result<bool> more = records_->Next(record, wanted);
      if (!more.ok()) {
        if (!IsDataError(more.status())) return more.status();
        if (wanted) failure_ = more.status();
        return rows;
      }
      if (!*more) {
        records_.reset();
        return rows;
      }
      ++next_row_;
      if (wanted && rows == 0) {
        first_row = record.number;
        ARROW_RETURN_NOT_OK(decoder_.Start(ExpectedRows()));
      }
      const bool last = dataset_->rule.Closes(weight_, record.length);
      if (!wanted) continue;
      Status status = RecordReader::Verify(record);
      if (status.ok()) status = decoder_.Append(record.payload());
      if (!status.ok()) {
        failure_ = records_->Locate(status, record);
        return rows;
      }
      ++rows;
      if (last) return rows;
    }
  }

  int64_t ExpectedRows() const {
    const RecordBlockRule& rule = dataset_->rule;
    const int64_t rows = std::min((rule.FullWeight() - weight_) / rule.Weight(rule.mean_length),
                                  records_->RemainingBytes() / (rule.mean_length + kFramingBytes));
    return rows + rows / 16 + 2;
  }

  std::shared_ptr<const RecordFiles> dataset_;
  std::unique_ptr<RecordReader> records_;  ///< Null after the last record.
  BlockDecoder decoder_;
  int64_t first_row_;
  ReadContext context_;
  int64_t next_row_ = 0;
  int64_t weight_ = 0;
  Status failure_;
};

class TFRecordSource final : public Source {
 public:
  TFRecordSource(RecordFiles dataset, SourceInfo info)
      : dataset_(std::make_shared<const RecordFiles>(std::move(dataset))), info_(std::move(info)) {
    info_.schema = dataset_->decoding.schema;
  }

  const SourceInfo& info() const override { return info_; }

  std::string PathOf(int64_t split) const override {
    return dataset_->splits->files().Show(dataset_->splits->at(split).file);
  }

  Result<std::unique_ptr<SplitReader>> Open(int64_t split, int64_t first_row,
                                            const ReadContext& context) const override {
    const Split range = dataset_->splits->at(split);
    IndexedRange known;
    if (dataset_->index && range.begin > 0) {
      ARROW_ASSIGN_OR_RAISE(known,
                            dataset_->index->Find(range.file, range.begin, range.end, context));
    }
    if (known.first) dataset_->splits->NoteStart(split, *known.first);
    std::unique_ptr<RecordReader> records;
    if (known.rows != 0) {
      ARROW_ASSIGN_OR_RAISE(records,
                            OpenRecords(split, dataset_->may_search && !known.first, context));
      if (dataset_->may_search) records->VouchForSuccessors();
    }
    return std::make_unique<TFRecordReader>(dataset_, std::move(records), first_row, context);
  }

  int64_t EstimateRows(int64_t split) const override {
    const Split range = dataset_->splits->at(split);
    return dataset_->splits->EstimateRows(range.end - range.begin, info_.estimated_rows);
  }

  Result<std::vector<int64_t>> CountBlocks(int64_t split,
                                           const ReadContext& context) const override {
    if (dataset_->index) {
      const Split range = dataset_->splits->at(split);
      ARROW_ASSIGN_OR_RAISE(const IndexedRange known,
                            dataset_->index->Make(range.file, range.begin, range.end, context));
      if (known.rows) return AsOneBlock(*known.rows);
    }
    ARROW_ASSIGN_OR_RAISE(const auto records, OpenRecords(split, dataset_->may_search, context));
    std::vector<int64_t> blocks;
    int64_t weight = 0;
    for (Record record;;) {
      ARROW_RETURN_NOT_OK(context.cancellation->Check());
      const Result<bool> more = records->Next(record, false);
      if (!more.ok()) {
        ARROW_RETURN_NOT_OK(IsDataError(more.status()) ? context.tolerate(more.status())
                                                       : more.status());
        continue;
      }
      if (!*more) return blocks;
      if (weight == 0) blocks.push_back(0);
      ++blocks.back();
      dataset_->rule.Closes(weight, record.length);
    }
  }

  SourcePtr Serve(const ScanRequest& request) const override {
    RecordFiles served = *dataset_;
    if (request.columns) {
      const Decoding& all = dataset_->decoding;
      served.decoding.complete = false;
      served.decoding.schema =
          SelectFields(*all.schema, *request.columns, all.columns, served.decoding.columns);
    }
    if (request.split_rows && !info_.splits_are_chosen) {
      auto finer = served.splits->Refined(served.may_be_plain, served.rule.mean_length,
                                          std::max(*request.split_rows, served.rule.fewest_rows),
                                          kProofBytes, *served.ordering);
      if (finer) served.splits = std::move(finer);
    }
    if (request.block_bytes) {
      served.rule.block_bytes = *request.block_bytes;
      served.rule.fewest_rows = 0;
      served.read_bytes =
          std::clamp(*request.block_bytes / 2, 2 * ByteWindow::kSmallRead, served.read_bytes);
    }
    SourceInfo info = info_;
    info.num_splits = served.splits->size();
    return std::make_shared<TFRecordSource>(std::move(served), std::move(info));
  }

 private:
  Result<std::unique_ptr<RecordReader>> OpenRecords(int64_t split, bool may_search,
                                                    const ReadContext& context) const {
    ARROW_ASSIGN_OR_RAISE(auto records,
                          RecordReader::Open(*dataset_->splits, split, may_search,
                                             dataset_->decoding.limits.record_bytes, context.io,
                                             *context.cancellation, dataset_->read_bytes));
    if (dataset_->ordering->rows_have_identity) records->GoOnAfterDamage();
    return records;
  }

  std::shared_ptr<const RecordFiles> dataset_;
  SourceInfo info_;
};

Result<std::vector<ColumnLayout>> ChooseFeatureColumns(const TFRecordOptions& options,
                                                       const Profile& profile, Ceiling most) {
  if (options.raw) return BindColumns(arrow::Schema({arrow::field("bytes", arrow::binary())}), {});
  return options.schema != nullptr ? BindColumns(*options.schema, profile)
                                   : InferColumns(profile, most);
}

/// Adds a column to the dataset, and its fixed size to the rule for blocks. Returns what its
/// other values in the sample take.
int64_t AddFeatureColumn(RecordFiles& dataset, ColumnLayout layout, const Sample& sample) {
  CellCounts counts;
  if (dataset.decoding.raw) {
    counts = {sample.records, sample.records, sample.payload_bytes};
  } else if (const auto* seen = dataset.decoding.sample->Find(layout.feature, layout.steps)) {
    for (const CellCounts& of_kind : seen->by_kind) counts.Merge(of_kind);
  }
  const int64_t value_bytes =
      layout.kind == Kind::kBytes
          ? 4
          : std::max(layout.kind == Kind::kInt64 ? 8 : 0, layout.value_type->byte_width());
  const int64_t cell_bytes = layout.ragged ? 4 : layout.unit * value_bytes;
  int64_t varying = counts.string_bytes + (layout.ragged ? counts.values * value_bytes : 0);
  RecordBlockRule& rule = dataset.rule;
  if (!layout.steps) {
    rule.fixed_bytes += cell_bytes;
  } else if (layout.fixed_steps >= 0) {
    rule.fixed_bytes += layout.fixed_steps * std::min(cell_bytes, kMaxPayloadBytes);
  } else {
    rule.fixed_bytes += 4;
    varying += counts.cells * cell_bytes;
  }

  const auto per_row = [&](int64_t total) {
    return static_cast<double>(total) / static_cast<double>(std::max<int64_t>(1, sample.records));
  };
  const ColumnDensity density{layout.steps ? per_row(counts.cells) : 1, per_row(counts.values),
                              per_row(counts.string_bytes)};
  dataset.decoding.columns.push_back({std::move(layout), density});
  return varying;
}

}  // namespace
}  // namespace tfrecord

Result<SourcePtr> OpenTFRecords(FileListPtr files, const TFRecordOptions& options,
                                const OpenContext& context) {
  using namespace tfrecord;
  if (options.raw && options.schema != nullptr) {
    return Status::Invalid("raw=True gives the one column 'bytes', so it takes no schema.");
  }
  ARROW_ASSIGN_OR_RAISE(Sample sample, TakeSample(files, options, context));
  ARROW_ASSIGN_OR_RAISE(auto columns,
                        ChooseFeatureColumns(options, sample.profile, context.limits.columns));

  const bool inferred = !options.raw && options.schema == nullptr;
  RecordFiles dataset{.decoding = {.sample = std::make_shared<Profile>(std::move(sample.profile)),
                                   .raw = options.raw,
                                   .inferred = inferred,
                                   .complete = inferred,
                                   .limits = context.limits},
                      .ordering = context.ordering};
  arrow::FieldVector fields;
  int64_t varying_bytes = 0;
  for (ColumnLayout& column : columns) {
    fields.push_back(column.field);
    varying_bytes += AddFeatureColumn(dataset, std::move(column), sample);
  }
  dataset.decoding.schema = arrow::schema(
      std::move(fields), options.schema != nullptr ? options.schema->metadata() : nullptr);
  RecordBlockRule& rule = dataset.rule;
  rule.block_bytes = context.ordering->block_bytes;
  rule.mean_length = sample.payload_bytes / std::max<int64_t>(1, sample.records);
  rule.bytes_per_kib = static_cast<int64_t>(std::min<__int128_t>(
      __int128_t{varying_bytes} * 1024 / std::max<int64_t>(1, sample.payload_bytes),
      rule.block_bytes));
  rule.fewest_rows =
      context.ordering->FewestRowsOfWidth(std::ssize(columns), rule.Weight(rule.mean_length));
  const auto parts = ChooseParts(*files, sample.may_be_plain, rule.mean_length, context.num_splits,
                                 context.ordering->byte_ranges);
  dataset.may_search = MaySearch(*files, sample);
  dataset.splits =
      std::make_shared<SplitPlan>(files, parts, sample.nested, context.ordering->draws_pieces);
  if (context.ordering->draws_pieces) {
    dataset.index = IndexRecords(files, sample.nested, dataset.may_search, context);
  }
  dataset.may_be_plain = std::move(sample.may_be_plain);

  SourceInfo info{
      .num_splits = dataset.splits->size(),
      .estimated_rows = sample.estimated_rows,
      .estimated_row_bytes = rule.DecodedBytes(rule.mean_length),
      .fingerprint = Hash(dataset.splits->Fingerprint(), rule.fixed_bytes, rule.bytes_per_kib),
      .content = std::make_shared<ContentStamper>(std::move(files)),
      .counting = SourceInfo::Counting::kByScanning,
      .splits_are_chosen = context.num_splits > 0};
  return std::make_shared<TFRecordSource>(std::move(dataset), std::move(info));
}

void Visit(Fields& field, TFRecordOptions& x) {
  field("schema", x.schema, kUnhashed);
  VisitInference(field, x.infer);
  field("raw", x.raw);
}

void Visit(Fields& field, TFRecordWriteOptions& x) {
  field("compression", x.compression);
  field("raw", x.raw);
}

// No expression tells a record from other bytes. ReadContentStart does, by its checksum.
FEEDRAIL_REGISTER(FileFormat, kTFRecordFormat,
                  {.name = "tfrecord",
                   .extensions = "tfrecord tfrecords tfrec tfr",
                   .reader = "read_tfrecords",
                   .new_reader = NewReader<TFRecordOptions, OpenTFRecords>,
                   .writer = "write_tfrecords",
                   .new_sink = NewSink<TFRecordWriteOptions, MakeTFRecordSink>,
                   .contents = Contents::kTFRecord});

}  // namespace feedrail::internal
