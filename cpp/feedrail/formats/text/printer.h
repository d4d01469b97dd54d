#pragma once

#include <memory>
#include <string>
#include <vector>

#include "feedrail/core/batches.h"
#include "feedrail/options/writers.h"

namespace feedrail::internal::text {

/// Appends the values of an array to text. One that text cannot hold fails with DataError.
class Printer {
 public:
  explicit Printer(ArrayPtr array) : array_(std::move(array)) {}
  virtual ~Printer() = default;

  virtual bool IsNull(int64_t index) const;
  /// Whether Plain gives a number: only digits, signs, points and a few letters.
  virtual bool is_number() const { return false; }

  /// A value that is not null, without quotes. Lists and structs are JSON.
  virtual Status Plain(int64_t index, std::string& out) const { return Encode(index, out); }

  Status Json(int64_t index, std::string& out) const {
    if (!IsNull(index)) return Encode(index, out);
    out += "null";
    return {};
  }

 private:
  /// A value that is not null, as JSON.
  virtual Status Encode(int64_t index, std::string& out) const = 0;

  ArrayPtr array_;
};

/// One for each column. Fails with SchemaError, naming the column, for a type that has no text.
Result<std::vector<std::unique_ptr<Printer>>> PrintersOf(const arrow::RecordBatch& rows,
                                                         NonFinite non_finite);

/// One that prints each row as a JSON object.
Result<std::unique_ptr<Printer>> RowPrinterOf(const arrow::RecordBatch& rows, NonFinite non_finite);

/// Fails as PrintersOf would, or with `as_objects` as RowPrinterOf would.
Status CheckPrintable(const SchemaPtr& schema, bool as_objects);

}  // namespace feedrail::internal::text
