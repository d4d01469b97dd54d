#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "feedrail/core/batches.h"
#include "feedrail/formats/text/notation.h"

namespace feedrail::internal::text {

/// Values as text. One whose data() is null is null.
using Cells = std::span<const std::string_view>;

/// Makes an array of a type without children from text.
class ColumnBuilder {
 public:
  /// Is told the index of a cell that does not fit.
  using Reject = std::function<void(int64_t)>;

  /// Fails with TypeError for a type that text cannot give.
  static Result<std::unique_ptr<ColumnBuilder>> Make(const arrow::Field& field,
                                                     const Notation& notation, int64_t capacity);
  virtual ~ColumnBuilder() = default;

  /// May precede the first Append of these cells, whose rows are this `share` of all rows' text.
  /// Going by text, not by rows, keeps all columns together from reserving more than there is.
  virtual Status Forecast(Cells /*cells*/, double /*share*/) { return {}; }

  /// Appends a value for each cell, at most `capacity` in all; null for one that it rejects.
  virtual Status Append(Cells cells, const Reject& reject) = 0;

  virtual Result<ArrayPtr> Finish() = 0;
};

/// Each builder's array. Frees the builders one by one, since there may be thousands.
Result<arrow::ArrayVector> FinishAll(std::vector<std::unique_ptr<ColumnBuilder>> builders);

/// The error for a rejected value at `path` in the column `column`, with the option to set.
Status Misfit(const std::string& column, const std::string& path, std::string_view value,
              const arrow::DataType& type, const Notation& notation);

}  // namespace feedrail::internal::text
