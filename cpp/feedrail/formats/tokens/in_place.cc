#include "feedrail/formats/tokens/in_place.h"

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>

#include <algorithm>
#include <numeric>

#include "feedrail/core/parallel.h"
#include "feedrail/formats/tokens/documents.h"
#include "feedrail/storage/disk_ranges.h"

namespace feedrail::internal::tok {
namespace {

constexpr int64_t kBoundsShareOfMemory = 8;
constexpr int64_t kBoundsLoadedAtOnce = int64_t{1} << 16;

/// Where the documents of one file lie.
struct DocumentMap {
  int64_t rows = 0;
  std::vector<int64_t> bounds;  ///< As Catalog::Bounds gives them. Empty if it has to be asked.

  std::vector<std::vector<uint32_t>> places;  ///< Of the separators, for each segment.
  std::vector<int64_t> ends;                  ///< Their number up to the end of each segment.
  bool begins_with_separator = false;

  /// The end of the file stands for one after the last.
  int64_t SeparatorAt(const TokenFile& file, int64_t number) const {
    const size_t segment = PartWithRow(ends, number);
    if (segment == ends.size()) return file.tokens;
    const auto offset = static_cast<int64_t>(segment) * kIndexSegmentBytes;
    return SeparatorIndex::SegmentAt(file, offset).begin +
           places[segment][number - (segment > 0 ? ends[segment - 1] : 0)];
  }

  Stretch Separated(const TokenFile& file, int64_t row) const {
    const int64_t last = row + (begins_with_separator ? 1 : 0);
    return {last == 0 ? 0 : SeparatorAt(file, last - 1) + 1, SeparatorAt(file, last)};
  }

  /// Call it once `places` is filled.
  void CountSeparated(const TokenFile& file) {
    int64_t count = 0;
    for (const auto& segment : places) ends.push_back(count += std::ssize(segment));
    if (file.tokens == 0) return;
    begins_with_separator = SeparatorAt(file, 0) == 0;
    const bool ends_with_separator = count > 0 && SeparatorAt(file, count - 1) == file.tokens - 1;
    rows = count + 1 - (begins_with_separator ? 1 : 0) - (ends_with_separator ? 1 : 0);
  }
};

using DocumentMaps = std::vector<DocumentMap>;

class DocumentsInPlace final : public RowAccess {
 public:
  DocumentsInPlace(CatalogPtr catalog, std::shared_ptr<const DocumentMaps> maps, bool gives_tokens)
      : catalog_(std::move(catalog)),
        maps_(std::move(maps)),
        gives_tokens_(gives_tokens),
        mapped_(maps_->size()) {
    for (int64_t end = 0; const DocumentMap& map : *maps_) ends_.push_back(end += map.rows);
  }

  RowAccessPtr Mapped(int64_t most_bytes) const override {
    auto mapped = std::make_shared<DocumentsInPlace>(catalog_, maps_, gives_tokens_);
    for (size_t i = 0; const TokenFile& file : catalog_->files) {
      mapped->mapped_[i++] = MappedFile::Open(catalog_->list->files[file.entry], most_bytes);
    }
    return mapped;
  }

  int64_t num_rows() const override { return ends_.empty() ? 0 : ends_.back(); }

  /// The mean of its file, which is the same whether or not the bounds are kept.
  int64_t BytesOfRow(int64_t row) const override {
    const size_t file = PartWithRow(ends_, row);
    return 4 + 4 * catalog_->files[file].tokens / (*maps_)[file].rows;
  }

  std::string PathOfRow(int64_t row) const override {
    return catalog_->Show(catalog_->files[PartWithRow(ends_, row)]);
  }

  Result<BatchPtr> Take(RowList rows, const ReadContext& context) const override {
    if (!gives_tokens_) return BareRows(std::ssize(rows));
    std::vector<Wanted> wanted(rows.size());
    for (size_t place = 0; place < rows.size(); ++place) {
      wanted[place] = {PartWithRow(ends_, rows[place]), place};
    }
    if (ends_.size() > 1) std::ranges::stable_sort(wanted, {}, &Wanted::file);
    std::vector<std::span<const Wanted>> groups;
    for (std::span<const Wanted> rest = wanted; !rest.empty();) {
      const auto end = std::ranges::upper_bound(rest, rest[0].file, {}, &Wanted::file);
      rest = rest.subspan(groups.emplace_back(rest.begin(), end).size());
    }
    std::vector<Stretch> documents(rows.size());
    for (const auto group : groups) ARROW_RETURN_NOT_OK(Locate(group, rows, documents, context));
    ARROW_ASSIGN_OR_RAISE(auto batch, DocumentBatch::Make(*catalog_, documents));
    for (const auto group : groups) ARROW_RETURN_NOT_OK(Fill(group, documents, batch, context));
    return batch.Finish(std::ssize(rows));
  }

 private:
  struct Wanted {
    size_t file = 0;
    size_t place = 0;  ///< Among the rows that are taken.
  };

  /// A `group` is of one file.
  Status Locate(std::span<const Wanted> group, RowList rows, std::vector<Stretch>& documents,
                const ReadContext& context) const {
    const TokenFile& file = catalog_->files[group[0].file];
    const DocumentMap& map = (*maps_)[group[0].file];
    FilePtr index;
    for (const Wanted& each : group) {
      const int64_t row = rows[each.place] - (ends_[each.file] - map.rows);
      Stretch& document = documents[each.place];
      if (file.cut == TokenFile::Cut::kAtSeparators) {
        document = map.Separated(file, row);
      } else if (!map.bounds.empty()) {
        document = {map.bounds[row], map.bounds[row + 1]};
      } else {
        ARROW_ASSIGN_OR_RAISE(const auto bounds, catalog_->Bounds(file, row, 1, context.io, index));
        document = {bounds[0], bounds[1]};
      }
      ARROW_RETURN_NOT_OK(catalog_->CheckLength(file, document));
    }
    return {};
  }

  Status Fill(std::span<const Wanted> group, const std::vector<Stretch>& documents,
              DocumentBatch& batch, const ReadContext& context) const {
    ARROW_RETURN_NOT_OK(context.cancellation->Check());
    const TokenFile& file = catalog_->files[group[0].file];
    std::vector<DiskRange> ranges;
    ranges.reserve(group.size());
    for (const Wanted& each : group) {
      const Stretch& document = documents[each.place];
      ranges.push_back({file.OffsetOf(document.begin), document.size() * file.type.width});
    }
    std::optional<size_t> misfit;
    const FileList& list = *catalog_->list;
    ARROW_RETURN_NOT_OK(VisitDiskRanges(
        *list.storage, list.files[file.entry], mapped_[group[0].file].get(), ranges,
        [&](size_t i, const uint8_t* stored) {
          if (!batch.Fill(group[i].place, file, stored) && !misfit) misfit = i;
        },
        *context.io));
    if (!misfit) return {};
    ARROW_ASSIGN_OR_RAISE(const FilePtr handle, catalog_->Open(file.entry, context.io));
    ARROW_ASSIGN_OR_RAISE(const auto stored,
                          handle->ReadAt(ranges[*misfit].offset, ranges[*misfit].length, false));
    return MisfitError(*catalog_, file, documents[group[*misfit].place], stored->data());
  }

  CatalogPtr catalog_;
  std::shared_ptr<const DocumentMaps> maps_;
  bool gives_tokens_;
  std::vector<std::unique_ptr<MappedFile>> mapped_;  ///< Of each file. Any may be null.
  std::vector<int64_t> ends_;
};

/// Fills a part of a file's `bounds`, other than the one at its end.
Status LoadBounds(const Catalog& catalog, const TokenFile& file, int64_t first, DocumentMap& map,
                  const ReadContext& context) {
  const int64_t count = std::min(kBoundsLoadedAtOnce, map.rows - first);
  FilePtr index;
  ARROW_ASSIGN_OR_RAISE(const auto bounds, catalog.Bounds(file, first, count, context.io, index));
  std::copy_n(bounds.begin(), count, map.bounds.begin() + first);
  return {};
}

}  // namespace

Result<RowFinder::Found> FindDocuments(CatalogPtr catalog, const SeparatorIndex* separators,
                                       bool gives_tokens, const OpenContext& context) {
  const auto maps = std::make_shared<DocumentMaps>(catalog->files.size());
  int64_t held = 0;
  std::vector<std::pair<size_t, int64_t>> parts;  // A file, and a segment or a first row.
  for (size_t i = 0; i < maps->size(); ++i) {
    const TokenFile& file = catalog->files[i];
    DocumentMap& map = (*maps)[i];
    if (file.cut == TokenFile::Cut::kAtSeparators) {
      for (int64_t at = 0; at < file.OffsetOf(file.tokens); at += kIndexSegmentBytes) {
        parts.emplace_back(i, std::ssize(map.places));
        map.places.emplace_back();
      }
      continue;
    }
    map.rows = file.rows();
    const int64_t bytes = 8 * (map.rows + 1);
    if (file.cut == TokenFile::Cut::kEvenly || !gives_tokens ||
        held + bytes > context.memory_limit / kBoundsShareOfMemory) {
      continue;
    }
    held += bytes;
    map.bounds.resize(map.rows + 1, file.tokens);
    for (int64_t row = 0; row < map.rows; row += kBoundsLoadedAtOnce) parts.emplace_back(i, row);
  }
  ARROW_RETURN_NOT_OK(ParallelFor(std::ssize(parts), context.threads, [&](int64_t part) -> Status {
    ARROW_RETURN_NOT_OK(context.cancellation->Check());
    const auto [i, at] = parts[part];
    const TokenFile& file = catalog->files[i];
    DocumentMap& map = (*maps)[i];
    const ReadContext reading{context.cancellation, NewMeter(context.session)};
    if (!map.bounds.empty()) return LoadBounds(*catalog, file, at, map, reading);
    ARROW_ASSIGN_OR_RAISE(map.places[at],
                          separators->Places(file, at * kIndexSegmentBytes, reading));
    map.places[at].shrink_to_fit();
    return {};
  }));
  for (size_t i = 0; i < maps->size(); ++i) {
    if (catalog->files[i].cut != TokenFile::Cut::kAtSeparators) continue;
    (*maps)[i].CountSeparated(catalog->files[i]);
    held += 4 * (*maps)[i].rows;
  }
  return RowFinder::Found{
      std::make_shared<DocumentsInPlace>(std::move(catalog), maps, gives_tokens), held};
}

}  // namespace feedrail::internal::tok
