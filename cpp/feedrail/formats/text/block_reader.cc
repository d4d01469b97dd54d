#include "feedrail/formats/text/block_reader.h"

#include <arrow/array/array_base.h>
#include <arrow/array/util.h>
#include <arrow/record_batch.h>

#include <deque>
#include <variant>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/gather.h"
#include "feedrail/core/thread_pool.h"

namespace feedrail::internal::text {
namespace {

class TextWarnings final : public RunState {
 public:
  explicit TextWarnings(std::vector<std::string> warnings) : warnings_(std::move(warnings)) {}

  std::vector<std::string> Warnings() const override { return warnings_; }

 private:
  std::vector<std::string> warnings_;
};

class BlockReader final : public SplitReader {
 public:
  BlockReader(std::shared_ptr<const Reading> reading, Range range, int64_t first_row,
              ReadContext context)
      : reading_(std::move(reading)),
        range_(range),
        first_row_(first_row),
        context_(std::move(context)) {}

  Status Open() {
    if (reading_->index && range_.begin > 0) {
      ARROW_ASSIGN_OR_RAISE(const IndexedRange known,
                            reading_->index->Find(range_.file, range_.begin, range_.end, context_));
      if (known.rows == 0) return {};
      range_.first = known.first;
    }
    return OpenRows(*reading_, range_, context_).Value(&rows_);
  }

  Result<std::optional<SourceBlock>> Next() override {
    while (true) {
      while (ready_.empty()) {
        if (rows_ == nullptr || rows_->done()) return std::nullopt;
        ARROW_RETURN_NOT_OK(Refill());
      }
      Item item = std::move(ready_.front());
      ready_.pop_front();
      if (auto* block = std::get_if<SourceBlock>(&item)) {
        ready_bytes_ -= BytesOf(*block->rows);
        return std::move(*block);
      }
      ARROW_RETURN_NOT_OK(context_.cancellation->Check());
      const Status error = rows_->Locate(std::get<Chunk::Fault>(item), reading_->skips_errors);
      ARROW_RETURN_NOT_OK(IsDataError(error) ? context_.tolerate(error) : error);
    }
  }

  int64_t HeldBytes() const override {
    return ready_bytes_ + (rows_ != nullptr ? rows_->HeldBytes() : 0);
  }

 private:
  using Item = std::variant<SourceBlock, Chunk::Fault>;

  Status Refill() {
    std::vector<Chunk> chunks;
    const auto has_room = [&] {
      const int64_t bytes = 2 * reading_->rule.bytes * std::ssize(chunks);
      return std::ssize(chunks) < at_once_ && (!context_.may_hold || context_.may_hold(bytes));
    };
    do {
      ARROW_RETURN_NOT_OK(rows_->Read(reading_->rule, first_row_, chunks.emplace_back()));
    } while (!rows_->done() && has_room());
    // The first block comes alone, since the loop is waiting for it.
    at_once_ = reading_->blocks_at_once;

    std::vector<BatchPtr> batches(chunks.size());
    ARROW_RETURN_NOT_OK(ThreadPool::Spread(
        std::ssize(chunks), [&](int64_t i) { return Decode(chunks[i]).Value(&batches[i]); }));
    for (size_t i = 0; i < chunks.size(); ++i) ARROW_RETURN_NOT_OK(Queue(chunks[i], batches[i]));
    return {};
  }

  /// Null if no row is left.
  Result<BatchPtr> Decode(Chunk& chunk) const {
    const FileForm& form = rows_->form();
    ARROW_RETURN_NOT_OK(MakeUtf8(chunk, form.encoding));
    if (chunk.rows.empty()) return nullptr;
    const auto decoded =
        reading_->files->format().Decode(*form.layout, reading_->projection, chunk);
    if (!decoded.ok())
      return WithContext(decoded.status(), reading_->files->list().Show(range_.file));
    arrow::ArrayVector columns;
    auto next = decoded->begin();
    for (const auto& constant : reading_->constants) {
      if (constant == nullptr) {
        columns.push_back(*next++);
        continue;
      }
      ARROW_ASSIGN_OR_RAISE(
          columns.emplace_back(),
          arrow::MakeArrayFromScalar(*constant->at(range_.file), chunk.size(), BufferPool()));
    }
    return arrow::RecordBatch::Make(reading_->schema, chunk.size(), std::move(columns));
  }

  /// Queues the faults, and the runs of good rows between them.
  Status Queue(Chunk& chunk, const BatchPtr& batch) {
    int64_t first = 0;
    const auto queue_before = [&](int64_t number) -> Status {
      const int64_t last = std::ranges::lower_bound(chunk.rows, number, {}, &Chunk::Row::number) -
                           chunk.rows.begin();
      if (last > first) {
        SourceBlock block{batch, chunk.rows[first].number};
        if (last - first < chunk.size()) {
          ARROW_ASSIGN_OR_RAISE(block.rows, Copy(batch->Slice(first, last - first)));
        }
        ready_bytes_ += BytesOf(*block.rows);
        ready_.emplace_back(std::move(block));
      }
      first = last < chunk.size() && chunk.rows[last].number == number ? last + 1 : last;
      return {};
    };
    for (auto& [number, fault] : chunk.faults) {
      if (number < first_row_) continue;
      ARROW_RETURN_NOT_OK(queue_before(number));
      ready_.emplace_back(std::move(fault));
    }
    return queue_before(INT64_MAX);
  }

  std::shared_ptr<const Reading> reading_;
  Range range_;
  int64_t first_row_;
  ReadContext context_;
  std::unique_ptr<RowReader> rows_;
  std::deque<Item> ready_;
  int64_t ready_bytes_ = 0;
  int at_once_ = 1;
};

}  // namespace

std::shared_ptr<RunState> NewWarnings(const Reading& reading) {
  constexpr size_t kMostWarnings = 5;
  std::vector<std::string> warnings;
  if (!reading.warning.empty()) warnings.push_back(reading.warning);
  for (const Column& column : reading.projection.columns) {
    const std::string& doubt = column.notation.doubt;
    if (!doubt.empty() && warnings.size() < kMostWarnings) warnings.push_back(doubt);
  }
  return std::make_shared<TextWarnings>(std::move(warnings));
}

Result<std::unique_ptr<RowReader>> OpenRows(const Reading& reading, Range range,
                                            const ReadContext& context) {
  auto rows = RowReader::Open(*reading.files, range, true, context);
  if (!IsDataError(rows.status())) return rows;
  // A file counts as one skip, however many splits it has.
  if (range.begin == 0 || !reading.skips_errors) {
    ARROW_RETURN_NOT_OK(context.tolerate(rows.status()));
  }
  return nullptr;
}

Result<std::unique_ptr<SplitReader>> OpenBlocks(std::shared_ptr<const Reading> reading, Range range,
                                                int64_t first_row, const ReadContext& context) {
  auto reader = std::make_unique<BlockReader>(std::move(reading), range, first_row, context);
  ARROW_RETURN_NOT_OK(reader->Open());
  return reader;
}

}  // namespace feedrail::internal::text
