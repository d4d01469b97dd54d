#pragma once

#include <arrow/compute/expression.h>
#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "feedrail/api/loader.h"
#include "feedrail/api/stats.h"
#include "feedrail/options/sequences.h"
#include "feedrail/options/steps.h"
#include "feedrail/options/writers.h"

namespace feedrail {
namespace internal {
struct Access;
struct DatasetImpl;
}  // namespace internal

/// What a function may know about one call.
struct CallContext {
  /// Fixed by the plan's seed, the epoch, the operator and the rows' position in their source.
  /// Draws from a generator seeded with it are the same after resuming.
  uint64_t seed = 0;
};

/// Turns a batch into any rows with any columns. It is called on the engine's threads, several at
/// once unless MapOptions::concurrency is 1. It may change the batch's buffers and return them,
/// and must keep no reference to them. Its failure or exception ends the run.
using BatchFunction = std::function<arrow::Result<std::shared_ptr<arrow::RecordBatch>>(
    const std::shared_ptr<arrow::RecordBatch>& batch)>;
using BatchFunctionWithContext = std::function<arrow::Result<std::shared_ptr<arrow::RecordBatch>>(
    const std::shared_ptr<arrow::RecordBatch>& batch, const CallContext& context)>;

/// A lazy, immutable plan for rows, made by one of the readers. Cheap to copy, and thread-safe.
///
/// Steps can be chained without checks between them: after a bad argument the dataset holds that
/// failure, and so does each one made from it. Whatever runs it returns the failure.
class Dataset {
 public:
  // Copies only, so that no dataset is ever left empty.
  Dataset(const Dataset&) = default;
  Dataset& operator=(const Dataset&) = default;

  /// The first bad argument, if any. Files and columns are checked only when they are needed.
  arrow::Status status() const;

  // Steps that see a batch at a time.

  [[nodiscard]] Dataset MapBatches(BatchFunction fn, const MapOptions& options = {}) const;
  [[nodiscard]] Dataset MapBatches(BatchFunctionWithContext fn,
                                   const MapOptions& options = {}) const;

  /// Keeps the rows for which the expression is true. It names columns by name.
  [[nodiscard]] Dataset Filter(const arrow::compute::Expression& expr) const;

  /// Adds a column at the end, or replaces one where it stands.
  [[nodiscard]] Dataset WithColumn(std::string name, const arrow::compute::Expression& expr) const;

  /// Keeps these columns, in this order. Readers then skip the others.
  [[nodiscard]] Dataset SelectColumns(std::vector<std::string> columns) const;
  [[nodiscard]] Dataset DropColumns(std::vector<std::string> columns) const;
  [[nodiscard]] Dataset RenameColumns(std::map<std::string, std::string> old_to_new) const;

  /// Fails where a value would not survive. A plain type for a list or tensor is for its values.
  [[nodiscard]] Dataset Cast(std::map<std::string, std::shared_ptr<arrow::DataType>> types) const;

  /// Replaces nulls in every column that can hold the value, or in the named columns.
  [[nodiscard]] Dataset FillNull(std::shared_ptr<arrow::Scalar> value) const;
  [[nodiscard]] Dataset FillNull(
      std::map<std::string, std::shared_ptr<arrow::Scalar>> values) const;

  /// Replaces numeric columns by one tensor column, which comes last.
  [[nodiscard]] Dataset StackColumns(
      std::vector<std::string> columns, std::string name,
      std::shared_ptr<arrow::DataType> type = arrow::float32()) const;

  // Steps that see the stream. A seed that is not given is the plan's.

  /// The first rows; after Shard, the first of each rank.
  [[nodiscard]] Dataset Limit(int64_t rows) const;

  /// The rows so many times over, or for ever. Each repetition shuffles and draws anew.
  [[nodiscard]] Dataset Repeat(std::optional<int64_t> times = {}) const;

  /// Packs documents into rows of one length, and loses no token.
  [[nodiscard]] Dataset Pack(const PackOptions& options) const;

  /// Groups rows of like length into batches, which a loader then delivers in random order.
  [[nodiscard]] Dataset Bucket(const BucketOptions& options) const;

  /// Permutes the splits, then the rows of each window, in another order each epoch.
  [[nodiscard]] Dataset Shuffle(const ShuffleOptions& options = {}) const;

  /// Two datasets with no row in common, the second with about the share `test_size` of the rows.
  /// A hash of each row's position in its source decides, so they are the same in every epoch.
  [[nodiscard]] std::pair<Dataset, Dataset> TrainTestSplit(double test_size,
                                                           std::optional<uint64_t> seed = {}) const;

  /// The same by the values of key columns: equal keys are on one side, in any dataset.
  [[nodiscard]] std::pair<Dataset, Dataset> TrainTestSplitBy(
      const std::vector<std::string>& by, double test_size,
      std::optional<uint64_t> seed = {}) const;

  /// Each row `rate` times on average, drawn anew in each epoch. Its copies follow it.
  [[nodiscard]] Dataset Sample(double rate, std::optional<uint64_t> seed = {}) const;
  [[nodiscard]] Dataset Sample(const arrow::compute::Expression& rate,
                               std::optional<uint64_t> seed = {}) const;

  /// One rank's share of the rows. It applies at the source, wherever it is written.
  [[nodiscard]] Dataset Shard(int64_t rank, int64_t world_size,
                              const ShardOptions& options = {}) const;

  [[nodiscard]] Dataset WithOptions(const Options& options) const;

  // Running. Once one of these has returned, none of its calls of a function is under way.

  /// Reads nothing until a batch is asked for.
  arrow::Result<Loader> IterBatches(const LoaderOptions& options = {}) const;

  /// After a function with no schema, it runs the plan as far as the first row.
  arrow::Result<std::shared_ptr<arrow::Schema>> Schema() const;

  /// From metadata where that tells; otherwise by running the plan.
  arrow::Result<int64_t> Count() const;

  /// The plan as it will run: the columns read, and the steps that are fused.
  arrow::Result<std::string> Explain() const;

  /// All rows of epoch 0.
  arrow::Result<std::shared_ptr<arrow::Table>> ToArrow() const;

  /// Runs the plan now and keeps its rows, on disk in TMPDIR past the memory limit.
  arrow::Result<Dataset> Materialize() const;

  /// These write files in a folder. Readers see all of the files or none.
  arrow::Status WriteTFRecords(const std::string& folder,
                               const TFRecordWriteOptions& options = {}) const;
  arrow::Status WriteParquet(const std::string& folder,
                             const ParquetWriteOptions& options = {}) const;
  arrow::Status WriteCsv(const std::string& folder, const CsvWriteOptions& options = {}) const;
  arrow::Status WriteJson(const std::string& folder, const JsonWriteOptions& options = {}) const;

  /// Of the run last started on this dataset or a copy of it. Fails before the first.
  arrow::Result<Stats> stats() const;

 private:
  friend struct internal::Access;
  explicit Dataset(std::shared_ptr<const internal::DatasetImpl> impl);

  std::shared_ptr<const internal::DatasetImpl> impl_;
};

/// The rows of each dataset in turn. Columns are matched by name.
[[nodiscard]] Dataset Union(const std::vector<Dataset>& datasets);

/// Draws each row from one of the datasets at random, in proportion to `weights`, until all have
/// run out. To keep the proportions, Repeat them and Limit the mix.
[[nodiscard]] Dataset Mix(const std::vector<Dataset>& datasets, std::vector<double> weights,
                          std::optional<uint64_t> seed = {});

/// The weights of a mix, by name, once it has given so many rows over all ranks.
struct MixPhase {
  int64_t rows_so_far = 0;
  std::map<std::string, double> weights;
};

/// Mix for named datasets, which the statistics tell apart. The first phase is that of row 0.
[[nodiscard]] Dataset MixNamed(const std::vector<std::pair<std::string, Dataset>>& datasets,
                               const std::vector<MixPhase>& schedule,
                               std::optional<uint64_t> seed = {});

}  // namespace feedrail
