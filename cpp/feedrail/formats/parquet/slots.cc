#include "feedrail/formats/parquet/slots.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace feedrail::internal::pq {
namespace {

/// Far more than any block has, and small enough to be multiplied by a value's width.
constexpr int64_t kMostSlots = int64_t{1} << 40;

Status FillValid(arrow::TypedBufferBuilder<bool>& validity, int64_t length) {
  return length > validity.length() ? validity.Append(length - validity.length(), true) : Status();
}

/// How many levels at the front of those in a word lie from `least` to `most`.
int64_t CountWithin(const Packed& levels, uint32_t least, uint32_t most) {
  uint64_t word = WordAt(levels.bytes, levels.first * levels.bits);
  int64_t count = 0;
  while (count < levels.count && (word & LowBits(levels.bits)) - least <= most - least) {
    word >>= levels.bits;
    ++count;
  }
  return count;
}

}  // namespace

SlotMaker::SlotMaker(std::span<const Tier> tiers, int64_t rows)
    : tiers_(tiers), growing_(tiers.size()), rows_left_(rows) {}

Result<int64_t> SlotMaker::Take(PageParts& page, int64_t& left) {
  const Tier& leaf = tiers_.back();
  if (tiers_.size() == 1 && leaf.defined == 1) {
    const int64_t nulls = growing_[0].validity.false_count();
    ARROW_ASSIGN_OR_RAISE(const int64_t taken, TakeBitmap(page.definitions, left));
    left -= taken;
    return taken - (growing_[0].validity.false_count() - nulls);
  }
  const bool is_shallow = leaf.lists_above == (tiers_[0].is_list ? 1 : 0);
  int64_t present = 0;
  while (left > 0) {
    auto [definition, count] = page.definitions.Peek(left);
    if (count == 0 || definition > leaf.defined) return DamagedLevels();
    Packed mixed;
    if (is_shallow && definition >= leaf.exists) {
      mixed = page.definitions.PeekPacked(left);
      mixed.count = CountWithin(mixed, leaf.exists, leaf.defined);
    }
    int64_t taken = 0;
    if (mixed.count > count) {
      count = mixed.count;
      ARROW_ASSIGN_OR_RAISE(taken, TakeItems(page.repetitions, count));
      mixed.count = taken;
      ARROW_ASSIGN_OR_RAISE(const int64_t found, MarkNulls(mixed));
      present += found;
    } else {
      const bool has_values = definition == leaf.defined;
      ARROW_ASSIGN_OR_RAISE(taken, is_shallow && has_values
                                       ? TakeItems(page.repetitions, count)
                                       : TakeAny(page.repetitions, definition, count));
      present += has_values ? taken : 0;
    }
    page.definitions.Pass(taken);
    left -= taken;
    if (taken < count) break;
  }
  return present;
}

Result<int64_t> SlotMaker::MarkNulls(const Packed& definitions) {
  const int64_t count = definitions.count;
  uint64_t valid = 0;
  for (size_t i = tiers_.back().lists_above; i < tiers_.size(); ++i) {
    uint64_t word = WordAt(definitions.bytes, definitions.first * definitions.bits);
    valid = 0;
    for (int64_t slot = 0; slot < count; ++slot, word >>= definitions.bits) {
      valid |= uint64_t{(word & LowBits(definitions.bits)) >= tiers_[i].defined} << slot;
    }
    if (valid == LowBits(count)) continue;
    auto& validity = growing_[i].validity;
    ARROW_RETURN_NOT_OK(FillValid(validity, growing_[i].length - count));
    ARROW_RETURN_NOT_OK(validity.Reserve(count));
    validity.UnsafeAppend</*count_falses=*/true>(
        count, [rest = valid]() mutable { return (std::exchange(rest, rest >> 1) & 1) != 0; });
  }
  return std::popcount(valid);
}

Result<int64_t> SlotMaker::TakeBitmap(Runs& definitions, int64_t most) {
  const int64_t count = std::min(most, rows_left_);
  auto& validity = growing_[0].validity;
  ARROW_RETURN_NOT_OK(validity.Reserve(rows_left_));
  const auto repeated = [&](uint32_t level, int64_t length) {
    validity.UnsafeAppend(length, level != 0);
    return level <= 1;
  };
  const auto packed = [&](const Packed& run) {
    validity.UnsafeAppend(run.bytes.data(), run.first, run.count);
    return true;
  };
  if (!definitions.Read(count, repeated, packed)) return DamagedLevels();
  growing_[0].length += count;
  rows_left_ -= count;
  return count;
}

Result<int64_t> SlotMaker::TakeItems(Runs& repetitions, int64_t most) {
  if (!tiers_[0].is_list) {
    const int64_t count = std::min(most, rows_left_);
    for (Growing& each : growing_) each.length += count;
    rows_left_ -= count;
    return count;
  }
  if (open_lists_ == 0 && repetitions.Peek(1).value != 0) return DamagedLevels();
  auto& offsets = growing_[0].offsets;
  ARROW_RETURN_NOT_OK(offsets.Reserve(rows_left_ + 1));
  int64_t* const first = offsets.mutable_data() + offsets.length();
  int64_t* next = first;
  const int64_t before = growing_[1].length;
  const std::optional<int64_t> taken =
      repetitions.FindZeros(most, rows_left_, [&](int64_t place) { *next++ = before + place; });
  if (!taken) return DamagedLevels();
  offsets.bytes_builder()->UnsafeAdvance((next - first) * int64_t{sizeof(int64_t)});
  rows_left_ -= next - first;
  growing_[0].length += next - first;
  for (Growing& below : std::span(growing_).subspan(1)) below.length += *taken;
  if (*taken > 0) {
    open_lists_ = 1;
    last_null_.reset();
  }
  return *taken;
}

Result<int64_t> SlotMaker::TakeAny(Runs& repetitions, uint32_t definition, int64_t most) {
  uint32_t entered_lists = 0;
  bool is_null = false;  // Rather than an empty list or a value.
  for (const Tier& tier : tiers_) {
    if (definition < tier.exists) break;
    entered_lists = tier.lists_above;
    is_null = definition < tier.defined;
  }
  int64_t taken = 0;
  while (taken < most) {
    auto [repetition, count] = repetitions.Peek(most - taken);
    if (count == 0 || repetition > tiers_.back().lists_above) return DamagedLevels();
    if (repetition == 0) {
      if (rows_left_ == 0) break;
      count = std::min(count, rows_left_);
      rows_left_ -= count;
    }
    // DuckDB gives a null array a level for each of its items. Those after the first add nothing.
    if (repetition <= entered_lists || last_null_ != definition) {
      if (repetition > std::min(open_lists_, entered_lists)) return DamagedLevels();
      ARROW_RETURN_NOT_OK(Add(repetition, definition, count));
      open_lists_ = entered_lists;
      last_null_ = is_null ? std::optional(definition) : std::nullopt;
    }
    repetitions.Pass(count);
    taken += count;
  }
  return taken;
}

Status SlotMaker::Add(uint32_t repetition, uint32_t definition, int64_t count) {
  for (size_t i = 0; i < tiers_.size() && definition >= tiers_[i].exists; ++i) {
    const Tier& tier = tiers_[i];
    if (repetition > tier.lists_above) continue;
    if (definition < tier.defined) return AddNulls(i, count);
    Growing& own = growing_[i];
    own.length += count;
    if (!tier.is_list) continue;
    ARROW_RETURN_NOT_OK(own.offsets.Reserve(count));
    const int64_t step = definition > tier.defined ? 1 : 0;
    for (int64_t slot = 0; slot < count; ++slot) {
      own.offsets.UnsafeAppend(growing_[i + 1].length + slot * step);
    }
  }
  return {};
}

Status SlotMaker::AddNulls(size_t tier, int64_t count) {
  for (; tier < tiers_.size() && count > 0; ++tier) {
    Growing& own = growing_[tier];
    ARROW_RETURN_NOT_OK(FillValid(own.validity, own.length));
    ARROW_RETURN_NOT_OK(own.validity.Append(count, false));
    own.length += count;
    if (!tiers_[tier].is_list) continue;
    const int64_t size = std::max<int64_t>(0, tiers_[tier].fixed_size);
    if (size > kMostSlots / count) return Status::Invalid("its null lists take too much room");
    ARROW_RETURN_NOT_OK(own.offsets.Reserve(count));
    for (int64_t slot = 0; slot < count; ++slot) {
      own.offsets.UnsafeAppend(growing_[tier + 1].length + slot * size);
    }
    count *= size;
  }
  return {};
}

Result<std::vector<Slots>> SlotMaker::Finish() {
  std::vector<Slots> all(tiers_.size());
  for (size_t i = 0; i < tiers_.size(); ++i) {
    Growing& own = growing_[i];
    Slots& slots = all[i] = {own.length, own.validity.false_count()};
    if (slots.nulls > 0) {
      ARROW_RETURN_NOT_OK(FillValid(own.validity, own.length));
      ARROW_ASSIGN_OR_RAISE(slots.validity, own.validity.Finish(/*shrink_to_fit=*/false));
    }
    if (!tiers_[i].is_list) continue;
    ARROW_RETURN_NOT_OK(own.offsets.Append(growing_[i + 1].length));
    const int64_t* offsets = own.offsets.data();
    const int64_t size = tiers_[i].fixed_size;
    for (int64_t slot = 0; size >= 0 && slot < own.length; ++slot) {
      const int64_t found = offsets[slot + 1] - offsets[slot];
      if (found != size) return Status::Invalid("a list of ", size, " values has ", found);
    }
    ARROW_ASSIGN_OR_RAISE(slots.offsets, own.offsets.Finish(/*shrink_to_fit=*/false));
  }
  return all;
}

}  // namespace feedrail::internal::pq
