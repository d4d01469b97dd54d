#include "feedrail/formats/text/output.h"

#include <arrow/io/interfaces.h>
#include <arrow/util/compression.h>

#include "feedrail/core/strings.h"
#include "feedrail/formats/text/characters.h"

namespace feedrail::internal::text {

Result<Packing> PackingNamed(const std::string& given) {
  const std::string name = Lowered(given);
  // The levels are those of each format's own command.
  if (name.empty()) return Packing{};
  if (name == "gzip") return Packing{arrow::Compression::GZIP, 6, ".gz"};
  if (name == "zstd") return Packing{arrow::Compression::ZSTD, 3, ".zst"};
  if (name == "bz2") return Packing{arrow::Compression::BZ2, 9, ".bz2"};
  if (name == "lz4") return Packing{arrow::Compression::LZ4_FRAME, 1, ".lz4"};
  return Status::Invalid("compression must be None, 'gzip', 'zstd', 'bz2' or 'lz4', not ",
                         Shown(name), ".");
}

Result<std::unique_ptr<Output>> Output::Open(std::shared_ptr<arrow::io::OutputStream> stream,
                                             const Packing& packing) {
  auto output = std::make_unique<Output>();
  output->stream_ = std::move(stream);
  if (packing.codec != arrow::Compression::UNCOMPRESSED) {
    ARROW_ASSIGN_OR_RAISE(const auto codec,
                          arrow::util::Codec::Create(packing.codec, packing.level));
    ARROW_ASSIGN_OR_RAISE(output->compressor_, codec->MakeCompressor());
    output->compressed_.resize(2 * kFlushBytes);  // lz4 needs room for the worst case.
  }
  return output;
}

Status Output::Flush() {
  std::string_view rest = text_;
  if (compressor_ == nullptr) ARROW_RETURN_NOT_OK(stream_->Write(rest));
  while (compressor_ != nullptr && !rest.empty()) {
    ARROW_ASSIGN_OR_RAISE(
        const auto step,
        compressor_->Compress(static_cast<int64_t>(std::min(rest.size(), kFlushBytes)),
                              reinterpret_cast<const uint8_t*>(rest.data()),
                              std::ssize(compressed_), compressed_.data()));
    ARROW_RETURN_NOT_OK(stream_->Write(compressed_.data(), step.bytes_written));
    rest.remove_prefix(step.bytes_read);
  }
  text_.clear();
  return {};
}

Status Output::Finish() {
  ARROW_RETURN_NOT_OK(Flush());
  for (bool more = compressor_ != nullptr; more;) {
    ARROW_ASSIGN_OR_RAISE(const auto end,
                          compressor_->End(std::ssize(compressed_), compressed_.data()));
    ARROW_RETURN_NOT_OK(stream_->Write(compressed_.data(), end.bytes_written));
    more = end.should_retry;
  }
  return {};
}

}  // namespace feedrail::internal::text
