#include "feedrail/formats/numpy/array_bytes.h"

#include <arrow/buffer.h>
#include <arrow/util/crc32.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <string>
#include <utility>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/storage/positioned_file.h"

namespace feedrail::internal::npy {
namespace {

constexpr int64_t kUsualHeader = 1024;
constexpr int64_t kScratchBytes = int64_t{256} << 10;
/// A gap that is cheaper to read than to make another call after.
constexpr int64_t kBridgedLocalGap = int64_t{8} << 10;

/// A deflated zip member between a gzip header and trailer. The decompressor then takes it as any
/// gzip file, and verifies its checksum and size.
class AsGzip final : public PositionedFile {
 public:
  static constexpr std::string_view kHead{"\x1F\x8B\x08\0\0\0\0\0\0\xFF", 10};
  static constexpr int64_t kAddedBytes = 18;

  AsGzip(FilePtr file, const ArrayLocation& place)
      : PositionedFile("", place.stored_size + kAddedBytes),
        file_(std::move(file)),
        place_(place) {}

  Status Close() override { return {}; }
  bool closed() const override { return false; }

 private:
  Status Fill(int64_t position, int64_t bytes, uint8_t* out) override {
    const uint64_t trailer = static_cast<uint64_t>(place_.size) << 32 | *place_.crc;
    const int64_t end = position + bytes - std::ssize(kHead);
    for (int64_t at = position - std::ssize(kHead); at < end;) {
      int64_t step = 1;
      if (at < 0) {
        *out = kHead[at + kHead.size()];
      } else if (at >= place_.stored_size) {
        *out = static_cast<uint8_t>(trailer >> 8 * (at - place_.stored_size));
      } else {
        step = std::min(end, place_.stored_size) - at;
        ARROW_RETURN_NOT_OK(file_->ReadAt(place_.offset + at, step, false, out));
      }
      at += step;
      out += step;
    }
    return {};
  }

  FilePtr file_;
  ArrayLocation place_;
};

Status WrongSize() { return DataError("the compressed data does not have its stated size."); }

}  // namespace

Status WrongChecksum() {
  return DataError(
      "its checksum does not match, so some of its values are damaged. Restore the file, or pass "
      "on_error='skip' to leave it out.");
}

Status ArrayBytes::Inflate(int64_t size, uint8_t* out) {
  for (int64_t done = 0; done < size;) {
    ARROW_RETURN_NOT_OK(cancellation_->Check());
    ARROW_ASSIGN_OR_RAISE(const int64_t read, stream_->Read(out + done, size - done));
    if (read == 0) return WrongSize();
    done += read;
  }
  return {};
}

Status ArrayBytes::Read(int64_t offset, int64_t size, uint8_t* out) {
  ARROW_RETURN_NOT_OK(cancellation_->Check());
  if (whole_) {
    std::memcpy(out, whole_->data() + offset, size);
    return {};
  }
  if (!place_.deflated) return file_->ReadAt(place_.offset + offset, size, false, out).status();
  if (!stream_ || stream_->produced() > offset) {
    ARROW_ASSIGN_OR_RAISE(
        stream_,
        DecompressingStream::Open(std::make_shared<AsGzip>(file_, place_),
                                  place_.stored_size + AsGzip::kAddedBytes, Compression::kGzip));
  }
  std::array<uint8_t, size_t{32} << 10> passed;
  while (const int64_t gap = offset - stream_->produced()) {
    ARROW_RETURN_NOT_OK(Inflate(std::min<int64_t>(gap, passed.size()), passed.data()));
  }
  ARROW_RETURN_NOT_OK(Inflate(size, out));
  if (offset + size < place_.size) return {};
  ARROW_ASSIGN_OR_RAISE(const int64_t more, stream_->Read(passed.data(), 1));
  return more == 0 ? Status() : WrongSize();
}

Result<Header> ArrayBytes::ReadHeader(const Limits& limits) {
  std::string start;
  const auto extend = [&](int64_t size) {
    const int64_t have = std::ssize(start);
    size = std::min(size, place_.size);
    if (size <= have) return Status();
    start.resize(size);
    return Read(have, size - have, reinterpret_cast<uint8_t*>(start.data()) + have);
  };
  ARROW_RETURN_NOT_OK(extend(kUsualHeader));
  ARROW_ASSIGN_OR_RAISE(const int64_t header_bytes, HeaderBytes(start));
  ARROW_RETURN_NOT_OK(limits.metadata_bytes.Check(header_bytes, "the header"));
  ARROW_RETURN_NOT_OK(extend(header_bytes));
  ARROW_ASSIGN_OR_RAISE(Header header, ParseHeader(start, limits.columns));
  header.crc = arrow::internal::crc32(0, start.data(), header.data_offset);
  const int64_t present = place_.size - header.data_offset;
  if (present == header.data_bytes) return header;
  return DataError("the header states ", header.data_bytes, " bytes of values, but ", present,
                   present < header.data_bytes
                       ? " follow, so the file was cut short."
                       : " follow. If several arrays were saved into it, give each its own file.");
}

Status ArrayBytes::ReadRuns(int64_t offset, int64_t size, int64_t stride, int64_t count,
                            uint8_t* out) {
  if (count == 1 || size == stride) return Read(offset, size * count, out);
  const bool bridges = !whole_ && stride - size <= kBridgedLocalGap && stride < kScratchBytes;
  const int64_t together = bridges ? kScratchBytes / stride : 1;
  const auto span = [&](int64_t run) {
    return (std::min(together, count - run) - 1) * stride + size;
  };
  if (!place_.deflated) {
    std::vector<arrow::io::ReadRange> ranges;
    for (int64_t run = 0; run < count; run += together) {
      ranges.push_back({place_.offset + offset + run * stride, span(run)});
    }
    ARROW_RETURN_NOT_OK(file_->WillNeed(ranges));
  }
  std::vector<uint8_t> scratch(bridges ? span(0) : 0);
  for (int64_t run = 0; run < count; run += together) {
    ARROW_RETURN_NOT_OK(
        Read(offset + run * stride, span(run), bridges ? scratch.data() : out + run * size));
    for (int64_t i = 0; bridges && i < std::min(together, count - run); ++i) {
      std::memcpy(out + (run + i) * size, scratch.data() + i * stride, size);
    }
  }
  return {};
}

Result<BufferPtr> ArrayBytes::ReadRows(const Header& header, int64_t first, int64_t count) {
  const int64_t row_bytes = header.data_bytes / header.shape[0];
  ARROW_ASSIGN_OR_RAISE(BufferPtr rows, NewBuffer(count * row_bytes));
  if (row_bytes == 0) return rows;
  const int64_t step = header.row_step();
  ARROW_RETURN_NOT_OK(ReadRuns(header.data_offset + first * step, count * step,
                               header.shape[0] * step, row_bytes / step, rows->mutable_data()));
  return rows;
}

Status ArrayBytes::Verify() {
  std::vector<uint8_t> piece(kScratchBytes);
  uint32_t crc = 0;
  for (int64_t offset = 0; offset < place_.size; offset += kScratchBytes) {
    const int64_t size = std::min(kScratchBytes, place_.size - offset);
    ARROW_RETURN_NOT_OK(Read(offset, size, piece.data()));
    if (!place_.deflated) crc = arrow::internal::crc32(crc, piece.data(), size);
  }
  return place_.deflated || crc == place_.crc ? Status() : WrongChecksum();
}

Status ArrayBytes::Hold() {
  if (whole_) return {};
  ARROW_ASSIGN_OR_RAISE(BufferPtr whole, NewBuffer(place_.size));
  ARROW_RETURN_NOT_OK(Read(0, place_.size, whole->mutable_data()));
  whole_ = std::move(whole);
  stream_.reset();
  return {};
}

int64_t ArrayBytes::HeldBytes() const {
  return (whole_ ? whole_->size() : 0) + (stream_ ? stream_->HeldBytes() : 0);
}

}  // namespace feedrail::internal::npy
