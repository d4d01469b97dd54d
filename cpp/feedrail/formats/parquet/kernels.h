#pragma once

// The inner loops of page decoding.

#include <cstdint>
#include <span>

namespace feedrail::internal::pq {

/// `size` values of `width` bytes, at any alignment.
struct Dictionary {
  const uint8_t* values = nullptr;
  uint32_t size = 0;
  int width = 0;
};

/// Numbers [first, first + count) of those packed into `bytes`, lowest bit first. `bytes` holds
/// them all, and whatever else it holds may be read too.
struct Packed {
  std::span<const uint8_t> bytes;
  int bits = 0;  ///< Up to 32.
  int64_t first = 0;
  int64_t count = 0;
};

struct Kernels {
  /// Writes the dictionary's value for each index. False if an index lies outside it.
  bool (*look_up)(const Packed& indices, const Dictionary& dictionary, uint8_t* out);

  /// Moves the `present` values at the front of `values` to the rows whose bit is set in
  /// `validity`, of which there are as many, and zeroes the other rows.
  void (*spread)(uint8_t* values, int width, const uint8_t* validity, int64_t rows,
                 int64_t present);
};

const Kernels& PortableKernels();

/// The best that this processor can run.
const Kernels& FastestKernels();

/// Writes the low `width` bytes, 1 or 2, of each integer.
void NarrowIntegers(const uint32_t* wide, int64_t count, int width, uint8_t* out);

/// Writes `count` copies of a value of `width` bytes.
void Repeat(const uint8_t* value, int width, int64_t count, uint8_t* out);

}  // namespace feedrail::internal::pq
