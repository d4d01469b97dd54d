// A stream operator, as docs/architecture.md shows it. Builds with tests have it in the extension.

#include <arrow/array.h>
#include <arrow/record_batch.h>

#include <algorithm>

#include "feedrail/exec/operators/windowed.h"

namespace feedrail::internal {

struct SortWithinOptions {
  std::string column;
  int64_t window = 0;
};

void Visit(Fields& field, SortWithinOptions& x) {
  field("column", x.column);
  field("window", x.window, {.least = 1});
}

/// Sorts each window of rows by a column of integers.
class SortWithin final : public WindowedOperator {
 public:
  explicit SortWithin(const SortWithinOptions& options)
      : WindowedOperator("sort_within", "sort_within(" + options.column + ")", options.window),
        column_(options.column) {}

  Properties properties() const override {
    return {.count = CountEffect::kKeeps,
            .picks_by_position = false,
            .draws_order = false,
            .repeats_rows = false};
  }

  Result<SchemaPtr> OutputSchema(const SchemaPtr& input) const override {
    if (input) ARROW_RETURN_NOT_OK(FindColumn(*input, column_));
    return input;
  }

  std::optional<Names> NeededColumns(const Names& wanted) const override {
    Names needed = wanted;
    needed.insert(column_);
    return needed;
  }

  std::optional<std::string> PredicateInput(const std::string& /*output*/) const override {
    return std::nullopt;  // Filtering first would put other rows in each window.
  }

  Result<Output> Flush(Output window, uint64_t /*random_key*/) const override {
    std::vector<const int64_t*> keys;
    for (const BatchPtr& block : window.blocks) {
      ARROW_ASSIGN_OR_RAISE(const int index, FindColumn(*block->schema(), column_));
      const ArrayPtr values = block->column(index);
      if (values->type_id() != arrow::Type::INT64 || values->null_count() > 0) {
        return SchemaError("column '", column_, "' must be int64, without nulls. Cast it first.");
      }
      keys.push_back(values->data()->GetValues<int64_t>(1));
    }
    std::ranges::stable_sort(window.rows, {}, [&](RowRef at) { return keys[at.source][at.row]; });
    return window;
  }

 private:
  std::string column_;
};

FEEDRAIL_REGISTER(StepType, kSortWithinStep,
                  StepType::Of<SortWithin, SortWithinOptions>("sort_within"));

}  // namespace feedrail::internal
