#pragma once

// Writes runs of numbers as NumPy and torch lay them out, with a byte for each bool.

#include <arrow/type_fwd.h>

#include <cstdint>
#include <optional>
#include <string>

namespace feedrail::internal {

/// A bool, an integer or a float.
using NumberType = arrow::Type::type;

int64_t WidthOfNumber(NumberType type);
std::string NumpyNameOf(NumberType type);
std::string NumberText(long double value);

/// Casts values [first, first + count) of an Arrow buffer, as NumPy's `astype` does. Returns false
/// if an integer did not fit an integer type of under 64 bits.
using CopyRun = bool (*)(const uint8_t* values, int64_t first, int64_t count, uint8_t* out);

CopyRun CopyRunFor(NumberType from, NumberType to);

/// One that returns false for any value that an integer type does not hold.
CopyRun ExactCopyRunFor(NumberType from, NumberType to);

/// One number, to be written many times.
class Filler {
 public:
  /// Nothing if the type cannot hold it. A float type may round it, but not to infinity.
  static std::optional<Filler> Of(long double value, NumberType type);

  void Fill(uint8_t* out, int64_t count) const;

 private:
  uint64_t pattern_ = 0;  ///< The number, repeated.
  int64_t width_ = 1;
};

}  // namespace feedrail::internal
