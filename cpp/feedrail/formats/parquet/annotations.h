#pragma once

// What pandas, Hugging Face and Spark say about a table in its metadata. What cannot be parsed says
// nothing.

#include <arrow/type_fwd.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "feedrail/core/limits.h"
#include "feedrail/core/status.h"

namespace feedrail::internal::pq {

/// An index of evenly spaced integers, of which pandas stores only the bounds.
struct RangeIndex {
  /// The column that pandas would have stored other values in.
  std::string column;
  /// If not, it is no column of its file, but fills that which other files may have.
  bool is_named = false;
  int64_t start = 0;
  int64_t step = 1;

  int64_t At(int64_t row) const { return static_cast<int64_t>(start + __int128_t{row} * step); }
};

/// Nothing unless the range has as many values as the file has `rows`.
std::optional<RangeIndex> FindRangeIndex(const arrow::KeyValueMetadata& metadata,
                                         const arrow::Schema& stored, int64_t rows,
                                         const Limits& limits);

/// The names of the classes, in the order of their numbers, of each ClassLabel within one column.
/// The keys are paths (see FieldVisit).
using ClassNames = std::map<std::string, std::vector<std::string>>;

/// By column, for those of `stored` that have any.
std::map<std::string, ClassNames> FindClassNames(const arrow::KeyValueMetadata& metadata,
                                                 const arrow::Schema& stored, const Limits& limits);

/// The classes that files or datasets have named so far. One may know more of them than another.
class KnownClasses {
 public:
  /// For the error about two names of one number: how to `show` a place, and what to do.
  KnownClasses(std::function<std::string(size_t)> show, std::string remedy)
      : show_(std::move(show)), remedy_(std::move(remedy)) {}

  /// Returns whether the place names a class that none did before. `columns` must outlive this.
  Result<bool> Add(const std::map<std::string, ClassNames>& columns, const arrow::Schema& wanted,
                   size_t place);

 private:
  struct Known {
    const std::vector<std::string>* names;
    size_t place;
  };

  std::function<std::string(size_t)> show_;
  std::string remedy_;
  std::map<std::string, Known> known_;
};

/// Fails if two of the schemas give one number of a ClassLabel different names.
Status CheckClassNames(const std::vector<std::shared_ptr<arrow::Schema>>& schemas,
                       const Limits& limits);

/// The schema's metadata for when each column among the keys takes the values of another, whose
/// class names go with them. New values, whose classes are not known, have no `source`.
std::shared_ptr<const arrow::KeyValueMetadata> WithClassNamesOf(
    const arrow::Schema& schema, const std::map<std::string, std::optional<std::string>>& source);

/// The schema's metadata without what may not be true of a file that is written with it: remarks
/// on rows, on another writer's encoding, and on columns that are gone or have another type.
std::shared_ptr<arrow::KeyValueMetadata> WithoutStaleAnnotations(const arrow::Schema& schema);

}  // namespace feedrail::internal::pq
