#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "feedrail/core/batches.h"
#include "feedrail/formats/numpy/array_bytes.h"
#include "feedrail/formats/zarr/column.h"

namespace feedrail::internal::npy {

struct StoredArray {
  std::string name;  ///< Empty in a .npy file.
  ArrayLocation place;
  Header header;

  /// Whether a row's elements lie all over the array.
  bool is_scattered() const { return header.fortran_order && header.shape.size() > 1; }
};

/// Names the array in a DataError, if it has a name.
Status InArray(const Status& status, const std::string& name);

/// An array, or one field of a structured one.
struct Column {
  size_t array = 0;
  size_t field = 0;
  zarr::ColumnType type;
};

/// What the headers in one .npy or .npz file say.
struct ArrayFile {
  std::vector<StoredArray> arrays;
  std::vector<Column> columns;  ///< One for each field of `schema`.
  SchemaPtr schema;
  int64_t rows = 0;
  int64_t row_bytes = 0;

  /// Reads the headers of the `wanted` arrays of a .npz, or of all. DataErrors name no file.
  static Result<ArrayFile> Inspect(const FilePtr& file,
                                   const std::optional<std::vector<std::string>>& wanted,
                                   const Limits& limits, const Cancellation& cancellation);

  /// Makes a column of `rows` rows from ArrayBytes::ReadRows. A plain array's column takes the
  /// buffer over.
  Result<ArrayPtr> Finish(const Column& column, const BufferPtr& elements, int64_t count) const;
};

}  // namespace feedrail::internal::npy
