#include <arrow/array.h>
#include <arrow/record_batch.h>

#include <algorithm>

#include "feedrail/core/batch_rows.h"
#include "feedrail/core/cast.h"
#include "feedrail/exec/operators/windowed.h"
#include "feedrail/operators/list_column.h"
#include "feedrail/plan/sequences.h"

namespace feedrail::internal {
namespace {

/// The default window. Streams divide it, down to the least.
constexpr int64_t kBucketBytes = int64_t{32} << 20;
constexpr int64_t kLeastBucketBytes = int64_t{2} << 20;
constexpr int64_t kLeastBucketRows = 32;
constexpr int64_t kMostBucketRows = int64_t{1} << 18;

struct SizedRow {
  int64_t length = 0;
  RowRef row;
};

Status CheckHasLength(const arrow::Schema& schema, const std::string& column) {
  ARROW_ASSIGN_OR_RAISE(const int index, FindColumn(schema, column));
  const TypePtr& type = schema.field(index)->type();
  if (ListColumn::ItemType(type) || arrow::is_integer(type->id()) ||
      arrow::is_base_binary_like(type->id())) {
    return {};
  }
  return SchemaError("column '", column, "' is ", type->ToString(),
                     ", which has no length. Name a column of lists, of text, or of integers that "
                     "are the rows' lengths.");
}

/// A null has the length 0, and text that of its bytes.
Status MeasureRows(ArrayPtr column, uint32_t source, std::vector<SizedRow>& rows) {
  const auto add = [&](const auto& length_of) {
    for (uint32_t row = 0; row < column->length(); ++row) {
      rows.push_back({column->IsNull(row) ? 0 : length_of(row), {source, row}});
    }
    return Status();
  };
  if (const std::optional<ListColumn> lists = ListColumn::Of(*column->data())) {
    return add([&](int64_t row) { return lists->Length(row); });
  }
  if (!arrow::is_integer(column->type_id())) {
    ARROW_ASSIGN_OR_RAISE(column, CastArray(column, arrow::large_binary()));
    return add([&](int64_t row) {
      return static_cast<const arrow::LargeBinaryArray&>(*column).value_length(row);
    });
  }
  ARROW_ASSIGN_OR_RAISE(column, CastArray(column, arrow::int64()));
  return add([&](int64_t row) { return column->data()->GetValues<int64_t>(1)[row]; });
}

std::string DescribeBucket(const BucketOptions& options) {
  const auto show = [](const std::string& name, std::optional<int64_t> value) {
    return value ? ", " + name + "=" + std::to_string(*value) : "";
  };
  return "bucket(" + options.column + show("max_tokens", options.max_tokens) +
         show("batch_size", options.batch_size) + show("window", options.window) + ")";
}

/// Sorts a window by length, cuts it into batches, and permutes those. It makes a row of each.
class BucketOperator final : public WindowedOperator {
 public:
  explicit BucketOperator(const BucketOptions& options)
      : WindowedOperator("bucket", DescribeBucket(options), 0), options_(options) {}

  Properties properties() const override {
    return {.count = CountEffect::kChanges,
            .picks_by_position = true,
            .draws_order = true,
            .repeats_rows = false};
  }
  Result<SchemaPtr> OutputSchema(const SchemaPtr& input) const override {
    if (!input || input->num_fields() == 0) return input;
    ARROW_RETURN_NOT_OK(WithContext(CheckHasLength(*input, options_.column), "bucket"));
    return SchemaOfBatches(*input);
  }
  /// The columns decide where a window ends, and so which rows share a batch.
  std::optional<Names> NeededColumns(const Names& /*wanted*/) const override {
    return std::nullopt;
  }
  std::optional<std::string> PredicateInput(const std::string& /*output*/) const override {
    return std::nullopt;
  }

  Result<Output> Flush(Output window, uint64_t random_key) const override {
    ARROW_RETURN_NOT_OK(CheckHasLength(*window.blocks[0]->schema(), options_.column));
    std::vector<SizedRow> rows;
    for (uint32_t source = 0; const BatchPtr& block : window.blocks) {
      ARROW_RETURN_NOT_OK(MeasureRows(block->GetColumnByName(options_.column), source++, rows));
    }
    Random random(random_key);
    random.Shuffle(rows);  // Rows of one length get other neighbours in each epoch.
    std::ranges::stable_sort(rows, {}, &SizedRow::length);
    ARROW_ASSIGN_OR_RAISE(std::vector<std::span<const SizedRow>> batches, Cut(rows));
    random.Shuffle(batches);

    std::vector<int64_t> bounds = {0};
    window.rows.clear();
    for (const std::span<const SizedRow> batch : batches) {
      std::ranges::transform(batch, std::back_inserter(window.rows), &SizedRow::row);
      bounds.push_back(std::ssize(window.rows));
    }
    window.made = std::ssize(batches);
    window.make = [bounds = std::move(bounds)](const Output& self, int64_t first,
                                               int64_t count) -> Result<BatchPtr> {
      std::vector<int64_t> own(bounds.begin() + first, bounds.begin() + first + count + 1);
      for (int64_t& bound : own) bound -= bounds[first];
      ARROW_ASSIGN_OR_RAISE(
          const BatchPtr gathered,
          Gather(self.blocks, std::span(self.rows).subspan(bounds[first], own.back())));
      return AsBatches(*gathered, std::move(own));
    };
    return window;
  }

  NodePtr Lower(const Lowering& lowering) const override {
    // Whole batches in a window leave only the last of an epoch short.
    const int64_t multiple = options_.max_tokens ? 1 : options_.batch_size.value_or(1);
    const int64_t rows = options_.window.value_or(kMostBucketRows);
    const int64_t bytes = std::max(kLeastBucketBytes, kBucketBytes / lowering.required.sharers);
    BlockRequirements required = lowering.NoRequirements();
    required.needs_counts = false;
    return MakeNode(lowering.input(0, required), lowering,
                    {.rows = (rows + multiple - 1) / multiple * multiple,
                     .bytes = options_.window ? 0 : bytes,
                     .multiple = multiple,
                     .least_of_pass = options_.window ? 0 : kLeastBucketRows},
                    lowering.Key());
  }

 private:
  Result<std::vector<std::span<const SizedRow>>> Cut(std::span<const SizedRow> sorted) const {
    const int64_t max_tokens = options_.max_tokens.value_or(kEndless);
    if (sorted.front().length < 0) {
      return DataError("a row's length in '", options_.column, "' is ", sorted.front().length,
                       ". Filter such rows out first.");
    }
    if (sorted.back().length > max_tokens) {
      return DataError("a row has a length of ", sorted.back().length, " in '", options_.column,
                       "', more than max_tokens=", max_tokens,
                       ". Raise max_tokens, or shorten or filter out such rows first.");
    }
    std::vector<std::span<const SizedRow>> batches;
    while (!sorted.empty()) {
      const int64_t most = std::min(std::ssize(sorted), options_.batch_size.value_or(kEndless));
      int64_t size = 1;
      while (size < most && size < max_tokens / std::max<int64_t>(1, sorted[size].length)) ++size;
      batches.push_back(sorted.first(size));
      sorted = sorted.subspan(size);
    }
    return batches;
  }

  BucketOptions options_;
};

Result<StepPtr> MakeBucket(BucketOptions& options, PlanDraft& draft) {
  if (!options.max_tokens && !options.batch_size) {
    return Status::Invalid("bucket needs max_tokens, batch_size, or both.");
  }
  draft.scope.shuffles = draft.scope.is_bucketed = true;
  return std::make_shared<BucketOperator>(options);
}

}  // namespace

void Visit(Fields& field, BucketOptions& x) {
  constexpr FieldRule kSize{.least = 1, .most = int64_t{1} << 40};
  field("column", x.column);
  field("max_tokens", x.max_tokens, kSize);
  field("batch_size", x.batch_size, kSize);
  field("window", x.window, kSize);
}

FEEDRAIL_REGISTER(StepType, kBucketStep, StepType::MadeBy<BucketOptions, MakeBucket>("bucket"));

}  // namespace feedrail::internal
