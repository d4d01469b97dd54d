#include "feedrail/formats/tfrecord/byte_window.h"

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>

#include <algorithm>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/formats/tfrecord/framing.h"

namespace feedrail::internal::tfrecord {
namespace {

constexpr int64_t kLongJump = int64_t{256} << 10;
constexpr int64_t kInflateStep = int64_t{256} << 10;  // Still in cache when it is decoded.

}  // namespace

bool IsCompressed(Bytes start) {
  if (start.size() < 3 || (start.size() >= kHeaderBytes && IsIntact(start.data(), 8))) return false;
  const bool gzip = start[0] == 0x1F && start[1] == 0x8B && start[2] == 8;
  const bool zlib = (start[0] & 0x8F) == 8 && (start[0] * 256 + start[1]) % 31 == 0;
  return gzip || zlib;
}

ByteWindow::ByteWindow(std::shared_ptr<arrow::io::RandomAccessFile> file, int64_t file_size,
                       int64_t offset, int64_t read_bytes)
    : file_(std::move(file)),
      file_size_(file_size),
      offset_(offset),
      read_bytes_(read_bytes),
      expected_end_(file_size) {}

Status ByteWindow::Inflate() {
  offset_ = begin_ = end_ = 0;
  return DecompressingStream::Open(file_, file_size_, Compression::kGzip, read_bytes_)
      .Value(&inflater_);
}

void ByteWindow::Advance(int64_t size) {
  jumped_ = size > end_ - begin_ && size >= kLongJump;
  offset_ += size;
  begin_ = std::min(begin_ + size, end_);
}

Status ByteWindow::MakeRoom(int64_t size) {
  const Bytes held = bytes();
  std::shared_ptr<arrow::Buffer> previous;
  if (size > capacity_ || capacity_ > 8 * std::max(size, read_bytes_)) {
    const int64_t capacity = size + size / 8;
    previous = buffer_;
    ARROW_ASSIGN_OR_RAISE(buffer_, NewBuffer(capacity + kPadding));
    data_ = buffer_->mutable_data();
    capacity_ = capacity;
  }
  if (!held.empty() && held.data() != data_) std::memmove(data_, held.data(), held.size());
  begin_ = 0;
  end_ = std::ssize(held);
  return {};
}

Status ByteWindow::Fill(int64_t size) {
  if (inflater_ != nullptr) {
    const int64_t step = std::min(read_bytes_, kInflateStep);
    while (end_ - begin_ < size) {
      const int64_t held = end_ - begin_;
      if (capacity_ - end_ < step) {
        ARROW_RETURN_NOT_OK(MakeRoom(std::min(2 * held, size) + step));
      }
      ARROW_ASSIGN_OR_RAISE(const int64_t read, inflater_->Read(data_ + end_, step));
      if (read == 0) break;
      end_ += read;
    }
    return {};
  }
  const int64_t held = end_ - begin_;
  const int64_t position = offset_ + held;
  // Whoever jumps over large payloads wants only the headers between them.
  const int64_t ahead =
      jumped_ ? 0 : std::clamp<int64_t>(expected_end_ - position, 0, read_bytes_ - kSmallRead);
  const int64_t wanted = std::min(std::max(size - held, ahead) + kSmallRead, file_size_ - position);
  if (wanted <= 0) return {};
  ARROW_RETURN_NOT_OK(MakeRoom(held + wanted));
  ARROW_ASSIGN_OR_RAISE(const int64_t read, file_->ReadAt(position, wanted, true, data_ + end_));
  end_ += read;
  return {};
}

int64_t ByteWindow::HeldBytes() const {
  return capacity_ + (inflater_ != nullptr ? inflater_->HeldBytes() : 0);
}

}  // namespace feedrail::internal::tfrecord
