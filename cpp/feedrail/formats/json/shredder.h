#pragma once

#include <arrow/type_fwd.h>

#include <deque>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "feedrail/core/limits.h"
#include "feedrail/formats/json/fit.h"
#include "feedrail/formats/json/raw_keys.h"
#include "feedrail/formats/json/scanner.h"
#include "feedrail/formats/text/format.h"

namespace feedrail::internal::json {

/// The values at one place in some rows: a column, a member of its objects or its lists' items.
struct PathValues {
  enum Shape : uint8_t { kScalar, kRaw, kJson, kObject, kList };

  /// `column` is null for the rows themselves.
  PathValues(FieldPtr field, const text::Column* column, std::string path, bool in_object);

  int64_t size() const { return std::ssize(cells); }
  bool IsNull(int64_t index) const { return cells[index].data() == nullptr; }
  void AddMember(PathValues member);
  void AddNull();
  /// Keeps the first `count` values, also if a later one was left half added.
  void Truncate(int64_t count);

  FieldPtr field;
  TypePtr type;  ///< The field's, or what its extension type stores.
  const text::Column* column;
  std::string path;
  Shape shape = kScalar;
  ScalarFit fit;

  /// A scalar's text, or a JSON value's. That of a list or an object only tells it from null.
  std::vector<std::string_view> cells;
  std::vector<int32_t> offsets;  ///< Of lists: where each begins in `children[0]`, and the end.
  std::vector<PathValues> children;
  std::unordered_map<std::string_view, size_t> members;  ///< Positions in `children`.
};

/// Sorts the values of rows of any shape into their places.
class Shredder {
 public:
  /// `projection` must outlive it.
  Shredder(const text::Projection& projection, Ceiling nesting, const RawKeys& raw);

  /// Forgets the rows so far. Those until the next call have at most so many bytes.
  void Reset(size_t bytes);

  /// Adds a value to each column, or else says what is wrong with the row. The row must live until
  /// the next Reset.
  Status Add(std::string_view row);

  const std::vector<PathValues>& columns() const { return rows_.children; }

 private:
  // Each takes the next value. False for a malformed row, and with `misfit_` for a misfit.
  bool TakeValue(PathValues& place);
  bool TakeObject(PathValues& place);
  bool TakeList(PathValues& place);
  bool TakePairs(PathValues& pairs);
  bool TakeTensor(PathValues& tensor);
  bool TakeVaryingTensor(PathValues& tensor);
  /// Sets or checks the `shape` that the lists have, in which -1 is not known.
  bool TakeAxis(const PathValues& tensor, PathValues& items, size_t axis,
                std::vector<int64_t>& shape);
  bool TakeOther(PathValues& place, std::string_view key);

  bool Refuse(Status misfit);
  bool RefuseShape(const PathValues& tensor);
  /// For the value from `start` to the scanner's position.
  bool RefuseTaken(const PathValues& place, const char* start);
  std::string_view OnOneLine(std::string_view value);

  Ceiling nesting_;
  bool refuses_others_;
  PathValues rows_;
  Scanner scanner_;
  std::deque<std::string> rewritten_;
  Status misfit_;
};

}  // namespace feedrail::internal::json
