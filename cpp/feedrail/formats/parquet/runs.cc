#include "feedrail/formats/parquet/runs.h"

#include <arrow/util/bitmap_ops.h>

#include <limits>

namespace feedrail::internal::pq {
namespace {

uint32_t PackedNumber(const Packed& run, int64_t index) {
  return static_cast<uint32_t>(WordAt(run.bytes, (run.first + index) * run.bits) &
                               LowBits(run.bits));
}

void AppendRunHeader(std::string& out, uint64_t header) {
  for (; header >= 0x80; header >>= 7) out.push_back(static_cast<char>(header | 0x80));
  out.push_back(static_cast<char>(header));
}

}  // namespace

Runs Runs::Zeros() {
  Runs runs;
  runs.length_ = std::numeric_limits<int64_t>::max();
  return runs;
}

Runs Runs::OfPacked(std::span<const uint8_t> bytes, int bits) {
  Runs runs({}, bits);
  runs.is_packed_ = true;
  runs.run_ = bytes;
  runs.length_ = std::ssize(bytes) * 8 / bits;
  return runs;
}

bool Runs::Skip(int64_t count) {
  return Read(count, [](uint32_t, int64_t) { return true; }, [](const Packed&) { return true; });
}

std::optional<int64_t> Runs::Count(int64_t count, uint32_t value) {
  int64_t found = 0;
  const auto repeated = [&](uint32_t number, int64_t length) {
    found += number == value ? length : 0;
    return true;
  };
  const auto packed = [&](const Packed& run) {
    if (run.bits == 1 && value <= 1) {
      // Each long list begins with a run of eight.
      const int64_t ones =
          run.count <= kBitsInWord
              ? std::popcount(WordAt(run.bytes, run.first) & LowBits(run.count))
              : arrow::internal::CountSetBits(run.bytes.data(), run.first, run.count);
      found += value == 1 ? ones : run.count - ones;
    } else {
      for (int64_t i = 0; i < run.count; ++i) found += PackedNumber(run, i) == value ? 1 : 0;
    }
    return true;
  };
  return Read(count, repeated, packed) ? std::optional(found) : std::nullopt;
}

bool Runs::Copy(int64_t count, std::string& out) {
  const auto repeated = [&](uint32_t number, int64_t length) {
    AppendRunHeader(out, static_cast<uint64_t>(length) << 1);
    for (int bit = 0; bit < bits_; bit += 8) out.push_back(static_cast<char>(number >> bit));
    return true;
  };
  // A packed run is whole groups of eight, so the numbers around those become runs of one.
  const auto packed = [&](const Packed& run) {
    int64_t i = 0;
    for (; i < run.count && (run.first + i) % 8 != 0; ++i) repeated(PackedNumber(run, i), 1);
    if (const int64_t groups = (run.count - i) / 8; groups > 0) {
      AppendRunHeader(out, static_cast<uint64_t>(groups) << 1 | 1);
      out.append(reinterpret_cast<const char*>(run.bytes.data()) + (run.first + i) / 8 * bits_,
                 groups * bits_);
      i += groups * 8;
    }
    for (; i < run.count; ++i) repeated(PackedNumber(run, i), 1);
    return true;
  };
  return Read(count, repeated, packed);
}

}  // namespace feedrail::internal::pq
