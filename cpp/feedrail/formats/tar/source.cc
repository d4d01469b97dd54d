#include <arrow/type.h>

#include <algorithm>
#include <utility>

#include "feedrail/core/random.h"
#include "feedrail/formats/files/names.h"
#include "feedrail/formats/tar/inference.h"
#include "feedrail/formats/tar/pieces.h"
#include "feedrail/formats/tar/reader.h"
#include "feedrail/formats/tar/webdataset.h"
#include "feedrail/formats/tfrecord/split_plan.h"
#include "feedrail/storage/content_stamp.h"

namespace feedrail::internal {
namespace tar {
namespace {

/// What a source keeps, however it is served.
struct Shards {
  explicit Shards(FileListPtr list)
      : files(std::move(list)),
        uncut(files, std::vector<int64_t>(files->files.size(), 1), false, true) {}

  FileListPtr files;
  std::vector<Split> splits;
  tfrecord::SplitPlan uncut;  ///< Pieces are byte ranges, by the same rules as TFRecord's.
  std::vector<bool> may_be_plain;
  std::unique_ptr<ShardEntrances> entrances;  ///< Null unless OrderingPolicy::enters_files.
  const OrderingPolicy* ordering = nullptr;
};

class WebDatasetSource final : public Source {
 public:
  WebDatasetSource(std::shared_ptr<const Shards> shards,
                   std::shared_ptr<const tfrecord::SplitPlan> pieces, Columns columns,
                   SourceInfo info)
      : shards_(std::move(shards)),
        pieces_(std::move(pieces)),
        columns_(std::make_shared<Columns>(std::move(columns))),
        info_(std::move(info)) {
    info_.schema = columns_->schema;
    info_.num_splits = pieces_ ? pieces_->size() : std::ssize(shards_->splits);
  }

  const SourceInfo& info() const override { return info_; }

  std::string PathOf(int64_t split) const override {
    return shards_->files->Show(RangeOf(split).file);
  }

  Result<std::unique_ptr<SplitReader>> Open(int64_t split, int64_t first_row,
                                            const ReadContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(std::optional<Split> entered, Enter(split, context));
    const bool is_remote = shards_->files->storage->remote();
    if (entered && is_remote && columns_->block_bytes < kRemoteRead) {
      entered->read_bytes = std::max(kLocalRead, columns_->block_bytes / kLocalRead * kLocalRead);
    }
    return ReadSamples(shards_->files, entered, columns_, first_row, context);
  }

  int64_t EstimateRows(int64_t split) const override {
    const Split range = RangeOf(split);
    const int64_t end = std::min(range.end, shards_->files->files[range.file].size);
    return shards_->uncut.EstimateRows(end - range.begin, info_.estimated_rows);
  }

  Result<std::vector<int64_t>> CountBlocks(int64_t split,
                                           const ReadContext& context) const override {
    Split range = RangeOf(split);
    if (shards_->entrances) {
      ARROW_ASSIGN_OR_RAISE(
          const IndexedRange known,
          shards_->entrances->index().Make(range.file, range.begin, range.end, context));
      if (known.rows) return AsOneBlock(*known.rows);
    }
    if (pieces_) {  // The shard is damaged, so its first piece has all its samples.
      if (range.begin > 0) return std::vector<int64_t>();
      range.end = INT64_MAX;
    }
    std::vector<int64_t> blocks;
    const Status status = Count(range, context, blocks);
    ARROW_RETURN_NOT_OK(IsDataError(status) ? context.tolerate(status) : status);
    return blocks;
  }

  SourcePtr Serve(const ScanRequest& request) const override {
    Columns columns = *columns_;
    if (request.columns) {
      columns.complete = false;
      columns.schema =
          SelectFields(*info_.schema, *request.columns, columns_->shares, columns.shares);
    }
    columns.block_bytes = request.block_bytes.value_or(columns.block_bytes);
    auto pieces = pieces_;
    if (request.split_rows && shards_->entrances && !info_.splits_are_chosen &&
        std::ssize(shards_->splits) == shards_->uncut.size()) {
      pieces =
          shards_->uncut.Refined(shards_->may_be_plain, shards_->entrances->mean_bytes(),
                                 *request.split_rows, tfrecord::kSmallestPiece, *shards_->ordering);
    }
    return std::make_shared<WebDatasetSource>(shards_, pieces, std::move(columns), info_);
  }

 private:
  Split RangeOf(int64_t split) const {
    if (!pieces_) return shards_->splits[split];
    const tfrecord::Split piece = pieces_->at(split);
    return {piece.file, piece.begin, piece.end};
  }

  Result<std::optional<Split>> Enter(int64_t split, const ReadContext& context) const {
    if (!pieces_) return RangeOf(split);
    return shards_->entrances->Enter(RangeOf(split), context);
  }

  Status Count(const Split& split, const ReadContext& context, std::vector<int64_t>& blocks) const {
    ARROW_ASSIGN_OR_RAISE(Samples samples,
                          Samples::Open(*shards_->files, split, columns_->sample_bytes, context.io,
                                        *context.cancellation));
    for (int64_t weight = 0;;) {
      ARROW_ASSIGN_OR_RAISE(const std::optional<Sample> sample, samples.Pass());
      if (!sample) return {};
      if (weight == 0) blocks.push_back(0);
      ++blocks.back();
      ClosesBlock(weight, *sample, columns_->block_bytes);
    }
  }

  std::shared_ptr<const Shards> shards_;
  std::shared_ptr<const tfrecord::SplitPlan> pieces_;  ///< Null unless it is cut into pieces.
  std::shared_ptr<const Columns> columns_;
  SourceInfo info_;
};

TypePtr TypeOfSuffix(const std::string& suffix) {
  const std::string last = suffix.substr(suffix.rfind('.') + 1);
  if (last == "cls" || last == "cls2") return arrow::int64();
  return last == "txt" || last == "text" || last == "json" ? arrow::utf8() : arrow::binary();
}

Result<Columns> ChooseMemberColumns(const WebDatasetOptions& options, const ShardSummary& summary) {
  std::vector<std::string> suffixes;
  if (!options.suffixes.empty()) {
    for (const std::string& given : options.suffixes) {
      suffixes.push_back(Lowered(given.substr(given.starts_with('.') ? 1 : 0)));
      if (suffixes.back().empty() || given.find_first_of("*?/") != std::string::npos) {
        return Status::Invalid("suffixes takes plain suffixes such as 'jpg', not '", given, "'.");
      }
    }
  } else {
    for (const auto& [suffix, bytes] : summary.bytes_by_suffix) suffixes.push_back(suffix);
  }
  Columns columns{.shares = {0},
                  .sample_weight = summary.weight / std::max<int64_t>(1, summary.samples),
                  .complete = options.suffixes.empty()};
  arrow::FieldVector fields = {arrow::field(kKeyColumn, arrow::utf8())};
  for (const std::string& suffix : suffixes) {
    if (suffix == kKeyColumn || suffix == kUrlColumn || std::ranges::count(suffixes, suffix) > 1) {
      return SchemaError("there would be two columns '", suffix, "'. Choose with suffixes=.");
    }
    if (!IsUtf8(suffix)) return DataError("the members' suffix '", suffix, "' ", kNameIsNoText);
    fields.push_back(arrow::field(suffix, options.decode ? TypeOfSuffix(suffix) : arrow::binary()));
    const auto seen = summary.bytes_by_suffix.find(suffix);
    const int64_t bytes = seen != summary.bytes_by_suffix.end() ? seen->second : 0;
    columns.shares.push_back(static_cast<double>(bytes) / static_cast<double>(summary.weight + 1));
  }
  fields.push_back(arrow::field(kUrlColumn, arrow::utf8()));
  columns.shares.push_back(0);
  columns.schema = arrow::schema(std::move(fields));
  return columns;
}

}  // namespace
}  // namespace tar

Result<SourcePtr> OpenWebDataset(FileListPtr files, const WebDatasetOptions& options,
                                 const OpenContext& context) {
  using namespace tar;
  ARROW_RETURN_NOT_OK(CheckPathsAreText(*files, "read a link to it"));
  ARROW_ASSIGN_OR_RAISE(const ShardSummary summary, InspectShards(*files, context));
  ARROW_ASSIGN_OR_RAISE(Columns columns, ChooseMemberColumns(options, summary));
  columns.block_bytes = context.ordering->block_bytes;
  columns.sample_bytes = context.limits.record_bytes;
  ARROW_ASSIGN_OR_RAISE(std::vector<Split> splits, CutShards(*files, context));
  SourceInfo info{.estimated_rows = summary.estimated_samples,
                  .estimated_row_bytes = columns.sample_weight,
                  .fingerprint = files->Fingerprint(),
                  .content = std::make_shared<ContentStamper>(files),
                  .counting = SourceInfo::Counting::kByScanning,
                  .splits_are_chosen = context.num_splits == std::ssize(splits)};
  for (const Split& split : splits) info.fingerprint = Hash(info.fingerprint, split.begin);
  const auto shards = std::make_shared<Shards>(std::move(files));
  shards->splits = std::move(splits);
  shards->may_be_plain = GuessPlainShards(*shards->files, summary);
  shards->ordering = context.ordering;
  if (context.ordering->enters_files) {
    const size_t members = std::max(summary.bytes_by_suffix.size(), options.suffixes.size());
    shards->entrances = std::make_unique<ShardEntrances>(shards->files, summary, members, context);
  }
  return std::make_shared<WebDatasetSource>(shards, nullptr, std::move(columns), std::move(info));
}

void Visit(Fields& field, WebDatasetOptions& x) {
  field("suffixes", x.suffixes, kUnhashed);
  field("decode", x.decode, kUnhashed);
}

FEEDRAIL_REGISTER(
    FileFormat, kWebDatasetFormat,
    {.name = "webdataset",
     .extensions = "tar tgz tbz tbz2 tzst txz tar.gz tar.bz2 tar.zst tar.zstd tar.lz4 tar.xz",
     .signature = R"(.{257}ustar(\x00|  \x00))",
     .reader = "read_webdataset",
     .new_reader = NewReader<WebDatasetOptions, OpenWebDataset>,
     .picks_by_extension = true,
     .listing = {.ignores_tables = true}});

}  // namespace feedrail::internal
