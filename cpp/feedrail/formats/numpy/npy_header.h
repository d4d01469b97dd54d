#pragma once

// The header of a .npy file. Errors name no file.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "feedrail/core/limits.h"
#include "feedrail/formats/zarr/data_type.h"

namespace feedrail::internal::npy {

constexpr std::string_view kMagic = "\x93NUMPY";

/// How much of a file's start HeaderBytes needs.
constexpr int64_t kPrefixBytes = 12;

/// A part of each element: all of it, or one field of a structured type.
struct Field {
  std::string name;  ///< Empty unless the type is structured.
  zarr::DataType type;
  std::vector<int64_t> shape;  ///< Of a field that is itself an array.
  int64_t offset = 0;
};

struct Header {
  std::vector<Field> fields;
  int64_t element_bytes = 0;
  std::vector<int64_t> shape;
  bool fortran_order = false;
  int64_t data_offset = 0;
  int64_t data_bytes = 0;  ///< Below 2^60, as is the product of any of the sizes.
  uint32_t crc = 0;        ///< Zip's checksum of the header's own bytes.

  /// The bytes from a row's first element to the next row's. In Fortran order the first axis varies
  /// fastest, so each of a row's elements lies in a run of its own. There must be rows.
  int64_t row_step() const { return fortran_order ? element_bytes : data_bytes / shape[0]; }
};

/// The length of the whole header.
Result<int64_t> HeaderBytes(std::string_view prefix);

/// `start` holds at least the whole header. Arrays of Python objects are refused.
Result<Header> ParseHeader(std::string_view start, Ceiling columns);

}  // namespace feedrail::internal::npy
