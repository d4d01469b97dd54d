#include <arrow/type.h>
#include <arrow/util/bit_util.h>

#include <algorithm>
#include <utility>

#include "feedrail/core/portions.h"
#include "feedrail/core/random.h"
#include "feedrail/formats/index/row_index.h"
#include "feedrail/formats/ipc/ipc.h"
#include "feedrail/formats/ipc/listing.h"
#include "feedrail/formats/ipc/reader.h"
#include "feedrail/formats/refined_splits.h"
#include "feedrail/storage/content_stamp.h"

namespace feedrail::internal {
namespace ipc {
namespace {

/// Each piece of a compressed batch decodes all that comes before it, and each piece of one that
/// cannot be sliced decodes all of it. The order of rows depends on this.
constexpr int64_t kMostCostlyPieces = 4;

void CutIpcRows(size_t file, Extent rows, int64_t parts, std::vector<IpcSplit>& splits) {
  parts = std::max<int64_t>(1, std::min(parts, rows.length));
  for (int64_t i = 0; i < parts; ++i) {
    const int64_t first = PortionOf(rows.length, i, parts);
    splits.push_back({file, {rows.offset + first, PortionOf(rows.length, i + 1, parts) - first}});
  }
}

/// Into splits of about so many bytes or rows, whichever is less, which end where batches do.
std::vector<IpcSplit> CutAtBatches(const Catalog& catalog, int64_t bytes, int64_t rows,
                                   int64_t most_costly_pieces) {
  std::vector<IpcSplit> splits;
  for (size_t file = 0; file < catalog.files.size(); ++file) {
    const IpcFile& each = catalog.files[file];
    if (each.layout.batches.empty()) splits.push_back({file});
    int64_t joined_bytes = INT64_MAX;  // Of the last split, if more may join it.
    for (const Layout::Batch& batch : each.layout.batches) {
      const int64_t own = catalog.BytesOf(batch);
      if (joined_bytes <= bytes - own && splits.back().rows.length <= rows - batch.rows) {
        joined_bytes += own;
        splits.back().rows.length += batch.rows;
        continue;
      }
      int64_t parts = std::max(arrow::bit_util::CeilDiv(own, bytes), batch.rows / rows);
      if (batch.is_compressed || !each.schema->can_be_sliced) {
        parts = std::min(parts, most_costly_pieces);
      }
      CutIpcRows(file, {batch.first_row, batch.rows}, parts, splits);
      joined_bytes = parts <= 1 ? own : INT64_MAX;
    }
  }
  return splits;
}

std::vector<IpcSplit> CutAsAsked(const Catalog& catalog, int64_t rows, int64_t count) {
  std::vector<IpcSplit> splits;
  int64_t before = 0;
  for (size_t file = 0; file < catalog.files.size(); ++file) {
    const int64_t own = catalog.files[file].layout.rows();
    const int64_t first = PortionOf(count, before, rows);
    CutIpcRows(file, {0, own}, PortionOf(count, before += own, rows) - first, splits);
  }
  return splits;
}

class IpcSource final : public Source {
 public:
  IpcSource(CatalogPtr catalog, const OpenContext& context)
      : catalog_(std::move(catalog)),
        ordering_(context.ordering),
        info_{.schema = catalog_->schema,
              .fingerprint = Hash(catalog_->list->Fingerprint(), context.num_splits),
              .content = std::make_shared<ContentStamper>(catalog_->list)} {
    double bytes = 0;
    for (const IpcFile& file : catalog_->files) {
      if (!file.schema) continue;
      info_.estimated_rows += file.layout.rows();
      info_.stored_columns = std::max(info_.stored_columns, file.schema->stored->num_fields());
      info_.fingerprint = Hash(info_.fingerprint, file.layout.rows(), file.layout.batches.size());
      for (const Layout::Batch& batch : file.layout.batches) {
        bytes += static_cast<double>(catalog_->BytesOf(batch));
      }
    }
    const int64_t rows = std::max<int64_t>(1, info_.estimated_rows);
    info_.estimated_row_bytes = static_cast<int64_t>(bytes / static_cast<double>(rows));
    split_bytes_ = block_bytes_ = BlockBytesFor(ordering_->block_bytes);
    SetSplits(context.num_splits > 0 ? CutAsAsked(*catalog_, rows, context.num_splits)
                                     : CutAtBatches(*catalog_, split_bytes_, INT64_MAX, 1));
    info_.splits_are_chosen = context.num_splits == info_.num_splits;
  }

  const SourceInfo& info() const override { return info_; }

  std::string PathOf(int64_t split) const override {
    return catalog_->list->Show((*splits_)[split].file);
  }

  Result<std::unique_ptr<SplitReader>> Open(int64_t split, int64_t first_row,
                                            const ReadContext& context) const override {
    return ReadIpcSplit(catalog_, info_.schema, (*splits_)[split], first_row, block_bytes_,
                        context);
  }

  Result<std::vector<int64_t>> CountBlocks(int64_t split,
                                           const ReadContext& /*context*/) const override {
    return AsOneBlock((*splits_)[split].rows.length);
  }

  SourcePtr Serve(const ScanRequest& request) const override {
    auto served = std::make_shared<IpcSource>(*this);
    if (request.columns) served->info_.schema = SelectFields(*info_.schema, *request.columns);
    if (request.block_bytes) served->block_bytes_ = BlockBytesFor(*request.block_bytes);
    if (request.split_rows && !info_.splits_are_chosen) {
      const int64_t rows = RefinedSplitRows(*request.split_rows, info_.estimated_rows, *ordering_);
      auto finer = CutAtBatches(*catalog_, split_bytes_, rows, kMostCostlyPieces);
      if (finer.size() > splits_->size()) served->SetSplits(std::move(finer));
    }
    return served;
  }

 private:
  int64_t BlockBytesFor(int64_t usual) const {
    return ordering_->BlockBytesOfWidth(info_.stored_columns, usual);
  }

  void SetSplits(std::vector<IpcSplit> splits) {
    info_.num_splits = std::ssize(splits);
    splits_ = std::make_shared<std::vector<IpcSplit>>(std::move(splits));
  }

  CatalogPtr catalog_;
  const OrderingPolicy* ordering_;
  SourceInfo info_;
  int64_t split_bytes_ = 0;
  int64_t block_bytes_ = 0;
  std::shared_ptr<const std::vector<IpcSplit>> splits_;
};

}  // namespace
}  // namespace ipc

Result<SourcePtr> OpenArrow(FileListPtr files, const ArrowOptions& options,
                            const OpenContext& context) {
  ARROW_ASSIGN_OR_RAISE(auto catalog, ipc::Catalog::Read(std::move(files), options, context));
  return std::make_shared<ipc::IpcSource>(std::move(catalog), context);
}

void Visit(Fields& field, ArrowOptions& x) {
  field("columns", x.columns, kUnhashed);
  field("schema", x.schema, kUnhashed);
}

FEEDRAIL_REGISTER(FileFormat, kArrowFormat,
                  {.name = "arrow",
                   .extensions = "arrow arrows feather ipc",
                   .signature = R"(ARROW1\x00|FEA1|\xff{4}...\x00[\x04-\x20]\x00{3})",
                   .reader = "read_arrow",
                   .new_reader = NewReader<ArrowOptions, OpenArrow>,
                   .contents = Contents::kCsv,
                   .picks_by_extension = true,
                   .listing = {.list = ipc::ListArrowFiles}});

}  // namespace feedrail::internal
