#pragma once

#include <arrow/io/type_fwd.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "feedrail/core/batches.h"
#include "feedrail/core/cancellation.h"
#include "feedrail/formats/decompress.h"
#include "feedrail/formats/numpy/npy_header.h"

namespace feedrail::internal::npy {

/// Where a .npy lies: it is a whole file, or a member of a .npz.
struct ArrayLocation {
  int64_t offset = 0;
  int64_t stored_size = 0;
  int64_t size = 0;
  bool deflated = false;
  std::optional<uint32_t> crc;  ///< Of a member.
};

using FilePtr = std::shared_ptr<arrow::io::RandomAccessFile>;

/// The DataError for a stored member whose bytes do not have its `crc`.
Status WrongChecksum();

/// The bytes of one .npy. A deflated one starts over whenever it has to go back, and has its
/// checksum verified when its last byte is read. DataErrors name no file.
class ArrayBytes {
 public:
  /// `cancellation` must outlive it.
  ArrayBytes(FilePtr file, const ArrayLocation& place, const Cancellation& cancellation)
      : file_(std::move(file)), place_(place), cancellation_(&cancellation) {}

  /// Fails unless the header's sizes are those of the place.
  Result<Header> ReadHeader(const Limits& limits);

  /// Whole elements of some rows, as an array of just those rows in the stored order would lie.
  Result<BufferPtr> ReadRows(const Header& header, int64_t first, int64_t count);

  /// Reads all of a member, only to verify its checksum.
  Status Verify();

  /// Inflates all of it, so that going back costs nothing until `Release`.
  Status Hold();
  void Release() { whole_.reset(); }

  int64_t HeldBytes() const;

 private:
  Status Read(int64_t offset, int64_t size, uint8_t* out);
  Status Inflate(int64_t size, uint8_t* out);
  /// Reads `count` runs of `size` bytes, `stride` apart, end to end.
  Status ReadRuns(int64_t offset, int64_t size, int64_t stride, int64_t count, uint8_t* out);

  FilePtr file_;
  ArrayLocation place_;
  const Cancellation* cancellation_;
  std::unique_ptr<DecompressingStream> stream_;
  BufferPtr whole_;
};

}  // namespace feedrail::internal::npy
