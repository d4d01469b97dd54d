#include "feedrail/formats/tfrecord/record_chain.h"

#include <arrow/io/interfaces.h>

#include <algorithm>

#include "feedrail/core/clock.h"
#include "feedrail/formats/tfrecord/framing.h"

namespace feedrail::internal::tfrecord {
namespace {

// One read for each header is the cheapest way through records that are in memory, unless they
// are tiny. Where a read has to wait for a disk or a network, only huge ones are worth jumping.
constexpr int64_t kTinyRecordBytes = int64_t{3} << 10;
constexpr int64_t kHugeRecordBytes = int64_t{256} << 10;
constexpr int64_t kLocalStretchBytes = int64_t{256} << 10;
constexpr int64_t kRemoteStretchBytes = int64_t{1} << 20;
constexpr Nanos kReadFromMemory = 20'000;

}  // namespace

Result<bool> SearchHeader(ByteWindow& window, int64_t end, const Cancellation& cancellation) {
  while (window.offset() < end) {
    ARROW_RETURN_NOT_OK(cancellation.Check());
    ARROW_RETURN_NOT_OK(window.Need(kHeaderBytes));
    const int64_t size =
        std::min<int64_t>(std::ssize(window.bytes()), end - window.offset() + kHeaderBytes - 1);
    if (size < kHeaderBytes) break;
    const auto found = FindHeader(window.bytes().first(size));
    window.Advance(found.value_or(size - kHeaderBytes + 1));
    if (found) return true;
  }
  return false;
}

Result<bool> StandsProof(ByteWindow& window, int64_t file_size, Ceiling record_bytes) {
  const int64_t rest = file_size - window.offset();
  for (int64_t at = 0; at < rest;) {
    ARROW_RETURN_NOT_OK(window.Need(at + kHeaderBytes));
    if (std::ssize(window.bytes()) < at + kHeaderBytes) return false;
    const auto length = ReadHeader(window.bytes().data() + at);
    if (!length) return false;
    if (at >= kProofBytes) break;
    const int64_t next = at + *length + kFramingBytes;
    if (next > rest) return false;
    if (*length > record_bytes.most) break;
    ARROW_RETURN_NOT_OK(window.Need(next));
    if (std::ssize(window.bytes()) < next) return false;
    if (!IsIntact(window.bytes().data() + at + kHeaderBytes, *length)) return false;
    at = next;
  }
  return true;
}

RecordChain::RecordChain(std::shared_ptr<arrow::io::RandomAccessFile> file, int64_t file_size,
                         bool remote, bool nested, Ceiling record_bytes,
                         const Cancellation& cancellation)
    : file_(std::move(file)),
      file_size_(file_size),
      remote_(remote),
      nested_(nested),
      record_bytes_(record_bytes),
      cancellation_(cancellation) {}

int64_t RecordChain::reach() const {
  return std::clamp(record_bytes_.most, kProofBytes, kMaxPayloadBytes) + kFramingBytes;
}

Result<const uint8_t*> RecordChain::HeaderAt(int64_t offset) {
  if (offset < begin_ || offset + kHeaderBytes > end_) {
    ARROW_RETURN_NOT_OK(cancellation_.Check());
    const bool alone =
        last_length_ >= (remote_ || had_to_wait_ ? kHugeRecordBytes : kTinyRecordBytes);
    const int64_t size = alone ? kHeaderBytes : remote_ ? kRemoteStretchBytes : kLocalStretchBytes;
    if (std::ssize(buffer_) < size) buffer_.resize(size);
    const Nanos start = Now();
    ARROW_ASSIGN_OR_RAISE(const int64_t read, file_->ReadAt(offset, size, true, buffer_.data()));
    had_to_wait_ = alone && Now() - start > kReadFromMemory;
    begin_ = offset;
    end_ = offset + read;
    if (read < kHeaderBytes) return nullptr;
  }
  return buffer_.data() + (offset - begin_);
}

Status RecordChain::Follow(RecordPosition& position, int64_t offset) {
  while (position.offset < file_size_) {
    ARROW_ASSIGN_OR_RAISE(const uint8_t* const header, HeaderAt(position.offset));
    const std::optional<int64_t> length = header != nullptr ? ReadHeader(header) : std::nullopt;
    if (!length) {
      ARROW_RETURN_NOT_OK(PassDamage(position));
      continue;
    }
    if (position.offset >= offset) break;
    last_length_ = *length;
    position.offset += *length + kFramingBytes;
    ++position.number;
    position.searched_from.reset();
  }
  return {};
}

Status RecordChain::PassDamage(RecordPosition& position) {
  position.past_damage = true;
  // A header tells its length twice. If either still leads to a record, no payload is searched.
  ARROW_ASSIGN_OR_RAISE(const uint8_t* header, HeaderAt(position.offset));
  if (header != nullptr) {
    for (const int64_t length : {LengthOfChecksum(header), Load<uint32_t>(header)}) {
      const int64_t next = position.offset + length + kFramingBytes;
      if (length == 0 || length > kMaxPayloadBytes || next > file_size_) continue;
      ARROW_ASSIGN_OR_RAISE(header, HeaderAt(next));
      if (next < file_size_ && (header == nullptr || !ReadHeader(header))) continue;
      position.offset = next;
      return {};
    }
  }
  if (nested_) {
    position.offset = file_size_;
    return {};
  }
  position.searched_from = position.offset + 1;
  return Search(position.offset + 1).Value(&position.offset);
}

Result<int64_t> RecordChain::Search(int64_t offset) const {
  for (ByteWindow window(file_, file_size_, offset, kRemoteStretchBytes);; window.Advance(1)) {
    ARROW_ASSIGN_OR_RAISE(const bool found, SearchHeader(window, file_size_, cancellation_));
    if (!found) return file_size_;
    ARROW_ASSIGN_OR_RAISE(const bool proven, StandsProof(window, file_size_, record_bytes_));
    if (proven) return window.offset();
  }
}

}  // namespace feedrail::internal::tfrecord
