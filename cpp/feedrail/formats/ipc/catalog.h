#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "feedrail/formats/ipc/decoding.h"
#include "feedrail/formats/partitions.h"
#include "feedrail/options/readers.h"

namespace feedrail::internal::ipc {

struct IpcFile {
  Status damage;  ///< For its reader to report. It then has no schema and no rows.
  std::shared_ptr<const StoredSchema> schema;
  Layout layout;
};

/// What the metadata of all of a dataset's files says. Thread-safe.
class Catalog {
 public:
  static Result<std::shared_ptr<const Catalog>> Read(std::shared_ptr<const FileList> list,
                                                     const ArrowOptions& options,
                                                     const OpenContext& context);

  /// About the decoded size of a batch.
  int64_t BytesOf(const Layout::Batch& batch) const;

  /// Those of a batch. The readers that are open share them. DataErrors name no file.
  Result<DictionariesPtr> DictionariesOf(size_t file, const Layout::Batch& batch,
                                         arrow::io::RandomAccessFile& handle) const;

  std::shared_ptr<const FileList> list;
  std::vector<IpcFile> files;
  Partitions partitions;
  /// The columns of the options; else those of any file and any partition folder, each in a type
  /// that holds all of its values.
  SchemaPtr schema;
  bool has_given_types = false;
  Limits limits;

 private:
  Status ReadFiles(const OpenContext& context);
  Status MeasureCompression(const OpenContext& context);

  double compression_ratio_ = 1;
  mutable std::mutex mutex_;
  mutable std::map<std::pair<size_t, int64_t>, DictionariesPtr::weak_type> dictionaries_;
  mutable DictionariesPtr latest_;
};

using CatalogPtr = std::shared_ptr<const Catalog>;

}  // namespace feedrail::internal::ipc
