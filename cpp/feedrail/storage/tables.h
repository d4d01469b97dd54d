#pragma once

// Delta, Iceberg and Hudi tables. Only a table's log tells which of its files and rows are current,
// so its folder can be neither read nor written as a folder of files.

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "feedrail/core/status.h"

namespace feedrail::internal {

/// The folder beside "data" in which an Iceberg table keeps its log.
constexpr std::string_view kIcebergLog = "metadata";

struct TableFolder {
  std::string path;       ///< The table's, or that of one of its partitions.
  std::string_view kind;  ///< "a Delta Lake".
  std::string_view log;   ///< The folder in it that holds the log.

  auto operator<=>(const TableFolder&) const = default;

  /// `shown` is `path` as a user would write it.
  Status RefuseReading(const std::string& shown) const;
  Status RefuseWriting(const std::string& shown) const;
};

/// The table that an entry gives away, which `names` lead to from `folder`.
std::optional<TableFolder> TableShownBy(const std::string& folder,
                                        std::span<const std::string> names);

/// The names in a folder; none if it cannot be listed.
using NamesIn = std::function<std::span<const std::string>(const std::string& folder)>;

/// The table whose folder, or whose log, this is.
std::optional<TableFolder> TableAt(const std::string& folder, const NamesIn& names_in);

/// The table that keeps data files in this folder below its own. Looks only where names suggest
/// one.
std::optional<TableFolder> TableAbove(const std::string& folder, const NamesIn& names_in);

/// Empty at the top of a disk, a bucket or a server.
std::string ParentFolder(const std::string& path);

}  // namespace feedrail::internal
