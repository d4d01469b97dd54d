#include <arrow/extension/fixed_shape_tensor.h>
#include <arrow/record_batch.h>
#include <arrow/util/bit_util.h>

#include <algorithm>
#include <map>
#include <utility>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/cast.h"
#include "feedrail/core/parallel.h"
#include "feedrail/core/portions.h"
#include "feedrail/core/random.h"
#include "feedrail/core/strings.h"
#include "feedrail/formats/numpy/checksums.h"
#include "feedrail/formats/numpy/numpy.h"
#include "feedrail/formats/refined_splits.h"
#include "feedrail/formats/row_access.h"
#include "feedrail/storage/content_stamp.h"
#include "feedrail/storage/scattered_read.h"

namespace feedrail::internal {
namespace npy {
namespace {

constexpr int kRemoteHeadersAtOnce = 32;

struct ArrayRows {
  size_t file = 0;
  int64_t begin = 0;
  int64_t rows = 0;
};

/// Cuts each file into equal parts. A deflated one can only be read from its start.
std::vector<ArrayRows> CutArrays(const Catalog& catalog,
                                 const std::function<int64_t(size_t)>& parts_of) {
  std::vector<ArrayRows> splits;
  for (size_t file = 0; file < catalog.contents.size(); ++file) {
    const int64_t rows = catalog.RowsOf(file);
    const int64_t parts =
        rows == 0 || catalog.IsDeflated(file) ? 1 : std::clamp<int64_t>(parts_of(file), 1, rows);
    const auto edge = [&](int64_t i) { return PortionOf(rows, i, parts); };
    for (int64_t i = 0; i < parts; ++i) splits.push_back({file, edge(i), edge(i + 1) - edge(i)});
  }
  return splits;
}

/// Makes `count` rows of the elements that `read` gives for each array that the schema needs.
Result<BatchPtr> RowsFromArrays(const ArrayFile& content, const SchemaPtr& schema, int64_t count,
                                const std::function<Result<BufferPtr>(size_t array)>& read) {
  std::map<size_t, BufferPtr> elements;  // The fields of a structured array share them.
  arrow::FieldVector fields;
  arrow::ArrayVector columns;
  for (const auto& field : schema->fields()) {
    const int index = content.schema->GetFieldIndex(field->name());
    const Column& column = content.columns[index];
    BufferPtr& stored = elements[column.array];
    if (!stored) {
      ARROW_ASSIGN_OR_RAISE(stored, read(column.array));
    }
    fields.push_back(content.schema->field(index));
    ARROW_ASSIGN_OR_RAISE(columns.emplace_back(), content.Finish(column, stored, count));
  }
  return Conform(
      arrow::RecordBatch::Make(arrow::schema(std::move(fields)), count, std::move(columns)),
      schema);
}

class ArrayReader final : public SplitReader {
 public:
  /// With `verdicts`, no row of a member is given before its checksum is known to be right.
  ArrayReader(std::shared_ptr<const Catalog> catalog, std::shared_ptr<Verdicts> verdicts,
              SchemaPtr schema, const ArrayRows& split, int64_t block_rows, int64_t first_row,
              ReadContext context)
      : catalog_(std::move(catalog)),
        verdicts_(std::move(verdicts)),
        ledger_(context.run ? std::static_pointer_cast<ChecksumLedger>(context.run)
                            : std::make_shared<ChecksumLedger>(catalog_)),
        schema_(std::move(schema)),
        split_(split),
        block_rows_(block_rows),
        row_(first_row),
        context_(std::move(context)) {}

  Result<std::optional<SourceBlock>> Next() override {
    const Result<ArrayFile>& content = catalog_->contents[split_.file];
    if (!content.ok()) {
      ARROW_RETURN_NOT_OK(context_.tolerate(content.status()));
      return std::nullopt;
    }
    if (row_ >= split_.rows) return std::nullopt;
    const int64_t end = std::min(split_.rows, (row_ / block_rows_ + 1) * block_rows_);
    Result<BatchPtr> rows = RowsFromArrays(*content, schema_, end - row_, [&](size_t array) {
      return ReadArray(*content, array, end - row_);
    });
    if (rows.ok()) return SourceBlock{*std::move(rows), std::exchange(row_, end)};
    if (!IsDataError(rows.status())) return rows.status();
    if (!failed_checksum_) {
      const std::string where = catalog_->files->Show(split_.file) + ", from row " +
                                std::to_string(split_.begin + row_) + " on";
      ARROW_RETURN_NOT_OK(context_.tolerate(WithContext(rows.status(), where)));
    } else if (!verdicts_ || ledger_->IsFirstToSkip(split_.file)) {
      ARROW_RETURN_NOT_OK(context_.tolerate(rows.status()));
    }
    return std::nullopt;
  }

  int64_t HeldBytes() const override {
    int64_t held = 0;
    for (const auto& [index, bytes] : arrays_) held += bytes.HeldBytes();
    return held;
  }

 private:
  Result<BufferPtr> ReadArray(const ArrayFile& content, size_t index, int64_t count) {
    const StoredArray& array = content.arrays[index];
    if (!arrays_.contains(index)) {
      // A remote file that is read in order fetches ahead, so each array gets a handle of its own.
      const FileList& files = *catalog_->files;
      if (!file_ || files.storage->remote()) {
        ARROW_ASSIGN_OR_RAISE(file_, files.storage->Open(files.files[split_.file], context_.io));
      }
      arrays_.try_emplace(index, file_, array.place, *context_.cancellation);
    }
    ArrayBytes& bytes = arrays_.at(index);
    const MemberId member(split_.file, index);
    const bool verifies_first = verdicts_ && array.place.crc && count < content.rows;
    if (verifies_first) {
      ARROW_RETURN_NOT_OK(NoteChecksum(verdicts_->Of(member, [&] {
        const Status found = InArray(bytes.Verify(), array.name);
        return IsDataError(found) ? WithContext(found, catalog_->files->Show(split_.file)) : found;
      })));
    }
    // Each block of such an array has to inflate all of it, unless it is kept.
    if (array.place.deflated && array.is_scattered() && count < content.rows) {
      const int64_t held = HeldBytes() - bytes.HeldBytes() + array.place.size;
      if (!context_.may_hold || context_.may_hold(held)) {
        ARROW_RETURN_NOT_OK(bytes.Hold());
      } else {
        bytes.Release();
      }
    }
    const int64_t first = split_.begin + row_;
    ARROW_ASSIGN_OR_RAISE(BufferPtr elements, bytes.ReadRows(array.header, first, count));
    if (array.place.crc && !array.place.deflated && !verifies_first) {
      ARROW_RETURN_NOT_OK(NoteChecksum(ledger_->Add(member, first, count, *elements)));
    }
    return elements;
  }

  /// Such a failure is about the whole file, and names it.
  Status NoteChecksum(Status verified) {
    failed_checksum_ = !verified.ok();
    return verified;
  }

  std::shared_ptr<const Catalog> catalog_;
  std::shared_ptr<Verdicts> verdicts_;
  std::shared_ptr<ChecksumLedger> ledger_;
  bool failed_checksum_ = false;
  SchemaPtr schema_;
  ArrayRows split_;
  int64_t block_rows_;
  int64_t row_;
  ReadContext context_;
  FilePtr file_;
  std::map<size_t, ArrayBytes> arrays_;
};

class NumPySource final : public Source, public RowAccess {
 public:
  NumPySource(std::shared_ptr<const Catalog> catalog, std::shared_ptr<Verdicts> verdicts,
              std::vector<ArrayRows> splits, SourceInfo info)
      : catalog_(std::move(catalog)),
        verdicts_(std::move(verdicts)),
        splits_(std::move(splits)),
        info_(std::move(info)) {
    info_.num_splits = std::ssize(splits_);
  }

  const SourceInfo& info() const override { return info_; }

  std::string PathOf(int64_t split) const override {
    return catalog_->files->Show(splits_[split].file);
  }

  std::shared_ptr<RunState> NewRunState() const override {
    return std::make_shared<ChecksumLedger>(catalog_);
  }

  Result<std::unique_ptr<SplitReader>> Open(int64_t split, int64_t first_row,
                                            const ReadContext& context) const override {
    return std::make_unique<ArrayReader>(catalog_, verdicts_, info_.schema, splits_[split],
                                         BlockRows(split), first_row, context);
  }

  Result<std::vector<int64_t>> CountBlocks(int64_t split,
                                           const ReadContext& /*context*/) const override {
    const int64_t block_rows = BlockRows(split);
    std::vector<int64_t> blocks;
    for (int64_t left = splits_[split].rows; left > 0; left -= block_rows) {
      blocks.push_back(std::min(left, block_rows));
    }
    return blocks;
  }

  SourcePtr Serve(const ScanRequest& request) const override {
    SourceInfo info = info_;
    if (request.columns) info.schema = SelectFields(*info_.schema, *request.columns);
    const bool cuts = request.split_rows && !info_.splits_are_chosen;
    auto served = std::make_shared<NumPySource>(
        catalog_, verdicts_, cuts ? CutFiner(*request.split_rows) : splits_, std::move(info));
    served->block_bytes_ = request.block_bytes;
    return served;
  }

  /// A member of a .npz has one checksum for all of its rows, and a remote row costs a request.
  bool reads_rows_alone() const override {
    const auto is_plain = [](const StoredArray& array) {
      return !array.place.crc && !array.is_scattered();
    };
    return catalog_->files->storage->is_disk() &&
           std::ranges::all_of(catalog_->contents, [&](const Result<ArrayFile>& content) {
             return content.ok() && std::ranges::all_of(content->arrays, is_plain);
           });
  }

  RowAccessPtr Mapped(int64_t most_bytes) const override {
    auto mapped = std::make_shared<NumPySource>(catalog_, verdicts_, splits_, info_);
    for (const FileEntry& file : catalog_->files->files) {
      mapped->mapped_.push_back(MappedFile::Open(file, most_bytes));
    }
    return mapped;
  }

  int64_t num_rows() const override { return info_.estimated_rows; }

  int64_t BytesOfRow(int64_t row) const override {
    return catalog_->contents[PartWithRow(catalog_->ends, row)]->row_bytes;
  }

  std::string PathOfRow(int64_t row) const override {
    return catalog_->files->Show(PartWithRow(catalog_->ends, row));
  }

  Result<BatchPtr> Take(RowList rows, const ReadContext& context) const override {
    return TakeFromParts(catalog_->ends, rows, [&](size_t file, RowList own) {
      const auto taken = RowsFromArrays(*catalog_->contents[file], info_.schema, std::ssize(own),
                                        [&](size_t) { return ReadAlone(file, own, context); });
      return IsDataError(taken.status()) ? WithContext(taken.status(), catalog_->files->Show(file))
                                         : taken;
    });
  }

 private:
  /// Each block of an array in Fortran order reads from all over it, so those keep their size.
  int64_t BlockRows(int64_t split) const {
    const size_t file = splits_[split].file;
    return block_bytes_ && !catalog_->AnyArray(file, std::mem_fn(&StoredArray::is_scattered))
               ? catalog_->BlockRows(file, *block_bytes_)
               : catalog_->BlockRows(file);
  }

  Result<BufferPtr> ReadAlone(size_t file, RowList rows, const ReadContext& context) const {
    ARROW_RETURN_NOT_OK(context.cancellation->Check());
    const ArrayFile& content = *catalog_->contents[file];
    std::vector<int64_t> offsets;
    offsets.reserve(rows.size());
    for (const int64_t row : rows) {
      offsets.push_back(content.arrays[0].header.data_offset + row * content.row_bytes);
    }
    ARROW_ASSIGN_OR_RAISE(BufferPtr elements, NewBuffer(std::ssize(rows) * content.row_bytes));
    const FileList& files = *catalog_->files;
    const MappedFile* mapped = mapped_.empty() ? nullptr : mapped_[file].get();
    ARROW_RETURN_NOT_OK(ReadScattered(*files.storage, files.files[file], mapped, offsets,
                                      content.row_bytes, elements->mutable_data(), *context.io));
    return elements;
  }

  std::vector<ArrayRows> CutFiner(int64_t rows) const {
    rows = RefinedSplitRows(rows, info_.estimated_rows, *catalog_->ordering);
    std::vector<ArrayRows> splits = CutArrays(*catalog_, [&](size_t file) {
      const int64_t block_rows = catalog_->BlockRows(file);
      const bool scattered = catalog_->AnyArray(file, std::mem_fn(&StoredArray::is_scattered));
      return arrow::bit_util::CeilDiv(catalog_->RowsOf(file),
                                      scattered ? block_rows : std::min(rows, block_rows));
    });
    return splits.size() > splits_.size() ? splits : splits_;
  }

  std::shared_ptr<const Catalog> catalog_;
  std::shared_ptr<Verdicts> verdicts_;  ///< Null unless errors are skipped.
  std::vector<ArrayRows> splits_;
  std::optional<int64_t> block_bytes_;
  std::vector<std::unique_ptr<MappedFile>> mapped_;  ///< Of each file, or none. Some may be null.
  SourceInfo info_;
};

/// Null if there is none, or if the rows have other shapes.
TypePtr CommonType(const TypePtr& first, const TypePtr& second) {
  const auto shape_of = [](const TypePtr& type) {
    const auto* tensor = dynamic_cast<const arrow::extension::FixedShapeTensorType*>(type.get());
    return tensor != nullptr ? tensor->shape() : std::vector<int64_t>();
  };
  if (first->Equals(second)) return first;
  if (shape_of(first) != shape_of(second)) return nullptr;
  const auto merged = CommonSchema(arrow::schema({arrow::field("", first)}),
                                   arrow::schema({arrow::field("", second)}));
  return merged.ok() ? (*merged)->field(0)->type() : nullptr;
}

Result<SchemaPtr> MergeArraySchemas(const Catalog& catalog) {
  SchemaPtr schema = arrow::schema(arrow::FieldVector());
  size_t first = 0;
  for (size_t file = 0; file < catalog.contents.size(); ++file) {
    const Result<ArrayFile>& content = catalog.contents[file];
    // `numpy.array([])` has a type and a shape of its own, but no rows to disagree.
    if (!content.ok() || (content->rows == 0 && schema->num_fields() > 0)) continue;
    if (schema->num_fields() == 0 || catalog.RowsOf(first) == 0) {
      schema = content->schema;
      first = file;
    }
    const arrow::Schema& own = *content->schema;
    arrow::FieldVector fields;
    for (const auto& field : schema->fields()) {
      const auto other = own.GetFieldByName(field->name());
      if (!other || own.num_fields() != schema->num_fields()) {
        return SchemaError(catalog.files->Show(first), " has the columns [",
                           Quoted(schema->field_names()), "], but ", catalog.files->Show(file),
                           " has [", Quoted(own.field_names()),
                           "]. Choose with arrays=[...], or read the files apart.");
      }
      const TypePtr type = CommonType(field->type(), other->type());
      if (!type) {
        return SchemaError("column '", field->name(), "' is ", *field->type(), " in ",
                           catalog.files->Show(first), " but ", *other->type(), " in ",
                           catalog.files->Show(file), ". Files may differ in the first axis only.");
      }
      fields.push_back(field->WithType(type));
    }
    schema = arrow::schema(std::move(fields));
  }
  return schema;
}

}  // namespace
}  // namespace npy

Result<SourcePtr> OpenNumPy(FileListPtr files, const NumPyOptions& options,
                            const OpenContext& context) {
  using namespace npy;
  const auto catalog = std::make_shared<Catalog>(Catalog{std::move(files), context.ordering});
  const FileList& list = *catalog->files;
  catalog->contents.resize(list.files.size());
  const int threads = list.storage->remote() ? kRemoteHeadersAtOnce : context.threads;
  ARROW_RETURN_NOT_OK(ParallelFor(std::ssize(list.files), threads, [&](int64_t i) -> Status {
    ARROW_ASSIGN_OR_RAISE(const FilePtr file,
                          list.storage->Open(list.files[i], NewMeter(context.session)));
    Result<ArrayFile>& content = catalog->contents[i];
    content = ArrayFile::Inspect(
        file, options.arrays.empty() ? std::nullopt : std::optional(options.arrays), context.limits,
        *context.cancellation);
    if (!IsDataError(content.status())) return content.status();
    content = WithContext(content.status(), list.Show(i));
    return context.skip_errors ? Status() : content.status();
  }));

  SourceInfo info{.fingerprint = Hash(list.Fingerprint(), context.num_splits),
                  .content = std::make_shared<ContentStamper>(catalog->files)};
  ARROW_ASSIGN_OR_RAISE(info.schema, MergeArraySchemas(*catalog));
  int64_t bytes = 0;
  for (const Result<ArrayFile>& content : catalog->contents) {
    catalog->ends.push_back(info.estimated_rows += content.ok() ? content->rows : 0);
    if (!content.ok()) continue;
    bytes += content->rows * content->row_bytes;
    info.fingerprint = Hash(info.fingerprint, content->rows, content->row_bytes);
  }
  info.estimated_row_bytes = bytes / std::max<int64_t>(1, info.estimated_rows);
  int64_t before = 0;
  std::vector<ArrayRows> splits = CutArrays(*catalog, [&](size_t file) {
    const int64_t rows = catalog->RowsOf(file);
    if (context.num_splits == 0) return arrow::bit_util::CeilDiv(rows, catalog->BlockRows(file));
    const auto splits_before = [&](int64_t row) {
      return PortionOf(context.num_splits, row, info.estimated_rows);
    };
    before += rows;
    return splits_before(before) - splits_before(before - rows);
  });
  info.splits_are_chosen = context.num_splits == std::ssize(splits);
  // Rows that were delivered cannot be skipped any more, when the checksum at last proves wrong.
  auto verdicts = context.skip_errors ? std::make_shared<Verdicts>() : nullptr;
  return std::make_shared<NumPySource>(catalog, std::move(verdicts), std::move(splits),
                                       std::move(info));
}

void Visit(Fields& field, NumPyOptions& x) { field("arrays", x.arrays, kUnhashed); }

FEEDRAIL_REGISTER(FileFormat, kNumPyFormat,
                  {.name = "numpy",
                   .extensions = "npy npz",
                   .signature = R"(\x93NUMPY|PK\x03\x04.{26}[^\x00-\x1f]*\.npy)",
                   .reader = "read_numpy",
                   .new_reader = NewReader<NumPyOptions, OpenNumPy>,
                   .picks_by_extension = true,
                   .listing = {.ignores_tables = true}});

}  // namespace feedrail::internal
