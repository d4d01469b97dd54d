#pragma once

#include "feedrail/formats/format.h"
#include "feedrail/options/writers.h"

namespace feedrail::internal {

extern const FileFormat kParquetFormat;

void Visit(Fields& field, ParquetOptions& x);

/// A split for each row group, which ScanRequest::split_rows cuts at pages; or, of very many files,
/// a split for each file and the schema of a sample. A column that a file lacks is null there.
Result<SourcePtr> OpenParquet(FileListPtr files, const ParquetOptions& options,
                              const OpenContext& context);

Result<SinkPtr> MakeParquetSink(const ParquetWriteOptions& options);

}  // namespace feedrail::internal
