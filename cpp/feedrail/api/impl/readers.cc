#include "feedrail/api/readers.h"

#include <algorithm>

#include "feedrail/api/impl/arguments.h"
#include "feedrail/api/impl/dataset_impl.h"
#include "feedrail/formats/csv/csv.h"
#include "feedrail/formats/files/names.h"
#include "feedrail/formats/json/json.h"
#include "feedrail/formats/memory/memory.h"
#include "feedrail/formats/numpy/numpy.h"
#include "feedrail/formats/parquet/parquet.h"
#include "feedrail/formats/tfrecord/tfrecord.h"
#include "feedrail/formats/zarr/zarr.h"
#include "feedrail/plan/reading.h"
#include "feedrail/storage/location.h"
#include "feedrail/storage/tree.h"

namespace feedrail {
namespace {

using arrow::Result;
using arrow::Status;
using internal::Access;
using internal::Contents;
using internal::OpenContext;
using internal::OpenFiles;
using internal::Plan;
using internal::zarr::IndexItem;

Result<int64_t> SplitsOf(std::optional<int64_t> override_num_blocks) {
  return internal::PositiveOrZero("override_num_blocks", override_num_blocks);
}

Result<internal::ReadOptions> Translate(const ReadOptions& given) {
  internal::ReadOptions options{.include_paths = given.include_paths};
  ARROW_ASSIGN_OR_RAISE(options.errors, internal::PolicyOf(given.on_error, given.max_errors));
  ARROW_ASSIGN_OR_RAISE(options.num_splits, SplitsOf(given.override_num_blocks));
  return options;
}

Result<Plan> FilePlan(std::string name, const Paths& paths, const ReadOptions& given,
                      OpenFiles open, Contents contents) {
  ARROW_ASSIGN_OR_RAISE(const internal::ReadOptions options, Translate(given));
  ARROW_ASSIGN_OR_RAISE(auto place, internal::Locate(Access::PatternsOf(paths), given.filesystem));
  const auto files = std::make_shared<internal::FileSet>(
      place.storage, std::move(place.paths), Access::IsList(paths),
      internal::ListOptions{.ignores_tables = contents == Contents::kUnknown});
  return internal::ReadFiles(std::move(name), files, options, std::move(open), contents);
}

/// `open` is a format's function that takes files, `format` and a context.
template <typename Open, typename Format>
Dataset ReadFormat(std::string name, const Paths& paths, const ReadOptions& read, Open open,
                   Result<Format> format, Contents contents) {
  if (!format.ok()) return Access::MakeDataset(format.status());
  return Access::MakeDataset(FilePlan(
      std::move(name), paths, read,
      [open, format = *std::move(format)](auto files, const OpenContext& context) {
        return open(std::move(files), format, context);
      },
      contents));
}

std::optional<std::vector<std::string>> UnlessEmpty(const std::vector<std::string>& names) {
  return names.empty() ? std::nullopt : std::optional(names);
}

std::optional<std::string> TextOf(std::optional<char> mark) {
  return mark ? std::optional(std::string(1, *mark)) : std::nullopt;
}

Result<std::string> Encoding(const std::string& name) {
  if (!name.empty()) ARROW_RETURN_NOT_OK(internal::CheckEncoding(name));
  return name;
}

template <typename CsvOrJson>
Result<internal::TextOptions> TypingOf(const CsvOrJson& given) {
  if (given.schema && given.column_types) {
    return Status::Invalid("set schema for all columns or column_types for some, not both.");
  }
  ARROW_ASSIGN_OR_RAISE(std::string encoding, Encoding(given.encoding));
  return internal::TextOptions{std::move(encoding), given.schema, given.column_types,
                               given.infer == Infer::kAll, given.splittable};
}

Result<internal::CsvOptions> Translate(const CsvOptions& given) {
  ARROW_RETURN_NOT_OK(internal::AtLeast("skip_rows", given.skip_rows, 0));
  ARROW_RETURN_NOT_OK(internal::AtLeast("skip_rows_after_header", given.skip_rows_after_header, 0));
  internal::CsvOptions options{.delimiter = TextOf(given.delimiter),
                               .decimal = TextOf(given.decimal),
                               .header = given.header,
                               .footer = given.footer,
                               .skip_rows = given.skip_rows,
                               .skip_rows_after_header = given.skip_rows_after_header,
                               .quote = TextOf(given.quote).value_or(""),
                               .escape = TextOf(given.escape).value_or(""),
                               .null_values = given.null_values,
                               .date_format = given.date_format,
                               .drop_empty_lines = given.drop_empty_lines};
  ARROW_ASSIGN_OR_RAISE(options.text, TypingOf(given));
  ARROW_RETURN_NOT_OK(options.Check());
  return options;
}

struct IndexTranslator {
  /// Within reach of any axis, and safe to add to.
  static std::optional<int64_t> Near(std::optional<int64_t> position) {
    constexpr int64_t kFar = int64_t{1} << 62;
    return position ? std::optional(std::clamp(*position, -kFar, kFar)) : std::nullopt;
  }

  IndexItem operator()(const Slice& slice) const {
    return {IndexItem::Kind::kSlice, Near(slice.start), Near(slice.stop), *Near(slice.step)};
  }
  IndexItem operator()(int64_t at) const { return {IndexItem::Kind::kInteger, Near(at)}; }
  IndexItem operator()(Ellipsis /*item*/) const { return {IndexItem::Kind::kEllipsis}; }
  IndexItem operator()(NewAxis /*item*/) const { return {IndexItem::Kind::kNewAxis}; }
};

std::vector<IndexItem> Translate(const std::vector<Index>& select) {
  std::vector<IndexItem> items;
  items.reserve(select.size());
  for (const Index& index : select) items.push_back(std::visit(IndexTranslator(), index));
  return items;
}

internal::ZarrOptions::Array Translate(const ZarrArray& given) {
  internal::ZarrOptions::Array array{given.column, given.path};
  if (!given.select.empty()) array.select = Translate(given.select);
  if (array.column.empty()) {
    const std::string path = given.path.substr(0, given.path.find_last_not_of('/') + 1);
    array.column = path.empty() ? "data" : internal::LastName(path);
  }
  return array;
}

Result<Plan> ZarrPlan(const std::string& store, const ZarrOptions& given) {
  internal::ZarrOptions options{
      .select = Translate(given.select),
      .consolidated = given.consolidated,
      .missing_chunks_raise = given.missing_chunks == MissingChunks::kRaise,
      .forbidden_is_missing = given.forbidden_is_missing,
      .decode_cf = given.decode_cf};
  for (const ZarrArray& array : given.arrays) options.arrays.push_back(Translate(array));
  if (options.arrays.empty()) options.arrays.push_back(Translate(ZarrArray()));
  ARROW_ASSIGN_OR_RAISE(const internal::ReadOptions read, Translate(given.read));
  ARROW_ASSIGN_OR_RAISE(const auto place, internal::Locate({store}, given.read.filesystem));
  return Plan::Read(std::make_shared<internal::LazySource>(
      "read_zarr", place.storage->Show(place.paths[0]), read,
      [place, options](const OpenContext& context) {
        return internal::OpenZarr(place.storage, place.paths[0], options, context);
      }));
}

Result<Plan> RangePlan(int64_t rows, const MemoryOptions& options) {
  ARROW_RETURN_NOT_OK(internal::AtLeast("rows", rows, 0));
  ARROW_ASSIGN_OR_RAISE(const int64_t splits, SplitsOf(options.override_num_blocks));
  ARROW_ASSIGN_OR_RAISE(auto source,
                        internal::MakeRange(rows, splits, internal::CurrentOrdering()));
  return internal::ReadSource("range", std::move(source));
}

Result<Plan> TablePlan(const std::shared_ptr<arrow::Table>& table, const MemoryOptions& options) {
  if (!table) return Status::Invalid("from_arrow needs a table, not a null pointer.");
  ARROW_ASSIGN_OR_RAISE(const int64_t splits, SplitsOf(options.override_num_blocks));
  ARROW_ASSIGN_OR_RAISE(
      auto source, internal::MakeTableSource({table}, false, splits, internal::CurrentOrdering()));
  return internal::ReadSource("from_arrow", std::move(source), {.is_in_memory = true});
}

}  // namespace

Dataset ReadTFRecords(const Paths& paths, const TFRecordOptions& options) {
  const internal::TFRecordOptions format{
      .schema = options.schema, .infer_from_all = options.infer == Infer::kAll, .raw = options.raw};
  return ReadFormat("read_tfrecords", paths, options.read, internal::OpenTFRecords,
                    Result<internal::TFRecordOptions>(format), Contents::kTFRecord);
}

Dataset ReadParquet(const Paths& paths, const ParquetOptions& options) {
  const internal::ParquetOptions format{.columns = UnlessEmpty(options.columns),
                                        .schema = options.schema,
                                        .infer_from_all = options.infer == Infer::kAll};
  return ReadFormat("read_parquet", paths, options.read, internal::OpenParquet,
                    Result<internal::ParquetOptions>(format), Contents::kParquet);
}

Dataset ReadZarr(const std::string& store, const ZarrOptions& options) {
  return Access::MakeDataset(ZarrPlan(store, options));
}

Dataset ReadCsv(const Paths& paths, const CsvOptions& options) {
  return ReadFormat("read_csv", paths, options.read, internal::OpenCsv, Translate(options),
                    Contents::kCsv);
}

Dataset ReadJson(const Paths& paths, const JsonOptions& options) {
  return ReadFormat("read_json", paths, options.read, internal::OpenJson, TypingOf(options),
                    Contents::kJson);
}

Dataset ReadText(const Paths& paths, const TextOptions& options) {
  const auto open = [drop_empty = options.drop_empty_lines, splittable = options.splittable](
                        auto files, const std::string& encoding, const OpenContext& context) {
    return internal::OpenLines(std::move(files), encoding, drop_empty, context, splittable);
  };
  return ReadFormat("read_text", paths, options.read, open, Encoding(options.encoding),
                    Contents::kLines);
}

Dataset ReadNumPy(const Paths& paths, const NumPyOptions& options) {
  const internal::FileFilter filter{.endings = {".npy", ".npz"}};
  const internal::NumPyOptions format{.arrays = UnlessEmpty(options.arrays)};
  return Access::MakeDataset(FilePlan(
      "read_numpy", paths, options.read,
      [=](auto files, const OpenContext& context) {
        return internal::OpenNumPy(filter.Apply(std::move(files)), format, context);
      },
      Contents::kUnknown));
}

Dataset Range(int64_t rows, const MemoryOptions& options) {
  return Access::MakeDataset(RangePlan(rows, options));
}

Dataset FromArrow(const std::shared_ptr<arrow::Table>& table, const MemoryOptions& options) {
  return Access::MakeDataset(TablePlan(table, options));
}

}  // namespace feedrail
