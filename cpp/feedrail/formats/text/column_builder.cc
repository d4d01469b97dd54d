#include "feedrail/formats/text/column_builder.h"

#include <arrow/array.h>
#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/array/concatenate.h>
#include <arrow/buffer_builder.h>
#include <arrow/compute/api_vector.h>
#include <arrow/compute/exec.h>
#include <arrow/datum.h>
#include <arrow/util/value_parsing.h>

#include <charconv>
#include <cmath>
#include <cstring>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/cast.h"
#include "feedrail/formats/text/characters.h"

namespace feedrail::internal::text {
namespace {

using arrow::Type;
using BuilderPtr = std::unique_ptr<ColumnBuilder>;

/// Whether a cell of a column other than text says that there is no value.
bool IsMissing(std::string_view cell, const Notation& notation) {
  if (cell.data() == nullptr) return true;
  if (notation.is_cell) cell = Trimmed(cell);
  return (notation.is_cell && cell.empty()) || (notation.has_na && IsNa(cell));
}

/// Whether a number, which is not empty, may have leading zeros or a sign that needs a look.
bool NeedsCare(std::string_view cell) {
  if (cell[0] == '-') cell.remove_prefix(1);
  return cell.size() > 1 && (cell[0] == '+' || (cell[0] == '0' && IsDigit(cell[1])));
}

/// Sets `plain` to the number as C spells it.
bool Respell(std::string_view cell, const Notation& notation, std::string& plain) {
  std::optional<NumberShape> shape = ReadNumber(cell, notation.decimal, plain);
  if (!shape && notation.is_cell && !notation.inferred) {
    if (const auto bare = BareAmount(cell)) shape = ReadNumber(*bare, notation.decimal, plain);
  }
  return shape && (notation.grouped || !shape->grouped) && !(notation.inferred && shape->is_code);
}

template <typename T>
bool ReadDigits(std::string_view text, T& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size();
}

template <typename T>
bool ReadInteger(std::string_view cell, const Notation& notation, T& value) {
  if (!NeedsCare(cell) && ReadDigits(cell, value)) return true;
  std::string plain;
  if (!Respell(cell, notation, plain)) return false;
  // pandas writes 12.0 for 12 in a column with gaps. But 12.000 could be twelve thousand.
  const size_t point = plain.find('.');
  if (point != std::string::npos && plain.size() - point != 4 &&
      plain.find_first_not_of('0', point + 1) == std::string::npos) {
    plain.resize(point);
  }
  return ReadDigits(plain, value);
}

template <typename T>
bool ReadFloat(std::string_view cell, const Notation& notation, T& value) {
  using arrow::internal::StringToFloat;
  if (!NeedsCare(cell) && StringToFloat(cell.data(), cell.size(), notation.decimal, &value) &&
      std::isfinite(value)) {
    return true;
  }
  std::string plain;
  if (!Respell(cell, notation, plain) || !StringToFloat(plain.data(), plain.size(), '.', &value)) {
    return false;
  }
  return std::isfinite(value) || !IsDigit(plain.back());
}

/// For the types whose values are a C type. `Read` is only given cells that are not empty.
template <typename T, typename Read>
class FixedBuilder final : public ColumnBuilder {
 public:
  FixedBuilder(const arrow::Field& field, Notation notation, Read read)
      : type_(field.type()),
        nullable_(field.nullable()),
        notation_(std::move(notation)),
        read_(std::move(read)) {}

  Status Reserve(int64_t capacity) { return values_.Reserve(capacity); }

  Status Append(Cells cells, const Reject& reject) override {
    for (int64_t i = 0; i < std::ssize(cells); ++i) {
      const std::string_view cell = notation_.is_cell ? Trimmed(cells[i]) : cells[i];
      T value{};
      if (cell.empty() || !read_(cell, notation_, value)) {
        value = {};
        ARROW_RETURN_NOT_OK(AddNull());
        if (!nullable_ || !IsMissing(cell, notation_)) reject(i);
      }
      values_.UnsafeAppend(value);
    }
    return {};
  }

  Result<ArrayPtr> Finish() override {
    const int64_t length = values_.length();
    ARROW_ASSIGN_OR_RAISE(auto values, values_.Finish());
    BufferPtr valid;
    if (nulls_ > 0)
      valid = arrow::SliceMutableBuffer(valid_, 0, arrow::bit_util::BytesForBits(length));
    return arrow::MakeArray(
        arrow::ArrayData::Make(type_, length, {std::move(valid), std::move(values)}, nulls_));
  }

 private:
  /// For the next value. A column without nulls never allocates a bitmap.
  Status AddNull() {
    if (nulls_++ == 0) {
      ARROW_ASSIGN_OR_RAISE(valid_, arrow::AllocateBitmap(values_.capacity(), BufferPool()));
      std::memset(valid_->mutable_data(), 0xFF, valid_->size());
    }
    arrow::bit_util::ClearBit(valid_->mutable_data(), values_.length());
    return {};
  }

  TypePtr type_;
  bool nullable_;
  Notation notation_;
  Read read_;
  arrow::TypedBufferBuilder<T> values_{BufferPool()};
  BufferPtr valid_;
  int64_t nulls_ = 0;
};

int64_t SizeOf(Cells cells) {
  int64_t bytes = 0;
  for (const std::string_view cell : cells) bytes += std::ssize(cell);
  return bytes;
}

/// For text, and for the bytes that it is made of.
class TextBuilder final : public ColumnBuilder {
 public:
  TextBuilder(const arrow::Field& field, int64_t capacity)
      : type_(field.type()), nullable_(field.nullable()), capacity_(capacity) {}

  Status Forecast(Cells cells, double share) override {
    const auto expected = static_cast<int64_t>(static_cast<double>(SizeOf(cells)) / share);
    return values_.ReserveData(std::min<int64_t>(expected + expected / 16, 4 << 20));
  }

  Status Append(Cells cells, const Reject& reject) override {
    ARROW_RETURN_NOT_OK(values_.Reserve(capacity_ - values_.length()));
    ARROW_RETURN_NOT_OK(values_.ReserveData(SizeOf(cells)));
    for (int64_t i = 0; i < std::ssize(cells); ++i) {
      if (cells[i].data() != nullptr) {
        values_.UnsafeAppend(cells[i]);
        continue;
      }
      values_.UnsafeAppendNull();
      if (!nullable_) reject(i);
    }
    return {};
  }

  Result<ArrayPtr> Finish() override {
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr strings, values_.Finish());
    return CastArray(strings, type_);
  }

 private:
  TypePtr type_;
  bool nullable_;
  int64_t capacity_;
  arrow::StringBuilder values_{BufferPool()};
};

/// For the rarer types, which Arrow's casts make from text.
class CastingBuilder final : public ColumnBuilder {
 public:
  CastingBuilder(const arrow::Field& field, Notation notation)
      : type_(field.type()), nullable_(field.nullable()), notation_(std::move(notation)) {}

  Status Append(Cells cells, const Reject& reject) override {
    const bool numeric = arrow::is_decimal(type_->id()) || type_->id() == Type::HALF_FLOAT;
    arrow::StringBuilder texts;
    std::string plain;
    for (int64_t i = 0; i < std::ssize(cells); ++i) {
      const bool missing = IsMissing(cells[i], notation_);
      if (!missing && !numeric && type_->id() != Type::NA) {
        ARROW_RETURN_NOT_OK(texts.Append(cells[i]));
      } else if (!missing && numeric && Respell(Trimmed(cells[i]), notation_, plain)) {
        ARROW_RETURN_NOT_OK(texts.Append(plain));
      } else {
        ARROW_RETURN_NOT_OK(texts.AppendNull());
        if (!missing || !nullable_) reject(i);
      }
    }
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr strings, texts.Finish());
    return Cast(strings, reject);
  }

  Result<ArrayPtr> Finish() override {
    if (parts_.empty()) return arrow::MakeEmptyArray(type_, BufferPool());
    return arrow::Concatenate(parts_, BufferPool());
  }

 private:
  /// Halves what fails, down to the values that are to blame.
  Status Cast(const ArrayPtr& strings, const Reject& reject) {
    if (type_->id() != Type::NA) {
      if (Result<ArrayPtr> cast = CastArray(strings, type_); cast.ok()) {
        parts_.push_back(*std::move(cast));
        return {};
      }
      if (const int64_t half = strings->length() / 2; half > 0) {
        ARROW_RETURN_NOT_OK(Cast(strings->Slice(0, half), reject));
        return Cast(strings->Slice(half), reject);
      }
      reject(strings->offset());
    }
    return arrow::MakeArrayOfNull(type_, strings->length()).Value(&parts_.emplace_back());
  }

  TypePtr type_;
  bool nullable_;
  Notation notation_;
  arrow::ArrayVector parts_;
};

class DictionaryBuilder final : public ColumnBuilder {
 public:
  DictionaryBuilder(TypePtr type, BuilderPtr values)
      : type_(std::move(type)), values_(std::move(values)) {}

  Status Append(Cells cells, const Reject& reject) override {
    return values_->Append(cells, reject);
  }

  Result<ArrayPtr> Finish() override {
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr values, values_->Finish());
    arrow::compute::ExecContext context(BufferPool());
    ARROW_ASSIGN_OR_RAISE(const arrow::Datum encoded,
                          arrow::compute::DictionaryEncode(
                              values, arrow::compute::DictionaryEncodeOptions(), &context));
    Result<ArrayPtr> cast = CastArray(encoded.make_array(), type_);
    if (cast.ok()) return cast;
    return SchemaError("a column has more distinct values than ", *type_, " can index.");
  }

 private:
  TypePtr type_;
  BuilderPtr values_;
};

/// What to write for the type that a rejected value suggests.
std::string Suggestion(std::string_view value, const arrow::DataType& type,
                       const Notation& notation) {
  std::string plain;
  const auto number = ReadNumber(Trimmed(value), notation.decimal, plain);
  const bool fractional = number && !number->is_code && !number->is_integer;
  if (arrow::is_integer(type.id()) && fractional) return "pa.float64()";
  const auto moment = ReadMoment(value, arrow::TimeUnit::MICRO, notation.dates);
  if (type.id() == Type::DATE32 && moment && !moment->zoned) return "pa.timestamp(\"us\")";
  return "pa.string()";
}

}  // namespace

Result<BuilderPtr> ColumnBuilder::Make(const arrow::Field& field, const Notation& notation,
                                       int64_t capacity) {
  const TypePtr& type = field.type();
  const auto fixed = [&]<typename T, typename Read>(T /*zero*/, Read read) -> Result<BuilderPtr> {
    auto builder = std::make_unique<FixedBuilder<T, Read>>(field, notation, std::move(read));
    ARROW_RETURN_NOT_OK(builder->Reserve(capacity));
    return builder;
  };
  const auto integer = [](std::string_view cell, const Notation& how, auto& value) {
    return ReadInteger(cell, how, value);
  };
  const auto real = [](std::string_view cell, const Notation& how, auto& value) {
    return ReadFloat(cell, how, value);
  };
  const auto by_arrow = [&]<typename Temporal>(const Temporal* /*kind*/) {
    return fixed(typename Temporal::c_type(),
                 [type](std::string_view cell, const Notation& /*how*/, auto& value) {
                   return arrow::internal::ParseValue(static_cast<const Temporal&>(*type),
                                                      cell.data(), cell.size(), &value);
                 });
  };
  switch (type->id()) {
    case Type::INT8:
      return fixed(int8_t(), integer);
    case Type::INT16:
      return fixed(int16_t(), integer);
    case Type::INT32:
      return fixed(int32_t(), integer);
    case Type::INT64:
    case Type::DURATION:
      return fixed(int64_t(), integer);
    case Type::UINT8:
      return fixed(uint8_t(), integer);
    case Type::UINT16:
      return fixed(uint16_t(), integer);
    case Type::UINT32:
      return fixed(uint32_t(), integer);
    case Type::UINT64:
      return fixed(uint64_t(), integer);
    case Type::FLOAT:
      return fixed(float(), real);
    case Type::DOUBLE:
      return fixed(double(), real);
    case Type::BOOL:
      return fixed(bool(), [](std::string_view cell, const Notation& how, bool& value) {
        const std::optional<bool> word = ReadBool(cell);
        value = word.value_or(cell == "1");
        return word.has_value() || (!how.inferred && (cell == "0" || cell == "1"));
      });
    case Type::DATE32:
      return fixed(int32_t(), [](std::string_view cell, const Notation& how, int32_t& value) {
        const std::optional<int32_t> days = ReadDate(cell, how.dates);
        value = days.value_or(0);
        return days.has_value();
      });
    case Type::TIMESTAMP: {
      const auto& stamp = static_cast<const arrow::TimestampType&>(*type);
      return fixed(int64_t(), [unit = stamp.unit(), zoned = !stamp.timezone().empty()](
                                  std::string_view cell, const Notation& how, int64_t& value) {
        const std::optional<Moment> moment = ReadMoment(cell, unit, how.dates);
        if (!moment) return !how.inferred && ReadDigits(cell, value);
        value = moment->value;
        return moment->zoned == zoned;
      });
    }
    case Type::DATE64:
      return by_arrow(static_cast<const arrow::Date64Type*>(type.get()));
    case Type::TIME32:
      return by_arrow(static_cast<const arrow::Time32Type*>(type.get()));
    case Type::TIME64:
      return by_arrow(static_cast<const arrow::Time64Type*>(type.get()));
    case Type::DICTIONARY: {
      const auto& value_type = static_cast<const arrow::DictionaryType&>(*type).value_type();
      ARROW_ASSIGN_OR_RAISE(auto values, Make(*field.WithType(value_type), notation, capacity));
      return std::make_unique<DictionaryBuilder>(type, std::move(values));
    }
    default:
      break;
  }
  if (arrow::is_base_binary_like(type->id()) || arrow::is_binary_view_like(type->id())) {
    return std::make_unique<TextBuilder>(field, capacity);
  }
  if (arrow::is_fixed_size_binary(type->id()) || type->id() == Type::HALF_FLOAT ||
      type->id() == Type::NA) {
    return std::make_unique<CastingBuilder>(field, notation);
  }
  return Status::TypeError("column ", Shown(field.name()), " cannot be read from text as ", *type,
                           ". Read it as a string, and convert it in map_batches.");
}

Result<arrow::ArrayVector> FinishAll(std::vector<BuilderPtr> builders) {
  arrow::ArrayVector arrays;
  for (BuilderPtr& builder : builders) {
    ARROW_ASSIGN_OR_RAISE(arrays.emplace_back(), builder->Finish());
    builder.reset();
  }
  return arrays;
}

Status Misfit(const std::string& column, const std::string& path, std::string_view value,
              const arrow::DataType& type, const Notation& notation) {
  const std::string subject = "column " + Shown(path);
  if (IsMissing(value, notation)) {
    return SchemaError(subject, " has no value, but its field is not nullable.");
  }
  if (IsInOtherOrder(value, notation.dates)) {
    // No DataError: skipping this row would leave those around it with day and month exchanged.
    return Status::Invalid(subject, " holds ", Shown(value), ", but the sampled dates have the ",
                           notation.dates.day_first ? "day" : "month",
                           " first. Pass column_types={", Shown(column),
                           ": pa.string()} to keep the text, or date_format=.");
  }
  std::string hint;
  if (notation.is_cell && arrow::is_numeric(type.id())) {
    std::string plain;
    for (const char mark : {notation.decimal == '.' ? ',' : '.', notation.decimal}) {
      const auto number = ReadNumber(Trimmed(value), mark, plain);
      if (!number || !(mark == notation.decimal ? number->grouped : number->has_mark)) continue;
      hint += std::string(" If the decimal mark is '") + mark + "', pass decimal=\"" + mark + "\".";
    }
  } else if (notation.is_cell && (arrow::is_date(type.id()) || type.id() == Type::TIMESTAMP)) {
    hint =
        " For dates in another spelling or with two readings, pass date_format=, such as "
        "\"%d/%m/%Y\".";
  }
  if (!notation.inferred) {
    return SchemaError(subject, " holds ", Shown(value), ", which does not fit its type ", type,
                       ". Give it another type.", hint);
  }
  return SchemaError(subject, " holds ", Shown(value), ", but the sampled rows made it ", type,
                     ". Pass column_types={", Shown(column), ": ",
                     path == column ? Suggestion(value, type, notation) : "...",
                     "}, or infer=\"all\" to look at every row first.", hint);
}

}  // namespace feedrail::internal::text
