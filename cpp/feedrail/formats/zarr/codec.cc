#include "feedrail/formats/zarr/codec.h"

#include <arrow/buffer.h>
#include <arrow/util/compression.h>
#include <arrow/util/ubsan.h>
#include <blosc2.h>

#include <algorithm>
#include <limits>
#include <mutex>
#include <utility>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/crc32c.h"

// The zstd that comes with Blosc has the assembly Huffman decoder, which Arrow's copy lacks. The
// declarations are weak, since another build of Blosc may have none to offer.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
struct ZSTD_DCtx_s;
[[gnu::weak]] ZSTD_DCtx_s* ZSTD_createDCtx();
[[gnu::weak]] size_t ZSTD_freeDCtx(ZSTD_DCtx_s*);
[[gnu::weak]] size_t ZSTD_decompressDCtx(ZSTD_DCtx_s*, void*, size_t, const void*, size_t);
}
// NOLINTEND(readability-identifier-naming)

namespace feedrail::internal::zarr {
namespace {

using arrow::Compression;
using arrow::util::SafeLoadAs;

Status DamagedChunk(std::string_view format, const Status& cause) {
  if (cause.ok() || cause.IsOutOfMemory()) return cause;
  return DataError("damaged ", format, " data (", cause.message(), ").");
}

/// Decompresses one frame after another, until the input ends.
Result<Bytes> DecompressStream(Compression::type format, std::string_view name,
                               const arrow::Buffer& encoded, const Output& output) {
  ARROW_ASSIGN_OR_RAISE(const auto codec, arrow::util::Codec::Create(format));
  ARROW_ASSIGN_OR_RAISE(const auto stream, codec->MakeDecompressor());
  Bytes decoded;
  std::shared_ptr<arrow::ResizableBuffer> growing;
  if (output.size >= 0) {
    ARROW_ASSIGN_OR_RAISE(decoded, output.Allocate(output.size));
  } else {
    const int64_t guess = std::min(output.limit, 4 * encoded.size() + 1024);
    ARROW_ASSIGN_OR_RAISE(growing, arrow::AllocateResizableBuffer(guess, BufferPool()));
    decoded = growing;
  }
  int64_t read = 0;
  int64_t written = 0;
  while (!stream->IsFinished() || read < encoded.size()) {
    if (stream->IsFinished()) ARROW_RETURN_NOT_OK(stream->Reset());
    if (growing != nullptr && written == growing->size()) {
      ARROW_RETURN_NOT_OK(growing->Resize(std::min(output.limit, 2 * written)));
    }
    // With the output full, the frame's ending is still to be read, and nothing else may come.
    uint8_t excess = 0;
    const bool full = written == decoded->size();
    const auto step = stream->Decompress(encoded.size() - read, encoded.data() + read,
                                         full ? 1 : decoded->size() - written,
                                         full ? &excess : decoded->mutable_data() + written);
    ARROW_RETURN_NOT_OK(DamagedChunk(name, step.status()));
    if (full && step->bytes_written > 0) {
      if (growing && output.ceiling) return output.ceiling->Exceeded("the chunk");
      return DataError("it decodes to more than the ", written, " bytes that the metadata allows.");
    }
    if (step->bytes_read == 0 && step->bytes_written == 0 && !stream->IsFinished()) {
      return DataError("the ", name, " data is cut short.");
    }
    read += step->bytes_read;
    written += step->bytes_written;
  }
  ARROW_RETURN_NOT_OK(output.Check(written));
  return arrow::SliceBuffer(decoded, 0, written);
}

Result<Bytes> DecompressBlock(Compression::type format, std::string_view name,
                              const arrow::Buffer& encoded, int64_t skip, Bytes decoded) {
  ARROW_ASSIGN_OR_RAISE(const auto codec, arrow::util::Codec::Create(format));
  const auto written = codec->Decompress(encoded.size() - skip, encoded.data() + skip,
                                         decoded->size(), decoded->mutable_data());
  ARROW_RETURN_NOT_OK(DamagedChunk(name, written.status()));
  ARROW_RETURN_NOT_OK(Output{.size = decoded->size()}.Check(*written));
  return decoded;
}

/// gzip, zlib (which Arrow tells from gzip by the header) and bz2.
class Streaming final : public Codec {
 public:
  Streaming(Compression::type format, std::string name) : format_(format), name_(std::move(name)) {}

  Result<Bytes> Decode(const Bytes& encoded, const Output& output) const override {
    return DecompressStream(format_, name_, *encoded, output);
  }

 private:
  Compression::type format_;
  std::string name_;
};

class Zstd final : public Codec {
 public:
  Result<Bytes> Decode(const Bytes& encoded, const Output& output) const override {
    if (output.size < 0) return DecompressStream(Compression::ZSTD, "zstd", *encoded, output);
    ARROW_ASSIGN_OR_RAISE(Bytes decoded, output.Allocate(output.size));
    if (DecodeFast(*encoded, *decoded)) return decoded;
    // Also for damaged data, of which Arrow says what is wrong.
    return DecompressBlock(Compression::ZSTD, "zstd", *encoded, 0, std::move(decoded));
  }

 private:
  static bool DecodeFast(const arrow::Buffer& encoded, arrow::Buffer& decoded) {
    if (ZSTD_createDCtx == nullptr || ZSTD_freeDCtx == nullptr || ZSTD_decompressDCtx == nullptr) {
      return false;
    }
    thread_local const std::unique_ptr<ZSTD_DCtx_s, decltype(&ZSTD_freeDCtx)> context(
        ZSTD_createDCtx(), ZSTD_freeDCtx);
    return context != nullptr &&
           std::cmp_equal(ZSTD_decompressDCtx(context.get(), decoded.mutable_data(), decoded.size(),
                                              encoded.data(), encoded.size()),
                          decoded.size());
  }
};

/// numcodecs' framing: the decoded size, then one block.
class Lz4 final : public Codec {
 public:
  Result<Bytes> Decode(const Bytes& encoded, const Output& output) const override {
    if (encoded->size() < 4) return DataError("the lz4 data is cut short.");
    ARROW_ASSIGN_OR_RAISE(Bytes decoded, output.Allocate(SafeLoadAs<int32_t>(encoded->data())));
    return DecompressBlock(Compression::LZ4, "lz4", *encoded, 4, std::move(decoded));
  }
};

class Blosc final : public Codec {
 public:
  Blosc() {
    static std::once_flag started;
    std::call_once(started, blosc2_init);
  }

  Result<Bytes> Decode(const Bytes& encoded, const Output& output) const override {
    ARROW_ASSIGN_OR_RAISE(const Header header, ReadHeader(*encoded));
    ARROW_ASSIGN_OR_RAISE(Bytes decoded, output.Allocate(header.size));
    ARROW_ASSIGN_OR_RAISE(const Context context, NewContext());
    const int written = blosc2_decompress_ctx(context.get(), encoded->data(), header.encoded_size,
                                              decoded->mutable_data(), header.size);
    if (written != header.size) return Failure(written);
    return decoded;
  }

  Result<bool> DecodeInPieces(const Bytes& encoded, int64_t size, const PieceFilter& wanted,
                              const PieceSink& sink) const override {
    ARROW_ASSIGN_OR_RAISE(const Header header, ReadHeader(*encoded));
    ARROW_RETURN_NOT_OK(Output{.size = size}.Check(header.size));
    const int32_t item = header.type_size;
    const int32_t block = header.block_size;
    if (item == 0 || block <= 0 || block >= size || block % item != 0 || size % item != 0) {
      return false;
    }
    ARROW_ASSIGN_OR_RAISE(const Bytes piece, NewBuffer(block));
    ARROW_ASSIGN_OR_RAISE(const Context context, NewContext());
    for (int64_t offset = 0; offset < size; offset += block) {
      const auto length = static_cast<int32_t>(std::min<int64_t>(block, size - offset));
      if (!wanted(offset, length)) continue;
      const int written = blosc2_getitem_ctx(context.get(), encoded->data(), header.encoded_size,
                                             static_cast<int>(offset / item), length / item,
                                             piece->mutable_data(), block);
      if (written != length) return Failure(written);
      sink(offset, piece->data(), length);
    }
    return true;
  }

 private:
  struct Header {
    uint8_t version, codec_version, flags, type_size;
    int32_t size, block_size, encoded_size;
  };
  static_assert(sizeof(Header) == BLOSC_MIN_HEADER_LENGTH);
  using Context = std::unique_ptr<blosc2_context, decltype(&blosc2_free_ctx)>;

  static Result<Header> ReadHeader(const arrow::Buffer& encoded) {
    if (encoded.size() < BLOSC_MIN_HEADER_LENGTH) return DataError("the Blosc data is cut short.");
    const auto header = SafeLoadAs<Header>(encoded.data());
    // Blosc 2's extended header can name plug-ins for the library to load. Zarr never uses it.
    constexpr int kExtended = BLOSC_DOSHUFFLE | BLOSC_DOBITSHUFFLE;
    constexpr int kSnappy = 2;
    const int format = header.flags >> 5;
    if (header.version > BLOSC1_VERSION_FORMAT || (header.flags & kExtended) == kExtended ||
        format > BLOSC_ZSTD_FORMAT || header.encoded_size < BLOSC_MIN_HEADER_LENGTH) {
      return DataError("it has no valid Blosc header.");
    }
    if (header.encoded_size > encoded.size()) return DataError("the Blosc data is cut short.");
    if (format == kSnappy && (header.flags & BLOSC_MEMCPYED) == 0) {
      return DataError("Blosc's snappy compressor is not supported. Rewrite it with lz4 or zstd.");
    }
    return header;
  }

  static Result<Context> NewContext() {
    Context context(blosc2_create_dctx(BLOSC2_DPARAMS_DEFAULTS), blosc2_free_ctx);
    if (context == nullptr) return Status::OutOfMemory("could not make a Blosc context");
    return context;
  }

  static Status Failure(int code) {
    return DataError("damaged Blosc data (", code < 0 ? blosc2_error_string(code) : "too short",
                     ").");
  }
};

class ChecksumCodec final : public Codec {
 public:
  Result<Bytes> Decode(const Bytes& encoded, const Output& /*output*/) const override {
    const int64_t size = encoded->size() - 4;
    if (size < 0 || Crc32c(encoded->data(), size) != SafeLoadAs<uint32_t>(encoded->data() + size)) {
      return DataError("its crc32c checksum does not match.");
    }
    return arrow::SliceBuffer(encoded, 0, size);
  }

  int64_t EncodedSize(int64_t size) const override { return size + 4; }
};

class ShuffleCodec final : public Codec {
 public:
  explicit ShuffleCodec(int64_t element_size) : element_size_(static_cast<int32_t>(element_size)) {}

  Result<Bytes> Decode(const Bytes& encoded, const Output& output) const override {
    if (encoded->size() > std::numeric_limits<int32_t>::max()) {
      return DataError("a shuffled chunk of more than 2 GiB is not supported.");
    }
    const auto size = static_cast<int32_t>(encoded->size());
    ARROW_ASSIGN_OR_RAISE(Bytes decoded, output.Allocate(size));
    if (blosc2_unshuffle(element_size_, size, encoded->data(), decoded->mutable_data()) != size) {
      return DataError("its bytes cannot be unshuffled.");
    }
    return decoded;
  }

  int64_t EncodedSize(int64_t size) const override { return size; }

 private:
  int32_t element_size_;
};

}  // namespace

Status Output::Check(int64_t claimed) const {
  if (size >= 0 ? claimed == size : claimed >= 0 && claimed <= limit) return {};
  if (size < 0 && claimed > 0 && ceiling) return ceiling->Exceeded("the chunk", claimed);
  return DataError("it decodes to ", claimed, " bytes, but the metadata calls for ",
                   size >= 0 ? "" : "at most ", size >= 0 ? size : limit, ".");
}

Result<Bytes> Output::Allocate(int64_t claimed) const {
  ARROW_RETURN_NOT_OK(Check(claimed));
  if (into != nullptr) return std::make_shared<arrow::MutableBuffer>(into, claimed);
  return NewBuffer(claimed);
}

std::shared_ptr<const Codec> BuiltInCodec(const std::string& id, int64_t element_size) {
  if (id == "blosc") return std::make_shared<Blosc>();
  if (id == "zstd") return std::make_shared<Zstd>();
  if (id == "gzip" || id == "zlib") return std::make_shared<Streaming>(Compression::GZIP, id);
  if (id == "bz2") return std::make_shared<Streaming>(Compression::BZ2, id);
  if (id == "lz4") return std::make_shared<Lz4>();
  if (id == "crc32c") return std::make_shared<ChecksumCodec>();
  if (id == "shuffle" && element_size > 0 && element_size < 256) {
    return std::make_shared<ShuffleCodec>(element_size);
  }
  return nullptr;
}

}  // namespace feedrail::internal::zarr
