#include <arrow/type.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <numeric>
#include <utility>

#include "feedrail/core/random.h"
#include "feedrail/formats/parquet/layout.h"
#include "feedrail/formats/parquet/parquet.h"
#include "feedrail/formats/parquet/pieces.h"
#include "feedrail/formats/parquet/row_group_reader.h"
#include "feedrail/formats/parquet/schema.h"
#include "feedrail/formats/parquet/statistics.h"
#include "feedrail/storage/content_stamp.h"

namespace feedrail::internal {
namespace {

constexpr int64_t kPageCacheShareOfMemory = 16;

/// A dataset as one run wants it.
struct ParquetView {
  std::shared_ptr<const pq::Layout> layout;
  pq::Projection projection;
  std::shared_ptr<const pq::PagePieces> pieces;  ///< Null if the splits are the layout's.
  std::shared_ptr<pq::PageCache> cache;          ///< Set with `pieces`.
  std::optional<int64_t> block_bytes;

  /// The layout's split that one of these is part of.
  int64_t WholeOf(int64_t split) const { return pieces ? pieces->GroupOf(split) : split; }

  /// Not for a sampled layout.
  pq::RowGroup PartOf(int64_t split) const {
    return pieces ? (*pieces)[split] : layout->groups[split];
  }

  Result<std::vector<pq::RowGroup>> GroupsOf(int64_t split, const pq::Footer& footer) const {
    ARROW_ASSIGN_OR_RAISE(auto groups, pq::GroupsOf(*layout, WholeOf(split), footer));
    if (pieces) groups = {PartOf(split)};
    for (pq::RowGroup& group : groups) {
      if (!block_bytes) break;
      group.AimAt(*block_bytes, footer.metadata->num_columns(), layout->footers->ordering());
    }
    return groups;
  }
};

/// Reads a split's row groups, one after the other.
class GroupsReader final : public SplitReader {
 public:
  GroupsReader(ParquetView view, int64_t split, int64_t first_row, const ReadContext& context)
      : view_(std::move(view)), split_(split), first_row_(first_row), context_(context) {}

  Result<std::optional<SourceBlock>> Next() override {
    if (!std::exchange(started_, true)) ARROW_RETURN_NOT_OK(Start());
    for (; group_ < groups_.size(); ++group_) {
      const pq::RowGroup& group = groups_[group_];
      if (!reader_) {
        reader_ = pq::ReadRowGroup(view_.layout, view_.projection, footer_, group,
                                   std::max<int64_t>(0, first_row_ - rows_before_),
                                   view_.cache.get(), context_);
      }
      ARROW_ASSIGN_OR_RAISE(std::optional<SourceBlock> block, reader_->Next());
      if (block) return SourceBlock{std::move(block->rows), rows_before_ + block->first_row};
      reader_ = nullptr;
      rows_before_ += group.end - group.begin;
    }
    return std::nullopt;
  }

  int64_t HeldBytes() const override { return reader_ ? reader_->HeldBytes() : 0; }

 private:
  Status Start() {
    const pq::Layout& layout = *view_.layout;
    const size_t file = layout.FileOf(view_.WholeOf(split_));
    const Status read = layout.footers->Get(file, context_.io).Value(&footer_);
    if (!read.ok()) return IsDataError(read) ? context_.tolerate(read) : read;
    // A file that the sample misjudged is sound, so it is not skipped.
    if (layout.is_sampled && !footer_->groups.empty()) {
      ARROW_RETURN_NOT_OK(pq::CheckAgainstSample(layout, view_.projection, *footer_, file));
    }
    return view_.GroupsOf(split_, *footer_).Value(&groups_);
  }

  ParquetView view_;
  int64_t split_;
  int64_t first_row_;
  const ReadContext& context_;
  bool started_ = false;
  pq::FooterPtr footer_;
  std::vector<pq::RowGroup> groups_;
  size_t group_ = 0;
  int64_t rows_before_ = 0;
  std::unique_ptr<SplitReader> reader_;
};

std::vector<int64_t> BlocksOf(std::span<const pq::RowGroup> groups) {
  std::vector<int64_t> blocks;
  for (const pq::RowGroup& group : groups) {
    for (int64_t row = group.begin; row < group.end; row += blocks.back()) {
      blocks.push_back(group.BlockEnd(row) - row);
    }
  }
  return blocks;
}

/// Counts the blocks of files whose footers have not been read. Splits are counted in order, on a
/// few threads, which would not hide a remote store's latency: so the next ones are read with each.
class RemoteCounter {
 public:
  Result<std::vector<int64_t>> Count(const pq::Layout& layout, size_t file,
                                     const ReadContext& context) {
    const std::scoped_lock lock(mutex_);
    if (!counted_.contains(file)) {
      std::vector<size_t> files(
          std::min(kFilesAtOnce, layout.files->files.size() - file / kFilesAtOnce * kFilesAtOnce));
      std::iota(files.begin(), files.end(), file / kFilesAtOnce * kFilesAtOnce);
      std::vector<Result<std::vector<int64_t>>> found(files.size());
      const OpenContext open{.cancellation = context.cancellation,
                             .session = context.io ? context.io->session : nullptr};
      ARROW_RETURN_NOT_OK(
          layout.footers->ForEach(files, open, [&](size_t i, const Result<pq::FooterPtr>& footer) {
            found[i] = footer.Map([](const pq::FooterPtr& each) { return BlocksOf(each->groups); });
            return IsDataError(footer.status()) ? Status() : footer.status();
          }));
      for (size_t i = 0; i < files.size(); ++i)
        counted_.insert_or_assign(files[i], std::move(found[i]));
    }
    return std::move(counted_.extract(file).mapped());
  }

 private:
  static constexpr size_t kFilesAtOnce = 128;

  std::mutex mutex_;
  std::map<size_t, Result<std::vector<int64_t>>> counted_;  ///< Until they are asked for.
};

class ParquetSource final : public Source {
 public:
  ParquetSource(ParquetView view, SourceInfo info, int64_t most_cache_bytes)
      : view_(std::move(view)),
        layout_(*view_.layout),
        info_(std::move(info)),
        most_cache_bytes_(most_cache_bytes) {
    info_.schema = view_.projection.schema;
  }

  const SourceInfo& info() const override { return info_; }

  std::string PathOf(int64_t split) const override {
    return layout_.files->Show(layout_.FileOf(view_.WholeOf(split)));
  }

  Result<std::unique_ptr<SplitReader>> Open(int64_t split, int64_t first_row,
                                            const ReadContext& context) const override {
    return std::make_unique<GroupsReader>(view_, split, first_row, context);
  }

  int64_t EstimateRows(int64_t split) const override {
    if (layout_.is_sampled) {
      const auto bytes = static_cast<double>(layout_.files->files[split].size);
      return static_cast<int64_t>(std::min(layout_.rows_in_byte * bytes, 0x1p40));
    }
    const pq::RowGroup part = view_.PartOf(split);
    return part.end - part.begin;
  }

  Result<std::vector<int64_t>> CountBlocks(int64_t split,
                                           const ReadContext& context) const override {
    if (!layout_.is_sampled) return BlocksOf(std::array{view_.PartOf(split)});
    auto blocks =
        layout_.files->storage->remote()
            ? counter_.Count(layout_, split, context)
            : layout_.footers->Get(split, context.io).Map([](const pq::FooterPtr& footer) {
                return BlocksOf(footer->groups);
              });
    if (!IsDataError(blocks.status())) return blocks;
    ARROW_RETURN_NOT_OK(context.tolerate(blocks.status()));
    return std::vector<int64_t>();
  }

  Status MakeIndex(int64_t split, const ReadContext& context) const override {
    if (!layout_.page_tables) return {};
    const int64_t whole = view_.WholeOf(split);
    const auto footer = layout_.footers->Get(layout_.FileOf(whole), context.io);
    if (IsDataError(footer.status())) return context.tolerate(footer.status());
    ARROW_RETURN_NOT_OK(footer.status());
    ARROW_ASSIGN_OR_RAISE(const auto groups, pq::GroupsOf(layout_, whole, **footer));
    std::vector<int> leaves((*footer)->metadata->num_columns());
    std::iota(leaves.begin(), leaves.end(), 0);
    for (const pq::RowGroup& group : groups) {
      ARROW_RETURN_NOT_OK(layout_.page_tables->Get(**footer, group, leaves, context));
    }
    return {};
  }

  SourcePtr Serve(const ScanRequest& request) const override {
    ParquetView view = view_;
    SourceInfo info = info_;
    if (request.columns) view.projection.schema = SelectFields(*info_.schema, *request.columns);
    if (request.block_bytes && layout_.footers->ordering().cuts_by_bytes) {
      view.block_bytes = request.block_bytes;
    }
    if (request.split_rows && layout_.page_tables && !layout_.is_sampled &&
        !info_.splits_are_chosen && !view_.pieces) {
      view.pieces = std::make_shared<pq::PagePieces>(layout_.groups, *request.split_rows);
      view.cache = std::make_shared<pq::PageCache>(
          std::min({view.pieces->cache_bytes(), most_cache_bytes_,
                    request.cache_bytes.value_or(most_cache_bytes_)}));
      info.num_splits = view.pieces->size();
      const int64_t tables = info.num_splits * info.stored_columns * int64_t{sizeof(pq::PageStart)};
      info.cache_bytes += view.cache->budget() + std::min(tables, layout_.page_tables->budget());
    }
    return std::make_shared<ParquetSource>(std::move(view), std::move(info), most_cache_bytes_);
  }

  Result<std::vector<ValueRange>> ColumnStatistics(const std::string& column,
                                                   const OpenContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(
        std::vector<ValueRange> wholes,
        pq::ColumnStatistics(layout_, *info_.schema->GetFieldByName(column), context));
    if (!view_.pieces) return wholes;
    std::vector<ValueRange> ranges(info_.num_splits);
    for (int64_t split = 0; split < info_.num_splits; ++split) {
      ranges[split] = wholes[view_.WholeOf(split)];
    }
    return ranges;
  }

 private:
  ParquetView view_;
  const pq::Layout& layout_;
  SourceInfo info_;
  int64_t most_cache_bytes_;
  mutable RemoteCounter counter_;
};

}  // namespace

Result<SourcePtr> OpenParquet(FileListPtr files, const ParquetOptions& options,
                              const OpenContext& context) {
  ARROW_ASSIGN_OR_RAISE(auto layout, pq::ReadLayout(std::move(files), options, context));
  SourceInfo info{.num_splits = layout->CountSplits(),
                  .estimated_rows = layout->rows,
                  .estimated_row_bytes = layout->row_bytes,
                  .fingerprint = layout->files->Fingerprint(),
                  .content = std::make_shared<ContentStamper>(layout->files)};
  for (const pq::StoredSchema& stored : layout->schemas) {
    info.stored_columns = std::max(info.stored_columns, stored.stored_fields);
  }
  info.cache_bytes = layout->is_sampled ? layout->footers->budget() : layout->footers->kept_bytes();
  if (context.num_splits > 0) {
    info.splits_are_chosen = info.num_splits == context.num_splits;
    info.fingerprint = Hash(info.fingerprint, context.num_splits);
  }
  if (layout->is_sampled) {
    info.counting = SourceInfo::Counting::kByScanning;
    info.fingerprint = Hash(info.fingerprint, HashText("by file"));
  }
  pq::Projection projection{.has_given_types = options.schema != nullptr};
  ARROW_ASSIGN_OR_RAISE(projection.schema, pq::ChooseSchema(*layout, options));
  if (!options.schema && options.columns.empty()) projection.all = projection.schema;
  return std::make_shared<ParquetSource>(ParquetView{std::move(layout), std::move(projection)},
                                         std::move(info),
                                         context.memory_limit / kPageCacheShareOfMemory);
}

void Visit(Fields& field, ParquetOptions& x) {
  field("columns", x.columns, kUnhashed);
  field("schema", x.schema, kUnhashed);
  VisitInference(field, x.infer);
}

void Visit(Fields& field, ParquetWriteOptions& x) { field("compression", x.compression); }

FEEDRAIL_REGISTER(FileFormat, kParquetFormat,
                  {.name = "parquet",
                   .extensions = "parquet parq pq",
                   .signature = R"(PAR[1E].{0,32}[\x00-\x08\x15-\x1f])",
                   .reader = "read_parquet",
                   .new_reader = NewReader<ParquetOptions, OpenParquet>,
                   .writer = "write_parquet",
                   .new_sink = NewSink<ParquetWriteOptions, MakeParquetSink>,
                   .contents = Contents::kParquet});

}  // namespace feedrail::internal
