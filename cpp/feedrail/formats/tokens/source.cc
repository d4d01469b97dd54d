#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <arrow/type.h>
#include <arrow/util/bit_util.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "feedrail/core/portions.h"
#include "feedrail/core/random.h"
#include "feedrail/formats/refined_splits.h"
#include "feedrail/formats/tokens/documents.h"
#include "feedrail/formats/tokens/in_place.h"
#include "feedrail/formats/tokens/listing.h"
#include "feedrail/formats/tokens/reader.h"
#include "feedrail/formats/tokens/tokens.h"
#include "feedrail/storage/content_stamp.h"

namespace feedrail::internal {
namespace tok {
namespace {

using arrow::bit_util::CeilDiv;

/// The places, and the tokens in each, from which the length of documents is estimated where only
/// separators tell it. The order of rows depends on them.
constexpr int64_t kLengthProbes = 8;
constexpr int64_t kProbeTokens = int64_t{1} << 15;

bool IsSeparated(const TokenFile& file) { return file.cut == TokenFile::Cut::kAtSeparators; }

/// The tokens in a mean document of the files that are cut at separators.
Result<int64_t> ProbeDocumentLength(const Catalog& catalog, const OpenContext& context) {
  std::vector<const TokenFile*> files;
  std::vector<int64_t> ends;
  for (int64_t end = 0; const TokenFile& file : catalog.files) {
    if (!IsSeparated(file) || file.tokens == 0) continue;
    files.push_back(&file);
    ends.push_back(end += file.tokens);
  }
  if (files.empty()) return 1;
  const int64_t probes = std::min(kLengthProbes, CeilDiv(ends.back(), kProbeTokens));
  int64_t tokens = 0;
  std::vector<uint32_t> places;
  for (int64_t probe = 0; probe < probes; ++probe) {
    const int64_t at = PortionOf(ends.back(), probe, probes);
    const size_t part = PartWithRow(ends, at);
    const TokenFile& file = *files[part];
    const int64_t count = std::min(kProbeTokens, ends[part] - at);
    ARROW_ASSIGN_OR_RAISE(const FilePtr handle,
                          catalog.Open(file.entry, NewMeter(context.session)));
    ARROW_RETURN_NOT_OK(handle->WillNeed({}));
    ARROW_ASSIGN_OR_RAISE(const auto stored,
                          handle->ReadAt(file.OffsetOf(file.tokens - (ends[part] - at)),
                                         count * file.type.width, false));
    FindToken(file.type, stored->data(), count, *catalog.separator, 0, places);
    tokens += count;
  }
  return tokens / std::max<int64_t>(1, std::ssize(places));
}

/// Cuts each file into equal parts, of rows or of the index's cells.
std::vector<TokenSplit> CutTokenFiles(const Catalog& catalog,
                                      const std::function<int64_t(const TokenFile&)>& parts_of) {
  std::vector<TokenSplit> splits;
  for (const TokenFile& file : catalog.files) {
    const int64_t unit = IsSeparated(file) ? kIndexCellBytes : 1;
    const int64_t units =
        IsSeparated(file) ? CeilDiv(file.OffsetOf(file.tokens), unit) : file.rows();
    const int64_t parts = std::max<int64_t>(1, std::min(parts_of(file), units));
    const auto edge = [&](int64_t i) { return PortionOf(units, i, parts) * unit; };
    for (int64_t i = 0; i < parts; ++i) splits.push_back({&file, edge(i), edge(i + 1)});
  }
  return splits;
}

class TokenSource final : public Source, public RowFinder {
 public:
  TokenSource(CatalogPtr catalog, int64_t document_tokens, const OpenContext& context)
      : catalog_(std::move(catalog)),
        ordering_(context.ordering),
        document_tokens_(document_tokens),
        block_tokens_(ordering_->block_bytes / 4),
        skips_errors_(context.skip_errors),
        info_{.schema = TokenSchema(),
              .fingerprint = Hash(catalog_->list->Fingerprint(), context.num_splits),
              .content = std::make_shared<ContentStamper>(catalog_->list)} {
    for (const TokenFile& file : catalog_->files) {
      tokens_ += file.tokens;
      info_.estimated_rows += EstimateRowsOf(file);
      info_.fingerprint = Hash(info_.fingerprint, file.tokens, EstimateRowsOf(file));
    }
    info_.estimated_row_bytes = 4 + 4 * tokens_ / std::max<int64_t>(1, info_.estimated_rows);
    if (std::ranges::any_of(catalog_->files, IsSeparated)) {
      info_.counting = SourceInfo::Counting::kByScanning;
      separators_ = std::make_shared<SeparatorIndex>(catalog_, context);
    }
    int64_t before = 0;
    SetSplits(CutTokenFiles(*catalog_, [&](const TokenFile& file) {
      if (context.num_splits == 0 || tokens_ == 0) return CeilDiv(file.tokens, block_tokens_);
      const int64_t first = PortionOf(context.num_splits, before, tokens_);
      return PortionOf(context.num_splits, before += file.tokens, tokens_) - first;
    }));
    info_.splits_are_chosen = context.num_splits == info_.num_splits;
  }

  const SourceInfo& info() const override { return info_; }

  std::string PathOf(int64_t split) const override { return catalog_->Show(*At(split).file); }

  Result<std::unique_ptr<SplitReader>> Open(int64_t split, int64_t first_row,
                                            const ReadContext& context) const override {
    return ReadTokenSplit(catalog_, At(split), first_row, block_tokens_, gives_tokens(), context);
  }

  int64_t EstimateRows(int64_t split) const override {
    const auto& [file, begin, end] = At(split);
    if (!IsSeparated(*file)) return end - begin;
    return CeilDiv(file->TokensIn(begin, end).size(), document_tokens_);
  }

  Result<std::vector<int64_t>> CountBlocks(int64_t split,
                                           const ReadContext& context) const override {
    const auto& [file, begin, end] = At(split);
    if (!IsSeparated(*file)) return AsOneBlock(end - begin);
    return separators_->Count(*file, begin, end, context).Map(AsOneBlock);
  }

  /// Counts that the cache has would leave the separators out of the sidecar.
  Status MakeIndex(int64_t split, const ReadContext& context) const override {
    ARROW_RETURN_NOT_OK(CountBlocks(split, context));
    const auto& [file, begin, end] = At(split);
    const int64_t first = CeilDiv(begin, kIndexSegmentBytes) * kIndexSegmentBytes;
    for (int64_t at = first; IsSeparated(*file) && at < end; at += kIndexSegmentBytes) {
      ARROW_RETURN_NOT_OK(separators_->Places(*file, at, context));
    }
    return {};
  }

  SourcePtr Serve(const ScanRequest& request) const override {
    auto served = std::make_shared<TokenSource>(*this);
    if (request.columns) served->info_.schema = SelectFields(*info_.schema, *request.columns);
    if (request.block_bytes) served->block_tokens_ = std::max<int64_t>(1, *request.block_bytes / 4);
    if (request.split_rows && !info_.splits_are_chosen) {
      const int64_t rows = RefinedSplitRows(*request.split_rows, info_.estimated_rows, *ordering_);
      std::vector<TokenSplit> finer = CutTokenFiles(*catalog_, [&](const TokenFile& file) {
        return std::max(CeilDiv(EstimateRowsOf(file), rows), CeilDiv(file.tokens, block_tokens_));
      });
      if (finer.size() > splits_->size()) served->SetSplits(std::move(finer));
    }
    return served;
  }

  /// A remote document costs a request, and one that is taken alone cannot be skipped.
  bool finds_rows() const override {
    const auto is_surely_sound = [](const TokenFile& file) {
      return file.damage.ok() && file.type.always_fits() && file.cut != TokenFile::Cut::kByIndex;
    };
    return catalog_->list->storage->is_disk() &&
           (!skips_errors_ || std::ranges::all_of(catalog_->files, is_surely_sound));
  }

  Result<Found> FindRows(const OpenContext& context) const override {
    return FindDocuments(catalog_, separators_.get(), gives_tokens(), context);
  }

 private:
  const TokenSplit& At(int64_t split) const { return (*splits_)[split]; }
  bool gives_tokens() const { return info_.schema->num_fields() > 0; }

  int64_t EstimateRowsOf(const TokenFile& file) const {
    return IsSeparated(file) ? CeilDiv(file.tokens, document_tokens_) : file.rows();
  }

  void SetSplits(std::vector<TokenSplit> splits) {
    info_.num_splits = std::ssize(splits);
    splits_ = std::make_shared<std::vector<TokenSplit>>(std::move(splits));
  }

  CatalogPtr catalog_;
  const OrderingPolicy* ordering_;
  int64_t document_tokens_;
  int64_t block_tokens_;
  bool skips_errors_;
  SourceInfo info_;
  int64_t tokens_ = 0;
  std::shared_ptr<const SeparatorIndex> separators_;  ///< Null unless a file is cut at them.
  std::shared_ptr<const std::vector<TokenSplit>> splits_;
};

}  // namespace
}  // namespace tok

Result<SourcePtr> OpenTokens(FileListPtr files, const TokenOptions& options,
                             const OpenContext& context) {
  ARROW_ASSIGN_OR_RAISE(auto catalog, tok::Catalog::Read(std::move(files), options, context));
  ARROW_ASSIGN_OR_RAISE(const int64_t length, tok::ProbeDocumentLength(catalog, context));
  return std::make_shared<tok::TokenSource>(std::make_shared<tok::Catalog>(std::move(catalog)),
                                            length, context);
}

void Visit(Fields& field, TokenOptions& x) {
  field("dtype", x.dtype,
        {.choices = {"uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"}});
  field("separator", x.separator, {.least = INT32_MIN, .most = INT32_MAX});
}

FEEDRAIL_REGISTER(FileFormat, kTokenFormat,
                  {.name = "tokens",
                   .extensions = "bin idx",
                   .signature = R"(MMIDIDX\x00\x00|(\x88\xd8|\xa1\xd9)\x34\x01)",
                   .reader = "read_tokens",
                   .new_reader = NewReader<TokenOptions, OpenTokens>,
                   .listing = {.ignores_tables = true, .list = tok::ListTokenFiles}});

}  // namespace feedrail::internal
