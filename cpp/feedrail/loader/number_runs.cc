#include "feedrail/loader/number_runs.h"

#include <arrow/type_traits.h>
#include <arrow/util/bit_util.h>
#include <arrow/util/float16.h>

#include <array>
#include <charconv>
#include <cmath>
#include <concepts>
#include <cstring>
#include <limits>
#include <utility>

namespace feedrail::internal {
namespace {

using arrow::util::Float16;

template <typename T>
concept PlainInteger = std::integral<T> && !std::same_as<T, bool>;

template <typename Visit>
auto WithNumberType(NumberType type, const Visit& visit) {
  switch (type) {
    case arrow::Type::BOOL:
      return visit(bool{});
    case arrow::Type::INT8:
      return visit(int8_t{});
    case arrow::Type::INT16:
      return visit(int16_t{});
    case arrow::Type::INT32:
      return visit(int32_t{});
    case arrow::Type::INT64:
      return visit(int64_t{});
    case arrow::Type::UINT8:
      return visit(uint8_t{});
    case arrow::Type::UINT16:
      return visit(uint16_t{});
    case arrow::Type::UINT32:
      return visit(uint32_t{});
    case arrow::Type::UINT64:
      return visit(uint64_t{});
    case arrow::Type::HALF_FLOAT:
      return visit(Float16{});
    case arrow::Type::FLOAT:
      return visit(float{});
    default:
      return visit(double{});
  }
}

template <typename To, typename From>
To CastNumber(From value) {
  if constexpr (std::same_as<From, Float16>) {
    return CastNumber<To>(value.ToFloat());
  } else if constexpr (std::same_as<To, Float16>) {
    return Float16::FromDouble(static_cast<double>(value));
  } else if constexpr (std::floating_point<From> && PlainInteger<To>) {
    // C++ leaves a float that is out of range undefined.
    if (value >= -0x1p63 && value < 0x1p63) return static_cast<To>(static_cast<int64_t>(value));
    return static_cast<To>(value > 0 && value < 0x1p64 ? static_cast<uint64_t>(value)
                                                       : uint64_t{1} << 63);
  } else {
    return static_cast<To>(value);
  }
}

template <typename From, typename To, bool kIsExact = false>
bool CastRun(const uint8_t* __restrict values, int64_t first, int64_t count,
             uint8_t* __restrict out) {
  if constexpr (std::same_as<From, To> && !std::same_as<From, bool>) {
    std::memcpy(out, values + first * sizeof(From), count * sizeof(From));
    return true;
  } else {
    unsigned misfits = 0;
    for (int64_t i = 0; i < count; ++i) {
      From value{};
      if constexpr (std::same_as<From, bool>) {
        value = arrow::bit_util::GetBit(values, first + i);
      } else {
        std::memcpy(&value, values + (first + i) * sizeof(From), sizeof(From));
      }
      const To cast = CastNumber<To>(value);
      if constexpr (PlainInteger<From> && PlainInteger<To> && (kIsExact || sizeof(To) < 8)) {
        misfits |= std::in_range<To>(value) ? 0U : 1U;
      } else if constexpr (kIsExact) {
        misfits |= CastNumber<long double>(value) == static_cast<long double>(cast) ? 0U : 1U;
      }
      std::memcpy(out + i * sizeof(To), &cast, sizeof(To));
    }
    return misfits == 0;
  }
}

template <typename T>
std::optional<T> NumberAs(long double value) {
  if constexpr (std::integral<T>) {
    const bool fits = value >= std::numeric_limits<T>::min() &&
                      value <= std::numeric_limits<T>::max() && value == std::trunc(value);
    return fits ? std::optional(static_cast<T>(value)) : std::nullopt;
  } else {
    const T rounded = CastNumber<T>(static_cast<double>(value));
    const bool fits = !std::isfinite(value) || std::isfinite(CastNumber<double>(rounded));
    return fits ? std::optional(rounded) : std::nullopt;
  }
}

}  // namespace

int64_t WidthOfNumber(NumberType type) { return (arrow::bit_width(type) + 7) / 8; }

std::string NumpyNameOf(NumberType type) {
  if (type == arrow::Type::BOOL) return "bool";
  const std::string bits = std::to_string(arrow::bit_width(type));
  if (arrow::is_floating(type)) return "float" + bits;
  return (arrow::is_signed_integer(type) ? "int" : "uint") + bits;
}

std::string NumberText(long double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), static_cast<double>(value)).ptr};
}

CopyRun CopyRunFor(NumberType from, NumberType to) {
  return WithNumberType(from, [to]<typename From>(From) {
    return WithNumberType(to, []<typename To>(To) -> CopyRun { return CastRun<From, To>; });
  });
}

CopyRun ExactCopyRunFor(NumberType from, NumberType to) {
  return WithNumberType(from, [to]<typename From>(From) {
    return WithNumberType(
        to, []<typename To>(To) -> CopyRun { return CastRun<From, To, PlainInteger<To>>; });
  });
}

std::optional<Filler> Filler::Of(long double value, NumberType type) {
  return WithNumberType(type, [value]<typename T>(T) -> std::optional<Filler> {
    const std::optional<T> number = NumberAs<T>(value);
    if (!number) return std::nullopt;
    Filler filler;
    filler.width_ = sizeof(T);
    for (size_t at = 0; at < sizeof(pattern_); at += sizeof(T)) {
      std::memcpy(reinterpret_cast<uint8_t*>(&filler.pattern_) + at, &*number, sizeof(T));
    }
    return filler;
  });
}

void Filler::Fill(uint8_t* out, int64_t count) const {
  const int64_t bytes = count * width_;
  const uint64_t pattern = pattern_;
  if (pattern == (pattern & 0xFF) * 0x0101010101010101) {
    std::memset(out, static_cast<int>(pattern & 0xFF), bytes);
    return;
  }
  const int64_t words = bytes / 8;
  for (int64_t i = 0; i < words; ++i) std::memcpy(out + 8 * i, &pattern, 8);
  std::memcpy(out + 8 * words, &pattern, bytes % 8);
}

}  // namespace feedrail::internal
