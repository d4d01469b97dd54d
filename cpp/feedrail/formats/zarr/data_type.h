#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "feedrail/core/status.h"
#include "feedrail/formats/zarr/small_float.h"

namespace feedrail::internal::zarr {

using Json = nlohmann::json;

/// The type of an array's elements, as they are stored.
struct DataType {
  enum class Kind : char {  // NumPy's letters, where it has one.
    kBool = 'b',
    kInt = 'i',
    kUInt = 'u',
    kFloat = 'f',
    kComplex = 'c',
    kDateTime = 'M',
    kTimeDelta = 'm',
    kUtf32 = 'U',        ///< Padded with zeros.
    kPaddedBytes = 'S',  ///< Padded with zeros.
    kRaw = 'V',
    kString = 'T',  ///< Of any length.
    kBytes = 'O',   ///< Of any length.
  };

  Kind kind = Kind::kUInt;
  /// The bytes of a decoded element. One of any length is a std::string_view into its chunk.
  int64_t size = 1;
  bool big_endian = false;
  std::string unit;                         ///< Of a time: "ms".
  int64_t scale = 1;                        ///< Units per tick.
  const SmallFloat* small_float = nullptr;  ///< Set for a kFloat that NumPy lacks.

  bool is_variable() const { return kind == Kind::kString || kind == Kind::kBytes; }
  bool is_real() const { return kind == Kind::kInt || kind == Kind::kUInt || kind == Kind::kFloat; }
  /// The bytes that the byte order applies to.
  int64_t word_size() const;
  /// As NumPy writes it: "<f4", "<M8[10ms]". A small float has its name.
  std::string ToString() const;
};

using ElementKind = DataType::Kind;

/// Version 2's "dtype". An object type is kBytes until its codec says otherwise.
Result<DataType> ParseTypeV2(const Json& dtype);

/// Version 3's "data_type". The byte order is the codec's to set.
Result<DataType> ParseTypeV3(const Json& data_type);

/// A "fill_value" as the little-endian bytes of one element, or the text of a variable one.
Result<std::string> ParseElement(const Json& value, const DataType& type);

/// Reverses each run of `word_size` bytes.
void SwapBytes(uint8_t* data, int64_t size, int64_t word_size);

}  // namespace feedrail::internal::zarr
