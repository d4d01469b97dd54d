#pragma once

// The options of the writers.

#include <arrow/filesystem/type_fwd.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace feedrail {

/// For a folder that holds data. kOverwrite removes it once the new data is complete.
enum class WriteMode : uint8_t { kError, kOverwrite, kAppend };

/// What every writer takes.
struct WriteOptions {
  WriteMode mode = WriteMode::kError;
  /// Holds the folder. By default it is local. See ReadOptions::filesystem.
  std::shared_ptr<arrow::fs::FileSystem> filesystem = {};
  /// Columns whose values name Hive-style folders ("year=2024"), and are left out of the files.
  std::vector<std::string> partition_cols = {};
  /// A file's bytes on disk to aim for, and its most rows. With neither, it takes 32 MiB of rows.
  std::optional<int64_t> target_file_size = {};
  std::optional<int64_t> max_rows_per_file = {};
};

struct TFRecordWriteOptions {
  WriteOptions write = {};
  std::string compression = {};  ///< "gzip", "zlib" or empty.
  bool raw = false;              ///< The values of the one binary column are the payloads.
};

struct ParquetWriteOptions {
  WriteOptions write = {};
  std::string compression = "snappy";  ///< Or "zstd", "gzip", "brotli", "lz4" or empty.
};

struct CsvWriteOptions {
  WriteOptions write = {};
  std::string compression = {};  ///< "gzip", "zstd", "bz2", "lz4" or empty.
  char delimiter = ',';
  bool header = true;
  /// What stands for null. If not set, an empty field does, and a row that this would lose fails.
  std::optional<std::string> null_value = {};
  /// Put an apostrophe before any text that a spreadsheet could run as a formula.
  bool for_spreadsheet = false;
};

/// For NaN and the infinities, which JSON lacks. kLiteral writes them as Python does.
enum class NonFinite : uint8_t { kRaise, kNull, kLiteral };

struct JsonWriteOptions {
  WriteOptions write = {};
  std::string compression = {};  ///< "gzip", "zstd", "bz2", "lz4" or empty.
  NonFinite non_finite = NonFinite::kRaise;
};

}  // namespace feedrail
