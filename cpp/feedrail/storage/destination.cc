#include "feedrail/storage/destination.h"

#include <algorithm>
#include <array>
#include <functional>

#include "feedrail/core/strings.h"
#include "feedrail/storage/published.h"
#include "feedrail/storage/tree.h"

namespace feedrail::internal {
namespace {

/// "csv" for "a.CSV.gz". Empty for a name without an extension.
std::string FormatEnding(std::string_view file) {
  std::string name = Lowered(file);
  for (const std::string_view packing : {".gz", ".zst", ".bz2", ".lz4", ".zlib"}) {
    if (name.ends_with(packing)) name.resize(name.size() - packing.size());
  }
  const size_t dot = name.rfind('.');
  const std::string ending = dot == std::string::npos ? "" : name.substr(dot + 1);
  // TensorFlow's shards end as "tfrecord-00000-of-00008".
  return ending.starts_with("tfrecord") ? "tfrecord" : ending;
}

bool IsReplaceable(const std::string& path, const std::string& extension) {
  constexpr std::array<std::string_view, 7> kEndingsOfParts = {"",    "csv",     "json",    "jsonl",
                                                               "tsv", "parquet", "tfrecord"};
  const std::string_view name = LastName(path);
  const std::string ending = FormatEnding(name);
  return (!ending.empty() && ending == FormatEnding(extension)) ||
         (name.starts_with("part-") && std::ranges::count(kEndingsOfParts, ending) > 0);
}

}  // namespace

Status CheckOutsideTables(const Transfer& transfer, const std::string& folder) {
  Surroundings around(transfer);
  std::optional<TableFolder> table = TableAbove(folder, std::ref(around));
  if (!table) table = TableAt(folder, std::ref(around));
  if (!table) table = around.TableBehind(folder);
  return table ? table->RefuseWriting(transfer.storage().Show(table->path)) : around.Check();
}

Result<Found> ListReplaced(const Transfer& transfer, const std::string& folder, bool overwrite,
                           const std::string& extension) {
  const Storage& storage = transfer.storage();
  const auto refusal = [](const std::string& why) { return MakeError(ErrorKind::kExists, why); };
  Surroundings around(transfer);
  ARROW_ASSIGN_OR_RAISE(Found found,
                        WalkPublished(transfer, folder, around, {}, {.is_for_writing = true}));
  if (!overwrite) {
    if (found.files.empty()) return found;
    return refusal(storage.Show(folder) + " already holds data (" + found.files[0].relative_path +
                   "). Pass mode='overwrite' or mode='append', or name another folder.");
  }
  if (const TableFolder* table = found.FindTable(true)) {
    return table->RefuseWriting(storage.Show(table->path));
  }
  for (const TreeEntry& link : found.links) {
    if (link.kind != TreeEntry::kLinkToFolder) continue;
    return refusal(storage.Show(link.path) +
                   " is a link to a folder, whose files mode='overwrite' would delete. Remove the "
                   "link, or name another destination.");
  }
  for (const FileEntry& file : found.files) {
    if (IsReplaceable(file.path, extension)) continue;
    return refusal(storage.Show(folder) + " holds " + file.relative_path +
                   ", which is no file of the dataset, and which overwriting would remove. Move it "
                   "away, or name another folder.");
  }
  return found;
}

}  // namespace feedrail::internal
