#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "feedrail/core/cancellation.h"
#include "feedrail/storage/storage.h"

namespace feedrail::internal {

class Transfer;

struct ListOptions {
  /// Take the files that start with "_" and have an extension, as cameras name pictures
  /// ("_DSC0001.JPG").
  bool underscores = false;
  /// The first folders below a listed one are classes. They fill FileList::folders, and may start
  /// with "_".
  bool classes = false;
  /// The files of Delta, Iceberg and Hudi tables count as any others.
  bool ignores_tables = false;
  /// A folder that readers would refuse is listed all the same.
  bool is_for_writing = false;
  /// Takes the place of ListFiles in a FileSet, for a format whose files name each other.
  Result<FileList> (*list)(std::shared_ptr<const Storage>, const std::vector<std::string>&,
                           ListOptions, const Cancellation&) = nullptr;
};

/// Expands files, folders (recursively) and globs into files, in sorted order. Fails with NotFound
/// for a pattern that names nothing; a folder may be empty. Folders and wildcards pass over names
/// that start with "." or "_", and fail with DataError if they reach into a table (see tables.h).
Result<FileList> ListFiles(std::shared_ptr<const Storage> storage,
                           const std::vector<std::string>& patterns, ListOptions options,
                           const Cancellation& cancellation = Cancellation());

enum class PathKind : uint8_t { kNothing, kFile, kFolder };

/// Where a key and a folder have the same name, the folder counts if the key is empty.
Result<PathKind> KindAt(const Transfer& transfer, const std::string& path);

}  // namespace feedrail::internal
