#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "feedrail/core/random.h"

namespace feedrail::internal {

/// A random order of [0, count) that takes no memory: any place in it is computed directly. Stored
/// loader states depend on it, so it never changes.
///
/// It is a Feistel network over the next power of two, applied again until the result is in range.
/// The rounds add where most networks XOR, which could give only even permutations.
class Permutation {
 public:
  Permutation(int64_t count, uint64_t key) : count_(count) {
    // Short halves make few distinct rounds, so a small count gets a larger domain and more rounds.
    const int bits = std::max<int>(8, std::bit_width(std::max<uint64_t>(count_, 1) - 1));
    low_bits_ = bits / 2;
    low_mask_ = (uint64_t{1} << low_bits_) - 1;
    high_mask_ = (uint64_t{1} << (bits - low_bits_)) - 1;
    rounds_ = bits < 16 ? keys_.size() : keys_.size() / 2;
    Random random(key);
    for (uint64_t& each : keys_) each = random.Next();
  }

  /// `place` is below the count.
  int64_t operator()(int64_t place) const {
    auto number = static_cast<uint64_t>(place);
    do {
      uint64_t high = number >> low_bits_;
      uint64_t low = number & low_mask_;
      for (size_t round = 0; round < rounds_; round += 2) {
        high = (high + Scramble(low ^ keys_[round])) & high_mask_;
        low = (low + Scramble(high ^ keys_[round + 1])) & low_mask_;
      }
      number = high << low_bits_ | low;
    } while (number >= count_);
    return static_cast<int64_t>(number);
  }

 private:
  uint64_t count_;
  int low_bits_;
  uint64_t low_mask_;
  uint64_t high_mask_;
  size_t rounds_;
  std::array<uint64_t, 24> keys_{};
};

}  // namespace feedrail::internal
