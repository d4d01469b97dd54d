#include "feedrail/jobs/in_place.h"

#include <arrow/array.h>
#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/record_batch.h>

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/cast.h"
#include "feedrail/core/parallel.h"
#include "feedrail/core/random.h"
#include "feedrail/exec/scan/scan.h"
#include "feedrail/formats/row_finder.h"
#include "feedrail/operators/projection.h"
#include "feedrail/plan/rewrite/rewrite.h"
#include "feedrail/plan/streams.h"
#include "feedrail/storage/session.h"

namespace feedrail::internal {
namespace {

/// Some of the numbers below a count, with the means to find the nth of them.
class RowSubset {
 public:
  static constexpr int64_t kWordBits = 64;

  explicit RowSubset(int64_t count) : words_((count + kWordBits - 1) / kWordBits) {}

  /// Threads may add at once, to different words.
  void Add(int64_t row) { words_[row / kWordBits] |= uint64_t{1} << row % kWordBits; }

  /// Call it after the last Add.
  void Close() {
    for (size_t word = 0; word < words_.size(); ++word) {
      if (word % kGroupWords == 0) ends_.push_back(size());
      ends_.back() += std::popcount(words_[word]);
    }
  }

  int64_t size() const { return ends_.empty() ? 0 : ends_.back(); }

  int64_t operator[](int64_t place) const {
    const size_t group = PartWithRow(ends_, place);
    place -= group > 0 ? ends_[group - 1] : 0;
    size_t word = group * kGroupWords;
    for (; place >= std::popcount(words_[word]); ++word) place -= std::popcount(words_[word]);
    uint64_t bits = words_[word];
    for (; place > 0; --place) bits &= bits - 1;
    return static_cast<int64_t>(word) * kWordBits + std::countr_zero(bits);
  }

 private:
  static constexpr size_t kGroupWords = 16;

  std::vector<uint64_t> words_;
  std::vector<int64_t> ends_;  ///< How many there are up to the end of each group of words.
};

using RowSubsetPtr = std::shared_ptr<const RowSubset>;

/// The first `count` of the input's rows, or of those in `subset` if that is not null, each passed
/// through `finish` with its number in the input.
class DerivedRows final : public RowAccess {
 public:
  using Finish = std::function<Result<BatchPtr>(BatchPtr, RowList, const ReadContext&)>;

  DerivedRows(RowAccessPtr input, RowSubsetPtr subset, int64_t count, Finish finish)
      : input_(std::move(input)),
        subset_(std::move(subset)),
        count_(std::min(count, subset_ ? subset_->size() : input_->num_rows())),
        finish_(std::move(finish)) {}

  int64_t num_rows() const override { return count_; }
  int64_t BytesOfRow(int64_t row) const override { return input_->BytesOfRow(InInput(row)); }

  Result<BatchPtr> Take(RowList rows, const ReadContext& context) const override {
    std::vector<int64_t> theirs(rows.size());
    std::ranges::transform(rows, theirs.begin(), [&](int64_t row) { return InInput(row); });
    ARROW_ASSIGN_OR_RAISE(BatchPtr taken, input_->Take(theirs, context));
    return finish_(std::move(taken), theirs, context);
  }

 private:
  int64_t InInput(int64_t row) const { return subset_ ? (*subset_)[row] : row; }

  RowAccessPtr input_;
  RowSubsetPtr subset_;
  int64_t count_;
  Finish finish_;
};

class JoinedRows final : public RowAccess {
 public:
  JoinedRows(std::vector<RowAccessPtr> inputs, SchemaPtr schema)
      : inputs_(std::move(inputs)), schema_(std::move(schema)) {
    for (int64_t end = 0; const RowAccessPtr& input : inputs_) {
      ends_.push_back(end += input->num_rows());
    }
  }

  int64_t num_rows() const override { return ends_.back(); }

  int64_t BytesOfRow(int64_t row) const override {
    const size_t part = PartWithRow(ends_, row);
    return inputs_[part]->BytesOfRow(row - (part > 0 ? ends_[part - 1] : 0));
  }

  Result<BatchPtr> Take(RowList rows, const ReadContext& context) const override {
    return TakeFromParts(ends_, rows, [&](size_t part, RowList own) -> Result<BatchPtr> {
      ARROW_ASSIGN_OR_RAISE(const BatchPtr taken, inputs_[part]->Take(own, context));
      return Conform(taken, schema_);
    });
  }

 private:
  std::vector<RowAccessPtr> inputs_;
  SchemaPtr schema_;
  std::vector<int64_t> ends_;
};

Result<BatchPtr> WithRowNumbers(const BatchPtr& rows, const std::string& name, RowList numbers) {
  arrow::Int64Builder builder(BufferPool());
  ARROW_RETURN_NOT_OK(builder.AppendValues(numbers.data(), std::ssize(numbers)));
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr column, builder.Finish());
  return rows->AddColumn(rows->num_columns(), name, column);
}

Result<BatchPtr> WithRowPaths(const BatchPtr& rows, const RowAccess& source, RowList numbers) {
  arrow::StringBuilder builder(BufferPool());
  for (const int64_t row : numbers) ARROW_RETURN_NOT_OK(builder.Append(source.PathOfRow(row)));
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr column, builder.Finish());
  return rows->AddColumn(rows->num_columns(), kPathColumn, column);
}

void AddLastColumnTo(RowSubset& subset, const arrow::RecordBatch& rows) {
  if (rows.num_rows() == 0) return;
  const auto* numbers = rows.column_data().back()->GetValues<int64_t>(1);
  for (const int64_t row : std::span(numbers, rows.num_rows())) subset.Add(row);
}

bool SplitsRows(const ScanPlan::RowChoice& choice) {
  return std::holds_alternative<ScanPlan::SampledRows>(choice);
}

const RowFinder* RowFinderOf(const Source& source) {
  const auto* finder = dynamic_cast<const RowFinder*>(&source);
  return finder != nullptr && finder->finds_rows() ? finder : nullptr;
}

class InPlaceOpener {
 public:
  InPlaceOpener(const Settings& settings, const Cancellation& cancellation)
      : settings_(settings),
        io_(settings.cache, cancellation),
        context_(CountingContext(cancellation, {}, io_.get())) {}

  Result<RowAccessPtr> Open(const Bound& bound) {
    if (bound.read != nullptr) return OpenSourceOf(bound);
    std::vector<RowAccessPtr> inputs;
    for (const Bound& input : bound.inputs) {
      ARROW_ASSIGN_OR_RAISE(inputs.emplace_back(), Open(input));
    }
    if (inputs.size() > 1) return std::make_shared<JoinedRows>(std::move(inputs), bound.schema);

    const bool filters = bound.op && bound.op->count_effect() != CountEffect::kKeeps;
    if (filters && !subsets_.contains(bound.id)) {
      ARROW_ASSIGN_OR_RAISE(subsets_[bound.id], RowsPassing(bound));
    }
    const auto* limit = bound.as<LimitOptions>();
    return std::make_shared<DerivedRows>(
        inputs[0], filters ? subsets_[bound.id] : nullptr,
        limit != nullptr ? limit->rows : INT64_MAX,
        [op = filters ? nullptr : bound.op, names = bound.schema->field_names(),
         limits = settings_.limits](BatchPtr rows, RowList,
                                    const ReadContext& context) -> Result<BatchPtr> {
          const OperatorContext applying{.cancellation = context.cancellation, .limits = limits};
          if (op) ARROW_RETURN_NOT_OK(op->Apply(rows, applying).Value(&rows));
          return Project(*rows, names);
        });
  }

  int64_t held_bytes() const {
    int64_t bytes = 0;
    for (const auto& [step, held] : held_) bytes += held;
    return bytes;
  }

 private:
  Result<RowAccessPtr> RowsOf(int step, const SourcePtr& source) {
    const RowFinder* finder = RowFinderOf(*source);
    if (finder == nullptr) return RowAccessOf(source);
    ARROW_ASSIGN_OR_RAISE(RowFinder::Found found,
                          finder->FindRows({.threads = settings_.threads,
                                            .cancellation = context_.cancellation,
                                            .session = io_.get(),
                                            .memory_limit = settings_.memory_limit}));
    held_[step] = found.held_bytes;
    return std::move(found.rows);
  }

  /// It does what the scan stage would, but for the filters and limits that have steps of their
  /// own.
  Result<RowAccessPtr> OpenSourceOf(const Bound& read) {
    const std::vector<std::string> names = read.schema->field_names();
    ScanRequest request{.columns = names};
    const bool adds_paths = read.opened.adds_paths && std::erase(*request.columns, kPathColumn) > 0;
    const bool adds_ids =
        read.opened.adds_row_ids && std::erase(*request.columns, kRowIdColumn) > 0;
    ARROW_ASSIGN_OR_RAISE(RowAccessPtr source, RowsOf(read.id, read.opened.source->Serve(request)));
    if (!names.empty()) {
      if (RowAccessPtr mapped = source->Mapped(settings_.memory_limit / 2))
        source = std::move(mapped);
    }
    if (!subsets_.contains(read.id)) {
      ARROW_ASSIGN_OR_RAISE(subsets_[read.id], RowsOnSide(read, source->num_rows()));
    }
    return std::make_shared<DerivedRows>(
        source, subsets_[read.id], INT64_MAX,
        [=](BatchPtr rows, RowList numbers, const ReadContext&) -> Result<BatchPtr> {
          if (adds_paths) ARROW_RETURN_NOT_OK(WithRowPaths(rows, *source, numbers).Value(&rows));
          if (adds_ids)
            ARROW_RETURN_NOT_OK(WithRowNumbers(rows, kRowIdColumn, numbers).Value(&rows));
          return adds_paths || adds_ids ? Project(*rows, names) : rows;
        });
  }

  /// Those that a train_test_split leaves of a source's `count` rows. Null for all.
  Result<RowSubsetPtr> RowsOnSide(const Bound& read, int64_t count) const {
    ScanPlan plan{.columns = std::vector<std::string>{kRowIdColumn}};
    plan.row_choices = read.scan_plan.row_choices;
    while (!plan.row_choices.empty() && !SplitsRows(plan.row_choices.back())) {
      plan.row_choices.pop_back();
    }
    if (plan.row_choices.empty()) return nullptr;
    OpenedSource opened = read.opened;
    opened.adds_row_ids = true;
    opened.schema = arrow::schema({arrow::field(kRowIdColumn, arrow::int64())});
    ARROW_ASSIGN_OR_RAISE(const auto scan, Scan::Make(opened, plan,
                                                      {.threads = settings_.threads,
                                                       .cancellation = context_.cancellation,
                                                       .session = io_.get(),
                                                       .ordering = settings_.ordering}));
    auto subset = std::make_shared<RowSubset>(count);
    for (int64_t split = 0; split < scan->info().num_splits; ++split) {
      ARROW_ASSIGN_OR_RAISE(const auto reader, scan->Open(split, 0, context_));
      while (true) {
        ARROW_ASSIGN_OR_RAISE(const std::optional<SourceBlock> block, reader->Next());
        if (!block) break;
        AddLastColumnTo(*subset, *block->rows);
      }
    }
    subset->Close();
    return subset;
  }

  /// Runs a filter on its own columns and the rows' numbers.
  Result<RowSubsetPtr> RowsPassing(Bound filter) {
    ARROW_RETURN_NOT_OK(PushColumnsDown(filter, Names()));
    ARROW_ASSIGN_OR_RAISE(const RowAccessPtr input, Open(filter.inputs[0]));
    const int64_t count = input->num_rows();
    auto subset = std::make_shared<RowSubset>(count);
    ARROW_RETURN_NOT_OK(ParallelFor(
        (count + kMostRandomRows - 1) / kMostRandomRows, settings_.threads, [&](int64_t part) {
          const int64_t first = part * kMostRandomRows;
          return AddPassing(*filter.op, *input, first, std::min(count, first + kMostRandomRows),
                            *subset);
        }));
    subset->Close();
    return subset;
  }

  /// In blocks of the usual size. Of small rows, it asks only a few for theirs.
  Status AddPassing(const Operator& filter, const RowAccess& input, int64_t first, int64_t end,
                    RowSubset& subset) const {
    constexpr int64_t kSampledEvery = 64;
    for (int64_t stop = first; first < end; first = stop) {
      ARROW_RETURN_NOT_OK(context_.cancellation->Check());
      for (int64_t bytes = 0; stop < end && bytes < kBlockBytes;) {
        const int64_t row_bytes = input.BytesOfRow(stop);
        const int64_t rows = row_bytes < kBlockBytes / kSampledEvery / 16 ? kSampledEvery : 1;
        bytes += row_bytes * rows;
        stop = std::min(end, stop + rows);
      }
      std::vector<int64_t> numbers(stop - first);
      std::iota(numbers.begin(), numbers.end(), first);
      ARROW_ASSIGN_OR_RAISE(BatchPtr rows, input.Take(numbers, context_));
      ARROW_ASSIGN_OR_RAISE(rows, WithRowNumbers(rows, "\x01row", numbers));
      ARROW_ASSIGN_OR_RAISE(rows, filter.Apply(rows, {.cancellation = context_.cancellation}));
      AddLastColumnTo(subset, *rows);
    }
    return {};
  }

  const Settings& settings_;
  ScopedSession io_;
  ReadContext context_;
  std::map<int, RowSubsetPtr> subsets_;  ///< By the steps' numbers.
  std::map<int, int64_t> held_;          ///< Likewise.
};

}  // namespace

bool IsReadInPlace(const Bound& bound) {
  return !bound.Any([](const Bound& each) {
    if (!each.schema) return true;
    if (each.read != nullptr) {
      const SourcePtr& source = each.opened.source;
      return (!RowAccessOf(source) && RowFinderOf(*source) == nullptr) ||
             !each.opened.notes.empty();
    }
    const Properties properties = each.step().properties();
    const bool is_native = each.op && !each.op->info().runs_user_code && !properties.draws_order &&
                           !properties.repeats_rows;
    return !is_native && !each.is_in_source && each.as<LimitOptions>() == nullptr &&
           each.as<UnionOptions>() == nullptr;
  });
}

Result<RowAccessPtr> OpenInPlace(const Bound& bound, const Settings& settings,
                                 const Cancellation& cancellation, int64_t* held_bytes) {
  InPlaceOpener opener(settings, cancellation);
  ARROW_ASSIGN_OR_RAISE(RowAccessPtr rows, opener.Open(bound));
  if (held_bytes != nullptr) *held_bytes += opener.held_bytes();
  return rows;
}

int64_t MeanRowBytes(int64_t rows, const std::function<int64_t(int64_t)>& bytes_of_row) {
  const int64_t sampled = std::min(rows, kMostRandomRows / 8);
  Random random(0);
  int64_t bytes = 0;
  for (int64_t i = 0; i < sampled; ++i) {
    bytes += bytes_of_row(sampled == rows ? i : static_cast<int64_t>(random.Below(rows)));
  }
  return bytes / std::max<int64_t>(1, sampled);
}

}  // namespace feedrail::internal
