#include "feedrail/formats/tokens/separators.h"

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>

#include <algorithm>
#include <functional>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/formats/index/numbers.h"

namespace feedrail::internal::tok {
namespace {

/// It stays in the core's cache between being read and being searched.
constexpr int64_t kSearchedBytes = int64_t{256} << 10;

/// Each place as the tokens since the one before.
std::string EncodePlaces(const std::vector<uint32_t>& places) {
  std::string bytes;
  for (int64_t next = 0; const uint32_t place : places) {
    AppendIndexNumber(bytes, place - next);
    next = place + 1;
  }
  return bytes;
}

std::optional<std::vector<uint32_t>> DecodePlaces(std::string_view bytes, int64_t tokens) {
  std::vector<uint32_t> places;
  for (int64_t next = 0; !bytes.empty(); ++next) {
    const std::optional<int64_t> gap = TakeIndexNumber(bytes, tokens - 1 - next);
    if (!gap) return std::nullopt;
    places.push_back(static_cast<uint32_t>(next += *gap));
  }
  return places;
}

/// A file's type is its own or the one that the user gave, which all such files then have.
std::string SeparatorKind(const Catalog& catalog, std::optional<TokenType> given) {
  return "tokens of " + (given ? Element::Of(*given).name() : "its own type") + " cut at " +
         std::to_string(*catalog.separator);
}

}  // namespace

SeparatorIndex::SeparatorIndex(CatalogPtr catalog, const OpenContext& context)
    : catalog_(std::move(catalog)),
      store_(catalog_->list, context),
      kind_(SeparatorKind(*catalog_, catalog_->given_type)),
      counts_(catalog_->list, context, kind_, kIndexSegmentBytes,
              std::bind_front(&SeparatorIndex::Tally, this)) {}

Result<std::vector<uint32_t>> SeparatorIndex::Search(const TokenFile& file, Stretch segment,
                                                     const ReadContext& context) const {
  const int64_t width = file.type.width;
  ARROW_ASSIGN_OR_RAISE(const FilePtr stored, catalog_->Open(file.entry, context.io));
  ARROW_RETURN_NOT_OK(stored->WillNeed({{file.OffsetOf(segment.begin), segment.size() * width}}));
  ARROW_ASSIGN_OR_RAISE(const auto room,
                        NewBuffer(std::min(kSearchedBytes, segment.size() * width)));
  std::vector<uint32_t> places;
  for (int64_t at = segment.begin; at < segment.end; at += kSearchedBytes / width) {
    ARROW_RETURN_NOT_OK(context.cancellation->Check());
    const int64_t count = std::min(kSearchedBytes / width, segment.end - at);
    ARROW_RETURN_NOT_OK(
        stored->ReadAt(file.OffsetOf(at), count * width, false, room->mutable_data()));
    FindToken(file.type, room->data(), count, *catalog_->separator,
              static_cast<uint32_t>(at - segment.begin), places);
  }
  return places;
}

Result<std::vector<uint32_t>> SeparatorIndex::Places(const TokenFile& file, int64_t offset,
                                                     const ReadContext& context) const {
  const Stretch segment = SegmentAt(file, offset);
  const std::string kind = kind_ + ", separators 1 from " + std::to_string(offset);
  if (const std::optional<std::string> bytes = store_.Get(file.entry, kind, context.io)) {
    if (auto places = DecodePlaces(*bytes, segment.size())) return *std::move(places);
  }
  ARROW_ASSIGN_OR_RAISE(std::vector<uint32_t> places, Search(file, segment, context));
  store_.Put(file.entry, kind, EncodePlaces(places));
  return places;
}

Status SeparatorIndex::Tally(size_t entry, RowTally& tally, const ReadContext& context) const {
  const TokenFile& file = *std::ranges::lower_bound(catalog_->files, entry, {}, &TokenFile::entry);
  const Stretch segment = SegmentAt(file, tally.begin);
  ARROW_ASSIGN_OR_RAISE(const auto places, Places(file, tally.begin, context));
  if (segment.begin == 0 && segment.end > 0 && (places.empty() || places[0] != 0)) {
    tally.Add(file.data_offset);
  }
  for (const uint32_t place : places) {
    if (segment.begin + place + 1 < file.tokens) tally.Add(file.OffsetOf(segment.begin + place));
  }
  return {};
}

Result<int64_t> SeparatorIndex::Count(const TokenFile& file, int64_t begin, int64_t end,
                                      const ReadContext& context) const {
  ARROW_ASSIGN_OR_RAISE(const IndexedRange range, counts_.Make(file.entry, begin, end, context));
  ARROW_RETURN_NOT_OK(range.damage);
  return range.rows.value_or(0);
}

}  // namespace feedrail::internal::tok
