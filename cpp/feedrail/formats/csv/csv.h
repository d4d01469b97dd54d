#pragma once

#include "feedrail/formats/format.h"
#include "feedrail/formats/text/text.h"
#include "feedrail/options/writers.h"

namespace feedrail::internal {

extern const FileFormat kCsvFormat;

void Visit(Fields& field, CsvOptions& x);

Status CheckCsvOptions(const CsvOptions& options);

Result<SourcePtr> OpenCsv(FileListPtr files, const CsvOptions& options, const OpenContext& context);

Result<SinkPtr> MakeCsvSink(const CsvWriteOptions& options);

}  // namespace feedrail::internal
