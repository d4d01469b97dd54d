#include "feedrail/formats/parquet/chunk_stream.h"

#include <arrow/buffer.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "feedrail/core/capped_pool.h"

namespace feedrail::internal::pq {
namespace {

constexpr int64_t kUsualHeaderBytes = 512;
constexpr int64_t kLeastReadBytes = int64_t{16} << 10;

}  // namespace

ChunkStream::ChunkStream(std::shared_ptr<arrow::io::RandomAccessFile> file,
                         arrow::io::ReadRange range)
    : file_(std::move(file)), position_(range.offset), end_(range.offset + range.length) {}

int64_t ChunkStream::held_bytes() const { return window_ ? window_->size() : 0; }

int64_t ChunkStream::buffered() const {
  return window_ ? window_start_ + window_->size() - position_ : 0;
}

const uint8_t* ChunkStream::next() const {
  return window_ ? window_->data() + (position_ - window_start_) : nullptr;
}

Status ChunkStream::Refill(int64_t size) {
  ARROW_ASSIGN_OR_RAISE(std::shared_ptr<arrow::Buffer> fresh,
                        arrow::AllocateBuffer(size, CappedPool()));
  const int64_t kept = buffered();
  std::copy_n(next(), kept, fresh->mutable_data());
  if (size > kept) {
    ARROW_RETURN_NOT_OK(file_->ReadAt(position_ + kept, size - kept, /*allow_short_read=*/false,
                                      fresh->mutable_data() + kept));
  }
  window_ = std::move(fresh);
  window_start_ = position_;
  return {};
}

Result<int64_t> ChunkStream::Want(int64_t bytes) {
  const int64_t rest = end_ - position_;
  bytes = std::clamp<int64_t>(bytes, 0, rest);
  if (buffered() < bytes) {
    ARROW_RETURN_NOT_OK(
        Refill(std::min(rest, std::max(bytes + kUsualHeaderBytes, kLeastReadBytes))));
  }
  return bytes;
}

Result<std::string_view> ChunkStream::Peek(int64_t bytes) {
  const bool again = std::exchange(peeked_at_, position_) == position_;
  ARROW_ASSIGN_OR_RAISE(
      bytes, Want(again ? bytes : std::min(bytes, std::max(buffered(), kUsualHeaderBytes))));
  return std::string_view(reinterpret_cast<const char*>(next()), bytes);
}

Result<std::shared_ptr<arrow::Buffer>> ChunkStream::Read(int64_t bytes) {
  ARROW_ASSIGN_OR_RAISE(bytes, Want(bytes));
  if (bytes == 0) return std::make_shared<arrow::Buffer>("");
  position_ += bytes;
  return arrow::SliceBuffer(window_, position_ - bytes - window_start_, bytes);
}

Result<int64_t> ChunkStream::Read(int64_t bytes, void* out) {
  ARROW_ASSIGN_OR_RAISE(const auto buffer, Read(bytes));
  std::memcpy(out, buffer->data(), buffer->size());
  return buffer->size();
}

void ChunkStream::Seek(int64_t position) {
  position_ = std::min(position, end_);
  window_.reset();
  peeked_at_ = -1;
}

int64_t ChunkStream::Skip(int64_t bytes) {
  bytes = std::clamp<int64_t>(bytes, 0, end_ - position_);
  if (bytes > buffered()) window_.reset();
  position_ += bytes;
  return bytes;
}

Status ChunkStream::Compact() {
  if (buffered() == 0) window_.reset();
  return held_bytes() > kLeastReadBytes && 2 * buffered() < held_bytes() ? Refill(buffered())
                                                                         : Status();
}

}  // namespace feedrail::internal::pq
