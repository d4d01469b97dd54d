#include <nanobind/stl/tuple.h>

#include "bindings/bytes.h"
#include "bindings/module.h"
#include "bindings/python_store.h"
#include "bindings/waiting.h"
#include "feedrail/core/fields.h"
#include "feedrail/storage/file_set.h"
#include "feedrail/storage/writer_sign.h"

namespace feedrail::internal {
namespace {

using Entry = std::tuple<nb::bytes, int64_t, nb::bytes, bool, nb::bytes>;
using ListedFiles = std::tuple<std::vector<Entry>, std::vector<Entry>, bool, std::string>;

std::vector<Entry> ToEntries(const std::vector<FileEntry>& files) {
  std::vector<Entry> entries;
  entries.reserve(files.size());
  for (const FileEntry& file : files) {
    entries.emplace_back(ToBytes(file.path), file.size, ToBytes(file.relative_path), file.is_named,
                         ToBytes(file.version));
  }
  return entries;
}

std::vector<FileEntry> FromEntries(const std::vector<Entry>& entries) {
  std::vector<FileEntry> files;
  files.reserve(entries.size());
  for (const auto& [path, size, relative, is_named, version] : entries) {
    files.push_back({FromBytes(path), size, FromBytes(relative), is_named, FromBytes(version)});
  }
  return files;
}

ListedFiles List(const std::shared_ptr<FileSet>& files) {
  const auto list =
      Interruptibly([files](const CancellationPtr& stop) { return files->List(*stop); });
  return {ToEntries(list->files), ToEntries(list->folders), list->is_selection, BootId()};
}

void Fix(FileSet& set, const ListedFiles& listed) {
  const auto& [files, folders, is_selection, boot_id] = listed;
  set.Fix({nullptr, FromEntries(files), FromEntries(folders), is_selection}, boot_id);
}

}  // namespace

void BindStorage(nb::module_& m) {
  nb::class_<Storage::Options>(m, "StorageOptions")
      .def(
          "__init__",
          [](Storage::Options* self, std::string scheme, std::string origin,
             std::vector<std::string> secrets, std::optional<int> retries, bool has_folders,
             bool checks_versions) {
            new (self) Storage::Options{.scheme = std::move(scheme),
                                        .origin = std::move(origin),
                                        .secrets = std::move(secrets),
                                        .retry = retries ? RetryPolicy{*retries, 0} : RetryPolicy(),
                                        .has_folders = has_folders,
                                        .checks_versions = checks_versions};
          },
          "scheme"_a, "origin"_a, "secrets"_a, "retries"_a.none(), "has_folders"_a,
          "checks_versions"_a);

  nb::class_<Storage>(m, "Storage")
      .def_static("local", &Storage::Local)
      .def_static(
          "python",
          [](nb::object store, Storage::Options options,
             const std::optional<std::shared_ptr<HttpClient>>& client) {
            return std::make_shared<Storage>(
                PythonStore(std::move(store), client.value_or(nullptr)), std::move(options));
          },
          "store"_a, "options"_a, "client"_a = nb::none())
      .def("show", &Storage::Show, "path"_a);

  nb::class_<FileSet>(m, "FileSet")
      .def(nb::new_([](std::shared_ptr<Storage> storage, std::vector<std::string> patterns,
                       bool is_list, bool underscores, bool classes, bool ignores_tables) {
             return std::make_shared<FileSet>(std::move(storage), std::move(patterns), is_list,
                                              ListOptions{underscores, classes, ignores_tables});
           }),
           "storage"_a, "patterns"_a, "is_list"_a = false, "underscores"_a = false,
           "classes"_a = false, "ignores_tables"_a = false)
      .def("slot", [](std::shared_ptr<FileSet> set) { return Slot(std::move(set)); })
      .def("describe", &FileSet::Describe)
      .def(
          "entries", [](const std::shared_ptr<FileSet>& set) { return std::get<0>(List(set)); },
          "Each file's path, size and path below the folder, whether it was named, and version.")
      .def("listing", List, "All that `fix` needs.")
      .def("fix", Fix, "listing"_a);
}

}  // namespace feedrail::internal
