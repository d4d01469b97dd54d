#pragma once

#include "feedrail/formats/parquet/layout.h"

namespace feedrail::internal::pq {

/// The dataset's columns: those of `options`, else of any file and any partition folder, each in
/// a type that holds all of its values. Fails if files number the classes of one differently.
Result<SchemaPtr> ChooseSchema(const Layout& layout, const ParquetOptions& options);

/// The columns that are read, and what the user has settled about them.
struct Projection {
  SchemaPtr schema;
  bool has_given_types = false;
  SchemaPtr all;  ///< Before any were left out. Null if the reader was told which to read.
};

/// Fails with a SchemaError if reading a file that the sample left out would lose a column of it,
/// narrow one, or give its class labels another meaning.
Status CheckAgainstSample(const Layout& layout, const Projection& projection, const Footer& footer,
                          size_t file);

}  // namespace feedrail::internal::pq
