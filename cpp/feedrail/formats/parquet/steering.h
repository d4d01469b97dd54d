#pragma once

// Arrow's reader takes its types from the footer, and has no options for these cases. So they are
// changed in the parsed footer, which must not be shared yet.

#include <arrow/type_fwd.h>
#include <parquet/metadata.h>

#include <memory>
#include <string>
#include <string_view>

#include "feedrail/core/status.h"

namespace feedrail::internal::pq {

/// The key under which a footer holds its writer's Arrow schema.
constexpr const char* kArrowSchemaKey = "ARROW:schema";

/// The value for that key.
Result<std::string> EncodeArrowSchema(const arrow::Schema& schema);

/// Renames the extension types of Ray and Hugging Face, so that Arrow does not find the Python
/// classes that those packages register: a file reads the same whatever is imported, and nothing is
/// unpickled. Their fields get the storage type, and keep the rest in their metadata.
void HideForeignTypes(parquet::FileMetaData& metadata);

/// The same in a schema as Arrow serialises it. Returns whether it had any.
bool HideForeignTypes(std::string& bytes);

/// The name that the writer gave such a field's type. Empty for any other field.
std::string_view ForeignTypeOf(const arrow::Field& field);

/// Has dictionaries decoded with 32-bit indices, since a row group may hold more values than the
/// type in `written`, the writer's schema, can count.
Status WidenIndices(parquet::FileMetaData& metadata, const arrow::Schema& written);

/// A footer of only that row group, in which INT96 columns are plain values of 12 bytes. They are
/// encoded alike, and Arrow's own conversion overflows or cuts digits without a word.
std::shared_ptr<parquet::FileMetaData> WithRawInt96(const parquet::FileMetaData& metadata,
                                                    int row_group);

}  // namespace feedrail::internal::pq
