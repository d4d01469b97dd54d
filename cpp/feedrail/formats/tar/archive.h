#pragma once

#include <arrow/io/type_fwd.h>
#include <arrow/type_fwd.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "feedrail/core/cancellation.h"
#include "feedrail/formats/decompress.h"
#include "feedrail/formats/tar/header.h"

namespace arrow {
class BufferBuilder;
}

namespace feedrail::internal::tar {

/// What an archive reads at a time. Locally the buffer is for headers and small members; the rest
/// of a large one goes past it.
constexpr int64_t kLocalRead = int64_t{16} << 10;
constexpr int64_t kRemoteRead = int64_t{1} << 20;

struct Member {
  std::string name;
  int64_t size = 0;
  int64_t offset = 0;  ///< Of its first header, in the decompressed archive.
  bool is_link = false;
};

/// The files and links in a plain or compressed archive, front to back. Archives that were joined
/// end to end are one. Its DataErrors name no file; after one, only `offset` may be called.
class Archive {
 public:
  /// `begin` is 0, or the offset of a record in a plain archive. `read_bytes` is two or more
  /// whole records. `cancellation` must outlive it.
  static Result<std::unique_ptr<Archive>> Open(std::shared_ptr<arrow::io::RandomAccessFile> file,
                                               int64_t read_bytes, int64_t begin,
                                               const Cancellation& cancellation);

  /// Before the first member of a plain archive: moves to the next record before `end` that looks
  /// like a ustar header. False if there is none.
  Result<bool> SkipToHeader(int64_t end);

  /// Whether the last member's content begins as an archive does. It cannot be read afterwards.
  Result<bool> HoldsArchive();

  /// Passes over what is left of the last member. Nothing at the end.
  Result<std::optional<Member>> Next();

  /// Appends the last member's content. `out` grows only with bytes that exist.
  Status ReadContent(arrow::BufferBuilder& out);

  int64_t offset() const { return offset_; }
  bool is_compressed() const { return stream_ != nullptr; }
  /// The size of the decompressed archive, judging by what has been read.
  int64_t EstimatedSize() const;
  int64_t HeldBytes() const;

 private:
  /// Gives fewer than `size` bytes only at the end.
  Result<int64_t> Read(uint8_t* out, int64_t size);
  Result<int64_t> ReadPastBuffer(uint8_t* out, int64_t size);
  Status Refill();
  Status SkipContent();
  Result<std::string> ReadExtension();
  void Expect(int64_t size);

  std::shared_ptr<arrow::io::RandomAccessFile> file_;
  int64_t file_size_ = 0;
  std::unique_ptr<DecompressingStream> stream_;
  const Cancellation* cancellation_ = nullptr;
  std::shared_ptr<arrow::Buffer> buffer_;
  int64_t buffer_at_ = 0;  ///< [buffer_at_, buffer_end_) of `buffer_` comes next.
  int64_t buffer_end_ = 0;
  int64_t offset_ = 0;
  int64_t content_left_ = 0;
  int64_t padding_left_ = 0;
  bool may_end_ = true;  ///< Nothing was read yet, or last an end marker.
};

}  // namespace feedrail::internal::tar
