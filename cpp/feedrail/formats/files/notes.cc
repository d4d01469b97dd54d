#include "feedrail/formats/files/notes.h"

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <string>
#include <utility>

#include "feedrail/formats/content_start.h"
#include "feedrail/formats/files/names.h"
#include "feedrail/storage/tree.h"

namespace feedrail::internal {
namespace {

/// Of the notes with one ending, so many are opened to see whether they are data after all.
constexpr size_t kNotesOpened = 8;
constexpr int64_t kSignatureBytes = 4096;

using PathSet = std::set<std::string>;

bool IsOneOf(std::string_view text, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, text) != choices.end();
}

std::string LoweredEnding(std::string_view path) {
  const size_t dot = path.find_last_of("./");
  return dot == std::string_view::npos || path[dot] == '/' ? "" : Lowered(path.substr(dot + 1));
}

/// "licenses.txt", "authors" and "readme-00000" may well be tables.
bool IsCustomaryNote(std::string_view name, const std::string& ending) {
  if (IsOneOf(Lowered(name), {"dataset_info.json", "dataset_infos.json", "dataset_dict.json",
                              "dataset-metadata.json", "datapackage.json", "croissant.json",
                              "md5sums", "sha1sums", "sha256sums", "thumbs.db", "desktop.ini"})) {
    return true;
  }
  if (!IsOneOf(ending, {"", "md", "rst", "txt", "html", "pdf", "cff", "bib"})) return false;
  const std::string_view stem = name.substr(0, name.size() - ending.size() - !ending.empty());
  if (IsOneOf(Lowered(stem), {"readme", "license", "licence"})) return true;
  if (stem.find_first_of("0123456789") != std::string_view::npos) return false;
  const std::string_view word = stem.substr(0, stem.find_first_of(".-_"));
  return word == "README" || stem.starts_with("LICENSE-") || IsOneOf(stem, {"COPYING", "NOTICE"}) ||
         (ending != "txt" && IsOneOf(stem, {"AUTHORS", "CHANGELOG", "CITATION", "CONTRIBUTING"}));
}

Result<bool> HasSignature(const FileList& list, const FileEntry& entry, Contents contents,
                          const OpenContext& context) {
  ARROW_RETURN_NOT_OK(context.cancellation->Check());
  ARROW_ASSIGN_OR_RAISE(const auto file, list.storage->Open(entry, NewMeter(context.session)));
  const Result<ContentStart> start =
      ReadContentStart(file, entry.size, std::min(entry.size, kSignatureBytes));
  if (IsDataError(start.status())) return false;
  ARROW_RETURN_NOT_OK(start);
  if (contents == Contents::kTFRecord) return start->is_tfrecord;
  const std::string_view bytes(*start->bytes);
  return bytes.starts_with("PAR1") || bytes.starts_with("PARE");
}

Result<PathSet> FindNotes(const FileList& list, Contents contents, const OpenContext& context) {
  std::map<std::string, std::vector<const FileEntry*>> by_ending;
  bool has_data = false;
  PathSet documents;
  for (const FileEntry& file : list.files) {
    if (!file.is_named && IsNote(file.relative_path, contents)) {
      by_ending[LoweredEnding(file.relative_path)].push_back(&file);
      continue;
    }
    has_data = true;
    if (contents == Contents::kLines) documents.insert(LoweredEnding(file.relative_path));
  }
  const bool has_signature = contents >= Contents::kParquet;
  PathSet notes;
  if (!has_data && !has_signature) return notes;
  for (const auto& [ending, files] : by_ending) {
    // Among documents, a README is one more.
    if (IsOneOf(ending, {"md", "rst", "html"}) && documents.contains(ending)) continue;
    bool is_data_ending = false;
    for (const FileEntry* file : std::span(files).first(std::min(files.size(), kNotesOpened))) {
      if (!has_signature || is_data_ending) break;
      ARROW_ASSIGN_OR_RAISE(is_data_ending, HasSignature(list, *file, contents, context));
    }
    for (const FileEntry* file : files) {
      bool is_data = is_data_ending;  // Without a signature it is then damaged, or a README.
      if (is_data && IsNote(file->relative_path, Contents::kUnknown)) {
        ARROW_ASSIGN_OR_RAISE(is_data, HasSignature(list, *file, contents, context));
      }
      if (!is_data) notes.insert(file->path);
    }
  }
  return notes;
}

}  // namespace

bool IsNote(std::string_view path, Contents contents) {
  if (contents == Contents::kAnything) return false;
  const std::string ending = LoweredEnding(path);
  if (IsCustomaryNote(LastName(path), ending)) return true;
  if (contents >= Contents::kJson &&
      IsOneOf(ending,
              {"md",  "rst",  "html", "pdf", "cff",  "bib", "py",  "ipynb", "sh",     "yaml",
               "yml", "toml", "png",  "jpg", "jpeg", "gif", "svg", "md5",   "sha256", "crc"})) {
    return true;
  }
  return (contents >= Contents::kCsv && ending == "json") ||
         (contents >= Contents::kParquet && IsOneOf(ending, {"txt", "log", "xml", "pbtxt"}));
}

Result<DataFiles> SetNotesAside(std::shared_ptr<const FileList> files, Contents contents,
                                const OpenContext& context) {
  ARROW_ASSIGN_OR_RAISE(const PathSet notes, FindNotes(*files, contents, context));
  if (notes.empty()) return DataFiles{std::move(files)};
  const auto is_note = [&](const FileEntry& file) {
    return !file.is_named && notes.contains(file.path);
  };
  if (std::ranges::all_of(files->files, is_note)) {
    return DataError(files->Show(0), " is no ",
                     contents == Contents::kParquet ? "Parquet" : "TFRecord",
                     " file, nor is any other there. Check the path and the format.");
  }
  if (!context.skip_errors || contents < Contents::kParquet) {
    return DataFiles{WithoutFiles(std::move(files), is_note)};
  }
  // Where bad files are skipped, each keeps its splits. So do notes: loader states count on them.
  PathSet shown;
  for (const std::string& path : notes) shown.insert(files->storage->Show(path));
  return DataFiles{std::move(files), std::move(shown)};
}

}  // namespace feedrail::internal
