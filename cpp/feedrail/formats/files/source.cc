#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/array/util.h>
#include <arrow/io/interfaces.h>
#include <arrow/record_batch.h>

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

#include "feedrail/core/batches.h"
#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/gather.h"
#include "feedrail/core/random.h"
#include "feedrail/formats/files/files.h"
#include "feedrail/formats/files/labels.h"
#include "feedrail/formats/files/names.h"
#include "feedrail/formats/row_access.h"
#include "feedrail/storage/content_stamp.h"
#include "feedrail/storage/remote_file.h"

namespace feedrail::internal {
namespace {

enum class FileColumn : uint8_t { kContent, kLabel, kLabelName, kPath };

using FileNumbers = std::span<const int64_t>;

struct FileCatalog {
  FileListPtr files;
  Labels labels;
  Ceiling file_bytes;
  const OrderingPolicy* ordering;

  int64_t SizeOf(int64_t file) const { return files->files[file].size; }

  /// How many of these files, from the first on, make a block.
  int64_t BlockRows(FileNumbers numbers, int64_t block_bytes) const {
    int64_t weight = 0;
    int64_t rows = 0;
    for (const int64_t file : numbers) {
      weight += std::max(SizeOf(file), ordering->whole_files.least_file_bytes);
      if (rows > 0 && weight > block_bytes) break;
      ++rows;
    }
    return rows;
  }

  std::vector<int64_t> Blocks(FileNumbers numbers, int64_t block_bytes) const {
    std::vector<int64_t> blocks;
    for (; !numbers.empty(); numbers = numbers.subspan(blocks.back())) {
      blocks.push_back(BlockRows(numbers, block_bytes));
    }
    return blocks;
  }
};

struct Splits {
  std::vector<int64_t> files;
  std::vector<int64_t> starts = {0};  ///< In `files`, and one more for the end.

  int64_t size() const { return std::ssize(starts) - 1; }
  void Close() { starts.push_back(std::ssize(files)); }
  void DropEmpty() { starts.erase(std::ranges::unique(starts).begin(), starts.end()); }
  FileNumbers at(int64_t split) const {
    return FileNumbers(files).subspan(starts[split], starts[split + 1] - starts[split]);
  }

  Splits Keeping(const std::function<bool(int64_t, int64_t)>& keeps) const {
    Splits kept;
    for (int64_t split = 0; split < size(); ++split) {
      for (int64_t row = 0; const int64_t file : at(split)) {
        if (keeps(split, row++)) kept.files.push_back(file);
      }
      kept.Close();
    }
    return kept;
  }

  /// In splits of about `rows` files. Files cost the same wherever they lie, so each split takes
  /// its own from all over the listing, which is often sorted by class.
  Splits Spread(int64_t rows) const {
    if (files.empty()) return *this;
    const int64_t total = std::ssize(files);
    const int64_t count = std::min(total, std::max(size(), (total + rows - 1) / rows));
    Splits spread;
    for (int64_t split = 0; split < count; ++split) {
      for (int64_t next = split; next < total; next += count) spread.files.push_back(files[next]);
      spread.Close();
    }
    return spread;
  }
};

/// Reads the files end to end.
Status ReadContents(const FileList& list, FileNumbers numbers, const ReadContext& context,
                    const BufferPtr& out) {
  std::vector<const FileEntry*> entries;
  for (const int64_t number : numbers) entries.push_back(&list.files[number]);
  if (list.storage->remote()) return ReadRemoteFiles(list.storage, entries, context.io, out);
  for (uint8_t* next = out->mutable_data(); const FileEntry* entry : entries) {
    ARROW_RETURN_NOT_OK(context.cancellation->Check());
    ARROW_ASSIGN_OR_RAISE(const auto file, list.storage->Open(*entry, context.io));
    ARROW_RETURN_NOT_OK(file->ReadAt(0, entry->size, false, next));
    next += entry->size;
  }
  return {};
}

template <typename Offset>
Result<ArrayPtr> ContentColumn(const FileCatalog& catalog, FileNumbers numbers, const TypePtr& type,
                               const ReadContext& context) {
  ARROW_ASSIGN_OR_RAISE(const auto offsets, NewBuffer((std::ssize(numbers) + 1) * sizeof(Offset)));
  auto* end = offsets->template mutable_data_as<Offset>();
  *end = 0;
  for (const int64_t file : numbers) {
    if (const Status fits = catalog.file_bytes.Check(catalog.SizeOf(file), "the file");
        !fits.ok()) {
      return WithContext(fits, catalog.files->Show(file));
    }
    end[1] = end[0] + static_cast<Offset>(catalog.SizeOf(file));
    ++end;
  }
  ARROW_ASSIGN_OR_RAISE(const auto data, NewBuffer(*end));
  ARROW_RETURN_NOT_OK(ReadContents(*catalog.files, numbers, context, data));
  return arrow::MakeArray(
      arrow::ArrayData::Make(type, std::ssize(numbers), {nullptr, offsets, data}, 0));
}

template <typename Builder, typename Value>
Result<ArrayPtr> Build(FileNumbers numbers, const Value& value_of) {
  Builder builder(BufferPool());
  for (const int64_t file : numbers) ARROW_RETURN_NOT_OK(builder.Append(value_of(file)));
  return builder.Finish();
}

Result<ArrayPtr> ReadColumn(const FileCatalog& catalog, FileNumbers numbers, FileColumn column,
                            const TypePtr& type, const ReadContext& context) {
  const Labels& labels = catalog.labels;
  if (column == FileColumn::kLabel) {
    return Build<arrow::Int64Builder>(numbers, [&](int64_t file) { return labels.of_file[file]; });
  }
  if (column != FileColumn::kContent) {
    const auto text = [&](int64_t file) {
      return column == FileColumn::kPath ? catalog.files->Show(file)
                                         : labels.names[labels.of_file[file]];
    };
    return type->id() == arrow::Type::BINARY ? Build<arrow::BinaryBuilder>(numbers, text)
                                             : Build<arrow::StringBuilder>(numbers, text);
  }
  return type->id() == arrow::Type::BINARY
             ? ContentColumn<int32_t>(catalog, numbers, type, context)
             : ContentColumn<int64_t>(catalog, numbers, type, context);
}

class WholeFileSource final : public Source,
                              public RowAccess,
                              public std::enable_shared_from_this<WholeFileSource> {
 public:
  WholeFileSource(std::shared_ptr<const FileCatalog> catalog, Splits splits,
                  std::vector<FileColumn> columns, SourceInfo info, int64_t block_bytes)
      : catalog_(std::move(catalog)),
        splits_(std::make_shared<Splits>(std::move(splits))),
        columns_(std::move(columns)),
        info_(std::move(info)),
        block_bytes_(block_bytes) {
    info_.num_splits = splits_->size();
    info_.estimated_rows = std::ssize(splits_->files);
  }

  const SourceInfo& info() const override { return info_; }

  std::string PathOf(int64_t split) const override {
    const FileNumbers numbers = splits_->at(split);
    if (numbers.empty()) return "";
    std::string first = catalog_->files->Show(numbers[0]);
    if (numbers.size() == 1) return first;
    return first + " and " + std::to_string(numbers.size() - 1) + " more";
  }

  FileNumbers FilesOf(int64_t split) const override { return splits_->at(split); }

  int64_t EstimateRows(int64_t split) const override { return std::ssize(splits_->at(split)); }

  Result<std::unique_ptr<SplitReader>> Open(int64_t split, int64_t first_row,
                                            const ReadContext& context) const override {
    return std::make_unique<Reader>(shared_from_this(), splits_->at(split), first_row, context);
  }

  Result<std::vector<int64_t>> CountBlocks(int64_t split,
                                           const ReadContext& /*context*/) const override {
    return catalog_->Blocks(splits_->at(split), block_bytes_);
  }

  SourcePtr Serve(const ScanRequest& request) const override {
    Splits splits = request.keeps ? splits_->Keeping(request.keeps) : *splits_;
    if (catalog_->ordering->rows_have_identity && !info_.splits_are_chosen) splits.DropEmpty();
    if (request.split_rows && !info_.splits_are_chosen) splits = splits.Spread(*request.split_rows);
    std::vector<FileColumn> columns = columns_;
    SourceInfo info = info_;
    if (request.columns)
      info.schema = SelectFields(*info_.schema, *request.columns, columns_, columns);
    return std::make_shared<WholeFileSource>(catalog_, std::move(splits), std::move(columns),
                                             std::move(info),
                                             request.block_bytes.value_or(block_bytes_));
  }

  int64_t num_rows() const override { return std::ssize(splits_->files); }

  int64_t BytesOfRow(int64_t row) const override {
    return std::max(catalog_->SizeOf(splits_->files[row]),
                    catalog_->ordering->whole_files.least_file_bytes);
  }

  Result<BatchPtr> Take(RowList rows, const ReadContext& context) const override {
    std::vector<int64_t> numbers;
    numbers.reserve(rows.size());
    for (const int64_t row : rows) numbers.push_back(splits_->files[row]);
    // The bytes of one array must fit its offsets.
    std::vector<BatchPtr> parts;
    for (FileNumbers left = numbers; !left.empty(); left = left.subspan(parts.back()->num_rows())) {
      ARROW_ASSIGN_OR_RAISE(parts.emplace_back(),
                            ReadFiles(left.first(catalog_->BlockRows(left, INT32_MAX)), context));
    }
    return Concatenate(std::move(parts));
  }

 private:
  Result<BatchPtr> ReadFiles(FileNumbers numbers, const ReadContext& context) const {
    arrow::ArrayVector columns;
    for (int i = 0; i < info_.schema->num_fields(); ++i) {
      ARROW_ASSIGN_OR_RAISE(
          columns.emplace_back(),
          ReadColumn(*catalog_, numbers, columns_[i], info_.schema->field(i)->type(), context));
    }
    return arrow::RecordBatch::Make(info_.schema, std::ssize(numbers), std::move(columns));
  }

  class Reader final : public SplitReader {
   public:
    Reader(std::shared_ptr<const WholeFileSource> source, FileNumbers numbers, int64_t first_row,
           ReadContext context)
        : source_(std::move(source)),
          numbers_(numbers),
          row_(first_row),
          context_(std::move(context)) {}

    Result<std::optional<SourceBlock>> Next() override {
      if (row_ >= std::ssize(numbers_)) return std::nullopt;
      const FileCatalog& catalog = *source_->catalog_;
      while (block_end_ <= row_) {
        block_end_ += catalog.BlockRows(numbers_.subspan(block_end_), source_->block_bytes_);
      }
      const FileNumbers block = numbers_.subspan(row_, block_end_ - row_);
      ARROW_ASSIGN_OR_RAISE(BatchPtr rows, source_->ReadFiles(block, context_));
      return SourceBlock{std::move(rows), std::exchange(row_, block_end_)};
    }

   private:
    std::shared_ptr<const WholeFileSource> source_;
    FileNumbers numbers_;
    int64_t row_;
    int64_t block_end_ = 0;
    ReadContext context_;
  };

  std::shared_ptr<const FileCatalog> catalog_;
  std::shared_ptr<const Splits> splits_;
  std::vector<FileColumn> columns_;
  SourceInfo info_;
  int64_t block_bytes_;
};

Splits CutFileList(const FileCatalog& catalog, int64_t wanted) {
  Splits splits;
  const int64_t total = std::ssize(catalog.files->files);
  splits.files.resize(total);
  std::iota(splits.files.begin(), splits.files.end(), 0);
  if (wanted == 0) {
    for (const int64_t rows : catalog.Blocks(splits.files, catalog.ordering->block_bytes)) {
      splits.starts.push_back(splits.starts.back() + rows);
    }
  }
  const int64_t count = std::min(wanted, total);
  for (int64_t split = 1; split <= count; ++split) splits.starts.push_back(total * split / count);
  return splits;
}

/// Consecutive files make up a split of about one block.
template <bool kAsImages>
Result<SourcePtr> OpenWholeFiles(FileListPtr files, const WholeFileOptions& options,
                                 const OpenContext& context) {
  if (options.labels) files = WithoutHiddenClasses(std::move(files), *options.labels);
  int64_t bytes = 0;
  int64_t largest = 0;
  for (const FileEntry& file : files->files) {
    bytes += file.size;
    largest = std::max(largest, file.size);
  }
  const auto catalog =
      std::make_shared<FileCatalog>(FileCatalog{.files = std::move(files),
                                                .file_bytes = context.limits.record_bytes,
                                                .ordering = context.ordering});
  std::vector<FileColumn> columns = {FileColumn::kContent};
  arrow::FieldVector fields = {
      arrow::field(kAsImages ? "image" : "bytes",
                   largest < INT32_MAX ? arrow::binary() : arrow::large_binary())};
  uint64_t fingerprint = Hash(catalog->files->Fingerprint(), context.num_splits);
  if (options.labels) {
    ARROW_ASSIGN_OR_RAISE(catalog->labels, LabelByFolder(*catalog->files, *options.labels));
    for (const std::string& name : catalog->labels.names) fingerprint = HashText(name, fingerprint);
    columns.insert(columns.end(), {FileColumn::kLabel, FileColumn::kLabelName});
    fields.push_back(arrow::field("label", arrow::int64()));
    fields.push_back(arrow::field("label_name", arrow::utf8()));
  }
  if (options.read.include_paths) {
    ARROW_RETURN_NOT_OK(CheckPathsAreText(*catalog->files, "leave out include_paths"));
    columns.push_back(FileColumn::kPath);
    fields.push_back(arrow::field("path", arrow::utf8()));
  }
  if (kAsImages) {
    columns.push_back(FileColumn::kPath);
    fields.push_back(arrow::field(kImageFileColumn, arrow::binary()));
  }
  SourceInfo info{
      .schema = arrow::schema(std::move(fields)),
      .estimated_row_bytes = context.ordering->whole_files.other_row_bytes +
                             bytes / std::max<int64_t>(1, std::ssize(catalog->files->files)),
      .fingerprint = fingerprint,
      .content = std::make_shared<ContentStamper>(catalog->files),
      .splits_are_chosen = context.num_splits > 0,
      .names_own_paths = true,
      .can_leave_out_rows = true,
      .row_files = catalog->files};
  for (int column = 1; column < info.schema->num_fields(); ++column) {
    info.listed_columns.push_back(info.schema->field(column)->name());
  }
  return std::make_shared<WholeFileSource>(catalog, CutFileList(*catalog, context.num_splits),
                                           std::move(columns), std::move(info),
                                           context.ordering->block_bytes);
}

}  // namespace

void Visit(Fields& field, WholeFileOptions& x) { field("labels", x.labels, kUnhashed); }

FEEDRAIL_REGISTER(FileFormat, kBinaryFormat,
                  {.name = "binary",
                   .reader = "read_binary_files",
                   .new_reader = NewReader<WholeFileOptions, OpenWholeFiles<false>>,
                   .contents = Contents::kAnything,
                   .listing = {.underscores = true, .ignores_tables = true},
                   .takes_any_bytes = true});

// HEIC and JPEG XL are not decoded, but are listed so that they are an error and not passed over.
FEEDRAIL_REGISTER(FileFormat, kImageFormat,
                  {.name = "images",
                   .extensions = "jpg jpeg jpe jfif mpo png apng gif bmp webp tif tiff ppm pgm pbm "
                                 "pnm jp2 j2k jpx avif heic heif jxl",
                   .signature = R"(\xff\xd8\xff|\x89PNG\r\n|GIF8[79]a.{2,64}\x00|II[*+]\x00|)"
                                R"(MM\x00[*+]|....jP  |RIFF....WEBP|BM....\x00{4}|....ftypavi[fs]|)"
                                R"(P[4-6]\s+(#[^\n]*\n\s*)*\d+\s+\d+\s)",
                   .reader = "read_images",
                   .new_reader = NewReader<WholeFileOptions, OpenWholeFiles<true>>,
                   .picks_by_extension = true,
                   .listing = {.underscores = true, .ignores_tables = true},
                   .takes_any_bytes = true});

}  // namespace feedrail::internal
