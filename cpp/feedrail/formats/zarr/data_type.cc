#include "feedrail/formats/zarr/data_type.h"

#include <arrow/util/base64.h>
#include <arrow/util/endian.h>
#include <arrow/util/float16.h>
#include <arrow/util/utf8.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>
#include <string_view>

#include "feedrail/formats/zarr/json.h"

namespace feedrail::internal::zarr {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr int64_t kLargestElement = int64_t{1} << 28;

Status Unsupported(const Json& name) {
  return DataError("the data type ", Excerpt(name),
                   " is not supported. Numbers, booleans, strings, bytes and times are.");
}

/// Removes the leading digits of `text` and returns their value, or `otherwise`.
int64_t TakeNumber(std::string_view& text, int64_t otherwise) {
  int32_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc()) return otherwise;
  text.remove_prefix(end - text.data());
  return number;
}

bool IsValid(const DataType& type) {
  const int64_t size = type.size;
  constexpr std::array<std::string_view, 14> kUnits = {
      "Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as", "generic"};
  switch (type.kind) {
    case ElementKind::kBool:
      return size == 1;
    case ElementKind::kInt:
    case ElementKind::kUInt:
      return size == 1 || size == 2 || size == 4 || size == 8;
    case ElementKind::kFloat:
      return size == 2 || size == 4 || size == 8;
    case ElementKind::kComplex:
      return size == 8 || size == 16;
    case ElementKind::kDateTime:
    case ElementKind::kTimeDelta:
      return size == 8 && type.scale > 0 && std::ranges::count(kUnits, type.unit) == 1;
    case ElementKind::kUtf32:
      return size > 0 && size <= kLargestElement && size % 4 == 0;
    case ElementKind::kPaddedBytes:
    case ElementKind::kRaw:
      return size > 0 && size <= kLargestElement;
    default:
      return false;
  }
}

template <typename T>
std::string ElementBytes(T value, size_t size = sizeof(T)) {
  return {reinterpret_cast<const char*>(&value), size};
}

std::optional<std::string> ParseFloat(const Json& value, int64_t size) {
  double number = 0;
  if (const std::optional<double> parsed = AsDouble(value)) {
    number = *parsed;
  } else if (const std::string text = AsText(value); text.starts_with("0x")) {
    uint64_t bits = 0;
    const auto [end, error] = std::from_chars(text.data() + 2, text.data() + text.size(), bits, 16);
    if (error != std::errc() || *end != '\0') return std::nullopt;
    return ElementBytes(bits, size);
  } else {
    return std::nullopt;
  }
  if (size == 2) return ElementBytes(arrow::util::Float16::FromDouble(number).bits());
  return size == 4 ? ElementBytes(static_cast<float>(number)) : ElementBytes(number);
}

std::optional<std::string> ParseSmallFloat(const Json& value, const SmallFloat& format) {
  const std::optional<double> number = AsDouble(value);
  if (!number) return ParseFloat(value, format.size());  // Its bits.
  const std::optional<uint32_t> code = format.Encode(*number);
  return code ? std::optional(ElementBytes(*code, format.size())) : std::nullopt;
}

std::optional<std::string> ParseIntegerFill(const Json& value, bool is_signed, int64_t size) {
  __int128_t number = 0;
  if (value.is_number_unsigned()) {
    number = value.get<uint64_t>();
  } else if (value.is_number_integer()) {
    number = value.get<int64_t>();
  } else if (const double real = AsDouble(value).value_or(0.5);
             real == std::trunc(real) && std::abs(real) <= 0x1p64) {
    number = static_cast<__int128_t>(real);
  } else {
    return std::nullopt;
  }
  const __int128_t limit = __int128_t{1} << (size * 8 - (is_signed ? 1 : 0));
  if (number >= limit || number < (is_signed ? -limit : 0)) return std::nullopt;
  return ElementBytes(number, size);
}

/// `text` is valid UTF-8, as the JSON parser has checked.
std::string ToUtf32(std::string_view text) {
  const std::wstring wide = arrow::util::UTF8ToWideString(text).ValueOr(L"");
  return {reinterpret_cast<const char*>(wide.data()), wide.size() * sizeof(wchar_t)};
}

std::optional<std::string> ParseBytesFill(const Json& value) {
  if (value.is_string()) {
    Result<std::string> decoded = arrow::util::base64_decode(AsText(value));
    return decoded.ok() ? std::optional(*decoded) : std::nullopt;
  }
  if (!value.is_array()) return std::nullopt;
  std::string bytes;
  for (const Json& item : value) {
    const auto byte = ParseIntegerFill(item, false, 1);
    if (!byte) return std::nullopt;
    bytes += *byte;
  }
  return bytes;
}

std::optional<std::string> ParseFillOfType(const Json& value, const DataType& type) {
  const bool is_time = type.kind == ElementKind::kDateTime || type.kind == ElementKind::kTimeDelta;
  if (is_time && (value.is_null() || value == "NaT")) {
    return ElementBytes(std::numeric_limits<int64_t>::min());
  }
  if (value.is_null()) return "";
  switch (type.kind) {
    case ElementKind::kBool:
      if (value.is_boolean()) return ElementBytes(value.get<bool>());
      return value == 0 || value == 1 ? std::optional(ElementBytes(value == 1)) : std::nullopt;
    case ElementKind::kFloat:
      if (type.small_float == nullptr) return ParseFloat(value, type.size);
      // In version 2, TensorStore writes that of a type of under 8 bits as base64.
      if (AsText(value).ends_with('=')) return ParseBytesFill(value);
      return ParseSmallFloat(value, *type.small_float);
    case ElementKind::kComplex: {
      if (!value.is_array() || value.size() != 2) return ParseFloat(value, type.size / 2);
      const auto real = ParseFloat(value[0], type.size / 2);
      const auto imaginary = ParseFloat(value[1], type.size / 2);
      return real && imaginary ? std::optional(*real + *imaginary) : std::nullopt;
    }
    case ElementKind::kUtf32:
    case ElementKind::kString: {
      // zarr-python once wrote 0 here, and reads it as "0".
      if (value.is_structured()) return std::nullopt;
      const std::string text = value.is_string() ? AsText(value) : value.dump();
      return type.kind == ElementKind::kUtf32 ? ToUtf32(text) : text;
    }
    case ElementKind::kPaddedBytes:
    case ElementKind::kRaw:
    case ElementKind::kBytes:
      return value == 0 ? "" : ParseBytesFill(value);
    default:
      return ParseIntegerFill(value, type.kind != ElementKind::kUInt, type.size);
  }
}

DataType TypeOfSmallFloat(const SmallFloat& format) {
  return {.kind = ElementKind::kFloat, .size = format.size(), .small_float = &format};
}

template <typename Word>
void SwapWords(uint8_t* data, int64_t size) {
  for (Word word = 0; size > 0; size -= sizeof word, data += sizeof word) {
    std::memcpy(&word, data, sizeof word);
    word = arrow::bit_util::ByteSwap(word);
    std::memcpy(data, &word, sizeof word);
  }
}

}  // namespace

int64_t DataType::word_size() const {
  if (kind == ElementKind::kComplex) return size / 2;
  if (kind == ElementKind::kUtf32) return 4;
  return is_real() || kind == ElementKind::kDateTime || kind == ElementKind::kTimeDelta ? size : 1;
}

std::string DataType::ToString() const {
  if (is_variable()) return kind == ElementKind::kString ? "string" : "bytes";
  if (small_float != nullptr) return std::string(small_float->name);
  std::string text = word_size() == 1 ? "|" : big_endian ? ">" : "<";
  text += static_cast<char>(kind) + std::to_string(kind == ElementKind::kUtf32 ? size / 4 : size);
  if (unit.empty() || unit == "generic") return text;
  return text + "[" + (scale == 1 ? "" : std::to_string(scale)) + unit + "]";
}

Result<DataType> ParseTypeV2(const Json& dtype) {
  const std::string name = AsText(dtype);
  if (name == "|O") return DataType{.kind = ElementKind::kBytes, .size = sizeof(std::string_view)};
  if (const SmallFloat* format = SmallFloat::Named(name)) return TypeOfSmallFloat(*format);
  if (name.size() < 3 || name.find_first_of("<>|") != 0) return Unsupported(dtype);
  std::string_view rest = std::string_view(name).substr(2);
  DataType type{.kind = static_cast<ElementKind>(name[1]), .big_endian = name[0] == '>'};
  type.size = TakeNumber(rest, 0) * (type.kind == ElementKind::kUtf32 ? 4 : 1);
  if (type.kind == ElementKind::kDateTime || type.kind == ElementKind::kTimeDelta) {
    type.unit = "generic";
    if (rest.starts_with('[') && rest.ends_with(']')) {
      rest = rest.substr(1, rest.size() - 2);
      type.scale = TakeNumber(rest, 1);
      type.unit = std::exchange(rest, "");
    }
  }
  if (!rest.empty() || !IsValid(type)) return Unsupported(dtype);
  return type;
}

Result<DataType> ParseTypeV3(const Json& data_type) {
  const std::string name = NameOf(data_type);
  const Json& settings = Member(data_type, "configuration");
  if (name == "bool") return DataType{.kind = ElementKind::kBool};
  if (const SmallFloat* format = SmallFloat::Named(name)) return TypeOfSmallFloat(*format);
  if (name == "string" || name == "bytes" || name == "variable_length_bytes") {
    return DataType{.kind = name == "string" ? ElementKind::kString : ElementKind::kBytes,
                    .size = sizeof(std::string_view)};
  }
  DataType type{.size = AsInteger(Member(settings, "length_bytes")).value_or(0)};
  if (name == "fixed_length_utf32") {
    type.kind = ElementKind::kUtf32;
  } else if (name == "null_terminated_bytes") {
    type.kind = ElementKind::kPaddedBytes;
  } else if (name == "raw_bytes") {
    type.kind = ElementKind::kRaw;
  } else if (name == "numpy.datetime64" || name == "numpy.timedelta64") {
    type = {.kind = name == "numpy.datetime64" ? ElementKind::kDateTime : ElementKind::kTimeDelta,
            .size = 8,
            .unit = AsText(Member(settings, "unit")),
            .scale = AsInteger(Member(settings, "scale_factor")).value_or(1)};
    if (type.unit == "μs") type.unit = "us";
  } else {
    constexpr std::array<std::pair<std::string_view, ElementKind>, 5> kFamilies = {
        {{"int", ElementKind::kInt},
         {"uint", ElementKind::kUInt},
         {"float", ElementKind::kFloat},
         {"complex", ElementKind::kComplex},
         {"r", ElementKind::kRaw}}};
    type.size = 0;
    for (const auto& [prefix, kind] : kFamilies) {
      if (!name.starts_with(prefix)) continue;
      std::string_view rest = std::string_view(name).substr(prefix.size());
      const int64_t bits = TakeNumber(rest, 0);
      if (rest.empty() && bits % 8 == 0) type = {.kind = kind, .size = bits / 8};
    }
  }
  if (!IsValid(type)) return Unsupported(name.empty() ? data_type : Json(name));
  return type;
}

Result<std::string> ParseElement(const Json& value, const DataType& type) {
  std::optional<std::string> bytes = ParseFillOfType(value, type);
  if (!bytes || (!type.is_variable() && std::ssize(*bytes) > type.size)) {
    return DataError("the fill value ", Excerpt(value), " is no ", type.ToString(), ".");
  }
  if (!type.is_variable()) bytes->resize(type.size);
  return *std::move(bytes);
}

void SwapBytes(uint8_t* data, int64_t size, int64_t word_size) {
  if (word_size == 2) SwapWords<uint16_t>(data, size);
  if (word_size == 4) SwapWords<uint32_t>(data, size);
  if (word_size == 8) SwapWords<uint64_t>(data, size);
}

}  // namespace feedrail::internal::zarr
