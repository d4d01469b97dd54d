#pragma once

#include <arrow/io/interfaces.h>

#include <cstdint>
#include <memory>
#include <string_view>

#include "feedrail/core/status.h"

namespace feedrail::internal::pq {

/// A column chunk as a stream for parquet::PageReader. It reads about a page at a time and hands
/// out slices, where Arrow's buffered stream would copy each page again. Going through it in
/// order reads each byte of the file once.
class ChunkStream final : public arrow::io::InputStream {
 public:
  /// `range` lies within the file.
  ChunkStream(std::shared_ptr<arrow::io::RandomAccessFile> file, arrow::io::ReadRange range);

  /// Gives what it has, if that is enough for a usual header, and all `bytes` when asked again.
  Result<std::string_view> Peek(int64_t bytes) override;
  Result<std::shared_ptr<arrow::Buffer>> Read(int64_t bytes) override;
  Result<int64_t> Read(int64_t bytes, void* out) override;
  Result<int64_t> Tell() const override { return position_; }
  Status Close() override { return {}; }
  bool closed() const override { return false; }

  /// The offset in the file.
  int64_t position() const { return position_; }
  int64_t held_bytes() const;

  /// Goes to any place up to the range's end, and lets go of what was read.
  void Seek(int64_t position);

  /// Goes on without reading, and returns how far the range let it.
  int64_t Skip(int64_t bytes);

  /// Keeps the bytes that are yet to be read, and not the page in front of them.
  Status Compact();

 private:
  /// Buffers `bytes`, or the rest of the chunk if that is less, and returns how many that is.
  Result<int64_t> Want(int64_t bytes);
  Status Refill(int64_t size);
  int64_t buffered() const;
  const uint8_t* next() const;

  std::shared_ptr<arrow::io::RandomAccessFile> file_;
  int64_t position_;
  int64_t end_;
  std::shared_ptr<arrow::Buffer> window_;
  int64_t window_start_ = 0;
  int64_t peeked_at_ = -1;
};

}  // namespace feedrail::internal::pq
