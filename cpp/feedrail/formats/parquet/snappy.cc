#include "feedrail/formats/parquet/snappy.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <numeric>

#include "feedrail/core/cpu.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace feedrail::internal::pq {
namespace {

/// An element begins with a tag, whose low two bits are its kind.
enum SnappyKind : uint8_t { kLiteralTag, kNearCopyTag, kCopyTag, kFarCopyTag };

/// Of a copy, and about that of a literal whose tag holds its length.
constexpr int64_t kLongestElement = 64;
constexpr int kLongestTagLiteral = 60;
/// Nearly all elements are copied as this many bytes, of which the next overwrites the surplus.
constexpr int64_t kWideCopy = 32;
/// What the quick loops may touch for one element, in the input and the output.
constexpr int64_t kElementRoom = kLongestElement + kWideCopy;

struct SnappyState {
  const uint8_t* in;
  const uint8_t* in_end;
  uint8_t* out;
  int64_t made;
  int64_t size;
};

std::optional<int64_t> TakeSnappySize(std::span<const uint8_t>& bytes) {
  int64_t size = 0;
  for (int shift = 0; shift <= 28 && !bytes.empty(); shift += 7) {
    const uint8_t byte = bytes.front();
    bytes = bytes.subspan(1);
    size |= int64_t{byte & 0x7F} << shift;
    if (byte >= 0x80) continue;
    // Nothing gives more for its bytes than a longest copy, which takes three.
    if (size > UINT32_MAX || 3 * size > kLongestElement * std::ssize(bytes)) break;
    return size;
  }
  return std::nullopt;
}

/// Reads all before it writes, so the two may overlap.
template <int64_t kBytes>
[[gnu::always_inline]] inline void MoveWide(const uint8_t* from, uint8_t* to) {
  using Wide [[gnu::vector_size(kBytes)]] = uint8_t;
  Wide bytes;
  std::memcpy(&bytes, from, kBytes);
  std::memcpy(to, &bytes, kBytes);
}

/// A copy that may be longer than its distance, and then repeats. `out` has kElementRoom.
[[gnu::always_inline]] inline void CopyWithRoom(uint8_t* out, int64_t distance, int64_t length) {
  const uint8_t* from = out - distance;
  const uint8_t* const end = out + length;
  // Each of these doubles the part that repeats.
  for (; out - from < 16 && out < end; out += out - from) MoveWide<16>(from, out);
  for (; out < end; from += 16, out += 16) MoveWide<16>(from, out);
}

/// Decodes one element of any kind, anywhere. The input is not at its end.
bool DecodeElement(SnappyState& state) {
  const int tag = *state.in++;
  const int kind = tag & 3;
  int64_t length = (tag >> 2) + 1;
  const int64_t extra = kind == kLiteralTag   ? std::max<int64_t>(0, length - kLongestTagLiteral)
                        : kind == kFarCopyTag ? 4
                                              : kind;
  if (extra > state.in_end - state.in) return false;
  int64_t number = 0;
  for (int64_t i = 0; i < extra; ++i) number |= int64_t{*state.in++} << (8 * i);
  uint8_t* const out = state.out + state.made;
  const int64_t room = state.size - state.made;
  if (kind == kLiteralTag) {
    if (extra > 0) length = number + 1;
    if (length > room || length > state.in_end - state.in) return false;
    std::memcpy(out, state.in, length);
    state.in += length;
  } else {
    if (kind == kNearCopyTag) {
      length = (tag >> 2 & 7) + 4;
      number |= tag >> 5 << 8;
    }
    if (length > room || number == 0 || number > state.made) return false;
    if (room >= kElementRoom) {
      CopyWithRoom(out, number, length);
    } else {
      for (int64_t i = 0; i < length; ++i) out[i] = out[i - number];
    }
  }
  state.made += length;
  return true;
}

/// What a tag tells. An element that DecodeElement must see has a `length` beyond any distance.
struct TagMeaning {
  int32_t length;
  uint16_t distance_mask;  ///< For the two bytes after the tag.
  uint16_t distance;       ///< To be added to those. A literal's passes the checks of a copy's.
};

constexpr auto kTagMeanings = [] {
  std::array<TagMeaning, 256> all{};
  for (int tag = 0; tag < 256; ++tag) {
    const int length = (tag >> 2) + 1;
    if ((tag & 3) == kNearCopyTag) {
      all[tag] = {(tag >> 2 & 7) + 4, 0xFF, static_cast<uint16_t>(tag >> 5 << 8)};
    } else if ((tag & 3) == kFarCopyTag || length > kWideCopy) {
      all[tag] = {INT32_MAX, 0, 0};
    } else {
      all[tag] = (tag & 3) == kCopyTag ? TagMeaning{length, 0xFFFF, 0}
                                       : TagMeaning{length, 0, static_cast<uint16_t>(length)};
    }
  }
  return all;
}();

/// `one` if `chooses_one`, else `other`, without the branch that a compiler would make of it.
[[gnu::always_inline]] inline uintptr_t Blend(bool chooses_one, uintptr_t one, uintptr_t other) {
#ifdef __x86_64__
  asm("test %1, %1; cmovnz %2, %0" : "+r"(other) : "q"(chooses_one), "r"(one) : "cc");
  return other;
#else
  return other ^ ((one ^ other) & -uintptr_t{chooses_one});
#endif
}

template <typename T>
[[gnu::always_inline]] inline const T* Blend(bool chooses_one, const T* one, const T* other) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<const T*>(
      Blend(chooses_one, reinterpret_cast<uintptr_t>(one), reinterpret_cast<uintptr_t>(other)));
}

/// Decodes up to the next element that is unusual, or near an end. Literals and copies alternate
/// at random, so they take the same path. It leaves damage to DecodeElement, and so never fails.
bool DecodeUsual(SnappyState& state) {
  if (state.in_end - state.in <= kElementRoom) return true;
  const uint8_t* in = state.in;
  const uint8_t* const in_limit = state.in_end - kElementRoom;
  uint8_t* const out = state.out;
  int64_t made = state.made;
  for (const int64_t limit = state.size - kElementRoom; in < in_limit && made < limit;) {
    const uintptr_t tag = *in;
    const TagMeaning& meaning = kTagMeanings[tag];
    const int64_t distance = ((in[1] | in[2] << 8) & meaning.distance_mask) + meaning.distance;
    const int64_t length = meaning.length;
    if (distance < length || distance > made) break;
    const bool is_literal = (tag & 3) == kLiteralTag;
    const uint8_t* from = Blend<uint8_t>(is_literal, in + 1, out + made - distance);
    MoveWide<16>(from, out + made);
    if (length > 16) MoveWide<16>(from + 16, out + made + 16);
    made += length;
    in = Blend(is_literal, in + 2 + (tag >> 2), in + 1 + (tag & 3));
  }
  state.in = in;
  state.made = made;
  return true;
}

#ifdef __x86_64__

#define FEEDRAIL_SNAPPY_AVX512 [[gnu::target("avx512f,avx512bw,avx512vbmi,bmi,bmi2,popcnt")]]

constexpr int64_t kWindowBytes = 64;
constexpr int64_t kMostInWindow = kWindowBytes / 2;
constexpr int64_t kMostWindows = 32;

/// The elements of some windows of input. A literal has a negative length, and its distance is
/// from `literals`.
struct ParsedElements {
  std::array<int8_t, kMostWindows * kMostInWindow> lengths;
  std::array<uint16_t, kMostWindows * kMostInWindow> distances;
  int64_t count = 0;
  const uint8_t* literals = nullptr;
};

constexpr auto kWindowPlaces = [] {
  std::array<uint8_t, kWindowBytes> places{};
  std::iota(places.begin(), places.end(), 0);
  return places;
}();

FEEDRAIL_SNAPPY_AVX512 inline __m512i InAllLanes(int value) {
  return _mm512_set1_epi8(static_cast<char>(value));
}

FEEDRAIL_SNAPPY_AVX512 inline __m512i AtPlaces(__m512i table, __m512i places) {
  return _mm512_maskz_permutexvar_epi8(UINT64_MAX, places, table);
}

FEEDRAIL_SNAPPY_AVX512 inline __m256i LowHalf(__m512i vector) {
  __m256i half;
  std::memcpy(&half, &vector, sizeof half);
  return half;
}

FEEDRAIL_SNAPPY_AVX512 inline __m512i ToWords(__m512i bytes) {
  return _mm512_cvtepu8_epi16(LowHalf(bytes));
}

/// Takes every byte of a window for a tag, and notes where the next would be. Following those
/// links 1, 2, 4, 8 and 16 times at once gives all true tags in five steps. It stops before a long
/// literal or a far copy, and returns the first element that it left.
FEEDRAIL_SNAPPY_AVX512 const uint8_t* ParseWindows(const uint8_t* in, int64_t windows,
                                                   ParsedElements& parsed) {
  constexpr std::array<uint64_t, 5> kLanesWithBit = {0xAAAAAAAAAAAAAAAA, 0xCCCCCCCCCCCCCCCC,
                                                     0xF0F0F0F0F0F0F0F0, 0xFF00FF00FF00FF00,
                                                     0xFFFF0000FFFF0000};
  const __m512i places = _mm512_loadu_si512(kWindowPlaces.data());
  const uint8_t* const literals = in + (windows + 1) * kWindowBytes;
  int64_t count = 0;
  __m512i entry = _mm512_setzero_si512();  // In all lanes.
  for (bool stops = false; !stops && windows > 0; --windows, in += kWindowBytes) {
    const __m512i bytes = _mm512_loadu_si512(in);
    const __m512i kinds = _mm512_and_si512(bytes, InAllLanes(3));
    const __m512i highs = _mm512_and_si512(_mm512_srli_epi16(bytes, 2), InAllLanes(63));
    const __mmask64 as_literal = _mm512_testn_epi8_mask(bytes, InAllLanes(3));
    const __mmask64 as_stop =
        _mm512_cmpeq_epi8_mask(kinds, InAllLanes(kFarCopyTag)) |
        _mm512_mask_cmpge_epu8_mask(as_literal, highs, InAllLanes(kLongestTagLiteral));
    const __m512i sizes = _mm512_mask_add_epi8(_mm512_add_epi8(kinds, InAllLanes(1)), as_literal,
                                               highs, InAllLanes(2));
    const __m512i ends = _mm512_mask_add_epi8(places, ~as_stop, places, sizes);
    // The last tag of the window, and one that stops, link to themselves.
    __m512i links =
        _mm512_mask_mov_epi8(places, _mm512_cmplt_epu8_mask(ends, InAllLanes(kWindowBytes)), ends);
    __m512i tags = entry;
    for (const uint64_t lanes : kLanesWithBit) {
      tags = _mm512_mask_permutexvar_epi8(tags, lanes, tags, links);
      links = AtPlaces(links, links);
    }
    const __m512i last = AtPlaces(links, entry);
    entry = _mm512_sub_epi8(AtPlaces(AtPlaces(ends, links), entry), InAllLanes(kWindowBytes));
    stops = _mm512_movepi8_mask(entry) != 0;

    const __m512i tag = AtPlaces(bytes, tags);
    const __m512i high = AtPlaces(highs, tags);
    const __mmask64 is_literal = _mm512_testn_epi8_mask(tag, InAllLanes(3));
    const __mmask64 is_near = _mm512_test_epi8_mask(tag, InAllLanes(kNearCopyTag));
    __m512i length = _mm512_mask_add_epi8(_mm512_add_epi8(high, InAllLanes(1)), is_near,
                                          _mm512_and_si512(high, InAllLanes(7)), InAllLanes(4));
    length = _mm512_mask_sub_epi8(length, is_literal, _mm512_setzero_si512(), length);
    const __m512i upper =
        _mm512_mask_mov_epi8(AtPlaces(_mm512_loadu_si512(in + 2), tags), is_near,
                             _mm512_and_si512(_mm512_srli_epi16(tag, 5), InAllLanes(7)));
    const __m512i distance = _mm512_mask_sub_epi16(
        _mm512_or_si512(ToWords(AtPlaces(_mm512_loadu_si512(in + 1), tags)),
                        _mm512_slli_epi16(ToWords(upper), 8)),
        static_cast<__mmask32>(is_literal),
        _mm512_set1_epi16(static_cast<int16_t>(literals - in - 1)), ToWords(tags));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(&parsed.lengths[count]), LowHalf(length));
    _mm512_storeu_si512(&parsed.distances[count], distance);
    count += _tzcnt_u64(_mm512_cmpeq_epi8_mask(tags, last)) + (stops ? 0 : 1);
  }
  parsed.count = count;
  parsed.literals = literals;
  return in + static_cast<int8_t>(_mm512_cvtsi512_si32(entry));
}

/// Decodes up to the next long literal or far copy, or near an end. False for a damaged element.
FEEDRAIL_SNAPPY_AVX512 bool DecodeWindows(SnappyState& state) {
  ParsedElements parsed;
  uint8_t* const out = state.out;
  while (true) {
    const int64_t windows =
        std::min({kMostWindows, (state.in_end - state.in - kElementRoom) / kWindowBytes,
                  (state.size - state.made - kElementRoom) / (kMostInWindow * kLongestElement)});
    if (windows <= 0) return DecodeUsual(state);
    const uint8_t* const end = state.in + windows * kWindowBytes;
    state.in = ParseWindows(state.in, windows, parsed);
    const uint8_t* const literals = parsed.literals;
    int64_t made = state.made;
    for (int64_t i = 0, count = parsed.count; i < count; ++i) {
      const bool is_literal = parsed.lengths[i] < 0;
      const int64_t length = std::abs(int64_t{parsed.lengths[i]});
      const int64_t distance = parsed.distances[i];
      uint8_t* const to = out + made;
      if (length <= kWideCopy && distance >= length && distance <= made) [[likely]] {
        MoveWide<kWideCopy>(Blend<uint8_t>(is_literal, literals, to) - distance, to);
      } else if (is_literal) {
        MoveWide<kLongestElement>(literals - distance, to);
      } else {
        if (distance == 0 || distance > made) return false;
        CopyWithRoom(to, distance, length);
      }
      made += length;
    }
    state.made = made;
    if (state.in < end) return true;
  }
}

#undef FEEDRAIL_SNAPPY_AVX512
#endif

template <bool (*kDecodeMany)(SnappyState&)>
bool DecodeSnappyWith(std::span<const uint8_t> compressed, std::span<uint8_t> out) {
  if (TakeSnappySize(compressed) != std::ssize(out)) return false;
  SnappyState state{compressed.data(), compressed.data() + compressed.size(), out.data(), 0,
                    std::ssize(out)};
  while (state.in < state.in_end) {
    if (!kDecodeMany(state) || (state.in < state.in_end && !DecodeElement(state))) return false;
  }
  return state.made == state.size;
}

}  // namespace

std::optional<int64_t> SnappySize(std::span<const uint8_t> compressed) {
  return TakeSnappySize(compressed);
}

bool DecodeSnappyPortable(std::span<const uint8_t> compressed, std::span<uint8_t> out) {
  return DecodeSnappyWith<DecodeUsual>(compressed, out);
}

bool DecodeSnappy(std::span<const uint8_t> compressed, std::span<uint8_t> out) {
#ifdef __x86_64__
  if (Cpu().avx512) return DecodeSnappyWith<DecodeWindows>(compressed, out);
#endif
  return DecodeSnappyPortable(compressed, out);
}

}  // namespace feedrail::internal::pq
