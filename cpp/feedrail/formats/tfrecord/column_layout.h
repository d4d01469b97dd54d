#pragma once

#include <arrow/type_fwd.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "feedrail/formats/tfrecord/wire.h"

namespace feedrail::internal::tfrecord {

/// A column with this in front of its name is the feature list of the remaining name.
constexpr std::string_view kStepsPrefix = "feature_lists.";

/// Marks a list column as a feature list in its metadata, so that it is written back as one.
std::shared_ptr<arrow::Field> MarkAsSteps(const arrow::Field& field);
bool IsMarkedAsSteps(const arrow::Field& field);

/// How a column maps to a feature or a feature list, in either direction.
///
/// A *cell* is what one Feature holds: a value, a fixed shape of values, or a list of either. A
/// row is one cell or, for a feature list, a list of them: the steps.
struct ColumnLayout {
  /// Fails with SchemaError for a type that has no such form.
  static Result<ColumnLayout> Make(std::shared_ptr<arrow::Field> field, std::string feature,
                                   bool steps);

  /// Chooses between a feature and a feature list by the column's field alone.
  static Result<ColumnLayout> Make(const std::shared_ptr<arrow::Field>& field);

  std::shared_ptr<arrow::Field> field;
  std::string feature;
  bool steps = false;

  /// The list types from the outside in, and the type of the values inside them.
  std::vector<std::shared_ptr<arrow::DataType>> levels;
  std::shared_ptr<arrow::DataType> leaf;
  /// `leaf` without its dictionary or extension type.
  std::shared_ptr<arrow::DataType> value_type;
  Kind kind = Kind::kNone;

  int64_t fixed_steps = -1;  ///< The number of steps, if the type fixes it.
  bool ragged = false;       ///< A cell holds any number of units, not just one.
  int64_t unit = 1;          ///< The number of values in the fixed shape.
};

/// The integer type in which a date, time, timestamp or duration is stored; else null.
std::shared_ptr<arrow::DataType> TemporalStorage(const arrow::DataType& type);

/// A name as a Python string literal.
std::string Quote(std::string_view name);

}  // namespace feedrail::internal::tfrecord
