#include "feedrail/formats/tokens/element.h"

#include <arrow/util/ubsan.h>

#include <bit>
#include <cstring>
#include <type_traits>
#include <utility>

#include "feedrail/core/cpu.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace feedrail::internal::tok {
namespace {

/// Calls `use` with a value of the C++ type.
template <typename Use>
auto WithStoredType(Element type, const Use& use) {
  if (type.kind == Element::kFloat) return type.width == 4 ? use(float{}) : use(double{});
  const bool is_signed = type.kind == Element::kSigned;
  if (type.width == 1) return is_signed ? use(int8_t{}) : use(uint8_t{});
  if (type.width == 2) return is_signed ? use(int16_t{}) : use(uint16_t{});
  if (type.width == 4) return is_signed ? use(int32_t{}) : use(uint32_t{});
  return is_signed ? use(int64_t{}) : use(uint64_t{});
}

template <typename T>
[[gnu::always_inline]] inline T TokenAt(const uint8_t* stored, int64_t place) {
  return arrow::util::SafeLoadAs<T>(stored + place * sizeof(T));
}

/// The compiler vectorises it, for the instructions of the function that it is put into.
template <typename T>
[[gnu::always_inline]] inline bool WidenTokens(const uint8_t* __restrict stored, int64_t count,
                                               int32_t* __restrict out) {
  if constexpr (std::is_floating_point_v<T>) {
    for (int64_t i = 0; i < count; ++i) {
      const double token = TokenAt<T>(stored, i);
      if (!(token >= INT32_MIN && token <= INT32_MAX)) return false;
      out[i] = static_cast<int32_t>(token);
      if (out[i] != token) return false;
    }
    return true;
  } else {
    std::make_unsigned_t<T> excess = 0;
    for (int64_t i = 0; i < count; ++i) {
      const T token = TokenAt<T>(stored, i);
      out[i] = static_cast<int32_t>(token);  // NOLINT(bugprone-signed-char-misuse)
      if constexpr (std::is_same_v<T, int64_t>) {
        excess |= (static_cast<uint64_t>(token) + (uint64_t{1} << 31)) >> 32;
      } else if constexpr (std::is_unsigned_v<T> && sizeof(T) >= 4) {
        excess |= token >> 31;
      }
    }
    return excess == 0;
  }
}

template <typename T>
void FindEachToken(const uint8_t* stored, int64_t begin, int64_t end, T token, uint32_t first,
                   std::vector<uint32_t>& places) {
  for (int64_t i = begin; i < end; ++i) {
    if (TokenAt<T>(stored, i) == token) places.push_back(first + static_cast<uint32_t>(i));
  }
}

/// Returns how many tokens it has searched: all but the last few.
template <typename T>
int64_t FindInRuns(const uint8_t* stored, int64_t count, T token, uint32_t first,
                   std::vector<uint32_t>& places) {
  constexpr int64_t kRun = 64;
  int64_t at = 0;
  for (; at + kRun <= count; at += kRun) {
    T matches = 0;
    for (int64_t i = at; i < at + kRun; ++i) matches += TokenAt<T>(stored, i) == token ? 1 : 0;
    if (matches != 0) FindEachToken(stored, at, at + kRun, token, first, places);
  }
  return at;
}

#if defined(__x86_64__)

template <typename T>
[[gnu::target("avx2")]] bool WidenTokensAvx2(const uint8_t* stored, int64_t count, int32_t* out) {
  return WidenTokens<T>(stored, count, out);
}

/// A bit for each of 32 bytes, which is set if that is part of the token.
template <typename T>
[[gnu::target("avx2")]] inline uint64_t MatchedBytes(const uint8_t* stored, T token) {
  __m256i lanes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(stored));
  if constexpr (sizeof(T) == 1) lanes = _mm256_cmpeq_epi8(lanes, _mm256_set1_epi8(token));
  if constexpr (sizeof(T) == 2) lanes = _mm256_cmpeq_epi16(lanes, _mm256_set1_epi16(token));
  if constexpr (sizeof(T) == 4) lanes = _mm256_cmpeq_epi32(lanes, _mm256_set1_epi32(token));
  if constexpr (sizeof(T) == 8) lanes = _mm256_cmpeq_epi64(lanes, _mm256_set1_epi64x(token));
  return static_cast<uint32_t>(_mm256_movemask_epi8(lanes));
}

template <typename T>
[[gnu::target("avx2,bmi")]] int64_t FindInRunsAvx2(const uint8_t* stored, int64_t count, T token,
                                                   uint32_t first, std::vector<uint32_t>& places) {
  constexpr int64_t kRun = 64 / sizeof(T);
  constexpr uint64_t kFirstBytes = UINT64_MAX / ((uint64_t{1} << sizeof(T)) - 1);
  int64_t at = 0;
  for (; at + kRun <= count; at += kRun, stored += 64) {
    uint64_t bits = MatchedBytes(stored, token) | MatchedBytes(stored + 32, token) << 32;
    for (bits &= kFirstBytes; bits != 0; bits &= bits - 1) {
      places.push_back(first + static_cast<uint32_t>(at + std::countr_zero(bits) / sizeof(T)));
    }
  }
  return at;
}

#endif

template <typename T>
int64_t FindInRunsFast(const uint8_t* stored, int64_t count, T token, uint32_t first,
                       std::vector<uint32_t>& places) {
#if defined(__x86_64__)
  if (Cpu().avx2_bmi2) return FindInRunsAvx2(stored, count, token, first, places);
#endif
  return FindInRuns(stored, count, token, first, places);
}

}  // namespace

Element Element::Of(TokenType type) {
  const int number = static_cast<int>(type);
  return {number % 2 == 0 ? kUnsigned : kSigned, int64_t{1} << number / 2};
}

std::string Element::name() const {
  return (kind == kUnsigned ? "uint"
          : kind == kSigned ? "int"
                            : "float") +
         std::to_string(8 * width);
}

bool Element::Holds(int32_t token) const {
  if (kind == kUnsigned) return token >= 0 && (width >= 4 || token >> 8 * width == 0);
  return width >= 4 || (token < 0 ? ~token : token) >> (8 * width - 1) == 0;
}

bool Widen(Element type, const uint8_t* stored, int64_t count, int32_t* out) {
  return WithStoredType(type, [&]<typename T>(T) {
#if defined(__x86_64__)
    if (Cpu().avx2_bmi2) return WidenTokensAvx2<T>(stored, count, out);
#endif
    return WidenTokens<T>(stored, count, out);
  });
}

std::string ShowToken(Element type, const uint8_t* stored) {
  return WithStoredType(type, [&]<typename T>(T) { return std::to_string(TokenAt<T>(stored, 0)); });
}

void FindToken(Element type, const uint8_t* stored, int64_t count, int32_t token, uint32_t first,
               std::vector<uint32_t>& places) {
  WithStoredType(type, [&]<typename T>(T) {
    if constexpr (std::is_integral_v<T>) {
      const auto bits = static_cast<std::make_unsigned_t<T>>(token);
      const int64_t done = FindInRunsFast(stored, count, bits, first, places);
      FindEachToken(stored, done, count, bits, first, places);
    }
  });
}

}  // namespace feedrail::internal::tok
