#include "feedrail/formats/numpy/array_file.h"

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <arrow/type.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/strings.h"
#include "feedrail/formats/numpy/zip_directory.h"
#include "feedrail/formats/zarr/copy.h"

namespace feedrail::internal::npy {
namespace {

using zarr::Shape;
using Wanted = std::optional<std::vector<std::string>>;

constexpr std::string_view kEnding = ".npy";

/// The file's size bounds the number of rows, except where they have no bytes.
constexpr int64_t kMostEmptyRows = INT32_MAX;

Result<std::vector<zip::Entry>> ListArrays(const FilePtr& file, int64_t size,
                                           Ceiling metadata_bytes) {
  const int64_t tail_offset = std::max<int64_t>(0, size - zip::kTailBytes);
  ARROW_ASSIGN_OR_RAISE(const BufferPtr tail, file->ReadAt(tail_offset, size - tail_offset, false));
  ARROW_ASSIGN_OR_RAISE(const zip::Extent extent,
                        zip::FindDirectory(std::string_view(*tail), size));
  ARROW_RETURN_NOT_OK(metadata_bytes.Check(extent.size, "the zip directory"));
  BufferPtr directory;
  if (extent.offset >= tail_offset) {
    directory = arrow::SliceBuffer(tail, extent.offset - tail_offset, extent.size);
  } else {
    ARROW_ASSIGN_OR_RAISE(directory, file->ReadAt(extent.offset, extent.size, false));
  }
  ARROW_ASSIGN_OR_RAISE(auto entries, zip::ParseDirectory(std::string_view(*directory), size));
  const bool had_members = !entries.empty();
  std::erase_if(entries, [](const zip::Entry& entry) {
    return !Lowered(entry.name).ends_with(kEnding) || entry.name.starts_with("__MACOSX/");
  });
  if (had_members && entries.empty()) return DataError("this zip archive holds no .npy arrays.");
  for (zip::Entry& entry : entries) entry.name.resize(entry.name.size() - kEnding.size());
  return entries;
}

Result<std::vector<StoredArray>> LocateInZip(const FilePtr& file, int64_t size,
                                             const Wanted& wanted, const Limits& limits) {
  ARROW_ASSIGN_OR_RAISE(const std::vector<zip::Entry> entries,
                        ListArrays(file, size, limits.metadata_bytes));
  std::vector<std::string> names;
  std::vector<const zip::Entry*> chosen;
  for (const zip::Entry& entry : entries) {
    names.push_back(entry.name);
    if (!wanted) chosen.push_back(&entry);
  }
  for (const std::string& name : wanted.value_or(std::vector<std::string>())) {
    const auto found = std::ranges::find(entries, name, &zip::Entry::name);
    if (found == entries.end()) {
      return SchemaError("there is no array '", name, "'. The arrays are [", Quoted(names), "].");
    }
    chosen.push_back(&*found);
  }
  ARROW_RETURN_NOT_OK(limits.columns.Check(std::ssize(chosen), "the file"));
  std::vector<StoredArray> arrays;
  for (const zip::Entry* entry : chosen) {
    ARROW_ASSIGN_OR_RAISE(const BufferPtr local,
                          file->ReadAt(entry->header_offset, zip::kLocalHeaderBytes, true));
    const Result<int64_t> offset = zip::DataOffset(*entry, std::string_view(*local), size);
    ARROW_RETURN_NOT_OK(InArray(offset.status(), entry->name));
    arrays.push_back(
        {entry->name, {*offset, entry->stored_size, entry->size, entry->method != 0, entry->crc}});
  }
  return arrays;
}

Result<std::vector<StoredArray>> LocateArrays(const FilePtr& file, const Wanted& wanted,
                                              const Limits& limits) {
  ARROW_ASSIGN_OR_RAISE(const int64_t size, file->GetSize());
  if (size == 0) return DataError("the file is empty.");
  ARROW_ASSIGN_OR_RAISE(const BufferPtr buffer, file->ReadAt(0, kPrefixBytes, true));
  const std::string_view start(*buffer);
  if (start.starts_with("PK")) return LocateInZip(file, size, wanted, limits);
  if (!start.starts_with(kMagic)) {
    const bool compressed = CompressionOf(start).ValueOr(Compression::kGzip) != Compression::kNone;
    return DataError(compressed ? "the file is compressed. Decompress it, or save the array with "
                                  "numpy.savez_compressed."
                     : start.starts_with('\x80')
                         ? "this is a pickle, which is never loaded, since that can run any code."
                         : "this is neither a .npy nor a .npz file.");
  }
  if (wanted) return SchemaError("arrays= chooses within .npz files, but this is a .npy file.");
  return std::vector<StoredArray>{{.place = {0, size, size}}};
}

/// "'x' (60000, 28, 28), 'y' (60000,)"
std::string DescribeShapes(const std::vector<StoredArray>& arrays) {
  const auto show = [](const StoredArray& array) {
    const Shape& shape = array.header.shape;
    const std::string sizes = Listed(shape, [](int64_t size) { return std::to_string(size); });
    return "'" + array.name + "' (" + sizes + (shape.size() == 1 ? ",)" : ")");
  };
  return Listed(arrays, show, 12);
}

Result<int64_t> CommonRows(const std::vector<StoredArray>& arrays) {
  if (arrays.empty()) return 0;
  for (const StoredArray& array : arrays) {
    const Shape& shape = array.header.shape;
    if (shape.empty() && array.name.empty()) {
      return DataError("the array is a single value, so it has no rows.");
    }
    if (shape.empty() || shape[0] != arrays[0].header.shape[0]) {
      return SchemaError("the arrays do not have the same rows: ", DescribeShapes(arrays),
                         ". Choose some that do with arrays=[...].");
    }
  }
  return arrays[0].header.shape[0];
}

std::string ColumnName(const StoredArray& array, const Field& field) {
  if (field.name.empty()) return array.name.empty() ? "data" : array.name;
  return array.name.empty() ? field.name : array.name + "." + field.name;
}

}  // namespace

Status InArray(const Status& status, const std::string& name) {
  return IsDataError(status) && !name.empty() ? WithContext(status, "array '" + name + "'")
                                              : status;
}

Result<ArrayFile> ArrayFile::Inspect(const FilePtr& file, const Wanted& wanted,
                                     const Limits& limits, const Cancellation& cancellation) {
  ArrayFile found;
  ARROW_ASSIGN_OR_RAISE(found.arrays, LocateArrays(file, wanted, limits));
  int64_t header_bytes = 0;
  int64_t num_columns = 0;
  for (StoredArray& array : found.arrays) {
    ArrayBytes bytes(file, array.place, cancellation);
    ARROW_RETURN_NOT_OK(InArray(bytes.ReadHeader(limits).Value(&array.header), array.name));
    // Entries of a zip directory may share their bytes, so the file's size bounds neither.
    ARROW_RETURN_NOT_OK(limits.metadata_bytes.Check(header_bytes += array.header.data_offset,
                                                    "the sum of the headers"));
    ARROW_RETURN_NOT_OK(
        limits.columns.Check(num_columns += std::ssize(array.header.fields), "the file"));
    if (array.place.deflated && array.is_scattered()) {
      ARROW_RETURN_NOT_OK(InArray(
          limits.chunk_bytes.Check(array.place.size,
                                   "being compressed in Fortran order, it is one chunk, which"),
          array.name));
    }
  }
  ARROW_ASSIGN_OR_RAISE(found.rows, CommonRows(found.arrays));
  arrow::FieldVector fields;
  for (size_t a = 0; a < found.arrays.size(); ++a) {
    const StoredArray& array = found.arrays[a];
    found.row_bytes += array.header.data_bytes / std::max<int64_t>(1, found.rows);
    ARROW_RETURN_NOT_OK(limits.record_bytes.Check(found.row_bytes, "a row"));
    for (size_t f = 0; f < array.header.fields.size(); ++f) {
      const Field& field = array.header.fields[f];
      Shape row_shape(array.header.shape.begin() + 1, array.header.shape.end());
      row_shape.insert(row_shape.end(), field.shape.begin(), field.shape.end());
      zarr::ArrayMetadata stored;
      stored.stored.type = field.type;
      const std::string name = ColumnName(array, field);
      auto type = zarr::ColumnType::Make(name, stored, std::move(row_shape), false);
      if (!type.ok()) return DataError("a row of '", name, "' has 2^31 or more elements.");
      fields.push_back(type->field()->RemoveMetadata());
      found.columns.push_back({a, f, *std::move(type)});
    }
  }
  if (found.row_bytes == 0 && found.rows > kMostEmptyRows) {
    return DataError("the header states ", found.rows, " rows with no values.");
  }
  found.schema = arrow::schema(std::move(fields));
  if (!found.schema->HasDistinctFieldNames()) {
    return SchemaError("two of the columns [", Quoted(found.schema->field_names()),
                       "] have one name.");
  }
  return found;
}

Result<ArrayPtr> ArrayFile::Finish(const Column& column, const BufferPtr& elements,
                                   int64_t count) const {
  const StoredArray& array = arrays[column.array];
  const Header& header = array.header;
  const Field& field = header.fields[column.field];
  if (field.name.empty() && !array.is_scattered()) return column.type.Finish(elements, count);

  Shape shape = header.shape;
  shape[0] = count;
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (header.fortran_order) std::ranges::reverse(order);
  std::vector<zarr::Range> box;
  for (const int64_t size : shape) box.push_back({.count = size});
  const int64_t field_bytes =
      std::reduce(field.shape.begin(), field.shape.end(), field.type.size, std::multiplies<>());
  const int64_t bytes = count * column.type.row_elements() * field.type.size;
  ARROW_ASSIGN_OR_RAISE(BufferPtr values, NewBuffer(bytes));
  if (bytes > 0) {
    zarr::BoxCopy(box, zarr::StridesOf(shape, header.element_bytes, order),
                  zarr::StridesOf(shape, field_bytes), field_bytes)
        .Run(elements->data() + field.offset, values->mutable_data());
  }
  return column.type.Finish(std::move(values), count);
}

}  // namespace feedrail::internal::npy
