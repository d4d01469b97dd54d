#pragma once

// Notes are the files that describe a dataset and lie among its own: a README, a licence, a script.

#include <cstdint>
#include <memory>
#include <set>
#include <string_view>

#include "feedrail/formats/source.h"
#include "feedrail/storage/storage.h"

namespace feedrail::internal {

/// What a reader expects in its files. Each has more files count as notes than the one before.
enum class Contents : uint8_t { kAnything, kUnknown, kLines, kJson, kCsv, kParquet, kTFRecord };

/// Judges by the name alone. A file with no ending is data, unless it has a name such as README.
bool IsNote(std::string_view path, Contents contents);

struct DataFiles {
  std::shared_ptr<const FileList> files;
  /// Notes that are still among them, as Source::PathOf shows them. Their splits must not be read.
  std::set<std::string> notes;
};

/// A file is no note if it was named itself, or if it starts as Parquet or TFRecord does when that
/// is expected. Where a format has no such signature and all the files are notes, they are what is
/// wanted.
Result<DataFiles> SetNotesAside(std::shared_ptr<const FileList> files, Contents contents,
                                const OpenContext& context);

}  // namespace feedrail::internal
