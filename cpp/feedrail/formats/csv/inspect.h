#pragma once

#include <memory>
#include <string_view>

#include "feedrail/formats/csv/csv.h"
#include "feedrail/formats/csv/dialect.h"

namespace feedrail::internal::csv {

/// Finds the delimiter and the header in a file's first rows, as far as the options leave them
/// open. Where two readings remain, it fails with a DataError that names the option to set.
/// Otherwise as Format::Inspect.
Result<std::shared_ptr<const CsvLayout>> Inspect(std::string_view head, bool ended, bool must,
                                                 const CsvOptions& options, const Limits& limits,
                                                 const text::Encoding& encoding);

}  // namespace feedrail::internal::csv
