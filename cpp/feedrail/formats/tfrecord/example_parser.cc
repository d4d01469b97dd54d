#include "feedrail/formats/tfrecord/example_parser.h"

#include <algorithm>
#include <array>

#include "feedrail/core/random.h"
#include "feedrail/core/strings.h"

namespace feedrail::internal::tfrecord {
namespace {

constexpr std::array<uint8_t, kPadding> kNothing{};

/// Splits an entry that is a name and then a value, as every writer makes it.
inline bool ParseUsualEntry(Bytes entry, Bytes& name, Bytes& value) {
  const uint8_t* at = entry.data();
  const uint8_t* const end = at + entry.size();
  const auto read = [&](uint32_t tag, Bytes& content) {
    if (at == end || *at != tag) return false;
    ++at;
    return ReadDelimited(at, end, content);
  };
  return read(Tag(1), name) && read(Tag(2), value) && at == end;
}

/// A message that holds Examples, such as a ranking list, parses as an Example in which whole
/// entries stand where names should.
bool IsPlausibleName(Bytes name) {
  Bytes inner_name;
  Bytes inner_value;
  return IsUtf8(AsText(name)) && !ParseUsualEntry(name, inner_name, inner_value);
}

}  // namespace

ExampleParser::ExampleParser(int64_t most_features) : most_features_(most_features) { Rehash(); }

inline ExampleParser::Key ExampleParser::KeyOf(Bytes name, bool steps) {
  const size_t size = name.size();
  const size_t head_size = std::min<size_t>(size, 8);
  const uint64_t mask = ((uint64_t{1} << (4 * head_size)) << (4 * head_size)) - 1;
  return {Load<uint64_t>(name.data()) & mask, Load<uint64_t>(name.data() + size - head_size) & mask,
          2 * size + (steps ? 1 : 0)};
}

inline bool ExampleParser::Matches(uint32_t slot, const Key& key, Bytes name) const {
  const Key& known = slots_[slot].key;
  if (((known.head ^ key.head) | (known.tail ^ key.tail) |
       (known.size_and_steps ^ key.size_and_steps)) != 0) {
    return false;
  }
  for (size_t i = 8; i + 8 < name.size(); i += 8) {
    const uint8_t* const known_name = AsBytes(names_[slot]).data();
    if (Load<uint64_t>(known_name + i) != Load<uint64_t>(name.data() + i)) return false;
  }
  return true;
}

inline uint32_t& ExampleParser::Lookup(const Key& key, Bytes name) {
  uint64_t hash = (key.head + key.size_and_steps) * kGoldenGamma;
  for (size_t i = 8; i + 8 < name.size(); i += 8) {
    hash = (std::rotl(hash, 29) ^ Load<uint64_t>(name.data() + i)) * kGoldenGamma;
  }
  hash = (std::rotl(hash, 29) ^ key.tail) * kGoldenGamma;
  const size_t mask = table_.size() - 1;
  for (size_t i = hash >> std::countl_zero(mask);; i = (i + 1) & mask) {
    if (table_[i] == kNoSlot || Matches(table_[i], key, name)) return table_[i];
  }
}

void ExampleParser::Rehash() {
  // Sparse, because each collision is a mispredicted branch.
  table_.assign(std::bit_ceil(16 * names_.size() + 64), kNoSlot);
  for (uint32_t slot = 0; slot < size(); ++slot) {
    Lookup(slots_[slot].key, AsBytes(names_[slot])) = slot;
  }
}

uint32_t ExampleParser::Add(const Key& key, Bytes name) {
  const uint32_t slot = size();
  slots_.push_back({.key = key});
  names_.emplace_back(AsText(name));
  present_.resize(size());
  Lookup(key, name) = slot;
  if (8 * names_.size() > table_.size()) Rehash();
  return slot;
}

uint32_t ExampleParser::SlotOf(std::string_view name, bool steps) {
  const std::string padded = std::string(name) + std::string(8, '\0');
  const Bytes bytes = AsBytes(padded).first(name.size());
  const Key key = KeyOf(bytes, steps);
  const uint32_t slot = Lookup(key, bytes);
  return slot != kNoSlot ? slot : Add(key, bytes);
}

void ExampleParser::Truncate(uint32_t count) {
  slots_.resize(count);
  names_.resize(count);
  for (Slot& slot : slots_) slot.successor = kNoSlot;
  first_ = kNoSlot;
  present_count_ = 0;
  Rehash();
}

bool ExampleParser::Parse(Bytes payload) {
  ++record_;
  present_count_ = 0;
  previous_ = kNoSlot;
  merged_values_.clear();
  const bool parsed = ForEachField(payload, [&](const WireField& field) {
    if (field.tag == Tag(1) || field.tag == Tag(2)) {
      return ParseMap(field.content, field.tag == Tag(2));
    }
    return met_unknown_fields_ = true;
  });
  return parsed && !has_too_many_features();
}

bool ExampleParser::ParseMap(Bytes map, bool steps) {
  return ForEachField(map, [&](const WireField& entry) {
    if (entry.tag != Tag(1)) return met_unknown_fields_ = true;
    Bytes name;
    Bytes value;
    if (!ParseUsualEntry(entry.content, name, value)) [[unlikely]] {
      Bytes unusual_name;  // Keeps the usual ones in registers.
      Bytes unusual_value;
      if (!ParseUnusualEntry(entry.content, unusual_name, unusual_value)) return false;
      name = unusual_name;
      value = unusual_value;
    }
    const Key key = KeyOf(name, steps);
    uint32_t slot = previous_ == kNoSlot ? first_ : slots_[previous_].successor;
    if (slot == kNoSlot || !Matches(slot, key, name)) {
      slot = Lookup(key, name);
      if (slot == kNoSlot) [[unlikely]] {
        if (!IsPlausibleName(name) || has_too_many_features()) return false;
        slot = Add(key, name);
      }
      (previous_ == kNoSlot ? first_ : slots_[previous_].successor) = slot;
    }
    previous_ = slot;
    slots_[slot].value = value;  // Of entries with the same name, the last one counts.
    if (slots_[slot].record != record_) {
      slots_[slot].record = record_;
      present_[present_count_++] = slot;
    }
    return true;
  });
}

bool ExampleParser::ParseUnusualEntry(Bytes entry, Bytes& name, Bytes& value) {
  name = Bytes(kNothing).first(0);
  // Protobuf merges a message that occurs twice, which equals parsing the two as one.
  std::vector<uint8_t>& merged = merged_values_.emplace_back();
  const bool parsed = ForEachField(entry, [&](const WireField& field) {
    if (field.tag == Tag(1)) {
      name = field.content;
    } else if (field.tag == Tag(2)) {
      merged.insert(merged.end(), field.content.begin(), field.content.end());
      return ForEachField(field.content, [](const WireField&) { return true; });
    } else {
      met_unknown_fields_ = true;
    }
    return true;
  });
  merged.resize(merged.size() + kPadding);
  value = Bytes(merged).first(merged.size() - kPadding);
  return parsed;
}

}  // namespace feedrail::internal::tfrecord
