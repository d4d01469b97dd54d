#include "feedrail/formats/text/content.h"

#include <arrow/io/interfaces.h>

#include <algorithm>
#include <cstring>

namespace feedrail::internal::text {

Result<std::unique_ptr<Content>> Content::Open(File file, int64_t file_size,
                                               Compression compression, const Encoding& encoding,
                                               int64_t step) {
  auto content = std::make_unique<Content>();
  content->file_ = std::move(file);
  content->file_size_ = file_size;
  content->step_ = step;
  if (compression == Compression::kNone) {
    content->position_ = encoding.mark_bytes;
  } else {
    content->unread_mark_ = encoding.mark_bytes;
    ARROW_ASSIGN_OR_RAISE(content->decompressed_,
                          DecompressingStream::Open(content->file_, file_size, compression, step));
  }
  if (encoding.converts_file()) {
    ARROW_ASSIGN_OR_RAISE(content->transcoder_, Transcoder::Open(encoding.name));
  }
  return content;
}

Status Content::Seek(int64_t offset, int64_t expected_end) {
  if (decompressed_ == nullptr && transcoder_ == nullptr) {
    expected_end_ =
        std::min(file_size_, position_ + std::min(file_size_, expected_end) + kSmallStep);
    position_ += offset;
    offset_ = offset;
    if (expected_end_ <= position_) return {};
    return file_->WillNeed({{position_, expected_end_ - position_}});
  }
  while (offset_ < offset && !(ended_ && text().empty())) {
    if (text().empty()) ARROW_RETURN_NOT_OK(More());
    Advance(std::min<size_t>(text().size(), offset - offset_));
  }
  return {};
}

Result<int64_t> Content::ReadRaw(char* out, int64_t size) {
  auto* const bytes = reinterpret_cast<uint8_t*>(out);
  if (decompressed_ == nullptr) {
    if (position_ >= file_size_) return 0;
    ARROW_ASSIGN_OR_RAISE(const int64_t read, file_->ReadAt(position_, size, true, bytes));
    position_ += read;
    return read;
  }
  for (; unread_mark_ > 0; --unread_mark_) ARROW_RETURN_NOT_OK(decompressed_->Read(bytes, 1));
  return decompressed_->Read(bytes, size);
}

char* Content::Room(size_t size) {
  const std::string_view kept = text();
  std::unique_ptr<char[]> former;
  if (capacity_ < kept.size() + size) {
    capacity_ = kept.size() + size;
    former = std::exchange(buffer_, std::make_unique_for_overwrite<char[]>(capacity_));
  }
  if (!kept.empty()) std::memmove(buffer_.get(), kept.data(), kept.size());
  end_ -= std::exchange(begin_, 0);
  return buffer_.get() + end_;
}

Status Content::Step(int64_t size) {
  ARROW_ASSIGN_OR_RAISE(const int64_t read, ReadRaw(Room(size), size));
  ended_ = read == 0 || (decompressed_ == nullptr && position_ >= file_size_);
  if (transcoder_ == nullptr) {
    end_ += read;
    return {};
  }
  std::string converted;
  transcoder_->Convert({buffer_.get() + end_, static_cast<size_t>(read)}, ended_, converted);
  std::ranges::copy(converted, Room(converted.size()));
  end_ += converted.size();
  return {};
}

Status Content::More() {
  const int64_t before = std::ssize(text());
  int64_t wanted = std::max(before, position_ < expected_end_ ? step_ : kSmallStep);
  if (decompressed_ == nullptr) {
    const int64_t limit =
        position_ < expected_end_ ? std::min(expected_end_, file_size_) : file_size_;
    wanted = std::clamp<int64_t>(limit - position_, 1, wanted);
  }
  for (int64_t added = 0; failure_.ok() && !ended_ && added < (wanted + 1) / 2;) {
    failure_ = Step(wanted - added);
    added = std::ssize(text()) - before;
  }
  return std::ssize(text()) > before && IsDataError(failure_) ? Status() : failure_;
}

double Content::ratio() const {
  const int64_t consumed = decompressed_ != nullptr ? decompressed_->consumed() : position_;
  if (consumed == 0 || (decompressed_ == nullptr && transcoder_ == nullptr)) return 1;
  return static_cast<double>(offset_ + std::ssize(text())) / static_cast<double>(consumed);
}

int64_t Content::HeldBytes() const {
  return static_cast<int64_t>(capacity_) +
         (decompressed_ != nullptr ? decompressed_->HeldBytes() : 0);
}

}  // namespace feedrail::internal::text
