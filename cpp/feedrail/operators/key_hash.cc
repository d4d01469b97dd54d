#include "feedrail/operators/key_hash.h"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/type.h>
#include <arrow/util/decimal.h>
#include <arrow/util/float16.h>

#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <functional>
#include <limits>

#include "feedrail/core/random.h"

namespace feedrail::internal {
namespace {

/// The hash of an array's value in a row.
using KeyHasher = std::function<uint64_t(int64_t row)>;

enum class KeyKind : uint8_t {
  kNull = 0,
  kNatural = 1,
  kNegative = 2,
  kReal = 3,
  kBytes = 4,
  kTime = 5,
  kList = 6,
  kStruct = 7,
  kLongDecimal = 8,
};

template <typename... Parts>
constexpr uint64_t KeyHash(KeyKind kind, Parts... parts) {
  return Hash(0, kind, parts...);
}

constexpr uint64_t kNullKeyHash = KeyHash(KeyKind::kNull);

uint64_t HashWholeKey(bool is_negative, uint64_t magnitude) {
  return KeyHash(is_negative ? KeyKind::kNegative : KeyKind::kNatural, magnitude);
}

template <std::integral Integer>
uint64_t HashNumberKey(Integer value) {
  const bool is_negative = std::cmp_less(value, 0);
  const auto bits = static_cast<uint64_t>(+value);
  return HashWholeKey(is_negative, is_negative ? 0 - bits : bits);
}

uint64_t HashNumberKey(double value) {
  if (std::isnan(value)) return kNullKeyHash;
  const double magnitude = std::abs(value);
  if (magnitude < 0x1p64 && magnitude == std::floor(magnitude)) {
    return HashWholeKey(value < 0, static_cast<uint64_t>(magnitude));
  }
  return KeyHash(KeyKind::kReal, std::bit_cast<uint64_t>(value));
}

/// The number `digits` × 10^`exponent`. A short fraction counts as the double that it is read as.
uint64_t HashDecimalKey(std::string digits, int64_t exponent) {
  if (digits == "0") return HashWholeKey(false, 0);
  const bool is_negative = digits.front() == '-';
  if (is_negative) digits.erase(0, 1);
  for (; digits.back() == '0'; ++exponent) digits.pop_back();
  const auto parse = [](const std::string& text, auto& value) {
    return std::from_chars(text.data(), text.data() + text.size(), value).ec == std::errc();
  };
  if (uint64_t whole = 0; exponent >= 0 && exponent <= std::numeric_limits<uint64_t>::digits10 &&
                          parse(digits + std::string(exponent, '0'), whole)) {
    return HashWholeKey(is_negative, whole);
  }
  if (double real = 0; std::ssize(digits) <= std::numeric_limits<double>::digits10 &&
                       parse(digits + "e" + std::to_string(exponent), real)) {
    return HashNumberKey(is_negative ? -real : real);
  }
  return KeyHash(KeyKind::kLongDecimal, is_negative, HashText(digits), exponent);
}

template <typename Array>
KeyHasher NumberKeyHasher(const ArrayPtr& array) {
  return [values = std::static_pointer_cast<Array>(array)](int64_t row) {
    return HashNumberKey(values->Value(row));
  };
}

template <typename Array>
KeyHasher BytesKeyHasher(const ArrayPtr& array) {
  return [values = std::static_pointer_cast<Array>(array)](int64_t row) {
    return KeyHash(KeyKind::kBytes, HashText(values->GetView(row)));
  };
}

template <typename Decimal>
KeyHasher DecimalKeyHasher(const ArrayPtr& array) {
  const int64_t scale = static_cast<const arrow::DecimalType&>(*array->type()).scale();
  return
      [values = std::static_pointer_cast<arrow::FixedSizeBinaryArray>(array), scale](int64_t row) {
        return HashDecimalKey(Decimal(values->GetValue(row)).ToIntegerString(), -scale);
      };
}

constexpr int64_t kKeyNanosInSecond = 1'000'000'000;

/// For ticks of `tick_nanos` each, as whole seconds and nanoseconds.
template <typename Tick>
KeyHasher TimeKeyHasher(const ArrayPtr& array, int64_t tick_nanos) {
  return [ticks = array->data()->GetValues<Tick>(1), tick_nanos](int64_t row) {
    if (tick_nanos >= kKeyNanosInSecond) {
      return KeyHash(KeyKind::kTime, ticks[row] * (tick_nanos / kKeyNanosInSecond), 0);
    }
    const int64_t in_second = kKeyNanosInSecond / tick_nanos;
    return KeyHash(KeyKind::kTime, ticks[row] / in_second, ticks[row] % in_second * tick_nanos);
  };
}

template <typename Type>
KeyHasher UnitKeyHasher(const ArrayPtr& array) {
  constexpr std::array<int64_t, 4> kTickNanos = {kKeyNanosInSecond, 1'000'000, 1'000, 1};
  return TimeKeyHasher<typename Type::c_type>(
      array, kTickNanos.at(static_cast<const Type&>(*array->type()).unit()));
}

Result<KeyHasher> MakeKeyHasher(const ArrayPtr& array);

template <typename Array>
Result<KeyHasher> ListKeyHasher(const ArrayPtr& array) {
  const auto lists = std::static_pointer_cast<Array>(array);
  ARROW_ASSIGN_OR_RAISE(KeyHasher item, MakeKeyHasher(lists->values()));
  return KeyHasher([lists, item = std::move(item)](int64_t row) {
    uint64_t hash = KeyHash(KeyKind::kList);
    const int64_t first = lists->value_offset(row);
    const int64_t end = first + lists->value_length(row);
    for (int64_t at = first; at < end; ++at) hash = Hash(hash, item(at));
    return hash;
  });
}

/// A null field counts as one that is missing, which is how JSON files come to differ.
Result<KeyHasher> StructKeyHasher(const arrow::StructArray& structs) {
  std::vector<std::pair<uint64_t, KeyHasher>> fields;
  for (int i = 0; i < structs.num_fields(); ++i) {
    ARROW_ASSIGN_OR_RAISE(KeyHasher field, MakeKeyHasher(structs.field(i)));
    fields.emplace_back(HashText(structs.type()->field(i)->name()), std::move(field));
  }
  return KeyHasher([fields = std::move(fields)](int64_t row) {
    uint64_t sum = 0;
    for (const auto& [name, field] : fields) {
      if (const uint64_t value = field(row); value != kNullKeyHash) sum += Hash(name, value);
    }
    return KeyHash(KeyKind::kStruct, sum);
  });
}

Result<KeyHasher> DictionaryKeyHasher(const ArrayPtr& array) {
  const auto codes = std::static_pointer_cast<arrow::DictionaryArray>(array);
  ARROW_ASSIGN_OR_RAISE(KeyHasher entry, MakeKeyHasher(codes->dictionary()));
  return KeyHasher(
      [codes, entry = std::move(entry)](int64_t row) { return entry(codes->GetValueIndex(row)); });
}

/// For the rows that are not null.
Result<KeyHasher> ValueKeyHasher(const ArrayPtr& array) {
  switch (array->type_id()) {
    case arrow::Type::NA:
      return KeyHasher([](int64_t) { return kNullKeyHash; });
    case arrow::Type::BOOL:
      return KeyHasher([flags = std::static_pointer_cast<arrow::BooleanArray>(array)](int64_t row) {
        return HashWholeKey(false, flags->Value(row) ? 1 : 0);
      });
    case arrow::Type::INT8:
      return NumberKeyHasher<arrow::Int8Array>(array);
    case arrow::Type::INT16:
      return NumberKeyHasher<arrow::Int16Array>(array);
    case arrow::Type::INT32:
      return NumberKeyHasher<arrow::Int32Array>(array);
    case arrow::Type::INT64:
      return NumberKeyHasher<arrow::Int64Array>(array);
    case arrow::Type::UINT8:
      return NumberKeyHasher<arrow::UInt8Array>(array);
    case arrow::Type::UINT16:
      return NumberKeyHasher<arrow::UInt16Array>(array);
    case arrow::Type::UINT32:
      return NumberKeyHasher<arrow::UInt32Array>(array);
    case arrow::Type::UINT64:
      return NumberKeyHasher<arrow::UInt64Array>(array);
    case arrow::Type::HALF_FLOAT:
      return KeyHasher([bits = array->data()->GetValues<uint16_t>(1)](int64_t row) {
        return HashNumberKey(arrow::util::Float16::FromBits(bits[row]).ToDouble());
      });
    case arrow::Type::FLOAT:
      return NumberKeyHasher<arrow::FloatArray>(array);
    case arrow::Type::DOUBLE:
      return NumberKeyHasher<arrow::DoubleArray>(array);
    case arrow::Type::DECIMAL32:
      return DecimalKeyHasher<arrow::Decimal32>(array);
    case arrow::Type::DECIMAL64:
      return DecimalKeyHasher<arrow::Decimal64>(array);
    case arrow::Type::DECIMAL128:
      return DecimalKeyHasher<arrow::Decimal128>(array);
    case arrow::Type::DECIMAL256:
      return DecimalKeyHasher<arrow::Decimal256>(array);
    case arrow::Type::STRING:
    case arrow::Type::BINARY:
      return BytesKeyHasher<arrow::BinaryArray>(array);
    case arrow::Type::LARGE_STRING:
    case arrow::Type::LARGE_BINARY:
      return BytesKeyHasher<arrow::LargeBinaryArray>(array);
    case arrow::Type::STRING_VIEW:
    case arrow::Type::BINARY_VIEW:
      return BytesKeyHasher<arrow::BinaryViewArray>(array);
    case arrow::Type::FIXED_SIZE_BINARY:
      return BytesKeyHasher<arrow::FixedSizeBinaryArray>(array);
    case arrow::Type::DATE32:
      return TimeKeyHasher<int32_t>(array, 86'400 * kKeyNanosInSecond);
    case arrow::Type::DATE64:
      return TimeKeyHasher<int64_t>(array, 1'000'000);
    case arrow::Type::TIMESTAMP:
      return UnitKeyHasher<arrow::TimestampType>(array);
    case arrow::Type::DURATION:
      return UnitKeyHasher<arrow::DurationType>(array);
    case arrow::Type::TIME32:
      return UnitKeyHasher<arrow::Time32Type>(array);
    case arrow::Type::TIME64:
      return UnitKeyHasher<arrow::Time64Type>(array);
    case arrow::Type::LIST:
      return ListKeyHasher<arrow::ListArray>(array);
    case arrow::Type::LARGE_LIST:
      return ListKeyHasher<arrow::LargeListArray>(array);
    case arrow::Type::LIST_VIEW:
      return ListKeyHasher<arrow::ListViewArray>(array);
    case arrow::Type::LARGE_LIST_VIEW:
      return ListKeyHasher<arrow::LargeListViewArray>(array);
    case arrow::Type::FIXED_SIZE_LIST:
      return ListKeyHasher<arrow::FixedSizeListArray>(array);
    case arrow::Type::STRUCT:
      return StructKeyHasher(static_cast<const arrow::StructArray&>(*array));
    case arrow::Type::DICTIONARY:
      return DictionaryKeyHasher(array);
    case arrow::Type::EXTENSION:
      return ValueKeyHasher(static_cast<const arrow::ExtensionArray&>(*array).storage());
    default:
      return SchemaError("values of the type ", *array->type(),
                         " cannot be keys. Make a column of numbers or text from them first.");
  }
}

/// The hasher keeps the array alive.
Result<KeyHasher> MakeKeyHasher(const ArrayPtr& array) {
  ARROW_ASSIGN_OR_RAISE(KeyHasher value, ValueKeyHasher(array));
  return KeyHasher([array, value = std::move(value)](int64_t row) {
    return array->IsNull(row) ? kNullKeyHash : value(row);
  });
}

}  // namespace

Status HashKeyColumn(const ArrayPtr& column, std::span<uint64_t> hashes) {
  ARROW_ASSIGN_OR_RAISE(const KeyHasher hasher, MakeKeyHasher(column));
  for (int64_t row = 0; row < column->length(); ++row) hashes[row] = Hash(hashes[row], hasher(row));
  return {};
}

}  // namespace feedrail::internal
