#pragma once

#include <arrow/io/type_fwd.h>
#include <arrow/type_fwd.h>

#include <cstdint>
#include <memory>
#include <string_view>

#include "feedrail/core/status.h"

namespace arrow::util {
class Decompressor;
}

namespace feedrail::internal {

enum class Compression : uint8_t { kNone, kGzip, kZstd, kBz2, kLz4 };

/// How much of a file's start CompressionOf needs.
constexpr int64_t kCompressionMagicBytes = 10;

/// Tells by magic number. Fails with DataError for a known form that is not read (xz, zip, 7z).
Result<Compression> CompressionOf(std::string_view start);

/// The content of a compressed file of one or several members, front to back, in constant memory.
/// One thread at a time may call it.
class DecompressingStream {
 public:
  /// `compression` is not kNone. The file is read `read_bytes` at a time.
  static Result<std::unique_ptr<DecompressingStream>> Open(
      std::shared_ptr<arrow::io::RandomAccessFile> file, int64_t file_size, Compression compression,
      int64_t read_bytes = int64_t{256} << 10);

  /// Gives up to `size` bytes, at least one unless the content has ended or `size` is 0. Gives all
  /// that precedes damage or a cut, however the calls are sized, and then fails with a DataError
  /// that names neither file nor position.
  Result<int64_t> Read(uint8_t* out, int64_t size);

  /// Bytes of content given so far, and the bytes of the file that they took.
  int64_t produced() const { return delivered_; }
  int64_t consumed() const { return consumed_; }
  int64_t unread_file_bytes() const { return file_size_ - consumed_; }
  /// Content bytes for each byte of the file, so far.
  double ratio() const;
  int64_t HeldBytes() const;

 private:
  Result<std::string_view> Input();

  std::shared_ptr<arrow::io::RandomAccessFile> file_;
  int64_t file_size_ = 0;
  Compression compression_ = Compression::kNone;
  int64_t decoder_bytes_ = 0;
  std::shared_ptr<arrow::util::Decompressor> decompressor_;
  std::shared_ptr<arrow::Buffer> input_;
  int64_t input_begin_ = 0;  ///< The part of the file that `input_` holds.
  int64_t input_end_ = 0;
  int64_t consumed_ = 0;
  int64_t produced_ = 0;
  int64_t delivered_ = 0;  ///< Above `produced_` while starting over.
  int64_t damage_after_ = INT64_MAX;
};

}  // namespace feedrail::internal
