#include "feedrail/formats/ipc/body.h"

#include <arrow/buffer.h>

#include <algorithm>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/capped_pool.h"
#include "feedrail/storage/positioned_file.h"

namespace feedrail::internal::ipc {
namespace {

constexpr int64_t kMostBufferBytes = int64_t{1} << 50;
constexpr int64_t kDecoderInputBytes = int64_t{64} << 10;
constexpr int64_t kLargestHeldBuffer = int64_t{256} << 10;

class ExtentAsFile final : public PositionedFile {
 public:
  ExtentAsFile(FilePtr file, Extent extent)
      : PositionedFile("a buffer", extent.length), file_(std::move(file)), offset_(extent.offset) {}

  Status Close() override { return {}; }
  bool closed() const override { return false; }

 private:
  Status Fill(int64_t position, int64_t bytes, uint8_t* out) override {
    return file_->ReadAt(offset_ + position, bytes, false, out).status();
  }

  FilePtr file_;
  int64_t offset_;
};

}  // namespace

Result<BatchBody> BatchBody::Open(FilePtr file, int64_t offset, const MessageHeader& header,
                                  const Cancellation& cancellation) {
  BatchBody body;
  body.file_ = std::move(file);
  body.compression_ = header.compression;
  body.cancellation_ = &cancellation;
  for (const Extent& extent : header.buffers) {
    Stored& stored = body.buffers_.emplace_back();
    stored.extent = {offset + extent.offset, extent.length};
    stored.size = extent.length;
    // Its size comes first, or -1 if compressing it did not pay.
    if (header.compression != Compression::kNone && extent.length > 0) {
      if (extent.length < 8) return DataError("a compressed buffer does not state its size.");
      ARROW_RETURN_NOT_OK(body.file_->ReadAt(stored.extent.offset, 8, false, &stored.size));
      stored.extent = {stored.extent.offset + 8, extent.length - 8};
      stored.is_compressed = stored.size != -1;
      if (!stored.is_compressed) stored.size = stored.extent.length;
    }
    if (stored.size < 0 || stored.size > kMostBufferBytes - body.decoded_bytes_) {
      return DataError("a buffer claims ", stored.size, " bytes.");
    }
    body.decoded_bytes_ += stored.size;
  }
  return body;
}

Status BatchBody::Check(size_t buffer, Extent part) const {
  if (part.length == 0 || part.FitsIn(buffers_[buffer].size)) return {};
  return DataError("its values take ", part.length, " bytes from byte ", part.offset,
                   " of a buffer of ", buffers_[buffer].size, ".");
}

Result<BufferPtr> BatchBody::Read(size_t buffer, Extent part) {
  ARROW_RETURN_NOT_OK(Check(buffer, part));
  ARROW_ASSIGN_OR_RAISE(BufferPtr bytes, arrow::AllocateBuffer(part.length, CappedPool()));
  ARROW_RETURN_NOT_OK(Read(buffer, part, bytes->mutable_data()));
  return bytes;
}

Status BatchBody::Read(size_t buffer, Extent part, uint8_t* out) {
  Stored& stored = buffers_[buffer];
  if (part.length == 0) return {};
  if (!stored.is_compressed) {
    return file_->ReadAt(stored.extent.offset + part.offset, part.length, false, out).status();
  }
  if (!stored.whole && part.length < stored.size && stored.size <= kLargestHeldBuffer) {
    ARROW_ASSIGN_OR_RAISE(BufferPtr whole, NewBuffer(stored.size));
    ARROW_RETURN_NOT_OK(Decode(stored, {0, stored.size}, whole->mutable_data()));
    stored.whole = std::move(whole);
  }
  if (!stored.whole) return Decode(stored, part, out);
  std::copy_n(stored.whole->data() + part.offset, part.length, out);
  return {};
}

Status BatchBody::Decode(Stored& stored, Extent part, uint8_t* out) {
  if (!stored.stream || stored.stream->produced() - part.offset > std::ssize(stored.tail)) {
    ARROW_ASSIGN_OR_RAISE(
        stored.stream,
        DecompressingStream::Open(std::make_shared<ExtentAsFile>(file_, stored.extent),
                                  stored.extent.length, compression_, kDecoderInputBytes));
  }
  if (int64_t gap = part.offset - stored.stream->produced(); gap > 0) {
    ARROW_ASSIGN_OR_RAISE(const BufferPtr room, NewBuffer(std::min(gap, kLargestHeldBuffer)));
    for (; gap > 0; gap -= room->size()) {
      ARROW_RETURN_NOT_OK(Pull(stored, std::min(gap, room->size()), room->mutable_data()));
    }
  }
  const int64_t behind = stored.stream->produced() - part.offset;
  const int64_t repeated = std::min(behind, part.length);
  std::copy_n(stored.tail.end() - behind, repeated, out);
  ARROW_RETURN_NOT_OK(Pull(stored, part.length - repeated, out + repeated));
  if (part.end() == stored.size) stored.stream.reset();
  return {};
}

Status BatchBody::Pull(Stored& stored, int64_t bytes, uint8_t* out) {
  for (int64_t done = 0; done < bytes;) {
    ARROW_RETURN_NOT_OK(cancellation_->Check());
    ARROW_ASSIGN_OR_RAISE(const int64_t read, stored.stream->Read(out + done, bytes - done));
    if (read == 0)
      return DataError("a compressed buffer has less than its ", stored.size, " bytes.");
    done += read;
  }
  const int64_t kept = std::min(bytes, std::ssize(stored.tail));
  std::shift_left(stored.tail.begin(), stored.tail.end(), kept);
  std::copy_n(out + bytes - kept, kept, stored.tail.end() - kept);
  return {};
}

int64_t BatchBody::HeldBytes(size_t first, size_t end) const {
  int64_t bytes = 0;
  for (const Stored& stored : std::span(buffers_).subspan(first, end - first)) {
    bytes += (stored.stream ? stored.stream->HeldBytes() : 0) + (stored.whole ? stored.size : 0);
  }
  return bytes;
}

void BatchBody::Release(size_t first, size_t end) {
  for (Stored& stored : std::span(buffers_).subspan(first, end - first)) {
    stored.stream.reset();
    stored.whole.reset();
  }
}

}  // namespace feedrail::internal::ipc
