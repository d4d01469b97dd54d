#pragma once

// Where a Dataset comes from. No reader looks at a file until something needs it, and from then on
// its list of files is fixed.

#include <arrow/filesystem/type_fwd.h>
#include <arrow/type_fwd.h>

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "feedrail/api/dataset.h"
#include "feedrail/options/readers.h"

namespace feedrail {

/// A file, folder or glob, or a list of them. Files are taken in sorted order.
class Paths {
 public:
  Paths(const char* path) : patterns_{path} {}
  Paths(std::string path) : patterns_{std::move(path)} {}
  Paths(const std::filesystem::path& path) : patterns_{path.string()} {}
  Paths(std::vector<std::string> paths) : patterns_(std::move(paths)), is_list_(true) {}
  Paths(std::initializer_list<std::string> paths) : patterns_(paths), is_list_(true) {}

 private:
  friend struct internal::Access;

  std::vector<std::string> patterns_;
  bool is_list_ = false;
};

/// A row for each Example or SequenceExample in plain, gzip or zlib files.
[[nodiscard]] Dataset ReadTFRecords(const Paths& paths, const TFRecordOptions& options = {});

/// Hive partition folders ("year=2024") become columns.
[[nodiscard]] Dataset ReadParquet(const Paths& paths, const ParquetOptions& options = {});

/// A row for each index of the first axis of Zarr arrays, version 2 or 3.
[[nodiscard]] Dataset ReadZarr(const std::string& store, const ZarrOptions& options = {});

/// Files may be compressed with gzip, zstd, bz2 or lz4, here as for JSON and text.
[[nodiscard]] Dataset ReadCsv(const Paths& paths, const CsvOptions& options = {});

/// A row for each object in JSON Lines or in a top-level array.
[[nodiscard]] Dataset ReadJson(const Paths& paths, const JsonOptions& options = {});

/// A row for each line, in the column "text".
[[nodiscard]] Dataset ReadText(const Paths& paths, const TextOptions& options = {});

/// A row for each index of the first axis: of a .npy file in the column "data", of a .npz file in a
/// column for each array.
[[nodiscard]] Dataset ReadNumPy(const Paths& paths, const NumPyOptions& options = {});

/// A row for each document, in the int32 list column "input_ids": of a Megatron .bin with its .idx,
/// which their common prefix may name, or of a flat file of tokens.
[[nodiscard]] Dataset ReadTokens(const Paths& paths, const TokenOptions& options = {});

/// Arrow IPC files (Feather 2) and streams, and folders that Hugging Face `datasets` saved.
[[nodiscard]] Dataset ReadArrow(const Paths& paths, const ArrowOptions& options = {});

/// A row for each sample in plain or compressed tar shards: "__key__", a column for each suffix,
/// and "__url__". A member that a sample lacks is null.
[[nodiscard]] Dataset ReadWebDataset(const Paths& paths, const WebDatasetOptions& options = {});

/// A row for each file, with its content as it is stored in the column "bytes".
[[nodiscard]] Dataset ReadBinaryFiles(const Paths& paths, const BinaryFileOptions& options = {});

/// The numbers from 0 to `rows` - 1, in the int64 column "id".
[[nodiscard]] Dataset Range(int64_t rows, const MemoryOptions& options = {});

/// The rows of a table, which is copied only as it is read and must not change.
[[nodiscard]] Dataset FromArrow(const std::shared_ptr<arrow::Table>& table,
                                const MemoryOptions& options = {});

}  // namespace feedrail
