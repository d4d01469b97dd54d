#pragma once

#include <optional>
#include <string>
#include <vector>

#include "feedrail/formats/sink.h"
#include "feedrail/formats/text/text.h"

namespace feedrail::internal {

/// What is not set is told from the files. Each mark is one ASCII character.
struct CsvOptions {
  TextOptions text;
  std::optional<std::string> delimiter;
  std::optional<std::string> decimal;
  std::optional<bool> header;
  std::optional<bool> footer;        ///< Whether each file's last row is no data.
  std::optional<int64_t> skip_rows;  ///< Lines, blank ones included.
  std::optional<int64_t> skip_rows_after_header;
  std::string quote = "\"";  ///< Empty if quotes are ordinary text.
  /// Keeps a quote within quotes from closing them. May be empty. The quote itself says that the
  /// file has no stray ones.
  std::string escape;
  std::optional<std::vector<std::string>> null_values;
  std::string date_format;
  bool drop_empty_lines = true;

  Status Check() const;
};

Result<SourcePtr> OpenCsv(std::shared_ptr<const FileList> files, const CsvOptions& options,
                          const OpenContext& context);

struct CsvSinkOptions {
  std::string delimiter = ",";
  bool header = true;
  std::string compression;  ///< "gzip", "zstd", "bz2", "lz4" or empty.
  /// If not set, a null is an empty field, and a row that this would lose or change is an error.
  std::optional<std::string> null_value;
  bool for_spreadsheet = false;  ///< No cell may run as a formula.
};

Result<std::shared_ptr<const Sink>> MakeCsvSink(const CsvSinkOptions& options);

}  // namespace feedrail::internal
