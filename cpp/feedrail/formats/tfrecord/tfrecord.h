#pragma once

#include "feedrail/formats/format.h"
#include "feedrail/options/writers.h"

namespace feedrail::internal {

extern const FileFormat kTFRecordFormat;

void Visit(Fields& field, TFRecordOptions& x);

/// Reads Example, SequenceExample or raw records from plain, gzip and zlib files.
Result<SourcePtr> OpenTFRecords(FileListPtr files, const TFRecordOptions& options,
                                const OpenContext& context);

/// Writes a record for each row.
Result<SinkPtr> MakeTFRecordSink(const TFRecordWriteOptions& options);

}  // namespace feedrail::internal
