#include <arrow/type.h>

#include <algorithm>
#include <utility>

#include "feedrail/core/random.h"
#include "feedrail/formats/files/names.h"
#include "feedrail/formats/tar/inference.h"
#include "feedrail/formats/tar/reader.h"
#include "feedrail/formats/tar/webdataset.h"
#include "feedrail/storage/content_stamp.h"

namespace feedrail::internal {
namespace tar {
namespace {

class WebDatasetSource final : public Source {
 public:
  WebDatasetSource(FileListPtr files, std::vector<Split> splits, Columns columns, SourceInfo info)
      : files_(std::move(files)),
        splits_(std::move(splits)),
        columns_(std::make_shared<Columns>(std::move(columns))),
        info_(std::move(info)) {
    info_.schema = columns_->schema;
    info_.num_splits = std::ssize(splits_);
  }

  const SourceInfo& info() const override { return info_; }
  std::string PathOf(int64_t split) const override { return files_->Show(splits_[split].file); }

  Result<std::unique_ptr<SplitReader>> Open(int64_t split, int64_t first_row,
                                            const ReadContext& context) const override {
    return ReadSamples(files_, splits_[split], columns_, first_row, context);
  }

  Result<std::vector<int64_t>> CountBlocks(int64_t split,
                                           const ReadContext& context) const override {
    std::vector<int64_t> blocks;
    const Status status = Count(splits_[split], context, blocks);
    ARROW_RETURN_NOT_OK(IsDataError(status) ? context.tolerate(status) : status);
    return blocks;
  }

  SourcePtr Serve(const ScanRequest& request) const override {
    if (!request.columns) return nullptr;
    Columns selected{.sample_weight = columns_->sample_weight,
                     .block_bytes = columns_->block_bytes,
                     .sample_bytes = columns_->sample_bytes};
    selected.schema =
        SelectFields(*info_.schema, *request.columns, columns_->shares, selected.shares);
    return std::make_shared<WebDatasetSource>(files_, splits_, std::move(selected), info_);
  }

 private:
  Status Count(const Split& split, const ReadContext& context, std::vector<int64_t>& blocks) const {
    ARROW_ASSIGN_OR_RAISE(Samples samples, Samples::Open(*files_, split, columns_->sample_bytes,
                                                         context.io, *context.cancellation));
    const Samples::Visit pass = [](const Member&, const std::string&) { return Status(); };
    for (int64_t weight = 0;;) {
      ARROW_ASSIGN_OR_RAISE(const std::optional<Sample> sample, samples.Next(pass));
      if (!sample) return {};
      if (weight == 0) blocks.push_back(0);
      ++blocks.back();
      ClosesBlock(weight, *sample, columns_->block_bytes);
    }
  }

  FileListPtr files_;
  std::vector<Split> splits_;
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
  return std::make_shared<WebDatasetSource>(std::move(files), std::move(splits), std::move(columns),
                                            std::move(info));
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
