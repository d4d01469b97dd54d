#include "feedrail/formats/text/printer.h"

#include <arrow/array.h>
#include <arrow/extension/fixed_shape_tensor.h>
#include <arrow/extension/variable_shape_tensor.h>
#include <arrow/record_batch.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>
#include <span>
#include <unordered_set>

#include "feedrail/core/cast.h"
#include "feedrail/core/json_values.h"
#include "feedrail/formats/text/characters.h"
#include "feedrail/formats/text/json_text.h"

namespace feedrail::internal::text {
namespace {

using arrow::Type;
using PrinterPtr = std::unique_ptr<Printer>;

Result<PrinterPtr> MakePrinter(const ArrayPtr& array, const Printing& how);

template <typename T>
class NumberPrinter final : public Printer {
 public:
  NumberPrinter(const ArrayPtr& array, Printing how)
      : Printer(array), values_(array->data()->GetValues<T>(1)), how_(std::move(how)) {}

  bool is_number() const override { return true; }

  Status Plain(int64_t index, std::string& out) const override {
    const T value = values_[index];
    if (std::isnan(value)) {
      out += "NaN";
      return {};
    }
    std::array<char, 32> digits;
    char* const end = std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr;
    out.append(digits.data(), end - digits.data());
    // So that it reads back as a float.
    if (std::is_floating_point_v<T> && std::all_of(digits.data() + 1, end, IsDigit)) out += ".0";
    return {};
  }

 private:
  Status Encode(int64_t index, std::string& out) const override {
    if (std::isfinite(values_[index])) return Plain(index, out);
    const char* const infinity = values_[index] > 0 ? "Infinity" : "-Infinity";
    return AppendNonFinite(std::isnan(values_[index]) ? "NaN" : infinity, how_, out);
  }

  const T* values_;
  Printing how_;
};

class TextPrinter final : public Printer {
 public:
  enum Kind : uint8_t { kText, kBytes, kBool, kDecimal, kTemporal, kJson };

  /// `array` is of large strings or binary.
  TextPrinter(const ArrayPtr& array, Kind kind, Printing how)
      : Printer(array),
        values_(static_cast<const arrow::LargeBinaryArray&>(*array)),
        kind_(kind),
        how_(std::move(how)) {}

  bool is_number() const override { return kind_ == kDecimal; }

  Status Plain(int64_t index, std::string& out) const override {
    if (kind_ == kJson) return AppendJsonValue(values_.GetView(index), how_, out);
    out += values_.GetView(index);
    return Check(index);
  }

 private:
  Status Encode(int64_t index, std::string& out) const override {
    if (kind_ == kBool || kind_ == kDecimal || kind_ == kJson) return Plain(index, out);
    AppendJsonString(values_.GetView(index), out);
    return Check(index);
  }

  Status Check(int64_t index) const {
    // Arrow puts "<value out of range: ...>" where it cannot spell one.
    if (kind_ == kTemporal && values_.GetView(index).starts_with('<')) {
      return DataError(
          "column ", Shown(how_.column), " holds a date or time that cannot be written ",
          "as text: ", values_.GetView(index), ". Check its unit, or cast it to int64.");
    }
    if (kind_ != kBytes || IsUtf8(values_.GetView(index))) return {};
    return DataError("column ", Shown(how_.column),
                     " holds bytes that are not UTF-8 text. Drop the ",
                     "column, encode it (as base64, say) in a function, or write Parquet.");
  }

  const arrow::LargeBinaryArray& values_;
  Kind kind_;
  Printing how_;
};

/// Converts only the items of the array's slice, the first of which gets the index 0.
template <typename List>
Result<PrinterPtr> PrinterOfItems(const List& lists, const Printing& how) {
  const int64_t last = lists.length() - 1;
  const int64_t first = last < 0 ? 0 : lists.value_offset(0);
  const int64_t end = last < 0 ? 0 : lists.value_offset(last) + lists.value_length(last);
  return MakePrinter(lists.values()->Slice(first, end - first), how);
}

template <typename List>
class ListPrinter final : public Printer {
 public:
  ListPrinter(const ArrayPtr& array, PrinterPtr items)
      : Printer(array), lists_(static_cast<const List&>(*array)), items_(std::move(items)) {}

  static Result<PrinterPtr> Make(const ArrayPtr& array, const Printing& how) {
    ARROW_ASSIGN_OR_RAISE(auto items, PrinterOfItems(static_cast<const List&>(*array), how));
    return std::make_unique<ListPrinter>(array, std::move(items));
  }

 private:
  Status Encode(int64_t index, std::string& out) const override {
    out += '[';
    const int64_t first = lists_.value_offset(index) - lists_.value_offset(0);
    for (int64_t i = 0; i < lists_.value_length(index); ++i) {
      if (i > 0) out += ',';
      ARROW_RETURN_NOT_OK(items_->Json(first + i, out));
    }
    out += ']';
    return {};
  }

  const List& lists_;
  PrinterPtr items_;
};

class StructPrinter final : public Printer {
 public:
  StructPrinter(const ArrayPtr& array, std::vector<PrinterPtr> members)
      : Printer(array), members_(std::move(members)) {
    for (const auto& field : array->type()->fields()) {
      std::string key = keys_.empty() ? "" : ",";
      AppendJsonString(field->name(), key);
      keys_.push_back(key + ':');
    }
  }

  static Result<PrinterPtr> Make(const ArrayPtr& array, std::vector<PrinterPtr> members) {
    for (const auto& field : array->type()->fields()) {
      if (static_cast<const arrow::StructType&>(*array->type()).GetFieldIndex(field->name()) < 0) {
        return SchemaError("two fields have the name ", Shown(field->name()), ", and readers of ",
                           "JSON keep one value for a key. Rename one, or write Parquet.");
      }
    }
    return std::make_unique<StructPrinter>(array, std::move(members));
  }

 private:
  Status Encode(int64_t index, std::string& out) const override {
    out += '{';
    for (size_t i = 0; i < members_.size(); ++i) {
      out += keys_[i];
      ARROW_RETURN_NOT_OK(members_[i]->Json(index, out));
    }
    out += '}';
    return {};
  }

  std::vector<PrinterPtr> members_;
  std::vector<std::string> keys_;
};

class MapPrinter final : public Printer {
 public:
  MapPrinter(const ArrayPtr& array, PrinterPtr keys, PrinterPtr items, std::string column)
      : Printer(array),
        maps_(static_cast<const arrow::MapArray&>(*array)),
        keys_(std::move(keys)),
        items_(std::move(items)),
        column_(std::move(column)) {}

 private:
  Status Encode(int64_t index, std::string& out) const override {
    out += '{';
    std::unordered_set<std::string> seen;
    const int64_t first = maps_.value_offset(index);
    for (int64_t i = first; i < first + maps_.value_length(index); ++i) {
      if (i > first) out += ',';
      std::string key;
      ARROW_RETURN_NOT_OK(keys_->Plain(i, key));
      if (!seen.insert(key).second) {
        return DataError("column ", Shown(column_), " holds a map with the key ", Shown(key),
                         " twice, and readers of JSON keep one value for a key. Write Parquet.");
      }
      AppendJsonString(key, out);
      out += ':';
      ARROW_RETURN_NOT_OK(items_->Json(i, out));
    }
    out += '}';
    return {};
  }

  const arrow::MapArray& maps_;
  PrinterPtr keys_;
  PrinterPtr items_;
  std::string column_;
};

/// A list for each axis, in the order in which NumPy shows them.
template <typename List>
class TensorPrinter final : public Printer {
 public:
  /// `shapes` has each row's shape as it is stored, or one for all. `axes` may be empty.
  static Result<PrinterPtr> Make(const ArrayPtr& array, const ArrayPtr& data,
                                 std::vector<int64_t> shapes, size_t rank,
                                 std::vector<int64_t> axes, const Printing& how) {
    auto printer = std::make_unique<TensorPrinter>(array);
    printer->data_ = std::static_pointer_cast<List>(data);
    ARROW_ASSIGN_OR_RAISE(printer->items_, PrinterOfItems(*printer->data_, how));
    printer->shapes_ = std::move(shapes);
    if (axes.empty()) {
      axes.resize(rank);
      std::iota(axes.begin(), axes.end(), 0);
    }
    printer->axes_ = std::move(axes);
    printer->column_ = how.column;
    return printer;
  }

  using Printer::Printer;

 private:
  Status Encode(int64_t index, std::string& out) const override {
    const size_t rank = axes_.size();
    const std::span shape =
        std::span(shapes_).subspan(shapes_.size() > rank ? index * rank : 0, rank);
    std::vector<int64_t> strides(rank);
    int64_t size = 1;
    bool fits = true;
    for (size_t axis = rank; axis-- > 0;) {
      strides[axis] = size;
      fits &= shape[axis] >= 0 && !__builtin_mul_overflow(size, shape[axis], &size);
    }
    if (!fits || size != data_->value_length(index)) {
      return DataError("column ", Shown(column_),
                       " holds a tensor whose values do not fill its shape.");
    }
    return EncodeAxis(0, data_->value_offset(index) - data_->value_offset(0), shape, strides, out);
  }

  Status EncodeAxis(size_t depth, int64_t first, std::span<const int64_t> shape,
                    const std::vector<int64_t>& strides, std::string& out) const {
    if (depth == axes_.size()) return items_->Json(first, out);
    const int64_t axis = axes_[depth];
    out += '[';
    for (int64_t i = 0; i < shape[axis]; ++i) {
      if (i > 0) out += ',';
      ARROW_RETURN_NOT_OK(EncodeAxis(depth + 1, first + i * strides[axis], shape, strides, out));
    }
    out += ']';
    return {};
  }

  std::shared_ptr<List> data_;
  PrinterPtr items_;
  std::vector<int64_t> shapes_;
  std::vector<int64_t> axes_;
  std::string column_;
};

Result<PrinterPtr> PrinterOfExtension(const ArrayPtr& array, const Printing& how) {
  using arrow::extension::FixedShapeTensorType;
  using arrow::extension::VariableShapeTensorType;
  const auto& type = static_cast<const arrow::ExtensionType&>(*array->type());
  const ArrayPtr& storage = static_cast<const arrow::ExtensionArray&>(*array).storage();
  if (const auto* fixed = dynamic_cast<const FixedShapeTensorType*>(&type)) {
    if (fixed->ndim() == 0) return MakePrinter(storage, how);
    return TensorPrinter<arrow::FixedSizeListArray>::Make(array, storage, fixed->shape(),
                                                          fixed->ndim(), fixed->permutation(), how);
  }
  if (const auto* varying = dynamic_cast<const VariableShapeTensorType*>(&type)) {
    const auto& parts = static_cast<const arrow::StructArray&>(*storage);
    const auto& shapes = static_cast<const arrow::FixedSizeListArray&>(*parts.field(1));
    const int32_t* const sizes =
        shapes.values()->data()->GetValues<int32_t>(1) + shapes.value_offset(0);
    return TensorPrinter<arrow::ListArray>::Make(array, parts.field(0),
                                                 {sizes, sizes + shapes.length() * varying->ndim()},
                                                 varying->ndim(), varying->permutation(), how);
  }
  if (type.extension_name() == "pandas.period") {
    return SchemaError("column ", Shown(how.column),
                       " holds pandas' periods, which are stored as counts. Turn them into "
                       "text or times in a function, or write Parquet.");
  }
  if (type.extension_name() != "arrow.json") return MakePrinter(storage, how);
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr texts, CastArray(storage, arrow::large_utf8()));
  return std::make_unique<TextPrinter>(texts, TextPrinter::kJson, how);
}

Result<PrinterPtr> MakePrinter(const ArrayPtr& array, const Printing& how) {
  const arrow::DataType& type = *array->type();
  const auto cast_to = [&](const TypePtr& other) -> Result<ArrayPtr> {
    Result<ArrayPtr> cast = CastArray(array, other);
    if (cast.ok() || cast.status().IsOutOfMemory()) return cast;
    return SchemaError("column ", Shown(how.column), " holds ", type,
                       ", which cannot be written as ", "text. Cast it, or write Parquet.");
  };
  const auto as = [&](const Result<ArrayPtr>& other) -> Result<PrinterPtr> {
    return other.ok() ? MakePrinter(*other, how) : other.status();
  };
  const auto as_text = [&](TextPrinter::Kind kind) -> Result<PrinterPtr> {
    ARROW_ASSIGN_OR_RAISE(
        const ArrayPtr strings,
        cast_to(kind == TextPrinter::kBytes ? arrow::large_binary() : arrow::large_utf8()));
    return std::make_unique<TextPrinter>(strings, kind, how);
  };
  switch (type.id()) {
    case Type::INT64:
    case Type::DURATION:
      return std::make_unique<NumberPrinter<int64_t>>(array, how);
    case Type::UINT64:
      return std::make_unique<NumberPrinter<uint64_t>>(array, how);
    case Type::DOUBLE:
      return std::make_unique<NumberPrinter<double>>(array, how);
    // Text is read as float64, for which the shortest digits of a narrower float are another
    // number.
    case Type::FLOAT:
      return as(cast_to(arrow::float64()));
    case Type::HALF_FLOAT:
      return as(cast_to(arrow::float32()));
    case Type::BINARY:
    case Type::LARGE_BINARY:
    case Type::BINARY_VIEW:
    case Type::FIXED_SIZE_BINARY:
      return as_text(TextPrinter::kBytes);
    case Type::TIMESTAMP: {
      // In UTC, which needs no database of time zones.
      const auto& stamp = static_cast<const arrow::TimestampType&>(type);
      if (stamp.timezone().empty() || stamp.timezone() == "UTC") break;
      return as(array->View(arrow::timestamp(stamp.unit(), "UTC")));
    }
    case Type::DICTIONARY:
      return as(cast_to(static_cast<const arrow::DictionaryType&>(type).value_type()));
    case Type::EXTENSION:
      return PrinterOfExtension(array, how);
    case Type::LIST:
      return ListPrinter<arrow::ListArray>::Make(array, how);
    case Type::LARGE_LIST:
      return ListPrinter<arrow::LargeListArray>::Make(array, how);
    case Type::FIXED_SIZE_LIST:
      return ListPrinter<arrow::FixedSizeListArray>::Make(array, how);
    case Type::MAP: {
      const auto& maps = static_cast<const arrow::MapArray&>(*array);
      ARROW_ASSIGN_OR_RAISE(auto keys, MakePrinter(maps.keys(), how));
      ARROW_ASSIGN_OR_RAISE(auto items, MakePrinter(maps.items(), how));
      return std::make_unique<MapPrinter>(array, std::move(keys), std::move(items), how.column);
    }
    case Type::STRUCT: {
      std::vector<PrinterPtr> members;
      for (const ArrayPtr& member : static_cast<const arrow::StructArray&>(*array).fields()) {
        ARROW_ASSIGN_OR_RAISE(members.emplace_back(), MakePrinter(member, how));
      }
      return StructPrinter::Make(array, std::move(members));
    }
    default:
      break;
  }
  if (arrow::is_integer(type.id())) return as(cast_to(arrow::int64()));
  if (arrow::is_temporal(type.id())) return as_text(TextPrinter::kTemporal);
  if (arrow::is_decimal(type.id())) return as_text(TextPrinter::kDecimal);
  return as_text(type.id() == Type::BOOL ? TextPrinter::kBool : TextPrinter::kText);
}

}  // namespace

bool Printer::IsNull(int64_t index) const { return array_->IsNull(index); }

Result<std::vector<PrinterPtr>> PrintersOf(const arrow::RecordBatch& rows, NonFinite non_finite) {
  std::vector<PrinterPtr> printers;
  for (int i = 0; i < rows.num_columns(); ++i) {
    ARROW_ASSIGN_OR_RAISE(printers.emplace_back(),
                          MakePrinter(rows.column(i), {rows.column_name(i), non_finite}));
  }
  return printers;
}

Result<PrinterPtr> RowPrinterOf(const arrow::RecordBatch& rows, NonFinite non_finite) {
  ARROW_ASSIGN_OR_RAISE(auto members, PrintersOf(rows, non_finite));
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr objects, rows.ToStructArray());
  return StructPrinter::Make(objects, std::move(members));
}

Status CheckPrintable(const SchemaPtr& schema, bool as_objects) {
  ARROW_ASSIGN_OR_RAISE(const BatchPtr empty, EmptyBatch(schema));
  return as_objects ? RowPrinterOf(*empty, NonFinite::kRaise).status()
                    : PrintersOf(*empty, NonFinite::kRaise).status();
}

}  // namespace feedrail::internal::text
