#include "feedrail/operators/resize.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <vector>

#include "feedrail/core/cpu.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace feedrail::internal {
namespace {

/// Weights are fractions of 2^22. For 16-bit multiplication each is cut into halves of 11 bits.
constexpr int kWeightBits = 22;
constexpr int kHalfBits = 11;
constexpr int32_t kRounding = 1 << (kWeightBits - 1);

/// The rows that a horizontal kernel takes at once.
constexpr int64_t kStripRows = 4;

/// For each position of the output on one axis, the weights of `taps` consecutive inputs.
struct AxisWeights {
  int64_t taps = 0;  ///< Even. They stay within the input, unless it is shorter than that.
  std::vector<int64_t> first;
  std::vector<int32_t> weights;
  /// For each two taps: both high halves in one word, then both low halves.
  std::vector<int32_t> halves;

  AxisWeights(int64_t from, int64_t to) : first(to) {
    const double scale = static_cast<double>(from) / static_cast<double>(to);
    const double reach = std::max(1.0, scale);
    const double slope = 1 / reach;
    const auto centre = [&](int64_t at) { return (static_cast<double>(at) + 0.5) * scale; };
    const auto edge = [&](double position) {
      return std::clamp<int64_t>(static_cast<int64_t>(std::floor(position + 0.5)), 0, from);
    };
    for (int64_t at = 0; at < to; ++at) {
      taps = std::max(taps, edge(centre(at) + reach) - edge(centre(at) - reach));
    }
    taps += taps % 2;
    weights.resize(to * taps);
    for (int64_t at = 0; at < to; ++at) {
      const int64_t begin = edge(centre(at) - reach);
      const int64_t end = edge(centre(at) + reach);
      const auto triangle = [&](int64_t i) {
        return std::max(0.0, 1 - std::abs((static_cast<double>(i) - centre(at) + 0.5) * slope));
      };
      double total = 0;
      for (int64_t i = begin; i < end; ++i) total += triangle(i);
      first[at] = std::max<int64_t>(0, std::min(begin, from - taps));
      for (int64_t i = begin; i < end; ++i) {
        weights[at * taps + i - first[at]] =
            static_cast<int32_t>(std::lround(triangle(i) / total * (1 << kWeightBits)));
      }
    }
    halves.resize(weights.size());
    constexpr int32_t kLow = (1 << kHalfBits) - 1;
    for (size_t i = 0; i < weights.size(); i += 2) {
      halves[i] = weights[i] >> kHalfBits | weights[i + 1] >> kHalfBits << 16;
      halves[i + 1] = (weights[i] & kLow) | (weights[i + 1] & kLow) << 16;
    }
  }
};

uint8_t Rounded(int32_t sum) {
  return static_cast<uint8_t>(std::min((sum + kRounding) >> kWeightBits, 255));
}

void PackRgb(const uint8_t* padded, int64_t pixels, uint8_t* packed) {
  // Each copy's fourth byte is overwritten by the next.
  for (int64_t i = 0; i + 1 < pixels; ++i) std::memcpy(packed + 3 * i, padded + 4 * i, 4);
  std::memcpy(packed + 3 * (pixels - 1), padded + 4 * (pixels - 1), 3);
}

void ResizeRow(const uint8_t* in, int64_t width, const AxisWeights& filter, uint8_t* out) {
  const int64_t taps = std::min(filter.taps, width);
  for (size_t x = 0; x < filter.first.size(); ++x) {
    const uint8_t* pixels = in + 4 * filter.first[x];
    const int32_t* weights = &filter.weights[x * filter.taps];
    for (int channel = 0; channel < 4; ++channel) {
      int32_t sum = 0;
      for (int64_t i = 0; i < taps; ++i) sum += pixels[4 * i + channel] * weights[i];
      out[4 * x + channel] = Rounded(sum);
    }
  }
}

/// Blends bytes [begin, end) of `taps` rows that lie `stride` apart.
void BlendRows(const uint8_t* in, int64_t stride, const int32_t* weights, int64_t taps,
               int64_t begin, int64_t end, uint8_t* out) {
  for (int64_t at = begin; at < end; ++at) {
    int32_t sum = 0;
    for (int64_t i = 0; i < taps; ++i) sum += in[i * stride + at] * weights[i];
    out[at] = Rounded(sum);
  }
}

#ifdef __x86_64__

#define FEEDRAIL_AVX2 [[gnu::target("avx2")]]

/// Sums of products, kept apart for the weights' high and low halves.
struct Sums {
  __m256i high;
  __m256i low;

  /// `pairs` holds 16-bit values of two neighbouring taps, side by side.
  FEEDRAIL_AVX2 void Add(__m256i pairs, const int32_t* halves) {
    high = _mm256_add_epi32(high, _mm256_madd_epi16(pairs, _mm256_set1_epi32(halves[0])));
    low = _mm256_add_epi32(low, _mm256_madd_epi16(pairs, _mm256_set1_epi32(halves[1])));
  }

  FEEDRAIL_AVX2 __m256i Rounded() const {
    const __m256i sum = _mm256_add_epi32(_mm256_slli_epi32(high, kHalfBits), low);
    return _mm256_srai_epi32(_mm256_add_epi32(sum, _mm256_set1_epi32(kRounding)), kWeightBits);
  }
};

FEEDRAIL_AVX2 __m256i LoadTwoPixels(const uint8_t* at) {
  int64_t pixels = 0;
  std::memcpy(&pixels, at, sizeof pixels);
  return _mm256_set1_epi64x(pixels);
}

/// Two pixels of each of two rows, one row to a lane, with each channel's two values side by side.
FEEDRAIL_AVX2 __m256i PairsOf(const uint8_t* upper, const uint8_t* lower) {
  const __m256i order = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, -1, 4, -1, 1, -1, 5, -1, 2, -1, 6, -1, 3, -1, 7, -1));
  return _mm256_shuffle_epi8(_mm256_blend_epi32(LoadTwoPixels(upper), LoadTwoPixels(lower), 0xF0),
                             order);
}

FEEDRAIL_AVX2 void ResizeStripAvx2(const uint8_t* in, int64_t width, const AxisWeights& filter,
                                   uint8_t* out) {
  const int64_t stride = 4 * width;
  const int64_t out_width = std::ssize(filter.first);
  const int64_t taps = filter.taps;
  const int64_t* first = filter.first.data();
  const int32_t* halves = filter.halves.data();
  for (int64_t x = 0; x < out_width; ++x, out += 4) {
    const uint8_t* pixels = in + 4 * first[x];
    Sums even{};
    Sums odd{};
    for (int64_t i = 0; i < taps; i += 2, pixels += 8, halves += 2) {
      even.Add(PairsOf(pixels, pixels + 2 * stride), halves);
      odd.Add(PairsOf(pixels + stride, pixels + 3 * stride), halves);
    }
    const __m256i words = _mm256_packs_epi32(even.Rounded(), odd.Rounded());
    const __m256i bytes = _mm256_packus_epi16(words, words);
    const int64_t upper = _mm256_extract_epi64(bytes, 0);
    const int64_t lower = _mm256_extract_epi64(bytes, 2);
    for (int64_t row = 0; const int64_t pixel : {upper, upper >> 32, lower, lower >> 32}) {
      std::memcpy(out + 4 * out_width * row++, &pixel, 4);
    }
  }
}

/// Returns how many bytes it has done.
FEEDRAIL_AVX2 int64_t BlendRowsAvx2(const uint8_t* in, int64_t stride, const int32_t* halves,
                                    int64_t taps, uint8_t* out) {
  const __m256i zero = _mm256_setzero_si256();
  int64_t at = 0;
  for (; at + 32 <= stride; at += 32) {
    Sums a{};
    Sums b{};
    Sums c{};
    Sums d{};
    for (int64_t i = 0; i < taps; i += 2) {
      const uint8_t* row = in + i * stride + at;
      const __m256i upper = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(row));
      const __m256i lower = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(row + stride));
      const __m256i left = _mm256_unpacklo_epi8(upper, lower);
      const __m256i right = _mm256_unpackhi_epi8(upper, lower);
      a.Add(_mm256_unpacklo_epi8(left, zero), halves + i);
      b.Add(_mm256_unpackhi_epi8(left, zero), halves + i);
      c.Add(_mm256_unpacklo_epi8(right, zero), halves + i);
      d.Add(_mm256_unpackhi_epi8(right, zero), halves + i);
    }
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + at),
                        _mm256_packus_epi16(_mm256_packs_epi32(a.Rounded(), b.Rounded()),
                                            _mm256_packs_epi32(c.Rounded(), d.Rounded())));
  }
  return at;
}

#undef FEEDRAIL_AVX2
#endif

void ResizeRows(const uint8_t* in, ImageSize from, int64_t width, uint8_t* out) {
  const AxisWeights filter(from.width, width);
  int64_t y = 0;
#ifdef __x86_64__
  if (Cpu().avx2_bmi2 && filter.taps <= from.width) {
    for (; y + kStripRows <= from.height; y += kStripRows) {
      ResizeStripAvx2(in + 4 * from.width * y, from.width, filter, out + 4 * width * y);
    }
  }
#endif
  for (; y < from.height; ++y) {
    ResizeRow(in + 4 * from.width * y, from.width, filter, out + 4 * width * y);
  }
}

void ResizeColumns(const uint8_t* in, ImageSize from, int64_t height, uint8_t* out) {
  const AxisWeights filter(from.height, height);
  const int64_t stride = 4 * from.width;
  for (int64_t y = 0; y < height; ++y, out += stride) {
    const uint8_t* rows = in + stride * filter.first[y];
    int64_t done = 0;
#ifdef __x86_64__
    if (Cpu().avx2_bmi2 && filter.taps <= from.height) {
      done = BlendRowsAvx2(rows, stride, &filter.halves[y * filter.taps], filter.taps, out);
    }
#endif
    BlendRows(rows, stride, &filter.weights[y * filter.taps], std::min(filter.taps, from.height),
              done, stride, out);
  }
}

}  // namespace

void ResizeRgb(const uint8_t* padded, ImageSize from, uint8_t* packed, ImageSize to) {
  // Each pass rounds, so their order has to be Pillow's: height first if it shrinks much more.
  const bool height_first =
      from.height - to.height > std::max<int64_t>(0, 2 * (from.width - to.width));
  const ImageSize between =
      height_first ? ImageSize{to.height, from.width} : ImageSize{from.height, to.width};
  std::unique_ptr<uint8_t[]> current;
  for (const ImageSize next : {between, to}) {
    if (next == from) continue;
    auto out = std::make_unique_for_overwrite<uint8_t[]>(4 * next.height * next.width);
    if (next.width != from.width) {
      ResizeRows(padded, from, next.width, out.get());
    } else {
      ResizeColumns(padded, from, next.height, out.get());
    }
    current = std::move(out);
    padded = current.get();
    from = next;
  }
  PackRgb(padded, to.height * to.width, packed);
}

}  // namespace feedrail::internal
