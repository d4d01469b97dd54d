#pragma once

// Arrow rows as NumPy arrays, by the table in docs/values.md. Numbers are writable views of the
// rows' own memory, in which NaN and NaT are written under the nulls. All of it needs the GIL.

#include <memory>
#include <vector>

#include "bindings/gil.h"
#include "feedrail/core/batches.h"

namespace feedrail::internal {

struct NdArray;

/// Whether the column becomes an array of numbers. Needs no GIL.
bool NeedsNoObjects(const arrow::Field& field);

nb::object ToNumpy(const NdArray& array);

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

  /// A dict of arrays for rows [offset, offset + rows). Throws a Python exception. The columns
  /// that are set in `left_out`, which may be empty, are None.
  nb::object Format(const BatchPtr& block, int64_t offset, int64_t rows,
                    const std::vector<bool>& left_out = {});

  /// Such rows of one column, as `keeps_arrow` describes.
  nb::object AsArrow(const arrow::RecordBatch& block, int column, int64_t offset,
                     int64_t rows) const;

  /// Lets go of the last block.
  void Forget() { layout_.reset(); }

 private:
  struct Columns;
  struct Layout;
  NumpyOptions options_;
  std::shared_ptr<const Layout> layout_;
};

}  // namespace feedrail::internal
