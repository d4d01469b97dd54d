#pragma once

// The loops over tokens as they are stored. No pointer to those has to be aligned.

#include <cstdint>
#include <string>
#include <vector>

#include "feedrail/options/readers.h"

namespace feedrail::internal::tok {

/// The type of a stored token. Only Megatron's files have floats.
struct Element {
  enum Kind : uint8_t { kUnsigned, kSigned, kFloat };

  Kind kind = kUnsigned;
  int64_t width = 1;

  static Element Of(TokenType type);

  /// As NumPy calls it.
  std::string name() const;
  bool always_fits() const { return width < 4 || (width == 4 && kind == kSigned); }
  bool Holds(int32_t token) const;

  bool operator==(const Element&) const = default;
};

/// Converts tokens to int32. False if one does not fit, and `out` is then of no use.
bool Widen(Element type, const uint8_t* stored, int64_t count, int32_t* out);

/// One token's value, for a message.
std::string ShowToken(Element type, const uint8_t* stored);

/// Appends `first` + i for each i at which `token` is stored. `type` is of integers and holds it.
void FindToken(Element type, const uint8_t* stored, int64_t count, int32_t token, uint32_t first,
               std::vector<uint32_t>& places);

}  // namespace feedrail::internal::tok
