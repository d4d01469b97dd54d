#include <arrow/filesystem/filesystem.h>
#include <nanobind/stl/tuple.h>

#include <cstdio>
#include <cstdlib>

#include "bindings/bytes.h"
#include "bindings/module.h"
#include "bindings/python_store.h"
#include "bindings/waiting.h"
#include "feedrail/storage/file_set.h"
#include "feedrail/storage/transfer.h"

namespace feedrail::internal {
namespace {

using Entry = std::tuple<nb::bytes, int64_t, nb::bytes, bool>;
using ListedFiles = std::tuple<std::vector<Entry>, std::vector<Entry>, bool>;

std::vector<Entry> ToEntries(const std::vector<FileEntry>& files) {
  std::vector<Entry> entries;
  entries.reserve(files.size());
  for (const FileEntry& file : files) {
    entries.emplace_back(ToBytes(file.path), file.size, ToBytes(file.relative_path), file.is_named);
  }
  return entries;
}

std::vector<FileEntry> FromEntries(const std::vector<Entry>& entries) {
  std::vector<FileEntry> files;
  files.reserve(entries.size());
  for (const auto& [path, size, relative, is_named] : entries) {
    files.push_back({FromBytes(path), size, FromBytes(relative), is_named});
  }
  return files;
}

ListedFiles List(const std::shared_ptr<FileSet>& files) {
  const auto list = Interruptibly([files](const CancellationPtr&) { return files->List(); });
  return {ToEntries(list->files), ToEntries(list->folders), list->is_selection};
}

void Fix(FileSet& set, const ListedFiles& listed) {
  const auto& [files, folders, is_selection] = listed;
  set.Fix({nullptr, FromEntries(files), FromEntries(folders), is_selection});
}

using FileSystemPointer = std::shared_ptr<arrow::fs::FileSystem>;

/// pyarrow has no C function for this. Its Cython interface (_fs.pxd) declares these two as the
/// last fields of the class FileSystem.
Result<FileSystemPointer> NativeOf(nb::handle filesystem) {
  struct Fields {
    FileSystemPointer wrapped;
    const arrow::fs::FileSystem* fs;
  };
  const nb::object base = nb::module_::import_("pyarrow.fs").attr("FileSystem");
  if (nb::isinstance(filesystem, base)) {
    const auto size = nb::cast<size_t>(base.attr("__basicsize__"));
    const auto* fields = reinterpret_cast<const Fields*>(
        reinterpret_cast<const char*>(filesystem.ptr()) + size - sizeof(Fields));
    if (fields->fs != nullptr && fields->wrapped.get() == fields->fs) return fields->wrapped;
  }
  return Status::TypeError("this is no filesystem of the pyarrow that Feedrail was built with.");
}

FileSystemHandle Connecting(nb::object connect) {
  return FileSystemHandle([connect = Keep(std::move(connect))] {
    return InPython([&]() -> Result<FileSystemPointer> {
      ARROW_ASSIGN_OR_RAISE(const nb::object filesystem, CallPython(Peek(connect), {}));
      return NativeOf(filesystem);
    });
  });
}

std::shared_ptr<Storage> ArrowStorage(nb::object connect, nb::object connect_s3_reader,
                                      Storage::Options options) {
  const FileSystemHandle filesystem = Connecting(std::move(connect));
  auto driver = connect_s3_reader.is_none() ? ArrowDriver(filesystem)
                                            : S3Driver(Connecting(std::move(connect_s3_reader)));
  return std::make_shared<Storage>(filesystem, std::move(driver), std::move(options));
}

}  // namespace

void BindStorage(nb::module_& m) {
  m.def("backoff_seconds", [](int failures) { return Seconds(Backoff(failures)); }, "failures"_a);
  nb::class_<Storage::Options>(m, "StorageOptions")
      .def(
          "__init__",
          [](Storage::Options* self, std::string scheme, std::string origin,
             std::vector<std::string> secrets, int retries, bool has_folders) {
            new (self) Storage::Options{.scheme = std::move(scheme),
                                        .origin = std::move(origin),
                                        .secrets = std::move(secrets),
                                        .retries = retries,
                                        .has_folders = has_folders};
          },
          "scheme"_a, "origin"_a, "secrets"_a, "retries"_a, "has_folders"_a);

  nb::class_<Storage>(m, "Storage")
      .def_static("local", &Storage::Local)
      .def_static("arrow", ArrowStorage, "connect"_a, "connect_s3_reader"_a.none(), "options"_a)
      .def_static("python", PythonStorage, "store"_a, "options"_a)
      .def("show", &Storage::Show, "path"_a);

  m.def("close_connections", [] {
    const NoGil unlocked;
    if (FileSystemHandle::CloseConnections()) return true;
    // In a forked child the AWS SDK's static destructors crash. This ends the process before
    // them, once the interpreter has finished.
    on_exit(
        [](int status, void* /*unused*/) {
          std::fflush(nullptr);
          std::_Exit(status);
        },
        nullptr);
    return false;
  });

  nb::class_<FileSet>(m, "FileSet")
      .def(nb::new_([](std::shared_ptr<Storage> storage, std::vector<std::string> patterns,
                       bool is_list, bool underscores, bool classes, bool ignores_tables) {
             return std::make_shared<FileSet>(std::move(storage), std::move(patterns), is_list,
                                              ListOptions{underscores, classes, ignores_tables});
           }),
           "storage"_a, "patterns"_a, "is_list"_a = false, "underscores"_a = false,
           "classes"_a = false, "ignores_tables"_a = false)
      .def("describe", &FileSet::Describe)
      .def(
          "entries", [](const std::shared_ptr<FileSet>& set) { return std::get<0>(List(set)); },
          "Each file's path, size and path below the folder, and whether it was named itself.")
      .def("listing", List, "All that `fix` needs.")
      .def("fix", Fix, "listing"_a);

  m.def(
      "check_outside_tables",
      [](const std::shared_ptr<Storage>& storage, const std::string& folder, bool replaced) {
        Interruptibly([=](const CancellationPtr&) -> Result<bool> {
          ARROW_RETURN_NOT_OK(CheckOutsideTables(*storage, folder, replaced));
          return true;
        });
      },
      "storage"_a, "folder"_a, "replaced"_a);
}

}  // namespace feedrail::internal
