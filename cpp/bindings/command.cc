// What the command line asks of storage and sources beside their rows.

#include <arrow/buffer.h>
#include <arrow/io/file.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/tuple.h>

#include "bindings/bytes.h"
#include "bindings/module.h"
#include "bindings/waiting.h"
#include "feedrail/core/batches.h"
#include "feedrail/formats/content_start.h"
#include "feedrail/formats/text/encoding.h"
#include "feedrail/formats/zarr/catalog.h"
#include "feedrail/plan/indexing.h"
#include "feedrail/plan/plan.h"
#include "feedrail/plan/read.h"
#include "feedrail/storage/destination.h"
#include "feedrail/storage/io.h"
#include "feedrail/storage/session.h"
#include "feedrail/storage/tree.h"
#include "feedrail/storage/upload.h"

namespace feedrail::internal {
namespace {

using StoragePtr = std::shared_ptr<Storage>;

constexpr int64_t kPieceBytes = int64_t{8} << 20;

/// Runs `work(transfer)` as Interruptibly does.
template <typename Work>
auto WithTransfer(const StoragePtr& storage, const Work& work) {
  return Interruptibly([=](const CancellationPtr& cancellation) {
    const ScopedSession session({}, *cancellation);
    return work(Transfer(storage, NewMeter(session.get())));
  });
}

/// "file", "folder", or "" if nothing is there.
std::string KindName(const StoragePtr& storage, const std::string& path) {
  const PathKind kind =
      WithTransfer(storage, [=](const Transfer& transfer) { return KindAt(transfer, path); });
  if (kind == PathKind::kNothing) return "";
  return kind == PathKind::kFile ? "file" : "folder";
}

/// Without an extension, only a dataset's parts may be replaced.
void CheckWritable(const StoragePtr& storage, const std::string& folder, bool replaced) {
  WithTransfer(storage, [=](const Transfer& transfer) -> Status {
    ARROW_RETURN_NOT_OK(CheckOutsideTables(transfer, folder));
    return replaced ? ListReplaced(transfer, folder, true, "").status() : Status();
  });
}

/// The fields of ContentStart.
using ContentStartFields = std::tuple<BufferPtr, std::string, bool>;

ContentStartFields StartOf(const StoragePtr& storage, const nb::bytes& path, int64_t size,
                           int64_t length) {
  const FileEntry entry{FromBytes(path), size};
  return Interruptibly([=](const CancellationPtr&) -> Result<ContentStartFields> {
    ARROW_ASSIGN_OR_RAISE(const auto file, storage->Open(entry, nullptr));
    const Result<ContentStart> start = ReadContentStart(file, size, length);
    if (IsDataError(start.status())) return WithContext(start.status(), storage->Show(entry.path));
    ARROW_RETURN_NOT_OK(start.status());
    return ContentStartFields(start->bytes, start->compression, start->is_tfrecord);
  });
}

/// A file's first bytes as the readers of text would convert them, or as they are if none would.
nb::bytes TextOfStart(const nb::bytes& start, const std::string& given) {
  std::string_view bytes(start.c_str(), start.size());
  const text::Encoding encoding = text::EncodingOf(bytes, {given}).ValueOr(text::Encoding());
  bytes.remove_prefix(encoding.mark_bytes);
  if (encoding.name.empty()) return nb::bytes(bytes.data(), bytes.size());
  std::string converted;
  Unwrap(text::Transcoder::Open(encoding.name))->Convert(bytes, false, converted);
  return ToBytes(converted);
}

bool IsZarrStore(const StoragePtr& storage, const std::string& store) {
  return Interruptibly([=](const CancellationPtr& cancellation) -> Result<bool> {
    ARROW_ASSIGN_OR_RAISE(const Settings settings, Resolve({}));
    Io io(storage, nullptr, cancellation.get());
    return zarr::IsStore(io, store, settings.limits);
  });
}

using Documents = std::map<std::string, std::string>;

Documents ZarrArrays(const StoragePtr& storage, const std::string& store,
                     const std::vector<std::string>& paths) {
  return Interruptibly([=](const CancellationPtr& cancellation) -> Result<Documents> {
    ARROW_ASSIGN_OR_RAISE(const Settings settings, Resolve({}));
    Io io(storage, nullptr, cancellation.get());
    return zarr::DescribeArrays(io, store, paths, settings.limits);
  });
}

/// Copies a local file to `path`. What was there stays until the copy is whole.
Status Publish(const std::string& local, const Transfer& transfer, const std::string& path) {
  ARROW_ASSIGN_OR_RAISE(const auto from, arrow::io::ReadableFile::Open(local));
  // An object appears whole or not at all; a file gets there by way of a hidden name.
  const std::string folder = path.substr(0, path.rfind('/') + 1);
  const std::string first =
      transfer.storage().has_folders() ? folder + "_" + std::string(LastName(local)) : path;
  if (first != path) ARROW_RETURN_NOT_OK(transfer.MakeFolders(folder));
  const Status status = [&]() -> Status {
    ARROW_ASSIGN_OR_RAISE(const auto to, CreateFile(transfer, first));
    while (true) {
      ARROW_ASSIGN_OR_RAISE(const BufferPtr piece, from->Read(kPieceBytes));
      if (piece->size() == 0) break;
      ARROW_RETURN_NOT_OK(to->Write(piece));
    }
    ARROW_RETURN_NOT_OK(to->Close());
    return first == path ? Status() : transfer.Rename(first, path);
  }();
  if (!status.ok() && first != path) ARROW_UNUSED(transfer.Impatient().Delete(first));
  return status;
}

/// Of the plan's first source: its splits, its estimated rows, and whether metadata counts them.
using SourceFacts = std::tuple<int64_t, int64_t, bool>;

SourceFacts FactsOf(const Plan& plan) {
  return Interruptibly([plan](const CancellationPtr& cancellation) -> Result<SourceFacts> {
    const PlanNode* node = &plan.root();
    while (!node->inputs.empty()) node = &node->inputs[0].root();
    ARROW_ASSIGN_OR_RAISE(const Settings settings, Resolve(plan.scope().options));
    ARROW_ASSIGN_OR_RAISE(const OpenedSource opened,
                          static_cast<const ReadStep&>(*node->step).Get(settings, *cancellation));
    const SourceInfo& info = opened.source->info();
    return SourceFacts(info.num_splits, info.estimated_rows,
                       info.counting == SourceInfo::Counting::kFromMetadata);
  });
}

/// The fields of IndexReport.
using IndexFacts = std::tuple<int64_t, int64_t, int64_t>;

IndexFacts StoreIndexOf(const Plan& plan) {
  return Interruptibly([plan](const CancellationPtr& cancellation) -> Result<IndexFacts> {
    ARROW_ASSIGN_OR_RAISE(const IndexReport report, StoreIndex(plan, *cancellation));
    return IndexFacts(report.files, report.indexed_files, report.bytes);
  });
}

}  // namespace

void BindCommand(nb::module_& m) {
  m.def("kind_at", KindName, "storage"_a, "path"_a);
  m.def("check_writable", CheckWritable, "storage"_a, "folder"_a, "replaced"_a);
  m.def("content_start", StartOf, "storage"_a, "path"_a, "size"_a, "length"_a);
  m.def("text_of_start", TextOfStart, "start"_a, "encoding"_a);
  m.def("is_zarr_store", IsZarrStore, "storage"_a, "store"_a);
  m.def("zarr_arrays", ZarrArrays, "storage"_a, "store"_a, "paths"_a);
  m.def("store_index", StoreIndexOf, "plan"_a);
  m.def("source_facts", FactsOf, "plan"_a);
  m.def(
      "publish_file",
      [](const std::string& local, const StoragePtr& storage, const std::string& path) {
        WithTransfer(storage, [=](const Transfer& to) { return Publish(local, to, path); });
      },
      "local"_a, "storage"_a, "path"_a);
}

}  // namespace feedrail::internal
