#include "feedrail/core/interleave.h"

#include <algorithm>
#include <cstring>

#include "feedrail/core/cpu.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace feedrail::internal {
namespace {

using ColumnPointers = std::span<const uint8_t* const>;

/// Rows that are finished together, so that they stay in the first-level cache meanwhile.
int64_t TileRows(int64_t row_bytes) { return std::max<int64_t>(16, 16384 / row_bytes / 16 * 16); }

template <int64_t kWidth>
void CopyValues(ColumnPointers columns, int64_t first_row, int64_t rows, uint8_t* out) {
  const int64_t stride = std::ssize(columns) * kWidth;
  const int64_t tile = TileRows(stride);
  for (int64_t first = first_row; first < rows; first += tile) {
    const int64_t last = std::min(rows, first + tile);
    for (int64_t c = 0; c < std::ssize(columns); ++c) {
      const uint8_t* in = columns[c];
      for (int64_t row = first; row < last; ++row) {
        std::memcpy(out + row * stride + c * kWidth, in + row * kWidth, kWidth);
      }
    }
  }
}

#ifdef __x86_64__

#define FEEDRAIL_AVX2 __attribute__((target("avx2")))

/// Four rows, from byte `at`, of a column in the lower half and of the fourth after it in the
/// upper.
FEEDRAIL_AVX2 __m256 LoadPair(const uint8_t* const* column, int64_t at) {
  return _mm256_loadu2_m128(reinterpret_cast<const float*>(column[4] + at),
                            reinterpret_cast<const float*>(column[0] + at));
}

FEEDRAIL_AVX2 void StoreFloats(uint8_t* out, __m256 values) {
  _mm256_storeu_ps(reinterpret_cast<float*>(out), values);
}

/// Transposes 4-byte values four rows by eight columns at a time. Needs eight columns or more,
/// and a multiple of four rows.
FEEDRAIL_AVX2 void TransposeAvx2(ColumnPointers columns, int64_t rows, uint8_t* out) {
  const int64_t count = std::ssize(columns);
  const int64_t stride = 4 * count;
  const int64_t tile = TileRows(stride);
  for (int64_t first = 0; first < rows; first += tile) {
    const int64_t last = std::min(rows, first + tile);
    for (int64_t next = 0; next < count; next += 8) {
      const int64_t c = std::min(next, count - 8);  // The last eight may overlap those before.
      for (int64_t row = first; row < last; row += 4) {
        const __m256 a = LoadPair(&columns[c], 4 * row);
        const __m256 b = LoadPair(&columns[c + 1], 4 * row);
        const __m256 d = LoadPair(&columns[c + 2], 4 * row);
        const __m256 e = LoadPair(&columns[c + 3], 4 * row);
        const __m256 low_ab = _mm256_unpacklo_ps(a, b);
        const __m256 high_ab = _mm256_unpackhi_ps(a, b);
        const __m256 low_de = _mm256_unpacklo_ps(d, e);
        const __m256 high_de = _mm256_unpackhi_ps(d, e);
        uint8_t* to = out + row * stride + 4 * c;
        StoreFloats(to, _mm256_shuffle_ps(low_ab, low_de, 0x44));
        StoreFloats(to + stride, _mm256_shuffle_ps(low_ab, low_de, 0xEE));
        StoreFloats(to + 2 * stride, _mm256_shuffle_ps(high_ab, high_de, 0x44));
        StoreFloats(to + 3 * stride, _mm256_shuffle_ps(high_ab, high_de, 0xEE));
      }
    }
  }
}

#undef FEEDRAIL_AVX2
#endif

}  // namespace

void InterleavePortable(ColumnPointers columns, int width, int64_t rows, uint8_t* out) {
  if (width == 1) CopyValues<1>(columns, 0, rows, out);
  if (width == 2) CopyValues<2>(columns, 0, rows, out);
  if (width == 4) CopyValues<4>(columns, 0, rows, out);
  if (width == 8) CopyValues<8>(columns, 0, rows, out);
}

void Interleave(ColumnPointers columns, int width, int64_t rows, uint8_t* out) {
#ifdef __x86_64__
  if (width == 4 && columns.size() >= 8 && Cpu().avx2_bmi2) {
    TransposeAvx2(columns, rows / 4 * 4, out);
    CopyValues<4>(columns, rows / 4 * 4, rows, out);
    return;
  }
#endif
  InterleavePortable(columns, width, rows, out);
}

}  // namespace feedrail::internal
