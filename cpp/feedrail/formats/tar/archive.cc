#include "feedrail/formats/tar/archive.h"

#include <arrow/buffer_builder.h>
#include <arrow/io/interfaces.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "feedrail/core/buffer_pool.h"

namespace feedrail::internal::tar {
namespace {

constexpr int64_t kLongestExtension = int64_t{1} << 20;
constexpr int64_t kGrowthStep = int64_t{1} << 20;

Status CutShort() { return DataError("the file ends inside a member, so it was cut short"); }

bool IsUstarHeader(std::string_view record) {
  return std::ssize(record) == kRecordBytes && record.substr(257, 5) == "ustar" &&
         ParseHeader(record).ok();
}

}  // namespace

Result<std::unique_ptr<Archive>> Archive::Open(std::shared_ptr<arrow::io::RandomAccessFile> file,
                                               int64_t read_bytes, int64_t begin,
                                               const Cancellation& cancellation) {
  auto archive = std::make_unique<Archive>();
  ARROW_ASSIGN_OR_RAISE(archive->file_size_, file->GetSize());
  archive->file_ = std::move(file);
  archive->cancellation_ = &cancellation;
  archive->offset_ = begin;
  ARROW_ASSIGN_OR_RAISE(archive->buffer_,
                        NewBuffer(std::min(read_bytes, std::max(archive->file_size_, kLocalRead))));
  ARROW_RETURN_NOT_OK(archive->Refill());
  const std::string_view start(archive->buffer_->data_as<char>(), archive->buffer_end_);
  // An intact header wins over a magic number, with which a member's name may start.
  if (begin > 0 || start.empty() || ParseHeader(start.substr(0, kRecordBytes)).ok()) return archive;
  ARROW_ASSIGN_OR_RAISE(const Compression compression,
                        CompressionOf(start.substr(0, kCompressionMagicBytes)));
  if (compression == Compression::kNone) return archive;
  archive->buffer_end_ = 0;
  ARROW_ASSIGN_OR_RAISE(archive->stream_,
                        DecompressingStream::Open(archive->file_, archive->file_size_, compression,
                                                  std::min(16 * read_bytes, kRemoteRead)));
  return archive;
}

Result<int64_t> Archive::ReadPastBuffer(uint8_t* out, int64_t size) {
  ARROW_RETURN_NOT_OK(cancellation_->Check());
  if (stream_) return stream_->Read(out, size);
  size = std::min(size, file_size_ - offset_);
  return size > 0 ? file_->ReadAt(offset_, size, true, out) : Result<int64_t>(0);
}

Status Archive::Refill() {
  buffer_at_ = buffer_end_ = 0;
  return ReadPastBuffer(buffer_->mutable_data(), buffer_->size()).Value(&buffer_end_);
}

Result<int64_t> Archive::Read(uint8_t* out, int64_t size) {
  int64_t done = 0;
  while (done < size) {
    int64_t step = 0;
    if (buffer_at_ == buffer_end_ && size - done >= buffer_->size()) {
      ARROW_ASSIGN_OR_RAISE(step, ReadPastBuffer(out + done, size - done));
    } else {
      if (buffer_at_ == buffer_end_) ARROW_RETURN_NOT_OK(Refill());
      step = std::min(size - done, buffer_end_ - buffer_at_);
      std::memcpy(out + done, buffer_->data() + buffer_at_, step);
      buffer_at_ += step;
    }
    if (step == 0) break;
    done += step;
    offset_ += step;
  }
  return done;
}

Status Archive::SkipContent() {
  int64_t left = std::exchange(content_left_, 0) + std::exchange(padding_left_, 0);
  if (!stream_ && left > file_size_ - offset_) return CutShort();
  while (left > 0) {
    if (buffer_at_ == buffer_end_) {
      // A short gap is read through, which keeps a remote file fetching ahead.
      if (!stream_ && left >= buffer_->size()) break;
      ARROW_RETURN_NOT_OK(Refill());
      if (buffer_end_ == 0) return CutShort();
    }
    const int64_t step = std::min(left, buffer_end_ - buffer_at_);
    buffer_at_ += step;
    offset_ += step;
    left -= step;
  }
  offset_ += left;
  return {};
}

Status Archive::ReadContent(arrow::BufferBuilder& out) {
  if (!stream_ && content_left_ > file_size_ - offset_) return CutShort();
  while (content_left_ > 0) {
    const int64_t step = stream_ ? std::min(content_left_, kGrowthStep) : content_left_;
    ARROW_RETURN_NOT_OK(out.Reserve(step));
    ARROW_ASSIGN_OR_RAISE(const int64_t read, Read(out.mutable_data() + out.length(), step));
    if (read < step) return CutShort();
    out.UnsafeAdvance(step);
    content_left_ -= step;
  }
  return {};
}

Result<bool> Archive::SkipToHeader(int64_t end) {
  for (; offset_ < end; offset_ += kRecordBytes, buffer_at_ += kRecordBytes) {
    if (buffer_end_ - buffer_at_ < kRecordBytes) ARROW_RETURN_NOT_OK(Refill());
    if (buffer_end_ - buffer_at_ < kRecordBytes) break;
    if (IsUstarHeader({buffer_->data_as<char>() + buffer_at_, kRecordBytes})) return true;
  }
  return false;
}

Result<bool> Archive::HoldsArchive() {
  if (stream_ || content_left_ < 2 * kRecordBytes || content_left_ > file_size_ - offset_)
    return false;
  std::array<char, kRecordBytes> record;
  ARROW_ASSIGN_OR_RAISE(const int64_t read,
                        Read(reinterpret_cast<uint8_t*>(record.data()), kRecordBytes));
  content_left_ -= read;
  return IsUstarHeader({record.data(), static_cast<size_t>(read)});
}

void Archive::Expect(int64_t size) {
  content_left_ = size;
  padding_left_ = (kRecordBytes - size % kRecordBytes) % kRecordBytes;
}

Result<std::string> Archive::ReadExtension() {
  if (content_left_ > kLongestExtension) {
    return DataError("an extended header claims ", content_left_, " bytes");
  }
  std::string content(std::exchange(content_left_, 0), '\0');
  ARROW_ASSIGN_OR_RAISE(const int64_t read,
                        Read(reinterpret_cast<uint8_t*>(content.data()), std::ssize(content)));
  if (read < std::ssize(content)) return CutShort();
  return content;
}

Result<std::optional<Member>> Archive::Next() {
  using Kind = Header::Kind;
  Overrides overrides;
  std::optional<int64_t> first_header;
  while (true) {
    ARROW_RETURN_NOT_OK(SkipContent());
    const int64_t at = offset_;
    std::array<char, kRecordBytes> record;
    ARROW_ASSIGN_OR_RAISE(const int64_t read,
                          Read(reinterpret_cast<uint8_t*>(record.data()), kRecordBytes));
    const std::string_view bytes(record.data(), read);
    if (read < kRecordBytes && may_end_ && bytes.find_first_not_of('\0') == bytes.npos) {
      return std::nullopt;
    }
    if (read == 0) return DataError("the archive lacks its end marker, so it was cut short");
    auto parsed = ParseHeader(bytes);
    if (!parsed.ok()) {
      offset_ = at;
      const bool is_foreign = at == 0 && bytes.substr(std::min<int64_t>(read, 257), 5) != "ustar";
      return is_foreign ? DataError("this is no tar archive") : parsed.status();
    }
    may_end_ = !*parsed;
    if (may_end_ && first_header) return DataError("an extended header has no member after it");
    if (may_end_) continue;
    Header& header = **parsed;
    first_header = first_header.value_or(at);
    Expect(header.size);
    if (header.kind == Kind::kLongName || header.kind == Kind::kExtended) {
      ARROW_ASSIGN_OR_RAISE(const std::string content, ReadExtension());
      if (header.kind == Kind::kLongName) {
        overrides.name = content.substr(0, content.find('\0'));
      } else {
        ARROW_RETURN_NOT_OK(ParseExtended(content, overrides));
      }
    } else if (header.kind == Kind::kFile || header.kind == Kind::kLink) {
      if (header.kind == Kind::kFile) Expect(overrides.size.value_or(header.size));
      return Member{overrides.name.value_or(std::move(header.name)), content_left_, *first_header,
                    header.kind == Kind::kLink};
    } else if (header.kind == Kind::kOther || *first_header == at) {
      overrides = {};
      first_header.reset();
    }
  }
}

int64_t Archive::EstimatedSize() const {
  if (!stream_ || stream_->consumed() == 0) return file_size_;
  const double ratio =
      static_cast<double>(stream_->produced()) / static_cast<double>(stream_->consumed());
  return static_cast<int64_t>(std::min(0x1p60, ratio * static_cast<double>(file_size_)));
}

int64_t Archive::HeldBytes() const {
  return buffer_->size() + (stream_ ? stream_->HeldBytes() : 0);
}

}  // namespace feedrail::internal::tar
