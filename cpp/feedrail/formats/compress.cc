#include "feedrail/formats/compress.h"

#include <arrow/io/interfaces.h>
#include <arrow/util/compression.h>

#include "feedrail/core/strings.h"
#include "feedrail/formats/text/characters.h"

namespace feedrail::internal {

Result<FileCodec> FileCodecNamed(const std::string& given) {
  const std::string name = Lowered(given);
  // The levels are those of each format's own command.
  if (name.empty()) return FileCodec{};
  if (name == "gzip") return FileCodec{arrow::Compression::GZIP, 6, ".gz"};
  if (name == "zstd") return FileCodec{arrow::Compression::ZSTD, 3, ".zst"};
  if (name == "bz2") return FileCodec{arrow::Compression::BZ2, 9, ".bz2"};
  if (name == "lz4") return FileCodec{arrow::Compression::LZ4_FRAME, 1, ".lz4"};
  return Status::Invalid("compression must be None, 'gzip', 'zstd', 'bz2' or 'lz4', not ",
                         text::Shown(name), ".");
}

Result<std::unique_ptr<FileOutput>> FileOutput::Open(
    std::shared_ptr<arrow::io::OutputStream> stream, const FileCodec& codec) {
  auto output = std::make_unique<FileOutput>();
  output->stream_ = std::move(stream);
  if (codec.type != arrow::Compression::UNCOMPRESSED) {
    arrow::util::GZipCodecOptions options;  // The other codecs take only its level.
    options.compression_level = codec.level;
    if (codec.is_zlib) options.gzip_format = arrow::util::GZipFormat::ZLIB;
    ARROW_ASSIGN_OR_RAISE(const auto made, arrow::util::Codec::Create(codec.type, options));
    ARROW_ASSIGN_OR_RAISE(output->compressor_, made->MakeCompressor());
    output->compressed_.resize(2 * kFlushBytes);  // lz4 needs room for the worst case.
  }
  return output;
}

Status FileOutput::Write(std::string_view bytes) {
  if (compressor_ == nullptr) return stream_->Write(bytes);
  while (!bytes.empty()) {
    ARROW_ASSIGN_OR_RAISE(const auto step,
                          compressor_->Compress(std::min(std::ssize(bytes), kFlushBytes),
                                                reinterpret_cast<const uint8_t*>(bytes.data()),
                                                std::ssize(compressed_), compressed_.data()));
    ARROW_RETURN_NOT_OK(stream_->Write(compressed_.data(), step.bytes_written));
    bytes.remove_prefix(step.bytes_read);
  }
  return {};
}

Status FileOutput::Flush() {
  ARROW_RETURN_NOT_OK(Write(text_));
  text_.clear();
  return {};
}

Status FileOutput::Finish() {
  ARROW_RETURN_NOT_OK(Flush());
  for (bool more = compressor_ != nullptr; more;) {
    ARROW_ASSIGN_OR_RAISE(const auto end,
                          compressor_->End(std::ssize(compressed_), compressed_.data()));
    ARROW_RETURN_NOT_OK(stream_->Write(compressed_.data(), end.bytes_written));
    more = end.should_retry;
  }
  return {};
}

}  // namespace feedrail::internal
