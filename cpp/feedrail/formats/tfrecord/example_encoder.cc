#include "feedrail/formats/tfrecord/example_encoder.h"

#include <arrow/array.h>
#include <arrow/compute/cast.h>
#include <arrow/compute/exec.h>
#include <arrow/extension/variable_shape_tensor.h>
#include <arrow/record_batch.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/tensors.h"

namespace feedrail::internal::tfrecord {
namespace {

using arrow::Type;

/// The size of a field with its tag and length.
int64_t FieldSize(int64_t content) {
  return content < 0x80 ? 2 + content : 1 + VarintSize(content) + content;
}

uint8_t* WriteFieldHead(uint32_t tag, int64_t content, uint8_t* out) {
  *out = static_cast<uint8_t>(tag);
  return WriteVarint(content, out + 1);
}

uint8_t* PutBytes(Bytes bytes, uint8_t* out) {
  if (!bytes.empty()) std::memcpy(out, bytes.data(), bytes.size());
  return out + bytes.size();
}

/// The type with each variable-shape tensor of up to `most_axes` axes as the list of its values.
std::shared_ptr<arrow::DataType> WithTensorsAsLists(const std::shared_ptr<arrow::DataType>& type,
                                                    int most_axes) {
  if (const auto* tensor = AsVariableTensor(*type)) {
    return tensor->ndim() <= most_axes ? arrow::list(tensor->value_type()) : type;
  }
  if (type->id() != Type::LIST && type->id() != Type::LARGE_LIST) return type;
  const auto item = WithTensorsAsLists(type->field(0)->type(), 1);
  return item == type->field(0)->type() ? type : arrow::list(item);
}

/// Sets `offsets` to count from the first item that the lists use, and returns these items.
template <typename ListArray>
std::shared_ptr<arrow::Array> FlattenItems(const arrow::Array& array,
                                           std::vector<int64_t>& offsets) {
  const auto& lists = static_cast<const ListArray&>(array);
  offsets.assign(lists.length() + 1, 0);
  if (lists.length() == 0) return lists.values()->Slice(0, 0);
  const int64_t first = lists.value_offset(0);
  for (int64_t i = 1; i <= lists.length(); ++i) offsets[i] = lists.value_offset(i) - first;
  return lists.values()->Slice(first, offsets.back());
}

template <typename T, typename Test>
std::vector<int64_t> IndicesWhere(const arrow::Array& array, const Test& test) {
  const T* const values = array.data()->GetValues<T>(1);
  std::vector<int64_t> indices;
  for (int64_t i = 0; i < array.length(); ++i) {
    if (test(values[i])) [[unlikely]] {
      indices.push_back(i);
    }
  }
  return indices;
}

std::vector<int64_t> FindTooLarge(const arrow::Array& values) {
  constexpr double kRoundsToInfinity = 0x1.ffffffp127;
  if (values.type_id() == Type::UINT64) {
    return IndicesWhere<int64_t>(values, [](int64_t bits) { return bits < 0; });
  }
  if (values.type_id() != Type::DOUBLE) return {};
  return IndicesWhere<double>(values, [](double value) {
    return std::abs(value) >= kRoundsToInfinity && std::isfinite(value);
  });
}

/// Sets `too_large` to the indices of the values that this changes by more than rounding.
Result<std::shared_ptr<arrow::Array>> ToWireType(std::shared_ptr<arrow::Array> values,
                                                 const ColumnLayout& layout,
                                                 std::vector<int64_t>& too_large) {
  if (layout.kind == Kind::kNone) return std::make_shared<arrow::NullArray>(values->length());
  arrow::compute::ExecContext context(BufferPool());
  const auto cast = [&](const std::shared_ptr<arrow::DataType>& type) {
    if (values->type_id() == type->id()) return Status();
    auto options = arrow::compute::CastOptions::Safe();
    options.allow_int_overflow = true;
    return arrow::compute::Cast(*values, type, options, &context).Value(&values);
  };
  ARROW_RETURN_NOT_OK(cast(layout.value_type));  // Looks up a dictionary's values.
  if (const auto integers = TemporalStorage(*layout.value_type)) {
    ARROW_ASSIGN_OR_RAISE(values, values->View(integers));
  }
  too_large = FindTooLarge(*values);
  ARROW_RETURN_NOT_OK(cast(layout.kind == Kind::kInt64   ? arrow::int64()
                           : layout.kind == Kind::kFloat ? arrow::float32()
                                                         : arrow::large_binary()));
  return values;
}

}  // namespace

ColumnEncoder::ColumnEncoder(ColumnLayout layout, int column, bool takes_shape)
    : layout_(std::move(layout)), column_(column), takes_shape_(takes_shape) {
  const int64_t size = std::ssize(layout_.feature);
  name_field_.resize(FieldSize(size));
  PutBytes(AsBytes(layout_.feature), WriteFieldHead(Tag(1), size, name_field_.data()));
}

Result<std::shared_ptr<arrow::Array>> ColumnEncoder::Stored(
    const std::shared_ptr<arrow::Array>& array) const {
  if (array->type_id() != Type::EXTENSION) return array;
  const auto& storage = static_cast<const arrow::ExtensionArray&>(*array).storage();
  if (AsVariableTensor(*array->type()) == nullptr) return storage;
  return static_cast<const arrow::StructArray&>(*storage).GetFlattenedField(takes_shape_ ? 1 : 0,
                                                                            BufferPool());
}

Status ColumnEncoder::Load(const arrow::RecordBatch& rows) {
  levels_.resize(layout_.levels.size() + 1);
  ARROW_ASSIGN_OR_RAISE(std::shared_ptr<arrow::Array> array, Stored(rows.column(column_)));
  for (size_t i = 0; i < layout_.levels.size(); ++i) {
    Level& level = levels_[i];
    level.array = array;
    level.has_nulls = array->null_count() > 0;
    if (array->type_id() == Type::LIST) {
      array = FlattenItems<arrow::ListArray>(*array, level.offsets);
    } else if (array->type_id() == Type::LARGE_LIST) {
      array = FlattenItems<arrow::LargeListArray>(*array, level.offsets);
    } else {
      const auto& lists = static_cast<const arrow::FixedSizeListArray&>(*level.array);
      level.fixed_size = lists.value_length();
      array = lists.values()->Slice(lists.value_offset(0), lists.length() * level.fixed_size);
    }
    ARROW_ASSIGN_OR_RAISE(array, Stored(array));
  }
  ARROW_ASSIGN_OR_RAISE(array, ToWireType(array, layout_, too_large_));
  levels_.back() = {.array = array, .has_nulls = array->null_count() > 0};
  if (layout_.kind == Kind::kNone) return {};
  const arrow::ArrayData& data = *array->data();
  values_ = data.GetValues<uint8_t>(1, data.offset * (layout_.kind == Kind::kFloat ? 4 : 8));
  if (layout_.kind == Kind::kBytes) strings_ = data.GetValues<uint8_t>(2, 0);
  return {};
}

inline bool ColumnEncoder::IsNull(size_t level, int64_t index) const {
  return levels_[level].has_nulls && levels_[level].array->IsNull(index);
}

inline Bytes ColumnEncoder::String(int64_t index) const {
  const auto* offsets = reinterpret_cast<const int64_t*>(values_);
  return {strings_ + offsets[index], strings_ + offsets[index + 1]};
}

std::optional<Bytes> ColumnEncoder::StringAt(int64_t row) const {
  if (IsNull(0, row)) return std::nullopt;
  return String(row);
}

inline bool ColumnEncoder::MeasureCell(int64_t index, Cell& cell) const {
  size_t level = layout_.steps ? 1 : 0;
  if (layout_.kind == Kind::kNone || IsNull(level, index)) {
    cell.size = 0;
    return true;
  }
  int64_t begin = index;
  int64_t end = index + 1;
  while (level + 1 < levels_.size()) {
    begin = levels_[level].Start(begin);
    end = levels_[level].Start(end);
    if (!levels_[++level].has_nulls) continue;
    for (int64_t i = begin; i < end; ++i) {
      if (IsNull(level, i)) return false;
    }
  }
  int64_t packed_size = 0;
  int64_t list_size = 0;
  if (layout_.kind == Kind::kBytes) {
    for (int64_t i = begin; i < end; ++i) list_size += FieldSize(std::ssize(String(i)));
  } else if (begin < end) {
    const auto* integers = reinterpret_cast<const int64_t*>(values_);
    packed_size = layout_.kind == Kind::kFloat
                      ? 4 * (end - begin)
                      : varints_->encoded_size({integers + begin, integers + end});
    list_size = FieldSize(packed_size);
  }
  cell = {begin, end, packed_size, list_size, FieldSize(list_size)};
  return true;
}

Status ColumnEncoder::CheckRange(const Cell& cell) const {
  const auto first = std::ranges::lower_bound(too_large_, cell.begin);
  if (cell.size == 0 || first == too_large_.end() || *first >= cell.end) return {};
  return DataError("column ", Quote(layout_.field->name()),
                   layout_.kind == Kind::kFloat
                       ? " has a value beyond 3.4e38, but TFRecord's floats are float32. Scale or "
                         "clip the column, or view it as int64 to store its bits."
                       : " has a value of 2^63 or more, but TFRecord's integers are int64. View "
                         "the column as int64 to store its bits.");
}

Result<int64_t> ColumnEncoder::Measure(int64_t row) {
  bool storable = true;
  if (!layout_.steps) {
    storable = MeasureCell(row, cell_);
    value_size_ = cell_.size;
  } else if (IsNull(0, row)) {
    value_size_ = -1;
    return 0;
  } else {
    int64_t step = levels_[0].Start(row);
    steps_.resize(levels_[0].Start(row + 1) - step);
    value_size_ = 0;
    for (Cell& cell : steps_) {
      storable = storable && MeasureCell(step++, cell);
      value_size_ += FieldSize(cell.size);
    }
  }
  if (!storable) {
    return DataError("column ", Quote(layout_.field->name()),
                     " has a null inside a list, which a TFRecord feature cannot hold. Replace or "
                     "remove such values first.");
  }
  if (!too_large_.empty()) [[unlikely]] {
    for (const Cell& cell : layout_.steps ? std::span(steps_) : std::span(&cell_, 1)) {
      ARROW_RETURN_NOT_OK(CheckRange(cell));
    }
  }
  return FieldSize(std::ssize(name_field_) + FieldSize(value_size_));
}

inline uint8_t* ColumnEncoder::WriteCell(const Cell& cell, uint8_t* out) const {
  if (cell.size == 0) return out;
  out = WriteFieldHead(Tag(layout_.kind), cell.list_size, out);
  if (layout_.kind == Kind::kBytes) {
    for (int64_t i = cell.begin; i < cell.end; ++i) {
      const Bytes value = String(i);
      out = PutBytes(value, WriteFieldHead(Tag(1), std::ssize(value), out));
    }
    return out;
  }
  if (cell.list_size == 0) return out;
  out = WriteFieldHead(Tag(1), cell.packed_size, out);
  if (layout_.kind == Kind::kFloat)
    return PutBytes({values_ + 4 * cell.begin, values_ + 4 * cell.end}, out);
  const auto* integers = reinterpret_cast<const int64_t*>(values_);
  return varints_->encode({integers + cell.begin, integers + cell.end}, out);
}

uint8_t* ColumnEncoder::Write(uint8_t* out) const {
  if (value_size_ < 0) return out;
  out = WriteFieldHead(Tag(1), std::ssize(name_field_) + FieldSize(value_size_), out);
  out = WriteFieldHead(Tag(2), value_size_, PutBytes(name_field_, out));
  if (!layout_.steps) return WriteCell(cell_, out);
  for (const Cell& step : steps_) out = WriteCell(step, WriteFieldHead(Tag(1), step.size, out));
  return out;
}

Result<ExampleEncoder> ExampleEncoder::Make(const arrow::Schema& schema, bool raw) {
  ExampleEncoder encoder;
  encoder.raw_ = raw;
  std::set<std::pair<std::string, bool>> features;
  const auto add = [&](const std::shared_ptr<arrow::Field>& field, int column,
                       bool takes_shape) -> Status {
    ARROW_ASSIGN_OR_RAISE(ColumnLayout layout, ColumnLayout::Make(field));
    if (!features.emplace(layout.feature, layout.steps).second) {
      return SchemaError("more than one column would be written as the feature ",
                         Quote(layout.feature), ". Rename one of them.");
    }
    encoder.has_steps_ = encoder.has_steps_ || layout.steps;
    encoder.columns_.emplace_back(std::move(layout), column, takes_shape);
    return {};
  };
  for (int i = 0; i < schema.num_fields(); ++i) {
    const arrow::Field& field = *schema.field(i);
    ARROW_RETURN_NOT_OK(add(field.WithType(WithTensorsAsLists(field.type(), INT32_MAX)), i, false));
    if (const auto* tensor = AsVariableTensor(*field.type()); tensor && tensor->ndim() > 1) {
      const auto shape = arrow::fixed_size_list(arrow::int32(), tensor->ndim());
      ARROW_RETURN_NOT_OK(add(arrow::field(field.name() + "/shape", shape), i, true));
    }
  }
  const auto& columns = encoder.columns_;
  if (raw && (columns.size() != 1 || columns[0].layout().kind != Kind::kBytes ||
              !columns[0].layout().levels.empty())) {
    return SchemaError(
        "raw=True writes the values of one binary column as payloads, but the columns are ",
        *arrow::struct_(schema.fields()), ". Select the column that holds the payloads.");
  }
  return encoder;
}

Status ExampleEncoder::Load(const arrow::RecordBatch& rows) {
  for (ColumnEncoder& column : columns_) ARROW_RETURN_NOT_OK(column.Load(rows));
  return {};
}

Result<int64_t> ExampleEncoder::Measure(int64_t row) {
  if (raw_) {
    const auto payload = columns_[0].StringAt(row);
    if (!payload) {
      return DataError("column ", Quote(columns_[0].layout().field->name()),
                       " has a null, which is no payload. Fill or filter out the nulls first.");
    }
    raw_payload_ = *payload;
    return std::ssize(raw_payload_);
  }
  features_size_ = feature_lists_size_ = 0;
  for (ColumnEncoder& column : columns_) {
    ARROW_ASSIGN_OR_RAISE(const int64_t size, column.Measure(row));
    (column.layout().steps ? feature_lists_size_ : features_size_) += size;
  }
  return FieldSize(features_size_) + (has_steps_ ? FieldSize(feature_lists_size_) : 0);
}

void ExampleEncoder::Write(uint8_t* out) const {
  if (raw_) {
    PutBytes(raw_payload_, out);
    return;
  }
  out = WriteFieldHead(Tag(1), features_size_, out);
  for (const ColumnEncoder& column : columns_) {
    if (!column.layout().steps) out = column.Write(out);
  }
  if (!has_steps_) return;
  out = WriteFieldHead(Tag(2), feature_lists_size_, out);
  for (const ColumnEncoder& column : columns_) {
    if (column.layout().steps) out = column.Write(out);
  }
}

}  // namespace feedrail::internal::tfrecord
