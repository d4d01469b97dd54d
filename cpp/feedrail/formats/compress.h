#pragma once

#include <arrow/io/type_fwd.h>
#include <arrow/util/type_fwd.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "feedrail/core/status.h"

namespace feedrail::internal {

/// A way to compress a file.
struct FileCodec {
  arrow::Compression::type type = arrow::Compression::UNCOMPRESSED;
  int level = 0;
  std::string extension;
  bool is_zlib = false;  ///< GZIP's data, in zlib's header and trailer.
};

/// `name` is "gzip", "zstd", "bz2", "lz4" or empty.
Result<FileCodec> FileCodecNamed(const std::string& name);

/// Bytes on their way into a file, which may be compressed.
class FileOutput {
 public:
  /// How much to gather before writing: it is still in cache when the system copies it.
  static constexpr int64_t kFlushBytes = int64_t{256} << 10;

  static Result<std::unique_ptr<FileOutput>> Open(std::shared_ptr<arrow::io::OutputStream> stream,
                                                  const FileCodec& codec);

  /// A buffer to append to.
  std::string& text() { return text_; }
  Status FlushIfFull() { return std::ssize(text_) < kFlushBytes ? Status() : Flush(); }
  /// For a caller with a buffer of its own, in place of text().
  Status Write(std::string_view bytes);
  /// Leaves the stream open.
  Status Finish();

 private:
  Status Flush();

  std::shared_ptr<arrow::io::OutputStream> stream_;
  std::shared_ptr<arrow::util::Compressor> compressor_;
  std::string text_;
  std::vector<uint8_t> compressed_;
};

}  // namespace feedrail::internal
