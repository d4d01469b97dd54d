#include "feedrail/formats/content_start.h"

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>

#include <string_view>
#include <utility>

#include "feedrail/core/batches.h"
#include "feedrail/formats/decompress.h"
#include "feedrail/formats/tfrecord/byte_window.h"
#include "feedrail/formats/tfrecord/framing.h"

namespace feedrail::internal {
namespace {

ContentStart ContentStartOf(const BufferPtr& bytes, std::string compression) {
  return {bytes, std::move(compression),
          bytes->size() >= tfrecord::kHeaderBytes && tfrecord::IsIntact(bytes->data(), 8)};
}

std::string CompressionName(Compression compression) {
  switch (compression) {
    case Compression::kZstd:
      return "zstd";
    case Compression::kBz2:
      return "bz2";
    case Compression::kLz4:
      return "lz4";
    default:
      return "gzip";
  }
}

Result<BufferPtr> Decompress(const std::shared_ptr<arrow::io::RandomAccessFile>& file,
                             int64_t file_size, Compression compression, int64_t length) {
  ARROW_ASSIGN_OR_RAISE(const auto stream, DecompressingStream::Open(file, file_size, compression));
  ARROW_ASSIGN_OR_RAISE(const BufferPtr bytes, arrow::AllocateBuffer(length));
  int64_t size = 0;
  while (size < length) {
    const Result<int64_t> read = stream->Read(bytes->mutable_data() + size, length - size);
    if (IsDataError(read.status())) {
      if (size >= tfrecord::kHeaderBytes) break;  // Fewer bytes tell no format.
      return DataError("its ", CompressionName(compression),
                       " data cannot be read: ", read.status().message(), ".");
    }
    ARROW_RETURN_NOT_OK(read.status());
    if (*read == 0) break;
    size += *read;
  }
  return arrow::SliceBuffer(bytes, 0, size);
}

}  // namespace

Result<ContentStart> ReadContentStart(const std::shared_ptr<arrow::io::RandomAccessFile>& file,
                                      int64_t file_size, int64_t length) {
  ARROW_ASSIGN_OR_RAISE(const BufferPtr stored, file->ReadAt(0, length, true));
  const std::string_view start(*stored);
  ContentStart plain = ContentStartOf(stored, "");
  // A record's length may look like any compression's mark, and a zip archive may hold arrays.
  if (plain.is_tfrecord || start.starts_with("PK")) return plain;
  ARROW_ASSIGN_OR_RAISE(const Compression compression, CompressionOf(start));
  if (compression != Compression::kNone) {
    ARROW_ASSIGN_OR_RAISE(const BufferPtr bytes, Decompress(file, file_size, compression, length));
    return ContentStartOf(bytes, CompressionName(compression));
  }
  // Text may begin as zlib does, so that counts only around TFRecord.
  if (!tfrecord::IsCompressed({stored->data(), start.size()})) return plain;
  const Result<BufferPtr> inflated = Decompress(file, file_size, Compression::kGzip, length);
  if (IsDataError(inflated.status())) return plain;
  ARROW_RETURN_NOT_OK(inflated.status());
  ContentStart found = ContentStartOf(*inflated, "zlib");
  return found.is_tfrecord ? found : plain;
}

}  // namespace feedrail::internal
