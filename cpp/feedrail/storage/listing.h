#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "feedrail/storage/storage.h"

namespace feedrail::internal {

/// A file whose name starts with this lies in a folder only while a finished write moves its files
/// into place.
constexpr std::string_view kPublishingMarker = "_feedrail-publishing";

/// This and a token name a file that hides, in its folder, the files with that token in their name.
constexpr std::string_view kWritingMarker = "_feedrail-writing-";

struct ListOptions {
  /// Take the files that start with "_" and have an extension, as cameras name pictures
  /// ("_DSC0001.JPG").
  bool underscores = false;
  /// The first folders below a listed one are classes. They fill FileList::folders, and may start
  /// with "_".
  bool classes = false;
  /// The files of Delta, Iceberg and Hudi tables count as any others.
  bool ignores_tables = false;
};

/// Expands files, folders (recursively) and globs into files, in sorted order. Fails with NotFound
/// for a pattern that names nothing; a folder may be empty. Folders and wildcards pass over names
/// that start with "." or "_", and fail with DataError if they reach into a table (see tables.h).
Result<FileList> ListFiles(std::shared_ptr<const Storage> storage,
                           const std::vector<std::string>& patterns, ListOptions options);

/// Fails if the folder, which need not exist, is part of a table, or if its files are `replaced`
/// and it holds one.
Status CheckOutsideTables(const Storage& storage, const std::string& folder, bool replaced);

/// The data files below an existing folder, sorted, even if a write to it was interrupted.
Result<std::vector<FileEntry>> ListPublished(const Storage& storage, const std::string& folder);

/// The same with those of unfinished writes. Fails if removing them would reach outside the folder.
Result<std::vector<FileEntry>> ListRemovable(const Storage& storage, const std::string& folder);

}  // namespace feedrail::internal
