#include "feedrail/core/packing.h"

#include <arrow/array.h>
#include <arrow/buffer.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/reader.h>
#include <arrow/ipc/writer.h>
#include <arrow/record_batch.h>

#include <algorithm>
#include <cstring>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/gather.h"

namespace feedrail::internal {
namespace {

/// The columns and all that is nested in them, parents first.
std::vector<arrow::ArrayData*> ArraysOf(const arrow::RecordBatch& batch) {
  std::vector<arrow::ArrayData*> arrays;
  for (const auto& column : batch.column_data()) arrays.push_back(column.get());
  for (size_t i = 0; i < arrays.size(); ++i) {
    for (const auto& child : arrays[i]->child_data) arrays.push_back(child.get());
  }
  return arrays;
}

/// Gives `data`, whose other buffers are copies already, dictionaries of its own.
Status CopyDictionaries(arrow::ArrayData& data) {
  if (data.dictionary) {
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr copy, Copy(arrow::MakeArray(data.dictionary)));
    data.dictionary = copy->data();
    ARROW_RETURN_NOT_OK(CopyDictionaries(*data.dictionary));
  }
  for (const auto& child : data.child_data) ARROW_RETURN_NOT_OK(CopyDictionaries(*child));
  return {};
}

/// The number of nullable arrays, their places, and an IPC stream.
Status WritePacked(const arrow::RecordBatch& rows, const std::vector<size_t>& nullable,
                   arrow::io::OutputStream& out) {
  const size_t count = nullable.size();
  ARROW_RETURN_NOT_OK(out.Write(&count, sizeof count));
  if (count > 0) ARROW_RETURN_NOT_OK(out.Write(nullable.data(), count * sizeof(size_t)));
  auto options = arrow::ipc::IpcWriteOptions::Defaults();
  options.allow_64bit = true;
  options.use_threads = false;
  ARROW_ASSIGN_OR_RAISE(const auto writer,
                        arrow::ipc::MakeStreamWriter(&out, rows.schema(), options));
  ARROW_RETURN_NOT_OK(writer->WriteRecordBatch(rows));
  return writer->Close();
}

}  // namespace

Result<BufferPtr> Pack(const arrow::RecordBatch& rows) {
  const std::vector<size_t> nullable = NullableArrays(rows);
  arrow::io::MockOutputStream counter;
  ARROW_RETURN_NOT_OK(WritePacked(rows, nullable, counter));
  ARROW_ASSIGN_OR_RAISE(BufferPtr packed, NewBuffer(counter.GetExtentBytesWritten()));
  arrow::io::FixedSizeBufferWriter out(packed);
  ARROW_RETURN_NOT_OK(WritePacked(rows, nullable, out));
  return packed;
}

Result<BatchPtr> Unpack(const BufferPtr& packed) {
  const auto words = static_cast<size_t>(packed->size()) / sizeof(size_t);
  size_t count = 0;
  if (words > 0) std::memcpy(&count, packed->data(), sizeof count);
  if (count >= words) return Status::IOError("a block arrived damaged.");
  std::vector<size_t> nullable(count);
  if (count > 0) std::memcpy(nullable.data(), packed->data() + sizeof count, count * sizeof count);
  auto options = arrow::ipc::IpcReadOptions::Defaults();
  options.use_threads = false;
  const auto stream = std::make_shared<arrow::io::BufferReader>(
      arrow::SliceBuffer(packed, static_cast<int64_t>((count + 1) * sizeof count)));
  ARROW_ASSIGN_OR_RAISE(const auto reader,
                        arrow::ipc::RecordBatchStreamReader::Open(stream, options));
  ARROW_ASSIGN_OR_RAISE(BatchPtr rows, reader->Next());
  if (!rows) return Status::IOError("a block arrived damaged.");
  ARROW_RETURN_NOT_OK(MakeNullable(*rows, nullable));
  return rows;
}

Result<BatchPtr> DeepCopy(const BatchPtr& rows) {
  ARROW_ASSIGN_OR_RAISE(BatchPtr own, Copy(rows));
  for (const auto& column : own->column_data()) ARROW_RETURN_NOT_OK(CopyDictionaries(*column));
  return own;
}

std::vector<size_t> NullableArrays(const arrow::RecordBatch& rows) {
  std::vector<size_t> places;
  for (size_t place = 0; const arrow::ArrayData* data : ArraysOf(rows)) {
    if (data->MayHaveNulls()) places.push_back(place);
    ++place;
  }
  return places;
}

Status MakeNullable(const arrow::RecordBatch& rows, const std::vector<size_t>& places) {
  const std::vector<arrow::ArrayData*> arrays = ArraysOf(rows);
  for (const size_t place : places) {
    arrow::ArrayData& data = *arrays.at(place);
    if (data.MayHaveNulls()) continue;
    ARROW_ASSIGN_OR_RAISE(data.buffers[0], arrow::AllocateBitmap(data.offset + data.length));
    std::ranges::fill(data.buffers[0]->mutable_span_as<uint8_t>(), 0xFF);
    data.null_count = arrow::kUnknownNullCount;
  }
  return {};
}

}  // namespace feedrail::internal
