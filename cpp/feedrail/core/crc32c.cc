#include "feedrail/core/crc32c.h"

#include <arrow/util/ubsan.h>

#include <array>
#include <bit>

#include "feedrail/core/cpu.h"

#if defined(__x86_64__)
#include <nmmintrin.h>
#include <wmmintrin.h>
#elif defined(__aarch64__)
#include <arm_acle.h>
#endif

namespace feedrail::internal {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint32_t kPolynomial = 0x82F63B78;  // Bit 31 is the coefficient of x^0.

/// Multiplies by x^bits, modulo the polynomial.
constexpr uint32_t Shift(uint32_t value, size_t bits) {
  for (; bits > 0; --bits) value = (value >> 1) ^ ((value & 1) != 0 ? kPolynomial : 0);
  return value;
}

/// kTables[n][b] is the remainder of byte b followed by n zero bytes.
constexpr auto kTables = [] {
  std::array<std::array<uint32_t, 256>, 8> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t value = byte;
    for (auto& table : tables) table[byte] = value = Shift(value, 8);
  }
  return tables;
}();

using arrow::util::SafeLoadAs;

#if defined(__x86_64__)

/// The instruction takes three cycles but can start on each, so three thirds of a chunk run side
/// by side. Their remainders are then moved to the chunk's end by one multiplication each.
template <size_t kThird>
[[gnu::target("sse4.2,pclmul")]] inline uint64_t ThreeStreams(uint64_t crc, const uint8_t*& data,
                                                              size_t& size) {
  // The product is one bit short of 64, and reducing it multiplies by x^32.
  constexpr uint32_t kByOneThird = Shift(0x80000000, 8 * kThird - 33);
  constexpr uint32_t kByTwoThirds = Shift(kByOneThird, 8 * kThird);
  for (; size >= 3 * kThird; data += 3 * kThird, size -= 3 * kThird) {
    uint64_t second = 0;
    uint64_t third = 0;
    for (size_t i = 0; i < kThird; i += 8) {
      crc = _mm_crc32_u64(crc, SafeLoadAs<uint64_t>(data + i));
      second = _mm_crc32_u64(second, SafeLoadAs<uint64_t>(data + kThird + i));
      third = _mm_crc32_u64(third, SafeLoadAs<uint64_t>(data + 2 * kThird + i));
    }
    const __m128i remainders = _mm_set_epi64x(second, crc);
    const __m128i factors = _mm_set_epi64x(kByOneThird, kByTwoThirds);
    const __m128i moved = _mm_xor_si128(_mm_clmulepi64_si128(remainders, factors, 0x00),
                                        _mm_clmulepi64_si128(remainders, factors, 0x11));
    crc = third ^ _mm_crc32_u64(0, _mm_cvtsi128_si64(moved));
  }
  return crc;
}

[[gnu::target("sse4.2,pclmul")]] uint32_t Crc32cHardware(const uint8_t* data, size_t size) {
  uint64_t crc = 0xFFFFFFFF;
  crc = ThreeStreams<512>(crc, data, size);
  crc = ThreeStreams<64>(crc, data, size);
  for (; size >= 8; data += 8, size -= 8) crc = _mm_crc32_u64(crc, SafeLoadAs<uint64_t>(data));
  for (; size > 0; ++data, --size) crc = _mm_crc32_u8(crc, *data);
  return ~static_cast<uint32_t>(crc);
}

#elif defined(__aarch64__)

#ifdef __clang__
[[gnu::target("crc")]]
#else
[[gnu::target("+crc")]]
#endif
uint32_t Crc32cHardware(const uint8_t* data, size_t size) {
  uint32_t crc = 0xFFFFFFFF;
  for (; size >= 8; data += 8, size -= 8) crc = __crc32cd(crc, SafeLoadAs<uint64_t>(data));
  for (; size > 0; ++data, --size) crc = __crc32cb(crc, *data);
  return ~crc;
}

#endif

}  // namespace

uint32_t Crc32cPortable(const uint8_t* data, size_t size) {
  uint32_t crc = 0xFFFFFFFF;
  for (; size >= 8; data += 8, size -= 8) {
    const uint64_t word = SafeLoadAs<uint64_t>(data) ^ crc;
    crc = 0;
    for (size_t i = 0; i < 8; ++i) crc ^= kTables[7 - i][(word >> (8 * i)) & 0xFF];
  }
  for (; size > 0; ++data, --size) crc = (crc >> 8) ^ kTables[0][(crc ^ *data) & 0xFF];
  return ~crc;
}

uint32_t Crc32c(const uint8_t* data, size_t size) {
#if defined(__x86_64__) || defined(__aarch64__)
  static const bool hardware = Cpu().crc32c;
  if (hardware) return Crc32cHardware(data, size);
#endif
  return Crc32cPortable(data, size);
}

}  // namespace feedrail::internal
