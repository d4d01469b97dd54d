#include "feedrail/storage/positioned_file.h"

#include <arrow/buffer.h>

#include <algorithm>

#include "feedrail/core/buffer_pool.h"

namespace feedrail::internal {

Result<int64_t> PositionedFile::Available(int64_t position, int64_t bytes,
                                          bool allow_short_read) const {
  // Both numbers may come from a damaged file.
  if (position < 0 || bytes < 0) {
    return DataError(name_, ": ", bytes, " bytes at offset ", position, " are no valid range.");
  }
  const int64_t available = std::clamp<int64_t>(size_ - position, 0, bytes);
  if (available < bytes && !allow_short_read) {
    return DataError(name_, ": ", bytes, " bytes at offset ", position, " reach past its end.");
  }
  return available;
}

Result<int64_t> PositionedFile::ReadAt(int64_t position, int64_t bytes, bool allow_short_read,
                                       void* out) {
  ARROW_ASSIGN_OR_RAISE(bytes, Available(position, bytes, allow_short_read));
  if (bytes > 0) ARROW_RETURN_NOT_OK(Fill(position, bytes, static_cast<uint8_t*>(out)));
  return bytes;
}

Result<std::shared_ptr<arrow::Buffer>> PositionedFile::ReadAt(int64_t position, int64_t bytes,
                                                              bool allow_short_read) {
  ARROW_ASSIGN_OR_RAISE(bytes, Available(position, bytes, allow_short_read));
  ARROW_ASSIGN_OR_RAISE(auto buffer, NewBuffer(bytes));
  if (bytes > 0) ARROW_RETURN_NOT_OK(Fill(position, bytes, buffer->mutable_data()));
  return buffer;
}

Result<int64_t> PositionedFile::ReadAt(int64_t position, int64_t bytes, void* out) {
  return ReadAt(position, bytes, /*allow_short_read=*/true, out);
}

Result<std::shared_ptr<arrow::Buffer>> PositionedFile::ReadAt(int64_t position, int64_t bytes) {
  return ReadAt(position, bytes, /*allow_short_read=*/true);
}

Result<int64_t> PositionedFile::Read(int64_t bytes, void* out) {
  ARROW_ASSIGN_OR_RAISE(const int64_t read, ReadAt(position_, bytes, out));
  position_ += read;
  return read;
}

Result<std::shared_ptr<arrow::Buffer>> PositionedFile::Read(int64_t bytes) {
  ARROW_ASSIGN_OR_RAISE(auto buffer, ReadAt(position_, bytes));
  position_ += buffer->size();
  return buffer;
}

Status PositionedFile::Seek(int64_t position) {
  position_ = position;
  return {};
}

}  // namespace feedrail::internal
