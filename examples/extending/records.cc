// A file format, as docs/architecture.md shows it. Builds with tests have it in the extension.

#include <arrow/array/builder_binary.h>
#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <arrow/record_batch.h>
#include <arrow/util/ubsan.h>

#include <algorithm>

#include "feedrail/core/batches.h"
#include "feedrail/core/buffer_pool.h"
#include "feedrail/formats/format.h"
#include "feedrail/storage/content_stamp.h"

namespace feedrail::internal {

struct RecordsOptions {
  ReadOptions read;
  std::string column = "bytes";
};

void Visit(Fields& field, RecordsOptions& x) { field("column", x.column); }

/// A file is "RECS", a 32-bit width, and records of that many bytes.
struct RecordsReader final : SplitReader {
  static constexpr int64_t kHeaderBytes = 8;

  Result<std::optional<SourceBlock>> Next() override {
    if (row >= rows) return std::nullopt;
    const int64_t count = std::min(rows - row, block_rows - row % block_rows);
    ARROW_ASSIGN_OR_RAISE(const auto bytes,
                          file->ReadAt(kHeaderBytes + row * width, count * width));
    arrow::BinaryBuilder records(BufferPool());
    for (int64_t at = 0; at + width <= bytes->size(); at += width) {
      ARROW_RETURN_NOT_OK(records.Append(std::string_view(*bytes).substr(at, width)));
    }
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr column, records.Finish());
    return SourceBlock{arrow::RecordBatch::Make(schema, column->length(), {column}),
                       std::exchange(row, row + count)};
  }

  SchemaPtr schema;
  std::shared_ptr<arrow::io::RandomAccessFile> file;
  int64_t width = 0;
  int64_t rows = 0;
  int64_t block_rows = 1;
  int64_t row = 0;
};

/// A split for each file.
class RecordsSource final : public Source {
 public:
  RecordsSource(FileListPtr files, const RecordsOptions& options, const OpenContext& context)
      : files_(std::move(files)),
        info_{.schema = arrow::schema({arrow::field(options.column, arrow::binary())}),
              .num_splits = std::ssize(files_->files),
              .fingerprint = files_->Fingerprint(),
              .content = std::make_shared<ContentStamper>(files_),
              .counting = SourceInfo::Counting::kByScanning},
        record_bytes_(context.limits.record_bytes),
        block_bytes_(context.ordering->block_bytes) {}

  const SourceInfo& info() const override { return info_; }
  std::string PathOf(int64_t split) const override { return files_->Show(split); }

  Result<std::unique_ptr<SplitReader>> Open(int64_t split, int64_t first_row,
                                            const ReadContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(RecordsReader reader, ReadHeader(split, context));
    reader.row = first_row;
    return std::make_unique<RecordsReader>(std::move(reader));
  }

  Result<std::vector<int64_t>> CountBlocks(int64_t split,
                                           const ReadContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(const RecordsReader reader, ReadHeader(split, context));
    std::vector<int64_t> blocks(reader.rows / reader.block_rows, reader.block_rows);
    if (reader.rows % reader.block_rows > 0) blocks.push_back(reader.rows % reader.block_rows);
    return blocks;
  }

 private:
  Result<RecordsReader> ReadHeader(int64_t split, const ReadContext& context) const {
    RecordsReader reader;
    reader.schema = info_.schema;
    ARROW_ASSIGN_OR_RAISE(reader.file, files_->storage->Open(files_->files[split], context.io));
    ARROW_ASSIGN_OR_RAISE(const auto header, reader.file->ReadAt(0, RecordsReader::kHeaderBytes));
    const int64_t bytes = files_->files[split].size - RecordsReader::kHeaderBytes;
    if (bytes >= 0 && std::string_view(*header).starts_with("RECS")) {
      reader.width = arrow::util::SafeLoadAs<uint32_t>(header->data() + 4);
    }
    const Status fault = reader.width == 0 || bytes % reader.width != 0
                             ? DataError("it is cut short, or no file of records. Copy it again.")
                             : record_bytes_.Check(reader.width, "a record");
    if (!fault.ok()) {  // If the user has asked for skipping, the file has no rows.
      ARROW_RETURN_NOT_OK(context.tolerate(WithContext(fault, PathOf(split))));
      return reader;
    }
    reader.rows = bytes / reader.width;
    reader.block_rows = std::max<int64_t>(1, block_bytes_ / reader.width);
    return reader;
  }

  FileListPtr files_;
  SourceInfo info_;
  Ceiling record_bytes_;
  int64_t block_bytes_;
};

Result<SourcePtr> OpenRecordFiles(FileListPtr files, const RecordsOptions& options,
                                  const OpenContext& context) {
  return std::make_shared<RecordsSource>(std::move(files), options, context);
}

FEEDRAIL_REGISTER(FileFormat, kRecordsFormat,
                  {.name = "records",
                   .extensions = "recs",
                   .signature = "RECS",
                   .reader = "read_records",
                   .new_reader = NewReader<RecordsOptions, OpenRecordFiles>});

}  // namespace feedrail::internal
