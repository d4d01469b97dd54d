#pragma once

#include <arrow/compute/expression.h>

#include <map>
#include <variant>
#include <vector>

#include "feedrail/operators/segment.h"

namespace feedrail::internal {

/// A filter that comes later, by which splits may be ruled out.
struct Predicate {
  const arrow::compute::Expression* expression;
  SchemaPtr schema;  ///< Of the rows that it filters.
  /// What its columns are called here, for those that reach it unchanged.
  std::map<std::string, std::string> columns;
};

/// One side of a train_test_split.
struct SplitSide {
  uint64_t key = 0;
  double test_share = 0;
  bool is_test = false;

  bool Holds(Position position) const;

  /// The rows of this side among consecutive ones from `first` on.
  Result<BatchPtr> Filter(const BatchPtr& rows, Position first) const;
};

/// All that the rewrites ask of one source. The scan stage carries it out.
struct ScanPlan {
  /// The rows on one side of a split, chosen by their identity or position. Timed as operator `op`.
  struct SampledRows {
    SplitSide side;
    uint64_t position_key = 0;  ///< Tells sources apart where no file's name does.
    int op = kNoOperator;
  };

  struct FirstRows {
    int64_t rows = 0;
  };

  /// The output of native `steps`. The `counting_steps` give the same rows with fewer columns.
  struct FilteredRows {
    std::vector<SegmentStep> steps;
    SchemaPtr schema;
    std::vector<SegmentStep> counting_steps;
    std::optional<std::vector<std::string>> counting_columns;
  };

  using RowChoice = std::variant<SampledRows, FirstRows, FilteredRows>;

  std::optional<std::vector<std::string>> columns;
  std::vector<Predicate> predicates;
  /// Made one after the other, before ranks get their shares, so that the rows which are left can
  /// be counted and shared out equally.
  std::vector<RowChoice> row_choices;
};

}  // namespace feedrail::internal
