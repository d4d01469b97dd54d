#pragma once

#include <arrow/type_fwd.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "feedrail/formats/tfrecord/column_layout.h"

namespace feedrail::internal::tfrecord {

/// Encodes one column as an entry of Features or FeatureLists, row by row.
class ColumnEncoder {
 public:
  /// Of a tensor whose shape varies, it takes the shape if `takes_shape`, and else the values.
  ColumnEncoder(ColumnLayout layout, int column, bool takes_shape);

  const ColumnLayout& layout() const { return layout_; }

  /// Takes the next rows, and converts their values to the kind on the wire.
  Status Load(const arrow::RecordBatch& rows);
  void Unload() { levels_.clear(); }

  /// The size of a row's entry. Fails for a null or a number that the format cannot hold.
  Result<int64_t> Measure(int64_t row);

  /// Writes the entry that was measured last, and returns its end. Needs kOutputSlack.
  uint8_t* Write(uint8_t* out) const;

  /// The first value of a row of byte strings; nothing if it is null.
  std::optional<Bytes> StringAt(int64_t row) const;

 private:
  /// An array of lists or of the values, cut to the part that the rows use.
  struct Level {
    std::shared_ptr<arrow::Array> array;
    bool has_nulls = false;
    int64_t fixed_size = -1;
    std::vector<int64_t> offsets;  ///< Into the next level, unless the size is fixed.

    int64_t Start(int64_t index) const {
      return fixed_size >= 0 ? index * fixed_size : offsets[index];
    }
  };

  /// A measured Feature.
  struct Cell {
    int64_t begin = 0;  ///< Its values.
    int64_t end = 0;
    int64_t packed_size = 0;
    int64_t list_size = 0;
    int64_t size = 0;  ///< 0 if it has no kind.
  };

  Result<std::shared_ptr<arrow::Array>> Stored(const std::shared_ptr<arrow::Array>& array) const;
  Status CheckRange(const Cell& cell) const;
  bool IsNull(size_t level, int64_t index) const;
  bool MeasureCell(int64_t index, Cell& cell) const;
  uint8_t* WriteCell(const Cell& cell, uint8_t* out) const;
  Bytes String(int64_t index) const;

  ColumnLayout layout_;
  int column_;
  bool takes_shape_;
  const VarintKernels* varints_ = &Varints();
  std::vector<uint8_t> name_field_;
  std::vector<Level> levels_;
  const uint8_t* values_ = nullptr;  ///< int64, float, or the int64 offsets of `strings_`.
  const uint8_t* strings_ = nullptr;
  /// The values that the kind cannot hold, in order. One below a null is not written, so no error.
  std::vector<int64_t> too_large_;
  Cell cell_;
  std::vector<Cell> steps_;
  int64_t value_size_ = 0;  ///< -1 for no entry.
};

/// Encodes rows as Examples, or as SequenceExamples if some column is a feature list.
class ExampleEncoder {
 public:
  /// With `raw`, the payload is the value of the only column.
  static Result<ExampleEncoder> Make(const arrow::Schema& schema, bool raw);

  /// Holds on to the rows until Unload.
  Status Load(const arrow::RecordBatch& rows);
  void Unload() {
    for (ColumnEncoder& column : columns_) column.Unload();
  }

  /// The size of a row's payload.
  Result<int64_t> Measure(int64_t row);

  /// Writes the payload that was measured last. Needs kOutputSlack.
  void Write(uint8_t* out) const;

 private:
  std::vector<ColumnEncoder> columns_;
  bool raw_ = false;
  bool has_steps_ = false;
  Bytes raw_payload_;
  int64_t features_size_ = 0;
  int64_t feature_lists_size_ = 0;
};

}  // namespace feedrail::internal::tfrecord
