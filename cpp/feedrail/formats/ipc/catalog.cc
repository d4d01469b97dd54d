#include "feedrail/formats/ipc/catalog.h"

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <arrow/type.h>
#include <arrow/util/key_value_metadata.h>

#include <algorithm>
#include <deque>
#include <set>
#include <unordered_map>

#include "feedrail/core/parallel.h"
#include "feedrail/formats/ipc/body.h"
#include "feedrail/formats/parquet/annotations.h"

namespace feedrail::internal::ipc {
namespace {

constexpr int kRemoteIpcFilesAtOnce = 32;

/// The first file of each schema.
std::vector<size_t> FilesOfDistinctSchemas(const Catalog& catalog) {
  std::vector<size_t> files;
  std::set<const StoredSchema*> seen = {nullptr};
  for (size_t file = 0; file < catalog.files.size(); ++file) {
    if (seen.insert(catalog.files[file].schema.get()).second) files.push_back(file);
  }
  return files;
}

/// `files` are those of the distinct schemas that have the column.
Result<FieldPtr> MergeIpcColumn(const Catalog& catalog, const std::string& name,
                                std::vector<size_t> files) {
  const auto field = [&](size_t file) {
    return catalog.files[file].schema->meant->GetFieldByName(name);
  };
  // Promotions are not associative, so they are made in an order that no file's name decides.
  std::ranges::stable_sort(files, {}, [&](size_t file) { return field(file)->ToString(); });
  size_t widest = files[0];
  FieldPtr merged = field(widest);
  for (const size_t file : files) {
    const auto both = CommonSchema(arrow::schema({merged}), arrow::schema({field(file)}));
    if (!both.ok()) {
      return SchemaError("column '", name, "' is ", *merged->type(), " in ",
                         catalog.list->Show(widest), " but ", *field(file)->type(), " in ",
                         catalog.list->Show(file),
                         ". Pass a schema to cast both, or leave the column out.");
    }
    if (!(*both)->field(0)->type()->Equals(merged->type())) widest = file;
    merged = (*both)->field(0);
  }
  return merged;
}

Status CheckIpcClasses(const Catalog& catalog, const std::vector<size_t>& distinct) {
  pq::KnownClasses known([&](size_t file) { return catalog.list->Show(file); },
                         "Read the files apart and renumber their labels, or leave the column out "
                         "with columns=[...].");
  std::deque<std::map<std::string, pq::ClassNames>> classes;
  for (const size_t file : distinct) {
    const arrow::Schema& stored = *catalog.files[file].schema->stored;
    if (!stored.metadata()) continue;
    classes.push_back(pq::FindClassNames(*stored.metadata(), stored, catalog.limits));
    ARROW_RETURN_NOT_OK(known.Add(classes.back(), *catalog.schema, file));
  }
  return {};
}

Status ChooseIpcSchema(Catalog& catalog, const ArrowOptions& options) {
  const std::vector<size_t> distinct = FilesOfDistinctSchemas(catalog);
  arrow::FieldVector found;
  std::unordered_map<std::string, std::vector<size_t>> holders;
  for (const size_t file : distinct) {
    for (const FieldPtr& field : catalog.files[file].schema->meant->fields()) {
      if (!holders.contains(field->name())) found.push_back(field);
      holders[field->name()].push_back(file);
    }
  }
  for (const FieldPtr& field : catalog.partitions.fields) {
    if (!holders.contains(field->name())) found.push_back(field);
  }
  const arrow::Schema stored(std::move(found));
  const arrow::Schema& full = options.schema ? *options.schema : stored;
  arrow::FieldVector fields;
  for (const std::string& name : options.columns.empty() ? full.field_names() : options.columns) {
    if (!distinct.empty()) ARROW_RETURN_NOT_OK(FindColumn(stored, name));
    ARROW_ASSIGN_OR_RAISE(const int index, FindColumn(full, name));
    FieldPtr& field = fields.emplace_back(full.field(index));
    const std::vector<size_t>& files = holders[name];
    for (const size_t file : files) {
      ARROW_RETURN_NOT_OK(WithContext(FindColumn(*catalog.files[file].schema->meant, name).status(),
                                      catalog.list->Show(file)));
    }
    if (options.schema || files.empty()) continue;
    ARROW_ASSIGN_OR_RAISE(field, MergeIpcColumn(catalog, name, files));
    if (files.size() < distinct.size()) field = field->WithNullable(true);
  }
  catalog.schema = arrow::schema(std::move(fields), full.metadata());
  return CheckIpcClasses(catalog, distinct);
}

}  // namespace

Result<CatalogPtr> Catalog::Read(std::shared_ptr<const FileList> list, const ArrowOptions& options,
                                 const OpenContext& context) {
  auto catalog = std::make_shared<Catalog>();
  catalog->list = std::move(list);
  catalog->has_given_types = options.schema != nullptr;
  catalog->limits = context.limits;
  ARROW_ASSIGN_OR_RAISE(catalog->partitions, ReadPartitions(*catalog->list, options.schema));
  ARROW_RETURN_NOT_OK(catalog->ReadFiles(context));
  ARROW_RETURN_NOT_OK(ChooseIpcSchema(*catalog, options));
  ARROW_RETURN_NOT_OK(catalog->MeasureCompression(context));
  return catalog;
}

Status Catalog::ReadFiles(const OpenContext& context) {
  const IndexStore index(list, context);
  std::unordered_map<std::string, std::shared_ptr<const StoredSchema>> schemas;
  const auto read = [&](size_t file) -> Status {
    std::string metadata;
    ARROW_ASSIGN_OR_RAISE(Layout layout, ReadLayout(*list, file, index, context, metadata));
    ARROW_ASSIGN_OR_RAISE(StoredSchema own, StoredSchema::Decode(std::move(metadata), limits));
    // A message also numbers the dictionaries, so those of files that have any must be the same.
    const std::string key = layout.dictionaries.empty()
                                ? own.stored->ToString() + own.stored->metadata_fingerprint()
                                : own.message->ToString();
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<const StoredSchema>& shared = schemas[key];
    if (!shared || !shared->stored->Equals(*own.stored, /*check_metadata=*/true)) {
      shared = std::make_shared<StoredSchema>(std::move(own));
    }
    files[file] = {.schema = shared, .layout = std::move(layout)};
    return {};
  };
  files.resize(list->files.size());
  const int threads = list->storage->remote() ? kRemoteIpcFilesAtOnce : context.threads;
  return ParallelFor(std::ssize(files), threads, [&](int64_t file) -> Status {
    Status status = read(file);
    if (!IsDataError(status)) return status;
    files[file].damage = WithContext(status, list->Show(file));
    return context.skip_errors ? Status() : files[file].damage;
  });
}

/// By the first compressed batch. If that is damaged, its reader says so.
Status Catalog::MeasureCompression(const OpenContext& context) {
  for (size_t file = 0; file < files.size(); ++file) {
    const std::vector<Layout::Batch>& batches = files[file].layout.batches;
    const auto batch = std::ranges::find(batches, true, &Layout::Batch::is_compressed);
    if (batch == batches.end()) continue;
    const MessagePlace& place = batch->place;
    ARROW_ASSIGN_OR_RAISE(const FilePtr handle,
                          list->storage->Open(list->files[file], NewMeter(context.session)));
    ARROW_ASSIGN_OR_RAISE(const auto metadata,
                          handle->ReadAt(place.metadata.offset, place.metadata.length, false));
    const Result<MessageHeader> header = ParseMessage(std::string_view(*metadata));
    if (!header.ok() || header->body_bytes != place.body_bytes) return {};
    std::vector<arrow::io::ReadRange> sizes;
    for (const Extent& buffer : header->buffers) {
      if (buffer.length > 0) sizes.push_back({place.body().offset + buffer.offset, 8});
    }
    ARROW_RETURN_NOT_OK(handle->WillNeed(sizes));
    const auto body = BatchBody::Open(handle, place.body().offset, *header, *context.cancellation);
    if (!body.ok()) return IsDataError(body.status()) ? Status() : body.status();
    compression_ratio_ = std::min(1e5, static_cast<double>(body->decoded_bytes()) /
                                           static_cast<double>(place.body_bytes + 1));
    return {};
  }
  return {};
}

int64_t Catalog::BytesOf(const Layout::Batch& batch) const {
  const double ratio = batch.is_compressed ? compression_ratio_ : 1;
  return static_cast<int64_t>(static_cast<double>(batch.place.body_bytes) * ratio);
}

Result<DictionariesPtr> Catalog::DictionariesOf(size_t file, const Layout::Batch& batch,
                                                arrow::io::RandomAccessFile& handle) const {
  const std::pair key(file, batch.dictionaries);
  std::unique_lock lock(mutex_);
  if (DictionariesPtr known = dictionaries_[key].lock()) return known;
  lock.unlock();
  ARROW_ASSIGN_OR_RAISE(DictionariesPtr decoded,
                        DecodeDictionaries(handle, *files[file].schema, files[file].layout,
                                           batch.dictionaries, limits));
  lock.lock();
  std::erase_if(dictionaries_, [](const auto& entry) { return entry.second.expired(); });
  dictionaries_[key] = latest_ = decoded;
  return decoded;
}

}  // namespace feedrail::internal::ipc
