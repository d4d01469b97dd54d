#include "feedrail/formats/source_decorator.h"

#include <arrow/array.h>
#include <arrow/array/util.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/type.h>

#include <algorithm>
#include <limits>
#include <mutex>
#include <numeric>
#include <unordered_map>

#include "feedrail/core/buffer_pool.h"

namespace feedrail::internal {
namespace {

constexpr const char* kPathColumn = "path";

class PathReader final : public SplitReader {
 public:
  PathReader(std::unique_ptr<SplitReader> inner, std::string path, int position)
      : inner_(std::move(inner)), path_(std::move(path)), position_(position) {}

  Result<std::optional<SourceBlock>> Next() override {
    ARROW_ASSIGN_OR_RAISE(auto block, inner_->Next());
    if (!block) return block;
    ARROW_ASSIGN_OR_RAISE(auto paths,
                          arrow::MakeArrayFromScalar(path_, block->rows->num_rows(), BufferPool()));
    ARROW_ASSIGN_OR_RAISE(block->rows, block->rows->AddColumn(position_, kPathColumn, paths));
    return block;
  }

  int64_t HeldBytes() const override { return inner_->HeldBytes(); }

 private:
  std::unique_ptr<SplitReader> inner_;
  arrow::StringScalar path_;
  int position_;
};

class PathSource final : public SourceDecorator {
 public:
  PathSource(SourcePtr inner, int position)
      : SourceDecorator(std::move(inner)), position_(position) {
    info_.schema = *info_.schema->AddField(position, arrow::field(kPathColumn, arrow::utf8()));
  }

  Result<std::unique_ptr<SplitReader>> Open(int64_t split, int64_t first_row,
                                            const ReadContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(auto reader, inner_->Open(split, first_row, context));
    return std::make_unique<PathReader>(std::move(reader), PathOf(split), position_);
  }

  SourcePtr Select(const std::vector<std::string>& columns) const override {
    std::vector<std::string> others = columns;
    if (std::erase(others, kPathColumn) == 0) return inner_->Select(columns);
    SourcePtr selected = inner_->Select(others);
    if (!selected) return nullptr;
    const auto position = std::ranges::find(columns, kPathColumn) - columns.begin();
    return std::make_shared<PathSource>(std::move(selected), static_cast<int>(position));
  }

  SourcePtr Refine(int64_t rows) const override {
    SourcePtr refined = inner_->Refine(rows);
    return refined ? std::make_shared<PathSource>(std::move(refined), position_) : nullptr;
  }

  Result<std::vector<ValueRange>> ColumnStatistics(const std::string& column,
                                                   const OpenContext& context) const override {
    if (column == kPathColumn) return std::vector<ValueRange>();
    return inner_->ColumnStatistics(column, context);
  }

 private:
  int position_;
};

class ColumnReader final : public SplitReader {
 public:
  ColumnReader(std::unique_ptr<SplitReader> inner, std::vector<int> columns)
      : inner_(std::move(inner)), columns_(std::move(columns)) {}

  Result<std::optional<SourceBlock>> Next() override {
    ARROW_ASSIGN_OR_RAISE(auto block, inner_->Next());
    if (!block) return block;
    ARROW_ASSIGN_OR_RAISE(block->rows, block->rows->SelectColumns(columns_));
    return block;
  }

  int64_t HeldBytes() const override { return inner_->HeldBytes(); }

 private:
  std::unique_ptr<SplitReader> inner_;
  std::vector<int> columns_;
};

class ColumnSource final : public SourceDecorator {
 public:
  ColumnSource(SourcePtr inner, const std::vector<std::string>& columns)
      : SourceDecorator(std::move(inner)) {
    arrow::FieldVector fields;
    for (const std::string& name : columns) {
      columns_.push_back(info_.schema->GetFieldIndex(name));
      fields.push_back(info_.schema->field(columns_.back()));
    }
    info_.schema = arrow::schema(std::move(fields), info_.schema->metadata());
  }

  Result<std::unique_ptr<SplitReader>> Open(int64_t split, int64_t first_row,
                                            const ReadContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(auto reader, inner_->Open(split, first_row, context));
    return std::make_unique<ColumnReader>(std::move(reader), columns_);
  }

  SourcePtr Refine(int64_t rows) const override {
    SourcePtr refined = inner_->Refine(rows);
    return refined ? WithColumns(std::move(refined), info_.schema->field_names()) : nullptr;
  }

 private:
  std::vector<int> columns_;
};

class CountCachingSource final : public SourceDecorator {
 public:
  struct Cache {
    std::mutex mutex;
    std::unordered_map<int64_t, std::vector<int64_t>> blocks;
    std::unordered_map<int64_t, std::shared_ptr<Cache>> refined;  ///< By the rows asked for.
  };

  CountCachingSource(SourcePtr inner, std::shared_ptr<Cache> cache)
      : SourceDecorator(std::move(inner)), cache_(std::move(cache)) {}

  Result<std::vector<int64_t>> CountBlocks(int64_t split,
                                           const ReadContext& context) const override {
    std::unique_lock lock(cache_->mutex);
    if (const auto found = cache_->blocks.find(split); found != cache_->blocks.end()) {
      return found->second;
    }
    lock.unlock();
    ARROW_ASSIGN_OR_RAISE(auto blocks, inner_->CountBlocks(split, context));
    lock.lock();
    return cache_->blocks[split] = std::move(blocks);
  }

  SourcePtr Select(const std::vector<std::string>& columns) const override {
    SourcePtr selected = inner_->Select(columns);
    return selected ? std::make_shared<CountCachingSource>(std::move(selected), cache_) : nullptr;
  }

  SourcePtr Refine(int64_t rows) const override {
    SourcePtr refined = inner_->Refine(rows);
    if (!refined) return nullptr;
    const std::scoped_lock lock(cache_->mutex);
    std::shared_ptr<Cache>& cache = cache_->refined[rows];
    if (!cache) cache = std::make_shared<Cache>();
    return std::make_shared<CountCachingSource>(std::move(refined), cache);
  }

  SourcePtr ShuffleSplits(uint64_t key) const override {
    SourcePtr shuffled = inner_->ShuffleSplits(key);
    return shuffled ? std::make_shared<CountCachingSource>(std::move(shuffled), cache_) : nullptr;
  }

  Result<std::vector<ValueRange>> ColumnStatistics(const std::string& column,
                                                   const OpenContext& context) const override {
    return inner_->ColumnStatistics(column, context);
  }

 private:
  std::shared_ptr<Cache> cache_;
};

class HeadReader final : public SplitReader {
 public:
  HeadReader(std::unique_ptr<SplitReader> inner, int64_t end)
      : inner_(std::move(inner)), end_(end) {}

  Result<std::optional<SourceBlock>> Next() override {
    if (!inner_) return std::nullopt;
    ARROW_ASSIGN_OR_RAISE(auto block, inner_->Next());
    if (!block || block->first_row >= end_) return std::nullopt;
    if (block->first_row + block->rows->num_rows() >= end_) {
      block->rows = block->rows->Slice(0, end_ - block->first_row);
      inner_.reset();
    }
    return block;
  }

  int64_t HeldBytes() const override { return inner_ ? inner_->HeldBytes() : 0; }

 private:
  std::unique_ptr<SplitReader> inner_;
  int64_t end_;
};

class HeadSource final : public SourceDecorator {
 public:
  HeadSource(SourcePtr inner, int64_t splits, int64_t rows, int64_t rows_in_last)
      : SourceDecorator(std::move(inner)), rows_in_last_(rows_in_last) {
    info_.num_splits = splits;
    info_.estimated_rows = rows;
  }

  Result<std::unique_ptr<SplitReader>> Open(int64_t split, int64_t first_row,
                                            const ReadContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(auto reader, inner_->Open(split, first_row, context));
    if (split + 1 < info_.num_splits) return reader;
    return std::make_unique<HeadReader>(std::move(reader), rows_in_last_);
  }

  Result<std::vector<int64_t>> CountBlocks(int64_t split,
                                           const ReadContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(auto blocks, inner_->CountBlocks(split, context));
    if (split + 1 < info_.num_splits) return blocks;
    int64_t left = rows_in_last_;
    for (int64_t& rows : blocks) {
      rows = std::min(rows, left);
      left -= rows;
    }
    std::erase(blocks, 0);
    return blocks;
  }

 private:
  int64_t rows_in_last_;
};

}  // namespace

Result<SourcePtr> WithPaths(SourcePtr source) {
  const auto schema = source->info().schema;
  if (!schema->GetAllFieldIndices(kPathColumn).empty()) {
    return SchemaError("include_paths adds a column 'path', but the data already has one.");
  }
  return std::make_shared<PathSource>(std::move(source), schema->num_fields());
}

SourcePtr WithColumns(SourcePtr source, const std::vector<std::string>& columns) {
  if (columns == source->info().schema->field_names()) return source;
  if (SourcePtr selected = source->Select(columns)) return selected;
  return std::make_shared<ColumnSource>(std::move(source), columns);
}

SourcePtr WithCountCache(SourcePtr source) {
  if (source->info().counting != SourceInfo::Counting::kByScanning) return source;
  return std::make_shared<CountCachingSource>(std::move(source),
                                              std::make_shared<CountCachingSource::Cache>());
}

Result<SourcePtr> HeadOf(SourcePtr source, int64_t rows, const ReadContext& context) {
  int64_t before = 0;
  for (int64_t split = 0; split < source->info().num_splits; ++split) {
    ARROW_ASSIGN_OR_RAISE(const auto blocks, source->CountBlocks(split, context));
    const int64_t count = std::reduce(blocks.begin(), blocks.end());
    if (before + count >= rows) {
      return std::make_shared<HeadSource>(std::move(source), split + 1, rows, rows - before);
    }
    before += count;
  }
  return source;
}

}  // namespace feedrail::internal
