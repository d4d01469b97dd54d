#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "feedrail/formats/parquet/kernels.h"

namespace feedrail::internal::pq {

/// A word of packed numbers has at least this many of their bits, wherever in a byte they begin.
constexpr int kBitsInWord = 56;

/// The bits of `bytes` from `bit` on, then zeros.
inline uint64_t WordAt(std::span<const uint8_t> bytes, int64_t bit) {
  const int64_t rest = std::ssize(bytes) - bit / 8;
  uint64_t word = 0;
  if (rest >= 8) {
    std::memcpy(&word, bytes.data() + bit / 8, sizeof word);
  } else if (rest > 0) {
    std::memcpy(&word, bytes.data() + bit / 8, rest);
  }
  return word >> (bit % 8);
}

inline uint64_t LowBits(int64_t count) { return (uint64_t{1} << count) - 1; }

/// Reads Parquet's hybrid of run-length and bit-packed runs, which holds levels and dictionary
/// indices. It never reads outside its bytes.
class Runs {
 public:
  Runs() = default;
  Runs(std::span<const uint8_t> bytes, int bits) : rest_(bytes), bits_(bits) {}

  /// As many as are asked for.
  static Runs Zeros();
  /// Packed numbers without a run's header. `bits` is not 0.
  static Runs OfPacked(std::span<const uint8_t> bytes, int bits);

  int bits() const { return bits_; }

  /// These pass over the next `count` numbers, and give false or nothing if there are fewer.
  bool Skip(int64_t count);
  std::optional<int64_t> Count(int64_t count, uint32_t value);
  /// Appends them to `out`, as runs of the same bits.
  bool Copy(int64_t count, std::string& out);

  /// Passes the next `count` numbers, a stretch at a time, to `repeated(value, count)` and
  /// `packed(Packed)`. False if there are fewer, or as soon as one of the two returns false.
  template <typename OnRepeated, typename OnPacked>
  bool Read(int64_t count, const OnRepeated& repeated, const OnPacked& packed) {
    while (count > 0) {
      if (at_ == length_ && !NextRun()) return false;
      const int64_t take = std::min(count, length_ - at_);
      if (!(is_packed_ ? packed(Packed{run_, bits_, at_, take}) : repeated(value_, take))) {
        return false;
      }
      at_ += take;
      count -= take;
    }
    return true;
  }

  struct Equals {
    uint32_t value = 0;
    int64_t count = 0;
  };

  /// Some of the next `most` numbers, which are all equal; none if there are no more. They stay the
  /// next until Pass is called with up to their count.
  Equals Peek(int64_t most) {
    if (at_ == length_ && !NextRun()) return {};
    most = std::min(most, length_ - at_);
    if (!is_packed_ || bits_ == 0) return {value_, most};
    const uint64_t word = WordAt(run_, at_ * bits_);
    const int same_bits = std::min(std::countr_zero(word ^ (word >> bits_)) + bits_, kBitsInWord);
    return {static_cast<uint32_t>(word & LowBits(bits_)),
            std::min<int64_t>(most, same_bits / bits_)};
  }
  /// After Peek: as many of the next `most` as are packed in one word. None in a repeated run.
  Packed PeekPacked(int64_t most) const {
    if (!is_packed_ || bits_ == 0) return {};
    return {run_, bits_, at_, std::min({most, length_ - at_, int64_t{kBitsInWord / bits_}})};
  }
  void Pass(int64_t count) { at_ += count; }

  /// For numbers of one bit. Passes over `most` of them, or stops at the zero after the first
  /// `zeros`, and calls `found` with the place of each zero. Returns how many numbers it passed, or
  /// nothing if they are damaged.
  template <typename Found>
  std::optional<int64_t> FindZeros(int64_t most, int64_t zeros, const Found& found) {
    int64_t passed = 0;
    while (passed < most) {
      if (at_ == length_ && !NextRun()) return std::nullopt;
      int64_t take = std::min(most - passed, length_ - at_);
      if (!is_packed_ && value_ != 0) {
        if (value_ > 1) return std::nullopt;
      } else {
        take = std::min<int64_t>(take, kBitsInWord);
        uint64_t word = LowBits(take) & (is_packed_ ? ~WordAt(run_, at_) : UINT64_MAX);
        for (; word != 0; word &= word - 1) {
          const int place = std::countr_zero(word);
          if (zeros-- == 0) {
            at_ += place;
            return passed + place;
          }
          found(passed + place);
        }
      }
      at_ += take;
      passed += take;
    }
    return passed;
  }

 private:
  bool NextRun() {
    uint64_t header = 0;
    for (int shift = 0;; shift += 7) {
      if (rest_.empty() || shift > 28) return false;
      const uint8_t byte = rest_.front();
      rest_ = rest_.subspan(1);
      header |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) break;
    }
    if (header > UINT32_MAX) return false;
    is_packed_ = (header & 1) != 0;
    at_ = 0;
    length_ = static_cast<int64_t>(header >> 1) * (is_packed_ ? 8 : 1);
    int64_t size = is_packed_ ? length_ / 8 * bits_ : (bits_ + 7) / 8;
    if (size > std::ssize(rest_)) {
      // Some writers leave out the padding of the last packed run.
      size = std::ssize(rest_);
      length_ = is_packed_ ? size * 8 / bits_ : 0;
    }
    value_ = 0;
    for (int64_t i = 0; !is_packed_ && i < size; ++i) value_ |= uint32_t{rest_[i]} << (8 * i);
    run_ = rest_;
    rest_ = rest_.subspan(size);
    return length_ > 0;
  }

  std::span<const uint8_t> rest_;
  int bits_ = 0;
  bool is_packed_ = false;
  std::span<const uint8_t> run_;
  uint32_t value_ = 0;
  int64_t at_ = 0;
  int64_t length_ = 0;
};

/// Writes the dictionary's value for each of the next `count` indices. False if they are damaged.
inline bool LookUp(Runs& indices, int64_t count, const Dictionary& dictionary,
                   const Kernels& kernels, uint8_t* out) {
  const int width = dictionary.width;
  const auto repeated = [&](uint32_t index, int64_t length) {
    if (index >= dictionary.size) return false;
    Repeat(dictionary.values + int64_t{index} * width, width, length,
           std::exchange(out, out + length * width));
    return true;
  };
  const auto packed = [&](const Packed& run) {
    return kernels.look_up(run, dictionary, std::exchange(out, out + run.count * width));
  };
  return indices.Read(count, repeated, packed);
}

}  // namespace feedrail::internal::pq
