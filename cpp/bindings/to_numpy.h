#pragma once

// Arrow rows as NumPy arrays, by the table in docs/values.md. Numbers are writable views of the
// rows' own memory, in which NaN and NaT are written under the nulls. All of it needs the GIL.

#include <memory>

#include "bindings/gil.h"
#include "feedrail/core/batches.h"

namespace feedrail::internal {

/// Whether every column becomes an array of numbers. Needs no GIL.
bool NeedsNoObjects(const arrow::Schema& schema);

struct NumpyOptions {
  /// A column that would become an object array stays a pyarrow.Array. One whose field has marks
  /// for torch is a pyarrow.RecordBatch.
  bool keeps_arrow = false;
  /// Integers and bools with nulls keep their dtype, with zeros under the mask. Not for users.
  bool plain_masks = false;
  /// A datetime64 dtype that hides a zone, or that it holds dates, has its Arrow type as metadata.
  bool names_types = false;
};

/// Remembers how the last block's columns map to arrays, so that each further batch of it costs
/// little more than its array objects.
class NumpyFormatter {
 public:
  explicit NumpyFormatter(NumpyOptions options) : options_(options) {}

  /// A dict of arrays for rows [offset, offset + rows). Throws a Python exception.
  nb::object Format(const BatchPtr& block, int64_t offset, int64_t rows);

  /// Lets go of the last block.
  void Forget() { layout_.reset(); }

 private:
  struct Columns;
  struct Layout;
  NumpyOptions options_;
  std::shared_ptr<const Layout> layout_;
};

}  // namespace feedrail::internal
