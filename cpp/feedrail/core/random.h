#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace feedrail::internal {

// Stored loader states of every ordering depend on these functions, so they never change.

/// A bijection in which every input bit moves every output bit (the SplitMix64 finaliser).
constexpr uint64_t Scramble(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL;
  return x ^ (x >> 31);
}

constexpr uint64_t kGoldenGamma = 0x9E3779B97F4A7C15ULL;

/// Derives a key from another and from any integers, whose order matters.
template <typename... Parts>
constexpr uint64_t Hash(uint64_t key, Parts... parts) {
  ((key = Scramble(Scramble(key + kGoldenGamma) + static_cast<uint64_t>(parts))), ...);
  return key;
}

constexpr uint64_t HashText(std::string_view text, uint64_t key = 0) {
  uint64_t state = 0xCBF29CE484222325ULL;  // FNV-1a
  for (const char c : text) state = (state ^ static_cast<uint8_t>(c)) * 0x100000001B3ULL;
  return Hash(key, state, text.size());
}

/// Maps random bits to [0, 1).
constexpr double ToUnit(uint64_t bits) { return static_cast<double>(bits >> 11) * 0x1p-53; }

/// SplitMix64. Written out because the standard library's distributions differ between platforms.
class Random {
 public:
  explicit constexpr Random(uint64_t key) : state_(key) {}

  constexpr uint64_t Next() { return Scramble(state_ += kGoldenGamma); }

  /// A number in [0, bound), with a bias below bound / 2^64.
  constexpr uint64_t Below(uint64_t bound) {
    return static_cast<uint64_t>((static_cast<__uint128_t>(Next()) * bound) >> 64);
  }

  /// Fisher-Yates.
  template <typename T>
  void Shuffle(std::vector<T>& items) {
    for (size_t n = items.size(); n > 1; --n) std::swap(items[n - 1], items[Below(n)]);
  }

 private:
  uint64_t state_;
};

/// A random order of [0, count) in which every stretch is spread evenly over the whole range, so
/// that each window of data sorted by label holds every label in about its true proportion.
std::vector<int64_t> SpreadPermutation(int64_t count, uint64_t key);

}  // namespace feedrail::internal
