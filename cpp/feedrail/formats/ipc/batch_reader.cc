#include "feedrail/formats/ipc/batch_reader.h"

#include <arrow/array.h>
#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <arrow/type.h>

#include <algorithm>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/capped_pool.h"
#include "feedrail/core/gather.h"

namespace feedrail::internal::ipc {

Result<std::unique_ptr<BatchReader>> BatchReader::Open(FilePtr file, const MessagePlace& place,
                                                       Request request) {
  auto reader = std::make_unique<BatchReader>();
  reader->file_ = std::move(file);
  reader->place_ = place;
  const Request& wanted = reader->request_ = std::move(request);
  ARROW_ASSIGN_OR_RAISE(reader->metadata_, NewBuffer(place.metadata.length));
  ARROW_RETURN_NOT_OK(reader->file_->ReadAt(place.metadata.offset, place.metadata.length, false,
                                            reader->metadata_->mutable_data()));
  MessageHeader& header = reader->header_;
  ARROW_ASSIGN_OR_RAISE(header, ParseMessage(std::string_view(*reader->metadata_)));
  if (header.kind != MessageHeader::kBatch || header.rows != wanted.rows ||
      header.body_bytes != place.body_bytes) {
    return DataError("it is not as the file's index says. Remove the index.");
  }
  if (wanted.schema->can_be_sliced && !header.may_hide_compression) {
    ARROW_ASSIGN_OR_RAISE(reader->columns_, LayOutColumns(*wanted.schema->stored, header));
  }

  const bool is_compressed = header.compression != Compression::kNone;
  std::vector<Extent> ranges = header.buffers;
  for (Extent& range : ranges)
    range.length = std::min<int64_t>(range.length, is_compressed ? 8 : 0);
  if (!reader->columns_.empty() && (is_compressed || wanted.is_all_wanted)) {
    for (const int column : *wanted.chosen) {
      const StoredArray& array = reader->columns_[column];
      for (size_t i = array.first_buffer; i < array.end; ++i) ranges[i] = header.buffers[i];
    }
  }
  ARROW_RETURN_NOT_OK(reader->Announce(ranges));
  ARROW_ASSIGN_OR_RAISE(reader->body_, BatchBody::Open(reader->file_, place.body().offset, header,
                                                       *wanted.cancellation));
  return reader;
}

Status BatchReader::Announce(const std::vector<Extent>& ranges) const {
  std::vector<arrow::io::ReadRange> in_file;
  for (const Extent& range : ranges) {
    if (range.length > 0) in_file.push_back({place_.body().offset + range.offset, range.length});
  }
  // Bytes that are in memory need no advice.
  return file_->supports_zero_copy() ? Status() : file_->WillNeed(in_file);
}

Result<std::optional<arrow::ArrayVector>> BatchReader::Read(Extent rows, int64_t most_bytes) {
  if (request_.chosen->empty()) return arrow::ArrayVector();
  const bool is_small = rows.length == header_.rows &&
                        std::max(place_.body_bytes, decoded_bytes()) < kSmallBatchBytes;
  const bool is_sliced = !columns_.empty() && !is_small;
  const bool may_decline = is_sliced && rows.length > 1;
  // The cap is met when room is taken for the values, and so before they are read.
  Ceiling ceiling = request_.limits->chunk_bytes;
  if (may_decline) ceiling.most = std::min(ceiling.most, most_bytes);
  const AllocationCap cap(ceiling, "a record batch");
  Result<arrow::ArrayVector> arrays = is_sliced ? ReadSlices(rows) : ReadThroughArrow(rows);
  if (may_decline && IsPastLimit(arrays.status())) return std::nullopt;
  ARROW_RETURN_NOT_OK(arrays.status());
  return *std::move(arrays);
}

Result<arrow::ArrayVector> BatchReader::ReadSlices(Extent rows) {
  const StoredSchema& schema = *request_.schema;
  if (header_.compression == Compression::kNone && !request_.is_all_wanted) {
    std::vector<Extent> ranges;
    for (const int column : *request_.chosen) ForeseeSlice(columns_[column], rows, header_, ranges);
    ARROW_RETURN_NOT_OK(Announce(ranges));
  }
  arrow::ArrayDataVector slices(columns_.size());
  // Decoders that hold less are kept without asking: starting over for each block costs far more.
  constexpr int64_t kFreelyHeldBytes = int64_t{16} << 20;
  int64_t held = 0;
  for (const int column : *request_.chosen) {
    const StoredArray& array = columns_[column];
    const Status read = Slice(array, rows, body_).Value(&slices[column]);
    if (!IsDataError(read)) ARROW_RETURN_NOT_OK(read);
    if (!read.ok())
      return WithContext(read, "column '" + schema.stored->field(column)->name() + "'");
    const int64_t with = held + body_.HeldBytes(array.first_buffer, array.end);
    if (with <= kFreelyHeldBytes || !request_.may_hold || request_.may_hold(with)) {
      held = with;
    } else {
      body_.Release(array.first_buffer, array.end);
    }
  }
  return FinishSlices(slices, schema, *request_.dictionaries);
}

Result<arrow::ArrayVector> BatchReader::ReadThroughArrow(Extent rows) {
  if (decoded_.empty()) {
    ARROW_RETURN_NOT_OK(request_.limits->chunk_bytes.Check(place_.body_bytes, "a record batch"));
    ARROW_ASSIGN_OR_RAISE(BufferPtr body,
                          file_->ReadAt(place_.body().offset, place_.body_bytes, false));
    ARROW_ASSIGN_OR_RAISE(decoded_, DecodeBatch(metadata_, std::move(body), *request_.schema,
                                                *request_.chosen, *request_.dictionaries));
  }
  arrow::ArrayVector arrays(decoded_.size());
  for (const int column : *request_.chosen) {
    ARROW_RETURN_NOT_OK(
        AsDamage(Copy(decoded_[column]->Slice(rows.offset, rows.length)).Value(&arrays[column])));
  }
  return arrays;
}

int64_t BatchReader::HeldBytes() const {
  return decoded_.empty() ? body_.HeldBytes() : std::max(place_.body_bytes, decoded_bytes());
}

}  // namespace feedrail::internal::ipc
