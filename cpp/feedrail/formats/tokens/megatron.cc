#include "feedrail/formats/tokens/megatron.h"

#include <arrow/io/interfaces.h>
#include <arrow/util/ubsan.h>

#include <algorithm>
#include <array>
#include <numeric>

namespace feedrail::internal::tok {
namespace {

constexpr int64_t kIdxHeaderBytes = 34;
constexpr int64_t kSequencesAtOnce = int64_t{1} << 16;
constexpr const char* kMakeBothAgain = " Copy or write the .bin and the .idx again, together.";

/// By their code, from 1. The last two are those of forks.
constexpr std::array<Element, 10> kIdxTypes = {{{Element::kUnsigned, 1},
                                                {Element::kSigned, 1},
                                                {Element::kSigned, 2},
                                                {Element::kSigned, 4},
                                                {Element::kSigned, 8},
                                                {Element::kFloat, 8},
                                                {Element::kFloat, 4},
                                                {Element::kUnsigned, 2},
                                                {Element::kUnsigned, 4},
                                                {Element::kUnsigned, 8}}};

template <typename T>
Result<std::vector<T>> ReadIdxTable(MegatronIndex::File& file, int64_t table, int64_t first,
                                    int64_t count) {
  constexpr int64_t kWidth = sizeof(T);
  std::vector<T> numbers(count);
  if (count > 0) {
    ARROW_RETURN_NOT_OK(file.ReadAt(table + first * kWidth, count * kWidth, false, numbers.data()));
  }
  return numbers;
}

}  // namespace

int64_t MegatronIndex::lengths_at() const { return kIdxHeaderBytes; }

Result<MegatronIndex> MegatronIndex::Read(File& file, int64_t size, int64_t bin_bytes) {
  ARROW_ASSIGN_OR_RAISE(const auto header,
                        ReadIdxTable<uint8_t>(file, 0, 0, std::min(size, kIdxHeaderBytes)));
  if (size < kIdxHeaderBytes ||
      !std::equal(kMegatronMagic.begin(), kMegatronMagic.end(), header.begin())) {
    return DataError("it does not begin with the header of a Megatron index, 'MMIDIDX'. Write it ",
                     "in the 'mmap' form, or move it away to read the .bin as a flat file.");
  }
  const auto number = [&](int at) { return arrow::util::SafeLoadAs<uint64_t>(header.data() + at); };
  if (number(9) != 1) return DataError("it has version ", number(9), ", and only 1 is known.");
  const int code = header[17];
  if (code < 1 || code > std::ssize(kIdxTypes)) {
    return DataError("its tokens have the type code ", code, ", which is not known.");
  }
  const uint64_t sequences = number(18);
  const uint64_t marks = number(26);
  const __int128_t tables = kIdxHeaderBytes + __int128_t{sequences} * 12 + __int128_t{marks} * 8;
  if (size != tables && size != tables + sequences) {
    return DataError("it states ", sequences, " sequences and ", marks,
                     " bounds of documents, which do not fill its ", size, " bytes.",
                     kMakeBothAgain);
  }
  MegatronIndex index;
  index.bin_bytes_ = bin_bytes;
  index.sequences_ = static_cast<int64_t>(sequences);
  index.marks_ = static_cast<int64_t>(marks);
  ARROW_RETURN_NOT_OK(index.CheckEnds(file, code));
  return index;
}

Status MegatronIndex::CheckEnds(File& file, int code) {
  type_ = kIdxTypes[code - 1];
  __int128_t end = 0;
  if (sequences_ > 0) {
    ARROW_ASSIGN_OR_RAISE(const auto length,
                          ReadIdxTable<int32_t>(file, lengths_at(), sequences_ - 1, 1));
    ARROW_ASSIGN_OR_RAISE(const auto pointer,
                          ReadIdxTable<int64_t>(file, pointers_at(), sequences_ - 1, 1));
    const auto end_with = [&](int64_t width) { return __int128_t{pointer[0]} + length[0] * width; };
    // Versions of Megatron disagree on which code is which float.
    if (type_.kind == Element::kFloat && end_with(type_.width) != bin_bytes_) {
      type_.width = 12 - type_.width;
    }
    end = end_with(type_.width);
  }
  if (end != bin_bytes_) {
    return DataError("its sequences end at byte ", static_cast<int64_t>(end), ", but the .bin has ",
                     bin_bytes_, " bytes.", kMakeBothAgain);
  }
  documents_ = sequences_;
  if (marks_ < 2) return {};
  ARROW_ASSIGN_OR_RAISE(const auto last, ReadIdxTable<int64_t>(file, marks_at(), marks_ - 1, 1));
  documents_ = last[0] == sequences_ ? marks_ - 1 : marks_;
  return {};
}

Result<std::vector<int64_t>> MegatronIndex::SequenceBounds(File& file, int64_t first,
                                                           int64_t count) const {
  std::vector<int64_t> bounds(count + 1);
  if (marks_ < 2) {
    std::iota(bounds.begin(), bounds.end(), first);
    return bounds;
  }
  ARROW_ASSIGN_OR_RAISE(
      bounds, ReadIdxTable<int64_t>(file, marks_at(), first, std::min(count + 1, marks_ - first)));
  bounds.resize(count + 1, sequences_);
  for (int64_t i = 0; i < count; ++i) {
    const bool begins_well = first + i == 0 ? bounds[i] == 0 : bounds[i] >= 0;
    if (begins_well && bounds[i] <= bounds[i + 1] && bounds[i + 1] <= sequences_) continue;
    return DataError("document ", first + i, " runs from sequence ", bounds[i], " to ",
                     bounds[i + 1], ", of ", sequences_, ".", kMakeBothAgain);
  }
  return bounds;
}

Result<std::vector<int64_t>> MegatronIndex::Bounds(File& file, int64_t first, int64_t count) const {
  ARROW_ASSIGN_OR_RAISE(std::vector<int64_t> bounds, SequenceBounds(file, first, count));
  const int64_t last = bounds.back();
  auto next = bounds.begin();  // Those before it are in tokens by now.
  for (int64_t begin = bounds.front(); next != bounds.end(); begin += kSequencesAtOnce) {
    const int64_t taken = std::min(kSequencesAtOnce, last - begin);
    ARROW_ASSIGN_OR_RAISE(const auto lengths,
                          ReadIdxTable<int32_t>(file, lengths_at(), begin, taken));
    ARROW_ASSIGN_OR_RAISE(
        auto pointers,
        ReadIdxTable<int64_t>(file, pointers_at(), begin, std::min(taken + 1, sequences_ - begin)));
    pointers.resize(taken + 1, bin_bytes_);
    for (int64_t i = 0; i <= taken; ++i) {
      const int64_t at = pointers[i];
      if (at < 0 || at > bin_bytes_ || (at & (type_.width - 1)) != 0 ||
          (begin + i == 0 && at > 0)) {
        return DataError("sequence ", begin + i, " cannot begin at byte ", at, " of a .bin of ",
                         bin_bytes_, " bytes of ", type_.name(), ".", kMakeBothAgain);
      }
      if (i > 0 && (lengths[i - 1] < 0 || at - pointers[i - 1] != lengths[i - 1] * type_.width)) {
        return DataError("sequence ", begin + i - 1, " has ", lengths[i - 1], " tokens of ",
                         type_.name(), ", but lies from byte ", pointers[i - 1], " to ", at,
                         " of the .bin.", kMakeBothAgain);
      }
      for (; next != bounds.end() && *next == begin + i; ++next) *next = at / type_.width;
    }
  }
  return bounds;
}

}  // namespace feedrail::internal::tok
