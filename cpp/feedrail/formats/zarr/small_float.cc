#include "feedrail/formats/zarr/small_float.h"

#include <arrow/util/ubsan.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

namespace feedrail::internal::zarr {

const SmallFloat* SmallFloat::Named(std::string_view name) {
  using enum Specials;
  static constexpr std::array<SmallFloat, 12> kRegistered = {{
      {"bfloat16", 8, 7, 127, kIeee},
      {"float8_e3m4", 3, 4, 3, kIeee},
      {"float8_e4m3", 4, 3, 7, kIeee},
      {"float8_e4m3fn", 4, 3, 7, kNanIsAllOnes},
      {"float8_e4m3fnuz", 4, 3, 8, kNanIsMinusZero},
      {"float8_e4m3b11fnuz", 4, 3, 11, kNanIsMinusZero},
      {"float8_e5m2", 5, 2, 15, kIeee},
      {"float8_e5m2fnuz", 5, 2, 16, kNanIsMinusZero},
      {"float8_e8m0fnu", 8, 0, 127, kNanIsAllOnes},
      {"float6_e2m3fn", 2, 3, 1, kNone},
      {"float6_e3m2fn", 3, 2, 3, kNone},
      {"float4_e2m1fn", 2, 1, 1, kNone},
  }};
  const auto* const found = std::ranges::find(kRegistered, name, &SmallFloat::name);
  return found == kRegistered.end() ? nullptr : found;
}

float SmallFloat::Decode(uint32_t code) const {
  const uint32_t sign_bit = 1U << (exponent_bits + mantissa_bits);
  const uint32_t magnitude = code % sign_bit;
  const uint32_t one = 1U << mantissa_bits;
  const uint32_t mantissa = magnitude % one;
  const auto exponent = static_cast<int>(magnitude / one);
  const bool is_infinite_or_nan = specials == Specials::kIeee && magnitude >= sign_bit - one;
  if ((is_infinite_or_nan && mantissa != 0) ||
      (specials == Specials::kNanIsAllOnes && magnitude == sign_bit - 1) ||
      (specials == Specials::kNanIsMinusZero && code == sign_bit)) {
    return std::numeric_limits<float>::quiet_NaN();
  }
  const bool is_subnormal = exponent == 0 && mantissa_bits > 0;
  const float value = is_infinite_or_nan
                          ? std::numeric_limits<float>::infinity()
                          : std::ldexp(static_cast<float>(is_subnormal ? mantissa : one + mantissa),
                                       (is_subnormal ? 1 : exponent) - bias - mantissa_bits);
  return (code & sign_bit) != 0 ? -value : value;
}

std::optional<uint32_t> SmallFloat::Encode(double value) const {
  if (std::isnan(value) && specials == Specials::kIeee) {
    return ((2U << exponent_bits) - 1) << (mantissa_bits - 1);  // The quiet one.
  }
  const uint32_t codes = 1U << (exponent_bits + mantissa_bits + (mantissa_bits > 0 ? 1 : 0));
  std::optional<uint32_t> best;
  double least_error = std::numeric_limits<double>::infinity();
  for (uint32_t code = 0; code < codes; ++code) {
    const double each = Decode(code);
    const bool is_same = each == value && std::signbit(each) == std::signbit(value);
    if (is_same || (std::isnan(each) && std::isnan(value))) return code;
    const double error = std::abs(each - value);
    if (error < least_error || (best && error == least_error && *best % 2 > code % 2)) {
      best = code;
      least_error = error;
    }
  }
  return best;
}

void SmallFloat::Widen(const uint8_t* elements, int64_t count, float* out) const {
  if (is_bfloat16()) {
    for (int64_t i = 0; i < count; ++i) {
      const uint32_t high_half = arrow::util::SafeLoadAs<uint16_t>(elements + 2 * i);
      out[i] = std::bit_cast<float>(high_half << 16);
    }
    return;
  }
  std::array<float, 256> values{};
  for (uint32_t code = 0; code < values.size(); ++code) values[code] = Decode(code);
  std::transform(elements, elements + count, out, [&](uint8_t code) { return values[code]; });
}

}  // namespace feedrail::internal::zarr
