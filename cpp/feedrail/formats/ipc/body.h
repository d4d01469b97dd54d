#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "feedrail/core/batches.h"
#include "feedrail/formats/ipc/layout.h"

namespace feedrail::internal::ipc {

/// The buffers of one record batch, of which any part can be read. A compressed one is decoded as
/// it is read, and starts over when it has to go back. DataErrors name no file.
class BatchBody {
 public:
  /// The body begins at `offset`. Of a compressed batch, it reads the size of each buffer.
  static Result<BatchBody> Open(FilePtr file, int64_t offset, const MessageHeader& header,
                                const Cancellation& cancellation);

  int64_t decoded_bytes() const { return decoded_bytes_; }

  /// Fails unless the buffer has those bytes.
  Status Check(size_t buffer, Extent part) const;

  /// `part` has passed Check.
  Status Read(size_t buffer, Extent part, uint8_t* out);

  /// Does both, into a buffer from CappedPool().
  Result<BufferPtr> Read(size_t buffer, Extent part);

  int64_t HeldBytes() const { return HeldBytes(0, buffers_.size()); }

  /// For the buffers from `first` up to `end`: what their decoders hold, and letting go of it.
  int64_t HeldBytes(size_t first, size_t end) const;
  void Release(size_t first, size_t end);

 private:
  struct Stored {
    Extent extent;  ///< In the file.
    int64_t size = 0;
    bool is_compressed = false;
    std::unique_ptr<DecompressingStream> stream;
    std::array<uint8_t, 8> tail{};  ///< Its last bytes, which the next block may begin with.
    BufferPtr whole;                ///< In its place, where that is smaller than a decoder.
  };

  Status Decode(Stored& stored, Extent part, uint8_t* out);
  Status Pull(Stored& stored, int64_t bytes, uint8_t* out);

  FilePtr file_;
  Compression compression_ = Compression::kNone;
  const Cancellation* cancellation_ = nullptr;
  std::vector<Stored> buffers_;
  int64_t decoded_bytes_ = 0;
};

}  // namespace feedrail::internal::ipc
