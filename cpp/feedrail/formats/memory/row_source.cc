#include "feedrail/formats/memory/row_source.h"

#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <algorithm>
#include <numeric>

#include "feedrail/core/portions.h"
#include "feedrail/core/random.h"

namespace feedrail::internal {
namespace {

class FixedWarnings final : public RunState {
 public:
  explicit FixedWarnings(std::vector<std::string> warnings) : warnings_(std::move(warnings)) {}
  std::vector<std::string> Warnings() const override { return warnings_; }

 private:
  std::vector<std::string> warnings_;
};

class RowSource final : public Source,
                        public RowAccess,
                        public std::enable_shared_from_this<RowSource> {
 public:
  RowSource(std::shared_ptr<const RowStore> store, RowLayout layout, int64_t num_splits,
            const OrderingPolicy& ordering)
      : store_(std::move(store)),
        ordering_(&ordering),
        rows_(layout.rows),
        split_ends_(num_splits > 0 ? std::vector<int64_t>() : std::move(layout.split_ends)),
        columns_(layout.schema->num_fields()),
        warnings_(std::move(layout.warnings)) {
    std::iota(columns_.begin(), columns_.end(), 0);
    info_.schema = std::move(layout.schema);
    info_.holds_finished_blocks = layout.holds_finished_blocks;
    info_.content = std::move(layout.content);
    info_.cache_bytes = layout.cache_bytes;
    info_.estimated_rows = rows_;
    info_.estimated_row_bytes = rows_ > 0 ? store_->Bytes(0, rows_) / rows_ : 0;
    info_.splits_are_chosen = num_splits > 0 || !split_ends_.empty();
    SetBlockBytes(ordering.block_bytes);
    if (!split_ends_.empty()) {
      info_.num_splits = std::ssize(split_ends_);
    } else if (num_splits > 0) {
      info_.num_splits = std::min(num_splits, rows_);
    } else {
      const int64_t split_rows = layout.split_rows > 0 ? layout.split_rows : block_rows_;
      info_.num_splits = (rows_ + split_rows - 1) / split_rows;
    }
    info_.fingerprint = Hash(layout.fingerprint, rows_, info_.num_splits);
    for (const int64_t end : split_ends_) info_.fingerprint = Hash(info_.fingerprint, end);
  }

  const SourceInfo& info() const override { return info_; }

  std::shared_ptr<RunState> NewRunState() const override {
    return warnings_.empty() ? nullptr : std::make_shared<FixedWarnings>(warnings_);
  }

  Result<std::unique_ptr<SplitReader>> Open(int64_t split, int64_t first_row,
                                            const ReadContext& context) const override {
    return std::make_unique<Reader>(shared_from_this(), split, first_row, context);
  }

  Result<std::vector<int64_t>> CountBlocks(int64_t split,
                                           const ReadContext& /*context*/) const override {
    const int64_t end = SplitStart(split + 1);
    if (ordering_->draws_pieces) return std::vector{end - SplitStart(split)};
    std::vector<int64_t> blocks;
    for (int64_t row = SplitStart(split); row < end; row += blocks.back()) {
      blocks.push_back(BlockRows(row, end));
    }
    return blocks;
  }

  SourcePtr Serve(const ScanRequest& request) const override {
    auto served = std::make_shared<RowSource>(*this);
    if (request.columns)
      served->info_.schema =
          SelectFields(*info_.schema, *request.columns, columns_, served->columns_);
    if (request.split_rows && !info_.splits_are_chosen) {
      const int64_t splits =
          std::min(ordering_->random_access.most_refined_splits, rows_ / *request.split_rows);
      served->info_.num_splits = std::max(info_.num_splits, splits);
    }
    if (request.block_bytes) served->SetBlockBytes(*request.block_bytes);
    return served;
  }

  int64_t num_rows() const override { return rows_; }
  int64_t BytesOfRow(int64_t row) const override { return store_->Bytes(row, 1); }

  Result<BatchPtr> Take(RowList rows, const ReadContext& context) const override {
    return store_->Take(rows, columns_, context);
  }

 private:
  class Reader final : public SplitReader {
   public:
    Reader(std::shared_ptr<const RowSource> source, int64_t split, int64_t first_row,
           ReadContext context)
        : source_(std::move(source)),
          context_(std::move(context)),
          start_(source_->SplitStart(split)),
          end_(source_->SplitStart(split + 1)),
          row_(start_ + std::min(first_row, end_ - start_)),
          block_end_(start_) {}

    Result<std::optional<SourceBlock>> Next() override {
      if (row_ >= end_) return std::nullopt;
      while (block_end_ <= row_) block_end_ += source_->BlockRows(block_end_, end_);
      ARROW_ASSIGN_OR_RAISE(BatchPtr rows, source_->store_->Read(row_, block_end_ - row_,
                                                                 source_->columns_, context_));
      return SourceBlock{std::move(rows), std::exchange(row_, block_end_) - start_};
    }

   private:
    std::shared_ptr<const RowSource> source_;
    ReadContext context_;
    int64_t start_;
    int64_t end_;
    int64_t row_;
    int64_t block_end_;
  };

  void SetBlockBytes(int64_t bytes) {
    block_bytes_ = bytes;
    block_rows_ = std::max<int64_t>(1, bytes / std::max<int64_t>(8, info_.estimated_row_bytes));
  }

  int64_t SplitStart(int64_t split) const {
    if (split == 0) return 0;
    if (!split_ends_.empty()) return split_ends_[split - 1];
    return PortionOf(rows_, split, info_.num_splits);
  }

  /// The rest of the split if that is not much more than a block; otherwise an average block,
  /// halved for as long as unusually long rows make it too large.
  int64_t BlockRows(int64_t first, int64_t end) const {
    const OrderingPolicy::RandomAccess& rule = ordering_->random_access;
    const int64_t most_joined_bytes = rule.most_blocks_joined * block_bytes_;
    const int64_t most_bytes =
        split_ends_.empty() ? most_joined_bytes : rule.most_blocks_in_table * block_bytes_;
    int64_t rows = end - first;
    if (rows <= rule.most_blocks_in_table * block_rows_ && store_->Bytes(first, rows) <= most_bytes)
      return rows;
    rows = std::min(rows, block_rows_);
    while (rows > 1 && store_->Bytes(first, rows) > most_joined_bytes) rows /= 2;
    return rows;
  }

  std::shared_ptr<const RowStore> store_;
  const OrderingPolicy* ordering_;
  int64_t rows_;
  int64_t block_bytes_ = 0;
  int64_t block_rows_ = 1;
  std::vector<int64_t> split_ends_;
  std::vector<int> columns_;
  std::vector<std::string> warnings_;
  SourceInfo info_;
};

}  // namespace

Result<BatchPtr> RowStore::Read(int64_t first, int64_t count, const std::vector<int>& columns,
                                const ReadContext& context) const {
  std::vector<int64_t> rows(count);
  std::iota(rows.begin(), rows.end(), first);
  return Take(rows, columns, context);
}

OpenSource MakeRowSource(std::shared_ptr<const RowStore> store, RowLayout layout) {
  return [store = std::move(store),
          layout = std::move(layout)](const OpenContext& context) -> SourcePtr {
    return std::make_shared<RowSource>(store, layout, context.num_splits, *context.ordering);
  };
}

}  // namespace feedrail::internal
