#pragma once

// The options of the readers.

#include <arrow/filesystem/type_fwd.h>
#include <arrow/type_fwd.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "feedrail/options/steps.h"

namespace feedrail {

/// What every reader of files takes.
struct ReadOptions {
  /// Holds the paths, which may begin with its scheme ("s3://"). By default they are local.
  /// Destroy the datasets and loaders that use it before arrow::fs::EnsureFinalized().
  std::shared_ptr<arrow::fs::FileSystem> filesystem = {};
  bool include_paths = false;  ///< Add the column "path".
  /// A skip drops the smallest unit that the format allows: a record, else the rest of the file.
  OnError on_error = OnError::kRaise;
  int64_t max_errors = 100;
  /// Cut the data into about this many splits.
  std::optional<int64_t> override_num_blocks = {};
  /// Add the int64 column "row_id": each row's number in the source.
  bool include_row_ids = false;
};

/// Whether types are inferred from a sample spread over the files, or from all rows.
enum class Infer : uint8_t { kSample, kAll };

struct TFRecordOptions {
  ReadOptions read = {};
  /// The features to read, and their types. Without it they are inferred: one value in every
  /// record is a scalar, always the same number a fixed-size list, else a list.
  std::shared_ptr<arrow::Schema> schema = {};
  Infer infer = Infer::kSample;
  bool raw = false;  ///< Give each payload, whatever it is, in the column "bytes".
};

struct ParquetOptions {
  ReadOptions read = {};
  std::vector<std::string> columns = {};  ///< To read, in this order. Empty for all.
  /// The columns to read, and their types. Without it the files' schemas are merged.
  std::shared_ptr<arrow::Schema> schema = {};
  Infer infer = Infer::kSample;  ///< Up to 10,000 files, the sample is all of them.
};

/// The parts of a NumPy basic index: `[:, 3, ..., 0:8]` is `{Slice{}, 3, Ellipsis{}, Slice{0, 8}}`.
struct Slice {
  std::optional<int64_t> start = {};
  std::optional<int64_t> stop = {};
  int64_t step = 1;
};
struct Ellipsis {};
struct NewAxis {};
using Index = std::variant<Slice, int64_t, Ellipsis, NewAxis>;

struct ZarrArray {
  std::string path = {};           ///< Inside the store.
  std::string column = {};         ///< By default the last part of the path.
  std::vector<Index> select = {};  ///< Unless empty, replaces the common one.
};

/// What an absent chunk is: the array's fill value, or an error.
enum class MissingChunks : uint8_t { kFill, kRaise };

struct ZarrOptions {
  ReadOptions read = {};
  /// Empty if the store is itself an array, which gives the column "data".
  std::vector<ZarrArray> arrays = {};
  /// Over all axes, the first included. Chunks outside it are never read.
  std::vector<Index> select = {};
  /// Whether metadata comes from the root's consolidated copy. By default it is an array's own.
  std::optional<bool> consolidated = {};
  MissingChunks missing_chunks = MissingChunks::kFill;
  /// Take HTTP 403 for an absent chunk, as it is in a bucket that may not be listed.
  bool forbidden_is_missing = false;
  /// Apply _FillValue, missing_value, scale_factor and add_offset as xarray does.
  bool decode_cf = false;
};

/// What is not set is told from the files.
struct CsvOptions {
  ReadOptions read = {};
  std::optional<char> delimiter = {};
  std::optional<char> decimal = {};
  std::string encoding = {};              ///< As iconv names it. UTF-8 by default.
  std::optional<int64_t> skip_rows = {};  ///< The lines above the header, blank ones included.
  std::optional<bool> header = {};
  std::optional<int64_t> skip_rows_after_header = {};
  std::optional<bool> footer = {};                   ///< Whether to leave out each file's last row.
  std::shared_ptr<arrow::Schema> schema = {};        ///< The columns to read, and their types;
  std::shared_ptr<arrow::Schema> column_types = {};  ///< or the types of just some.
  Infer infer = Infer::kSample;
  /// What stands for null beside an empty field. By default "NA" and the like, other than in text.
  std::optional<std::vector<std::string>> null_values = {};
  std::string date_format = {};     ///< For strptime, if dates have two readings.
  std::optional<char> quote = '"';  ///< std::nullopt if quotes are ordinary text.
  /// Stands before a quote within quotes, unless it is doubled. The quote itself says that none of
  /// them is stray.
  std::optional<char> escape = {};
  bool drop_empty_lines = true;
  /// Cut files in a single-byte `encoding` into splits, as those in UTF-8 are.
  bool splittable = false;
};

/// See CsvOptions.
struct JsonOptions {
  ReadOptions read = {};
  std::string encoding = {};
  std::shared_ptr<arrow::Schema> schema = {};
  std::shared_ptr<arrow::Schema> column_types = {};
  Infer infer = Infer::kSample;
  bool splittable = false;
  std::vector<std::string> raw_columns = {};  ///< Keys to read as their JSON text.
};

/// See CsvOptions.
struct TextOptions {
  ReadOptions read = {};
  std::string encoding = {};
  bool drop_empty_lines = true;
  bool splittable = false;
};

struct NumPyOptions {
  ReadOptions read = {};
  std::vector<std::string> arrays = {};  ///< To read from .npz files. Empty for all.
};

/// How a file stores each token. All are little-endian.
enum class TokenType : uint8_t {
  kUInt8,
  kInt8,
  kUInt16,
  kInt16,
  kUInt32,
  kInt32,
  kUInt64,
  kInt64,
};

struct TokenOptions {
  ReadOptions read = {};
  /// Needed for a file that does not state its type. One that does must agree.
  std::optional<TokenType> dtype = {};
  /// The token that ends or begins each document. It is left out of the rows.
  std::optional<int64_t> separator = {};
};

struct ArrowOptions {
  ReadOptions read = {};
  std::vector<std::string> columns = {};  ///< To read, in this order. Empty for all.
  /// The columns to read, and their types. Without it the files' schemas are merged.
  std::shared_ptr<arrow::Schema> schema = {};
};

struct WebDatasetOptions {
  ReadOptions read = {};
  /// The members to read, by suffix. Empty for those found at the start of some of the shards.
  std::vector<std::string> suffixes = {};
  /// Give "cls" as integers, and "txt" and "json" as strings. Otherwise all is bytes.
  bool decode = true;
};

struct BinaryFileOptions {
  ReadOptions read = {};
};

/// What the sources that read no file take.
struct MemoryOptions {
  std::optional<int64_t> override_num_blocks = {};
  bool include_row_ids = false;  ///< See ReadOptions.
};

}  // namespace feedrail
