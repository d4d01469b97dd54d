#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "feedrail/core/limits.h"
#include "feedrail/formats/tfrecord/column_layout.h"
#include "feedrail/formats/tfrecord/example_parser.h"

namespace feedrail::internal::tfrecord {

/// The Features of one name and kind.
struct CellCounts {
  int64_t cells = 0;
  int64_t values = 0;
  int64_t string_bytes = 0;
  int64_t fewest_values = INT64_MAX;
  int64_t most_values = 0;

  void Merge(const CellCounts& other);
};

struct FeatureProfile {
  bool seen = false;
  Kind first_kind = Kind::kNone;
  std::array<CellCounts, 4> by_kind;

  const CellCounts& of(Kind kind) const { return by_kind[static_cast<int>(kind)]; }
  /// The most frequent kind; in a tie, the first.
  Kind kind() const;
  bool has_several_kinds() const;
  void Merge(const FeatureProfile& other);
};

/// What some records hold. Keyed by name and by whether it names a feature list.
struct Profile {
  std::map<std::pair<std::string, bool>, FeatureProfile> features;

  /// Null if no record has it.
  const FeatureProfile* Find(const std::string& name, bool steps) const;
  /// Adds records that come after these. Stops once there are more features than `columns`.
  void Merge(const Profile& later, Ceiling columns);
};

/// Counts the values of records without decoding them.
class Profiler {
 public:
  explicit Profiler(Ceiling columns) : columns_(columns), parser_(columns.most) {}

  /// A payload that fails leaves no trace. kPadding must follow it.
  Status Add(Bytes payload);

  Profile Finish() const;
  bool met_unknown_fields() const { return parser_.met_unknown_fields(); }

 private:
  struct Cell {
    uint32_t slot;
    Kind kind;
    int64_t values;
    int64_t string_bytes;
  };

  bool Measure(uint32_t slot, Bytes message);

  const VarintKernels& varints_ = Varints();
  Ceiling columns_;
  ExampleParser parser_;
  std::vector<FeatureProfile> features_;
  std::vector<Cell> cells_;
};

/// Fails with a SchemaError if the profile has too many features to give each a column.
Status CheckFeatureCount(const Profile& profile, Ceiling most);

/// A column for each feature and feature list, in the order of their names.
Result<std::vector<ColumnLayout>> InferColumns(const Profile& profile, Ceiling most);

/// The columns of a user's schema. Where a type suits both a feature and a feature list, the
/// profile decides.
Result<std::vector<ColumnLayout>> BindColumns(const arrow::Schema& schema, const Profile& profile);

/// What to tell a user whose inferred schema does not fit this payload.
std::string SuggestSchema(const Profile& sample, Bytes payload, Ceiling most);

}  // namespace feedrail::internal::tfrecord
