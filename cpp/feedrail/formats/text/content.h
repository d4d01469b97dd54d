#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "feedrail/formats/decompress.h"
#include "feedrail/formats/text/encoding.h"

namespace feedrail::internal::text {

/// A window that slides over a file's text: decompressed, converted, and without its mark.
class Content {
 public:
  using File = std::shared_ptr<arrow::io::RandomAccessFile>;

  static constexpr int64_t kStep = int64_t{256} << 10;  ///< Still in cache when it is framed.
  static constexpr int64_t kSmallStep = int64_t{16} << 10;

  /// Begins at the text's start. It reads about `step` bytes at a time.
  static Result<std::unique_ptr<Content>> Open(File file, int64_t file_size,
                                               Compression compression, const Encoding& encoding,
                                               int64_t step);

  /// Moves to `offset`, before anything is read. It costs nothing if the file is the text itself;
  /// in that case little is read beyond `expected_end` unless it is asked for.
  Status Seek(int64_t offset, int64_t expected_end);

  /// What is buffered from offset() on. Valid until More is called.
  std::string_view text() const { return {buffer_.get() + begin_, end_ - begin_}; }
  int64_t offset() const { return offset_; }
  /// Whether text() reaches to the end of the file.
  bool ended() const { return ended_; }

  /// Adds to text(), about as much again if that is long, or sets ended(). Damaged compression is
  /// a DataError once all that precedes it has been added.
  Status More();

  void Advance(size_t size) {
    begin_ += size;
    offset_ += static_cast<int64_t>(size);
  }

  /// Bytes of text for each byte of the file, so far.
  double ratio() const;
  int64_t HeldBytes() const;

 private:
  /// Up to `size` bytes before conversion; none at the end.
  Result<int64_t> ReadRaw(char* out, int64_t size);
  Status Step(int64_t size);
  char* Room(size_t size);

  File file_;
  int64_t file_size_ = 0;
  int64_t step_ = 0;
  int64_t position_ = 0;  ///< In a plain file.
  int64_t expected_end_ = INT64_MAX;
  int64_t unread_mark_ = 0;
  std::unique_ptr<DecompressingStream> decompressed_;
  std::unique_ptr<Transcoder> transcoder_;
  std::unique_ptr<char[]> buffer_;  ///< No string, which each piece would fill with zeros first.
  size_t capacity_ = 0;
  size_t begin_ = 0;
  size_t end_ = 0;
  int64_t offset_ = 0;
  bool ended_ = false;
  Status failure_;
};

}  // namespace feedrail::internal::text
