#include "feedrail/formats/memory/generated.h"

#include <arrow/record_batch.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "feedrail/core/bisect.h"
#include "feedrail/core/byte_sizes.h"
#include "feedrail/core/cast.h"
#include "feedrail/core/gather.h"
#include "feedrail/core/room.h"

namespace feedrail::internal {
namespace {

/// A batch is cut only if it has more than this many times the bytes of a block.
constexpr int64_t kMostBlocksInOne = 4;

class ReplayedBatches final : public SplitReader {
 public:
  ReplayedBatches(NextBatch next, int64_t first_row, const OrderingPolicy& ordering,
                  const ReadContext& context)
      : next_(std::move(next)),
        first_row_(first_row),
        ordering_(ordering),
        may_hold_(context.may_hold) {}

  Result<std::optional<SourceBlock>> Next() override {
    while (true) {
      if (!rest_) {
        ARROW_ASSIGN_OR_RAISE(rest_, next_());
        if (!rest_) return std::nullopt;
        CountNulls(*rest_);
        batch_bytes_ = BytesOf(*rest_);
      }
      BatchPtr rows = TakeBlock();
      const int64_t start = std::exchange(row_, row_ + rows->num_rows());
      const int64_t first = std::max(start, first_row_);
      if (first >= row_) continue;
      ARROW_ASSIGN_OR_RAISE(BatchPtr own, Copy(rows->Slice(first - start)));
      rows.reset();
      if (!rest_ && IsLarge() && may_hold_ && !may_hold_(batch_bytes_)) {
        ReleaseFreedPages(std::exchange(batch_bytes_, 0));
      }
      return SourceBlock{std::move(own), first};
    }
  }

  /// Once a batch is freed, malloc keeps its pages for this reader's thread.
  int64_t HeldBytes() const override { return IsLarge() ? batch_bytes_ : 0; }

 private:
  bool IsLarge() const { return batch_bytes_ >= kMiB; }

  bool IsCut() const {
    return ordering_.cuts_by_bytes && batch_bytes_ > kMostBlocksInOne * ordering_.block_bytes;
  }

  BatchPtr TakeBlock() {
    int64_t rows = rest_->num_rows();
    if (IsCut()) {
      rows = FirstWhere(std::min<int64_t>(1, rows), rows, [&](int64_t fitting) {
        return BytesOf(*rest_->Slice(0, fitting + 1)) > ordering_.block_bytes;
      });
    }
    if (rows == rest_->num_rows()) return std::exchange(rest_, nullptr);
    return std::exchange(rest_, rest_->Slice(rows))->Slice(0, rows);
  }

  NextBatch next_;
  int64_t first_row_;
  const OrderingPolicy& ordering_;
  std::function<bool(int64_t)> may_hold_;
  BatchPtr rest_;  ///< Of the latest batch.
  int64_t batch_bytes_ = 0;
  int64_t row_ = 0;
};

class EnteredBatches final : public SplitReader {
 public:
  EnteredBatches(NextBatch next, int64_t first_row, SplitPromise promise,
                 const OrderingPolicy& ordering)
      : next_(std::move(next)),
        promise_(std::move(promise)),
        ordering_(ordering),
        row_(first_row),
        has_ended_(promise_.rows && first_row > 0 && first_row >= *promise_.rows) {}

  Result<std::optional<SourceBlock>> Next() override {
    const int64_t first_row = row_;
    std::vector<BatchPtr> parts;
    int64_t bytes = 0;
    for (bool is_full = false; !is_full && failure_.ok();) {
      if (!rest_) failure_ = Fetch();
      if (!rest_) break;
      const std::optional<int64_t> end = BlockEnd(bytes);
      const int64_t rows = end.value_or(rest_->num_rows());
      ARROW_ASSIGN_OR_RAISE(parts.emplace_back(), Copy(rest_->Slice(0, rows)));
      rest_ = rows < rest_->num_rows() ? rest_->Slice(rows) : nullptr;
      row_ += rows;
      bytes += BytesOf(*parts.back());
      is_full = end.has_value();
    }
    // No one asks for more after the last row, so this is the moment to see that there is none.
    const bool is_last = row_ == promise_.rows;
    if (is_last && failure_.ok()) failure_ = Fetch();
    if (is_last || parts.empty()) ARROW_RETURN_NOT_OK(failure_);
    if (parts.empty()) return std::nullopt;
    Result<BatchPtr> block = Concatenate(std::move(parts));
    ARROW_RETURN_NOT_OK(WithContext(block.status(), promise_.name));
    return SourceBlock{*std::move(block), first_row};
  }

  int64_t HeldBytes() const override { return batch_bytes_; }

 private:
  /// Sets `rest_` to the next batch that has rows, unless there is none.
  Status Fetch() {
    BatchPtr batch;
    while (!has_ended_ && (!batch || batch->num_rows() == 0)) {
      ARROW_ASSIGN_OR_RAISE(batch, next_());
      has_ended_ = batch == nullptr;
      const int64_t end = row_ + (batch ? batch->num_rows() : 0);
      if (promise_.rows && (batch ? end > *promise_.rows : end < *promise_.rows)) {
        return DataError(promise_.name, ": count() gave ", *promise_.rows,
                         " rows, but read() went ", batch ? "on to row " : "only up to row ", end,
                         ". It must yield the rows from first_row to the end of the split.");
      }
    }
    if (!batch) return {};
    CountNulls(*batch);
    if (promise_.schema) {
      const Result<BatchPtr> conformed = Conform(batch, promise_.schema, Casting::kDeclared);
      ARROW_RETURN_NOT_OK(WithContext(conformed.status(), promise_.name));
      batch = *conformed;
    }
    batch_bytes_ = BytesOf(*batch);
    rest_ = std::move(batch);
    return {};
  }

  /// How many rows of `rest_` complete a block that has `bytes` so far, if it ends among them.
  ///
  /// A block ends with a row whose count from the split's start is a multiple of a power of two, if
  /// that many rows of its size would fill one. That holds wherever reading began. Only where large
  /// rows keep missing such places does a block end by its own bytes.
  std::optional<int64_t> BlockEnd(int64_t bytes) const {
    const int64_t usual = ordering_.functions.usual_rows;
    const int64_t to_usual = usual - row_ % usual;
    const int64_t rows = std::min(to_usual, rest_->num_rows());
    const int64_t all_bytes = BytesOf(*rest_->Slice(0, rows));
    const int64_t most_bytes = kMostBlocksInOne * ordering_.block_bytes;
    for (int64_t end = 1; end <= rows; ++end) {
      const int64_t power = std::min(usual, (row_ + end) & -(row_ + end));
      if (all_bytes * power < ordering_.block_bytes && bytes + all_bytes < most_bytes) continue;
      if (BytesOf(*rest_->Slice(end - 1, 1)) * power >= ordering_.block_bytes ||
          bytes + BytesOf(*rest_->Slice(0, end)) >= most_bytes) {
        return end;
      }
    }
    return rows == to_usual ? std::optional(rows) : std::nullopt;
  }

  NextBatch next_;
  SplitPromise promise_;
  const OrderingPolicy& ordering_;
  BatchPtr rest_;  ///< Of the latest batch.
  int64_t batch_bytes_ = 0;
  int64_t row_;
  bool has_ended_;
  Status failure_;  ///< It comes after the rows before it.
};

}  // namespace

std::unique_ptr<SplitReader> ReadReplayedBatches(NextBatch next, int64_t first_row,
                                                 const OrderingPolicy& ordering,
                                                 const ReadContext& context) {
  return std::make_unique<ReplayedBatches>(std::move(next), first_row, ordering, context);
}

std::unique_ptr<SplitReader> ReadEnteredBatches(NextBatch next, int64_t first_row,
                                                SplitPromise promise,
                                                const OrderingPolicy& ordering) {
  return std::make_unique<EnteredBatches>(std::move(next), first_row, std::move(promise), ordering);
}

}  // namespace feedrail::internal
