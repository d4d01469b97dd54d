#include "feedrail/formats/parquet/kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <type_traits>

#include "feedrail/core/cpu.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace feedrail::internal::pq {
namespace {

static_assert(std::endian::native == std::endian::little, "Parquet's values are little-endian");

/// Calls `work` with the width, as a constant for the common ones: each memcpy becomes one move.
template <typename Work>
auto WithWidth(int width, const Work& work) {
  if (width == 4) return work(std::integral_constant<int64_t, 4>());
  if (width == 8) return work(std::integral_constant<int64_t, 8>());
  return work(int64_t{width});
}

bool LookUpPortable(const Packed& indices, const Dictionary& dictionary, uint8_t* out) {
  return WithWidth(dictionary.width, [indices, dictionary, out](auto width) {
    const uint64_t mask = (uint64_t{1} << indices.bits) - 1;
    for (int64_t i = 0; i < indices.count; ++i) {
      const int64_t bit = (indices.first + i) * indices.bits;
      const int64_t available = std::ssize(indices.bytes) - bit / 8;
      uint64_t word = 0;
      if (available >= 8) {
        std::memcpy(&word, indices.bytes.data() + bit / 8, 8);
      } else if (available > 0) {
        std::memcpy(&word, indices.bytes.data() + bit / 8, available);
      }
      const uint64_t index = (word >> (bit % 8)) & mask;
      if (index >= dictionary.size) return false;
      std::memcpy(out + i * width, dictionary.values + index * width, width);
    }
    return true;
  });
}

/// Spreads rows [first, last), backwards, and returns how many values belong before them.
int64_t SpreadRows(uint8_t* values, int value_width, const uint8_t* validity, int64_t first,
                   int64_t last, int64_t present) {
  return WithWidth(value_width, [=](auto width) {
    int64_t left = present;
    for (int64_t row = last - 1; row >= first; --row) {
      if (((validity[row / 8] >> (row % 8)) & 1) != 0) {
        std::memmove(values + row * width, values + --left * width, width);
      } else {
        std::memset(values + row * width, 0, width);
      }
    }
    return left;
  });
}

void SpreadPortable(uint8_t* values, int width, const uint8_t* validity, int64_t rows,
                    int64_t present) {
  SpreadRows(values, width, validity, 0, rows, present);
}

#ifdef __x86_64__

#define FEEDRAIL_AVX2 __attribute__((target("avx2,popcnt")))

/// An index that starts at any bit of a byte still fits a 32-bit lane.
constexpr int kMostVectorBits = 25;

/// Eight indices take `bits` bytes. Each half of a vector is loaded with four of them, the upper
/// one from byte bits / 2 on; `bytes` then moves each to its lane and `shifts` aligns it.
struct Unpacking {
  std::array<uint8_t, 32> bytes;
  std::array<uint32_t, 8> shifts;
};

constexpr auto kUnpackings = [] {
  std::array<Unpacking, kMostVectorBits + 1> all{};
  for (int bits = 0; bits <= kMostVectorBits; ++bits) {
    for (int lane = 0; lane < 8; ++lane) {
      const int bit = lane * bits - (lane < 4 ? 0 : bits / 2 * 8);
      for (int byte = 0; byte < 4; ++byte) all[bits].bytes[4 * lane + byte] = bit / 8 + byte;
      all[bits].shifts[lane] = bit % 8;
    }
  }
  return all;
}();

FEEDRAIL_AVX2 __m256i LoadVector(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

template <int64_t kWidth>
FEEDRAIL_AVX2 bool LookUpGroups(const uint8_t* in, int bits, int64_t groups, Dictionary dictionary,
                                uint8_t* out) {
  const __m256i bytes = LoadVector(kUnpackings[bits].bytes.data());
  const __m256i shifts = LoadVector(kUnpackings[bits].shifts.data());
  const __m256i mask = _mm256_set1_epi32((1 << bits) - 1);
  const __m256i size = _mm256_set1_epi32(static_cast<int>(dictionary.size));
  const __m256i steps = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
  for (; groups > 0; --groups, in += bits, out += 8 * kWidth) {
    const __m256i raw = _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(in + bits / 2),
                                            reinterpret_cast<const __m128i*>(in));
    const __m256i indices =
        _mm256_and_si256(_mm256_srlv_epi32(_mm256_shuffle_epi8(raw, bytes), shifts), mask);
    if (_mm256_movemask_epi8(_mm256_cmpgt_epi32(size, indices)) != -1) return false;
    // Writers number values as they first appear, so where few repeat, indices just count up.
    const __m128i low = _mm256_castsi256_si128(indices);
    const __m256i counting = _mm256_add_epi32(_mm256_broadcastd_epi32(low), steps);
    if (_mm256_movemask_epi8(_mm256_cmpeq_epi32(indices, counting)) == -1) {
      const uint8_t* from = dictionary.values + _mm_cvtsi128_si32(low) * kWidth;
      for (int64_t at = 0; at < 8 * kWidth; at += 32) {
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + at), LoadVector(from + at));
      }
      continue;
    }
    // Plain loads are as fast as the gather instruction at its best, and it is often microcoded.
    alignas(32) std::array<uint32_t, 8> lanes;
    _mm256_store_si256(reinterpret_cast<__m256i*>(lanes.data()), indices);
    for (int i = 0; i < 8; ++i) {
      std::memcpy(out + i * kWidth, dictionary.values + lanes[i] * kWidth, kWidth);
    }
  }
  return true;
}

bool LookUpAvx2(const Packed& indices, const Dictionary& dictionary, uint8_t* out) {
  const auto [bytes, bits, first, count] = indices;
  const int width = dictionary.width;
  if (bits == 0 || bits > kMostVectorBits || (width != 4 && width != 8)) {
    return LookUpPortable(indices, dictionary, out);
  }
  const int64_t head = std::min(count, -first & 7);
  const int64_t start = (first + head) / 8 * bits;
  int64_t groups = (count - head) / 8;
  while (groups > 0 && start + (groups - 1) * bits + bits / 2 + 16 > std::ssize(bytes)) --groups;
  const int64_t done = head + 8 * groups;
  const auto look_up_groups = width == 4 ? LookUpGroups<4> : LookUpGroups<8>;
  return (head == 0 || LookUpPortable({bytes, bits, first, head}, dictionary, out)) &&
         look_up_groups(bytes.data() + start, bits, groups, dictionary, out + head * width) &&
         (done == count || LookUpPortable({bytes, bits, first + done, count - done}, dictionary,
                                          out + done * width));
}

/// For each pattern of valid rows in a vector, the lane that each lane is filled from, or -1.
template <int kRows>
constexpr auto kSpreadings = [] {
  constexpr int kLanes = 8 / kRows;
  std::array<std::array<int8_t, 8>, 1 << kRows> all{};
  for (int pattern = 0; pattern < 1 << kRows; ++pattern) {
    int8_t next = 0;
    for (int lane = 0; lane < 8; ++lane) {
      all[pattern][lane] = ((pattern >> (lane / kLanes)) & 1) != 0 ? next++ : int8_t{-1};
    }
  }
  return all;
}();

template <int kWidth>
FEEDRAIL_AVX2 void SpreadVectors(uint8_t* values, const uint8_t* validity, int64_t rows,
                                 int64_t present) {
  constexpr int kRows = 32 / kWidth;
  int64_t row = rows / kRows * kRows;
  present = SpreadRows(values, kWidth, validity, row, rows, present);
  while (row > present) {
    row -= kRows;
    const unsigned pattern = (validity[row / 8] >> (row % 8)) & ((1U << kRows) - 1);
    present -= std::popcount(pattern);
    const __m256i lanes = _mm256_cvtepi8_epi32(
        _mm_loadl_epi64(reinterpret_cast<const __m128i*>(kSpreadings<kRows>[pattern].data())));
    const __m256i moved = _mm256_permutevar8x32_epi32(LoadVector(values + present * kWidth), lanes);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(values + row * kWidth),
                        _mm256_andnot_si256(_mm256_srai_epi32(lanes, 31), moved));
  }
}

void SpreadAvx2(uint8_t* values, int width, const uint8_t* validity, int64_t rows,
                int64_t present) {
  if (width == 4) {
    SpreadVectors<4>(values, validity, rows, present);
  } else if (width == 8) {
    SpreadVectors<8>(values, validity, rows, present);
  } else {
    SpreadPortable(values, width, validity, rows, present);
  }
}

#undef FEEDRAIL_AVX2
#endif

}  // namespace

const Kernels& PortableKernels() {
  static constexpr Kernels kPortable{LookUpPortable, SpreadPortable};
  return kPortable;
}

const Kernels& FastestKernels() {
#ifdef __x86_64__
  static constexpr Kernels kAvx2{LookUpAvx2, SpreadAvx2};
  if (Cpu().avx2_bmi2) return kAvx2;
#endif
  return PortableKernels();
}

void NarrowIntegers(const uint32_t* wide, int64_t count, int width, uint8_t* out) {
  if (width == 1) {
    std::copy_n(wide, count, out);
  } else {
    std::copy_n(wide, count, reinterpret_cast<uint16_t*>(out));
  }
}

void Repeat(const uint8_t* value, int width, int64_t count, uint8_t* out) {
  WithWidth(width, [=](auto size) {
    for (int64_t i = 0; i < count; ++i) std::memcpy(out + i * size, value, size);
  });
}

}  // namespace feedrail::internal::pq
