#include "feedrail/formats/decompress.h"

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <arrow/util/compression.h>

#include <algorithm>

#include "feedrail/core/buffer_pool.h"

namespace feedrail::internal {
namespace {

using namespace std::string_view_literals;

bool IsBz2(std::string_view start) {
  // "BZh9" alone could be text, so the mark of the first block, or of the end, must follow.
  if (start.size() < 10 || !start.starts_with("BZh")) return false;
  return start.substr(4, 6) == "1AY&SY" || start.substr(4, 6) == "\x17\x72\x45\x38\x50\x90";
}

/// pzstd begins with a frame that decoders pass over.
bool IsSkippableFrame(std::string_view start) {
  return start.size() >= 4 && (start[0] & 0xF0) == 0x50 && start.substr(1, 3) == "\x2A\x4D\x18";
}

arrow::Compression::type CodecOf(Compression compression) {
  switch (compression) {
    case Compression::kZstd:
      return arrow::Compression::ZSTD;
    case Compression::kBz2:
      return arrow::Compression::BZ2;
    case Compression::kLz4:
      return arrow::Compression::LZ4_FRAME;
    default:
      return arrow::Compression::GZIP;  // Its decompressor takes zlib's header too.
  }
}

/// About what a decoder keeps of the content, for a file that starts so.
int64_t DecoderBytes(Compression compression, std::string_view start) {
  constexpr int64_t kTables = int64_t{64} << 10;
  if (start.size() < 6) return 0;
  const auto byte = [&](size_t at) { return static_cast<uint8_t>(start[at]); };
  switch (compression) {
    case Compression::kZstd: {
      // A frame in one segment states no window, which is then as long as its content.
      const bool has_window = !IsSkippableFrame(start) && (byte(4) & 0x20) == 0;
      return 4 * kTables + (int64_t{1} << (has_window ? std::min(10 + byte(5) / 8, 27) : 21));
    }
    case Compression::kBz2:
      return kTables + int64_t{400'000} * std::clamp(start[3] - '0', 1, 9);
    case Compression::kLz4:
      return 2 * kTables + (int64_t{2} << (8 + 2 * (byte(5) / 16 % 8)));
    default:
      return kTables;
  }
}

}  // namespace

Result<Compression> CompressionOf(std::string_view start) {
  if (start.starts_with("\x1F\x8B\x08")) return Compression::kGzip;
  if (start.starts_with("\x28\xB5\x2F\xFD") || IsSkippableFrame(start)) return Compression::kZstd;
  if (start.starts_with("\x04\x22\x4D\x18")) return Compression::kLz4;
  if (IsBz2(start)) return Compression::kBz2;
  for (const auto& [magic, name] : {std::pair{"\xFD\x37zXZ\0"sv, "compressed with xz"},
                                    {"PK\x03\x04"sv, "a zip archive or a spreadsheet"},
                                    {"7z\xBC\xAF\x27\x1C"sv, "a 7z archive"}}) {
    if (start.starts_with(magic)) {
      return DataError("the file is ", name,
                       ". Unpack or export it, or compress it with gzip, zstd, bz2 or lz4.");
    }
  }
  return Compression::kNone;
}

Result<std::unique_ptr<DecompressingStream>> DecompressingStream::Open(
    std::shared_ptr<arrow::io::RandomAccessFile> file, int64_t file_size, Compression compression,
    int64_t read_bytes) {
  auto stream = std::make_unique<DecompressingStream>();
  stream->file_ = std::move(file);
  stream->file_size_ = file_size;
  stream->compression_ = compression;
  ARROW_ASSIGN_OR_RAISE(auto codec, arrow::util::Codec::Create(CodecOf(compression)));
  ARROW_ASSIGN_OR_RAISE(stream->decompressor_, codec->MakeDecompressor());
  ARROW_ASSIGN_OR_RAISE(stream->input_, NewBuffer(std::min(read_bytes, file_size)));
  return stream;
}

Result<std::string_view> DecompressingStream::Input() {
  if (consumed_ == input_end_ && consumed_ < file_size_) {
    const int64_t wanted = std::min(input_->size(), file_size_ - consumed_);
    ARROW_ASSIGN_OR_RAISE(const int64_t read,
                          file_->ReadAt(consumed_, wanted, true, input_->mutable_data()));
    if (consumed_ == 0) {
      decoder_bytes_ = DecoderBytes(compression_, std::string_view(*input_).substr(0, read));
    }
    input_begin_ = consumed_;
    input_end_ = consumed_ + read;
  }
  return std::string_view(*input_).substr(consumed_ - input_begin_, input_end_ - consumed_);
}

Result<int64_t> DecompressingStream::Read(uint8_t* out, int64_t size) {
  while (size > 0) {
    ARROW_ASSIGN_OR_RAISE(const std::string_view input, Input());
    if (decompressor_->IsFinished()) {
      if (input.empty()) return 0;
      if (input[0] == 0) {  // Padding after a member, which gzip allows.
        ++consumed_;
        continue;
      }
      ARROW_RETURN_NOT_OK(decompressor_->Reset());
    }
    const int64_t repeated = delivered_ - produced_;
    const auto step = decompressor_->Decompress(
        std::min<int64_t>(std::ssize(input), std::max<int64_t>(1, damage_after_ - consumed_)),
        reinterpret_cast<const uint8_t*>(input.data()),
        repeated > 0 ? std::min(size, repeated) : size, out);
    if (!step.ok()) {
      if (damage_after_ != INT64_MAX) {
        return DataError("the compressed data is damaged (", step.status().message(), ")");
      }
      // A failing call does not say how far it got. Start over, and feed this stretch byte by
      // byte, so that the records before the damage are kept and the error names the right one.
      damage_after_ = consumed_;
      consumed_ = produced_ = input_begin_ = input_end_ = 0;
      ARROW_RETURN_NOT_OK(decompressor_->Reset());
      continue;
    }
    consumed_ += step->bytes_read;
    produced_ += step->bytes_written;
    if (step->bytes_written > 0 && repeated == 0) {
      delivered_ = produced_;
      return step->bytes_written;
    }
    if (step->bytes_read == 0 && step->bytes_written == 0 && !decompressor_->IsFinished()) {
      return DataError("the file ends inside its compressed data");
    }
  }
  return 0;
}

double DecompressingStream::ratio() const {
  return produced_ == 0 ? 1 : static_cast<double>(produced_) / static_cast<double>(consumed_);
}

int64_t DecompressingStream::HeldBytes() const { return input_->size() + decoder_bytes_; }

}  // namespace feedrail::internal
