#pragma once

// Which values a type takes. An inferred type takes only those that it gives back as they were
// written; a given one also converts.

#include <arrow/type_fwd.h>

#include <string>
#include <string_view>

#include "feedrail/formats/json/scanner.h"
#include "feedrail/formats/text/format.h"

namespace feedrail::internal::json {

/// The kinds of scalars that go to a type's ColumnBuilder, which may still reject their text.
class ScalarFit {
 public:
  /// `in_object` says that the place lies inside an object other than the row, where an inferred
  /// float64 takes no integer.
  ScalarFit(const arrow::DataType& type, bool inferred, bool in_object);

  bool Takes(const Scalar& scalar) const {
    if ((kinds_ >> scalar.kind & 1) != 0) return true;
    return takes_exact_integers_ && scalar.kind == Scalar::kInteger && !RoundsAsFloat(scalar.text);
  }

 private:
  unsigned kinds_ = 0;
  bool takes_exact_integers_ = false;
};

/// A sentence to end an error with, for a column whose values vary.
std::string AboutRawColumns(const text::Column& column);

/// The error for a value at `path` in a column that does not fit `type`, with the option to set.
Status Misfit(const text::Column& column, const std::string& path, std::string_view value,
              const arrow::DataType& type);

}  // namespace feedrail::internal::json
