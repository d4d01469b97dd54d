#include "feedrail/api/readers.h"

#include "feedrail/api/impl/dataset_impl.h"
#include "feedrail/formats/csv/csv.h"
#include "feedrail/formats/files/files.h"
#include "feedrail/formats/ipc/ipc.h"
#include "feedrail/formats/json/json.h"
#include "feedrail/formats/memory/memory.h"
#include "feedrail/formats/numpy/numpy.h"
#include "feedrail/formats/parquet/parquet.h"
#include "feedrail/formats/tar/webdataset.h"
#include "feedrail/formats/tfrecord/tfrecord.h"
#include "feedrail/formats/tokens/tokens.h"
#include "feedrail/formats/zarr/zarr.h"
#include "feedrail/plan/read.h"
#include "feedrail/storage/location.h"

namespace feedrail {
namespace internal {
namespace {

template <typename Given>
Dataset ReadFiles(const FileFormat& format, const Paths& paths, const Given& options) {
  return Access::MakeDataset([&]() -> Result<Plan> {
    ARROW_ASSIGN_OR_RAISE(auto place, Locate(Access::PatternsOf(paths), options.read.filesystem));
    const auto files =
        std::make_shared<FileSet>(place.storage, std::move(place.paths), Access::IsList(paths));
    ARROW_ASSIGN_OR_RAISE(FileReadOptions read, FileReadOf(format, files, options));
    return Plan::Make(kFileReadStep, std::move(read));
  }());
}

Result<Plan> TablePlan(const std::shared_ptr<arrow::Table>& table, const MemoryOptions& options) {
  if (!table) return Status::Invalid("from_arrow needs a table, not a null pointer.");
  ARROW_ASSIGN_OR_RAISE(OpenSource open, MakeTableSource({table}, false));
  return Plan::Make(kSourceStep,
                    SourceOptions{.name = "from_arrow",
                                  .open = std::make_shared<OpenSource>(std::move(open)),
                                  .override_num_blocks = options.override_num_blocks,
                                  .is_in_memory = true,
                                  .include_row_ids = options.include_row_ids});
}

}  // namespace
}  // namespace internal

Dataset ReadTFRecords(const Paths& paths, const TFRecordOptions& options) {
  return internal::ReadFiles(internal::kTFRecordFormat, paths, options);
}

Dataset ReadParquet(const Paths& paths, const ParquetOptions& options) {
  return internal::ReadFiles(internal::kParquetFormat, paths, options);
}

Dataset ReadCsv(const Paths& paths, const CsvOptions& options) {
  return internal::ReadFiles(internal::kCsvFormat, paths, options);
}

Dataset ReadJson(const Paths& paths, const JsonOptions& options) {
  return internal::ReadFiles(internal::kJsonFormat, paths, options);
}

Dataset ReadText(const Paths& paths, const TextOptions& options) {
  return internal::ReadFiles(internal::kTextFormat, paths, options);
}

Dataset ReadNumPy(const Paths& paths, const NumPyOptions& options) {
  return internal::ReadFiles(internal::kNumPyFormat, paths, options);
}

Dataset ReadTokens(const Paths& paths, const TokenOptions& options) {
  return internal::ReadFiles(internal::kTokenFormat, paths, options);
}

Dataset ReadArrow(const Paths& paths, const ArrowOptions& options) {
  return internal::ReadFiles(internal::kArrowFormat, paths, options);
}

Dataset ReadWebDataset(const Paths& paths, const WebDatasetOptions& options) {
  return internal::ReadFiles(internal::kWebDatasetFormat, paths, options);
}

Dataset ReadBinaryFiles(const Paths& paths, const BinaryFileOptions& options) {
  return internal::ReadFiles(internal::kBinaryFormat, paths,
                             internal::WholeFileOptions{options.read});
}

Dataset ReadZarr(const std::string& store, const ZarrOptions& options) {
  return internal::ReadFiles(internal::kZarrFormat, store, internal::ZarrReadOptions{options});
}

Dataset Range(int64_t rows, const MemoryOptions& options) {
  return internal::Access::MakeDataset(internal::Plan::Make(
      internal::kRangeStep,
      internal::RangeOptions{.rows = rows,
                             .override_num_blocks = options.override_num_blocks,
                             .include_row_ids = options.include_row_ids}));
}

Dataset FromArrow(const std::shared_ptr<arrow::Table>& table, const MemoryOptions& options) {
  return internal::Access::MakeDataset(internal::TablePlan(table, options));
}

}  // namespace feedrail
