#include <arrow/extension/fixed_shape_tensor.h>
#include <arrow/record_batch.h>
#include <arrow/util/bit_util.h>

#include <algorithm>
#include <map>
#include <utility>

#include "feedrail/core/cast.h"
#include "feedrail/core/parallel.h"
#include "feedrail/core/portions.h"
#include "feedrail/core/random.h"
#include "feedrail/core/strings.h"
#include "feedrail/formats/numpy/checksums.h"
#include "feedrail/formats/numpy/numpy.h"
#include "feedrail/storage/content_stamp.h"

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

class ArrayReader final : public SplitReader {
 public:
  /// With `verdicts`, no row of a member is given before its checksum is known to be right.
  ArrayReader(std::shared_ptr<const Catalog> catalog, std::shared_ptr<Verdicts> verdicts,
              SchemaPtr schema, const ArrayRows& split, int64_t first_row, ReadContext context)
      : catalog_(std::move(catalog)),
        verdicts_(std::move(verdicts)),
        ledger_(context.run ? std::static_pointer_cast<ChecksumLedger>(context.run)
                            : std::make_shared<ChecksumLedger>(catalog_)),
        schema_(std::move(schema)),
        split_(split),
        row_(first_row),
        context_(std::move(context)) {}

  Result<std::optional<SourceBlock>> Next() override {
    const Result<ArrayFile>& content = catalog_->contents[split_.file];
    if (!content.ok()) {
      ARROW_RETURN_NOT_OK(context_.tolerate(content.status()));
      return std::nullopt;
    }
    if (row_ >= split_.rows) return std::nullopt;
    const int64_t block_rows = catalog_->BlockRows(split_.file);
    const int64_t end = std::min(split_.rows, (row_ / block_rows + 1) * block_rows);
    Result<BatchPtr> rows = Read(*content, end - row_);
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
  Result<BatchPtr> Read(const ArrayFile& content, int64_t count) {
    std::map<size_t, BufferPtr> elements;  // The fields of a structured array share them.
    arrow::FieldVector fields;
    arrow::ArrayVector columns;
    for (const auto& field : schema_->fields()) {
      const int index = content.schema->GetFieldIndex(field->name());
      const Column& column = content.columns[index];
      BufferPtr& stored = elements[column.array];
      if (!stored) {
        ARROW_ASSIGN_OR_RAISE(stored, ReadArray(content, column.array, count));
      }
      fields.push_back(content.schema->field(index));
      ARROW_ASSIGN_OR_RAISE(columns.emplace_back(), content.Finish(column, stored, count));
    }
    return Conform(
        arrow::RecordBatch::Make(arrow::schema(std::move(fields)), count, std::move(columns)),
        schema_);
  }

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
  int64_t row_;
  ReadContext context_;
  FilePtr file_;
  std::map<size_t, ArrayBytes> arrays_;
};

class NumPySource final : public Source {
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
                                         first_row, context);
  }

  Result<std::vector<int64_t>> CountBlocks(int64_t split,
                                           const ReadContext& /*context*/) const override {
    const int64_t block_rows = catalog_->BlockRows(splits_[split].file);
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
    return std::make_shared<NumPySource>(
        catalog_, verdicts_, cuts ? CutFiner(*request.split_rows) : splits_, std::move(info));
  }

 private:
  std::vector<ArrayRows> CutFiner(int64_t rows) const {
    rows = std::max({rows,
                     info_.estimated_rows / catalog_->ordering->random_access.most_refined_splits,
                     int64_t{1}});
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
    if (!content.ok()) continue;
    info.estimated_rows += content->rows;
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
