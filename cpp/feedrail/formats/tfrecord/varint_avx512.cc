// Varint kernels for processors that can permute and compress single bytes of a vector.

#ifdef __x86_64__

// GCC 12 warns about the undefined vectors inside its own intrinsics.
#pragma GCC diagnostic ignored "-Wuninitialized"
#include <immintrin.h>

#include <algorithm>
#include <array>

#include "feedrail/formats/tfrecord/varint.h"

#define FEEDRAIL_AVX512 \
  [[gnu::target("avx512f,avx512bw,avx512cd,avx512vbmi,avx512vbmi2,bmi,bmi2,popcnt")]]

namespace feedrail::internal::tfrecord {
namespace {

using BytePattern = std::array<uint8_t, 64>;

template <typename Byte>
constexpr BytePattern MakePattern(const Byte& byte) {
  BytePattern pattern{};
  for (int i = 0; i < 64; ++i) pattern[i] = static_cast<uint8_t>(byte(i));
  return pattern;
}

FEEDRAIL_AVX512 inline __m512i Vector(const BytePattern& pattern) {
  return _mm512_loadu_si512(pattern.data());
}

/// A bit for each of the first `count` of 64 places.
FEEDRAIL_AVX512 inline uint64_t First(int64_t count) {
  return _bzhi_u64(~uint64_t{0}, std::clamp<int64_t>(count, 0, 64));
}

/// Decodes the eight varints that begin at `starts`, which are offsets modulo 256 in the 80 bytes
/// `near` and `far`. Sets a lane's sign bit in `too_long` for one of over ten bytes.
FEEDRAIL_AVX512 inline __m512i DecodeEight(__m512i near, __m512i far, const uint8_t* starts,
                                           __m512i& too_long) {
  static constexpr BytePattern kLane = MakePattern([](int i) { return i / 8; });
  static constexpr BytePattern kInLane = MakePattern([](int i) { return i % 8; });
  const __m512i listed = _mm512_set1_epi64(Load<int64_t>(starts));
  const __m512i first = _mm512_shuffle_epi8(listed, _mm512_setzero_si512());
  const __m512i index = _mm512_add_epi8(
      _mm512_sub_epi8(_mm512_shuffle_epi8(listed, Vector(kLane)), first), Vector(kInLane));
  const __m512i head = _mm512_permutex2var_epi8(near, index, far);
  const __m512i tail =
      _mm512_permutex2var_epi8(near, _mm512_add_epi8(index, _mm512_set1_epi8(8)), far);

  // From here on as in the AVX2 kernel.
  const __m512i high_bits = _mm512_set1_epi8(-128);
  const __m512i ends = _mm512_andnot_si512(head, high_bits);
  const __m512i kept = _mm512_xor_si512(ends, _mm512_add_epi64(ends, _mm512_set1_epi64(-1)));
  const __m512i sevens = _mm512_andnot_si512(high_bits, _mm512_and_si512(head, kept));
  const __m512i pairs = _mm512_maddubs_epi16(_mm512_set1_epi16(-0x7FFF), sevens);
  const __m512i quads = _mm512_madd_epi16(pairs, _mm512_set1_epi32(0x40000001));
  const __m512i low = _mm512_or_si512(_mm512_maskz_mov_epi32(0x5555, quads),
                                      _mm512_slli_epi64(_mm512_srli_epi64(quads, 32), 28));
  const __m512i ninth = _mm512_maskz_slli_epi64(_mm512_testn_epi64_mask(ends, ends), tail, 56);
  too_long = _mm512_or_si512(too_long, _mm512_and_si512(ninth, _mm512_slli_epi64(tail, 48)));
  const __m512i tenth = _mm512_or_si512(_mm512_slli_epi64(tail, 55), _mm512_set1_epi64(INT64_MAX));
  return _mm512_or_si512(low, _mm512_and_si512(ninth, tenth));
}

}  // namespace

/// Lists where the varints of a chunk start, a byte each, then decodes them eight at a time. The
/// offsets can only mislead after a varint that is too long, and then they fall short.
FEEDRAIL_AVX512 int64_t DecodeAvx512(Bytes input, int64_t* out) {
  if (input.empty()) return 0;
  if (input.back() >= 0x80) return -1;
  if (input.size() <= 8 &&
      std::popcount(
          _bzhi_u64(~Load<uint64_t>(input.data()) & 0x8080808080808080, 8 * input.size())) == 1) {
    *out =
        static_cast<int64_t>(JoinSevens(_bzhi_u64(Load<uint64_t>(input.data()), 8 * input.size())));
    return 1;
  }
  static constexpr BytePattern kAfter = MakePattern([](int i) { return i + 1; });
  constexpr int64_t kChunk = 4096;
  std::array<uint8_t, kChunk + 128> starts;
  const uint8_t* at = input.data();
  const uint8_t* const end = at + input.size();
  const int64_t* const first = out;
  __m512i too_long = _mm512_setzero_si512();
  while (at < end) {
    const int64_t size = std::min<int64_t>(kChunk, end - at);
    int64_t count = 0;
    starts[0] = 0;
    __m512i offsets = Vector(kAfter);
    for (int64_t i = 0; i < size; i += 64) {
      const uint64_t ends = ~_mm512_movepi8_mask(_mm512_loadu_si512(at + i)) & First(size - i);
      _mm512_storeu_si512(&starts[count + 1], _mm512_maskz_compress_epi8(ends, offsets));
      offsets = _mm512_add_epi8(offsets, _mm512_set1_epi8(64));
      count += _mm_popcnt_u64(ends);
    }
    if (count == 0) return -1;
    int64_t n = 0;
    for (; n + 8 <= count && end - at >= 16; n += 8) {
      const __m512i far =
          _mm512_castsi128_si512(_mm_loadu_si128(reinterpret_cast<const __m128i*>(at + 64)));
      _mm512_storeu_si512(out + n, DecodeEight(_mm512_loadu_si512(at), far, &starts[n], too_long));
      at += static_cast<uint8_t>(starts[n + 8] - starts[n]);
    }
    for (; n < count; n += 8) {
      const int64_t left = std::min<int64_t>(8, count - n);
      const __m512i far = _mm512_maskz_loadu_epi8(First(end - at - 64), at + 64);
      __m512i wrong = _mm512_setzero_si512();
      _mm512_storeu_si512(out + n, DecodeEight(_mm512_loadu_si512(at), far, &starts[n], wrong));
      too_long = _mm512_mask_or_epi64(too_long, First(left), too_long, wrong);
      at += static_cast<uint8_t>(starts[n + left] - starts[n]);
    }
    if (_mm512_cmplt_epi64_mask(too_long, _mm512_setzero_si512()) != 0) return -1;
    out += count;
  }
  return out - first;
}

FEEDRAIL_AVX512 int64_t EncodedSizeAvx512(std::span<const int64_t> values) {
  if (values.size() == 1) return VarintSize(values[0]);
  static constexpr BytePattern kSizeByZeros =
      MakePattern([](int zeros) { return (70 - zeros) / 7; });
  __m512i sizes = _mm512_setzero_si512();
  for (int64_t i = 0; i < std::ssize(values); i += 8) {
    const int64_t count = std::min<int64_t>(8, std::ssize(values) - i);
    const __m512i some = _mm512_maskz_loadu_epi64(First(count), values.data() + i);
    const __m512i zeros = _mm512_lzcnt_epi64(_mm512_or_si512(some, _mm512_set1_epi64(1)));
    sizes =
        _mm512_add_epi64(sizes, _mm512_maskz_permutexvar_epi8(0x0101010101010101 & First(8 * count),
                                                              zeros, Vector(kSizeByZeros)));
  }
  return _mm512_reduce_add_epi64(sizes);
}

/// Spreads four values over 16 bytes each, and squeezes out the bytes that they do not need.
FEEDRAIL_AVX512 uint8_t* EncodeAvx512(std::span<const int64_t> values, uint8_t* out) {
  if (values.size() == 1) return WriteVarint(values[0], out);
  static constexpr BytePattern kShift = MakePattern([](int i) { return i % 16 * 7; });
  static constexpr BytePattern kBits = MakePattern([](int i) { return i % 16 == 9 ? 1 : 0x7F; });
  // A byte is needed if the value has fewer leading zeros than this.
  static constexpr BytePattern kZeros =
      MakePattern([](int i) { return i % 16 == 0 ? 65 : std::max(0, 64 - i % 16 * 7); });
  const __m512i twice = _mm512_setr_epi64(0, 0, 1, 1, 2, 2, 3, 3);
  for (int64_t i = 0; i < std::ssize(values); i += 4) {
    const int64_t count = std::min<int64_t>(4, std::ssize(values) - i);
    const __m512i some =
        _mm512_permutexvar_epi64(twice, _mm512_maskz_loadu_epi64(First(count), values.data() + i));
    const __m512i zeros = _mm512_shuffle_epi8(_mm512_lzcnt_epi64(some), _mm512_setzero_si512());
    const uint64_t needed = _mm512_cmplt_epu8_mask(zeros, Vector(kZeros)) & First(16 * count);
    const __m512i sevens =
        _mm512_and_si512(_mm512_multishift_epi64_epi8(Vector(kShift), some), Vector(kBits));
    const __m512i flagged =
        _mm512_mask_add_epi8(sevens, needed >> 1, sevens, _mm512_set1_epi8(-128));
    _mm512_storeu_si512(out, _mm512_maskz_compress_epi8(needed, flagged));
    out += _mm_popcnt_u64(needed);
  }
  return out;
}

}  // namespace feedrail::internal::tfrecord

#endif
