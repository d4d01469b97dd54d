#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace feedrail::internal::zarr {

/// A float type of machine learning that Arrow lacks: bfloat16, or one of 8 bits or fewer, which
/// takes a byte. float32 holds each of their values exactly.
struct SmallFloat {
  /// The codes that are no numbers.
  enum class Specials : uint8_t {
    kNone,
    kIeee,          ///< The highest exponent means infinity or NaN.
    kNanIsAllOnes,  ///< Whatever the sign.
    kNanIsMinusZero,
  };

  std::string_view name;
  int exponent_bits = 0;
  int mantissa_bits = 0;  ///< A type with none is a scale: it has no sign and no zero.
  int bias = 0;
  Specials specials = Specials::kNone;

  /// Null if no type is registered under that name.
  static const SmallFloat* Named(std::string_view name);

  bool is_bfloat16() const { return size() == 2; }
  int64_t size() const { return exponent_bits + mantissa_bits > 8 ? 2 : 1; }

  float Decode(uint32_t code) const;
  /// The code of the nearest value. Nothing for a NaN or an infinity that the type lacks.
  std::optional<uint32_t> Encode(double value) const;

  /// Decodes `count` little-endian elements.
  void Widen(const uint8_t* elements, int64_t count, float* out) const;
};

}  // namespace feedrail::internal::zarr
