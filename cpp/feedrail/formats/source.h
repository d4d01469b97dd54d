#pragma once

#include <arrow/type.h>
#include <arrow/type_fwd.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "feedrail/core/cancellation.h"
#include "feedrail/core/limits.h"
#include "feedrail/core/ordering.h"
#include "feedrail/core/status.h"
#include "feedrail/storage/io_meter.h"

namespace feedrail::internal {

/// The usual size of a block, for sizing buffers and reading ahead. OrderingPolicy decides the
/// cuts.
constexpr int64_t kBlockBytes = int64_t{4} << 20;

class ContentStamper;
class IndexLog;
struct FileList;

/// What a format may use while it looks at its files to build a Source. None of it may change
/// the splits, the blocks or the schema, `skip_errors` aside.
struct OpenContext {
  int threads = 1;
  const Cancellation* cancellation = nullptr;  ///< Never null.
  /// Pass over malformed input now; the reader reports it when it gets there.
  bool skip_errors = false;
  /// The user's `override_num_blocks`: cut the data into about this many splits, as far as the
  /// format allows. 0 leaves it to the format.
  int64_t num_splits = 0;
  std::shared_ptr<IoSession> session;  ///< For NewMeter, and so for Storage::Open.
  Limits limits;                       ///< The source keeps them for its readers.
  /// The limit of the run that opens the source, to size its caches by.
  int64_t memory_limit = int64_t{1} << 30;
  const OrderingPolicy* ordering = &CurrentOrdering();  ///< Never null; outlives the source.
  /// Set while an index is made to be stored beside the data. Only IndexStore uses it.
  std::shared_ptr<IndexLog> index_log;
};

/// What the readers of one source share during one run. Thread-safe.
class RunState {
 public:
  virtual ~RunState() = default;

  /// What the user should hear of, given that all of the run's splits have been read.
  virtual std::vector<std::string> Warnings() const = 0;
};

/// What the executor lends to one reader. All of it outlives the reader.
struct ReadContext {
  const Cancellation* cancellation = nullptr;  ///< Never null. Poll it in long loops.
  std::shared_ptr<IoMeter> io;                 ///< For Storage::Open.
  /// Call it with each DataError or SchemaError that the reader could step over. OK means that
  /// the user asked for skipping and the skip is counted; anything else is the error to return.
  std::function<Status(const Status&)> tolerate;
  uint64_t random_key = 0;        ///< Fixed by seed, epoch and split: for sources that draw.
  std::shared_ptr<RunState> run;  ///< From Source::NewRunState. Reading works without it too.
  /// Whether the reader may keep this many bytes between calls. One that can fetch them again
  /// should ask, and let go of them if not. Null means yes.
  std::function<bool(int64_t bytes)> may_hold;
  uint64_t epoch_key = 0;  ///< Fixed by the epoch and the repetition, and the same for all splits.
};

/// Consecutive rows of a split.
struct SourceBlock {
  /// At least one row. The buffers come from BufferPool(), and nothing else refers to them: not
  /// the reader, another block or another column. They reach user code as writable arrays.
  std::shared_ptr<arrow::RecordBatch> rows;
  /// The number of the first of them within the split. A skipped record keeps its number, so it
  /// ends its block and leaves a gap before the next.
  int64_t first_row = 0;
};

/// Reads one split, block by block.
///
/// Taken in order, the blocks hold each of the split's rows once, and reading the split again
/// yields the same blocks, which resuming relies on. One thread at a time may call a reader, not
/// always the same one.
class SplitReader {
 public:
  virtual ~SplitReader() = default;

  /// Returns the next block, or nothing at the end. A block may outlive its reader. After a
  /// failure the reader is not called again.
  virtual Result<std::optional<SourceBlock>> Next() = 0;

  /// The memory that the reader keeps between calls. It counts against the run's limit.
  virtual int64_t HeldBytes() const { return 0; }
};

/// What is known about a source without reading it. All of it follows from the data and the
/// reader's arguments, never from the machine.
struct SourceInfo {
  std::shared_ptr<arrow::Schema> schema;  ///< Null if only reading can tell.
  int64_t num_splits = 0;
  int64_t estimated_rows = 0;  ///< 0 if unknown.
  /// Decoded bytes of an average row over all columns, whichever are selected; 0 if unknown.
  int64_t estimated_row_bytes = 0;
  /// The columns that it is stored with, if `schema` may have been narrowed at opening; else 0.
  int stored_columns = 0;
  /// Decoded bytes of a block, if the storage sets their size and not kBlockBytes; else 0.
  int64_t block_bytes = 0;
  uint64_t fingerprint = 0;  ///< Changes when the files or the way they are cut change.
  std::shared_ptr<const ContentStamper> content;  ///< Null if it reads no files.

  enum class Counting : uint8_t { kFromMetadata, kByScanning, kImpossible };
  Counting counting = Counting::kFromMetadata;  ///< What CountBlocks costs.

  /// The user cut the data into these splits, so the engine cuts no finer for parallelism.
  bool splits_are_chosen = false;
  /// Reading runs the user's code, which may sleep: it gets threads of its own.
  bool runs_user_code = false;
  /// Its rows may be of any size, but its blocks end in the same places wherever reading begins. In
  /// a shuffle its splits then give at most a block at a time. They must be impossible to count.
  bool takes_turns_by_blocks = false;
  /// The rows are finished blocks that only have to be fetched: a data transfer, not production.
  bool holds_finished_blocks = false;
  /// A split may span several files, so the source adds the column "path" itself.
  bool names_own_paths = false;
  /// It honours ScanRequest::keeps, and so reads nothing of the rows that are left out.
  bool can_leave_out_rows = false;
  /// If set, each row is one of these files, and Source::FilesOf tells which.
  std::shared_ptr<const FileList> row_files;
  /// With `row_files`, the columns that take no reading of a file.
  std::vector<std::string> listed_columns;
  /// It honours ScanRequest::shuffle_key, which costs less than shuffling afterwards.
  bool can_shuffle_splits = false;
  /// What its caches may come to hold. A run counts that against its memory limit.
  int64_t cache_bytes = 0;
  /// The round trips to storage that precede a split's own, and that Prefetch makes early.
  int lookups = 0;
};

/// What a column's values in one split are known to be. The default says nothing.
struct ValueRange {
  /// Bounds of the values other than null and NaN, of any type that casts to the column's.
  std::shared_ptr<arrow::Scalar> min;
  std::shared_ptr<arrow::Scalar> max;
  bool may_be_null = true;
  bool may_be_valid = true;
  bool is_constant = false;  ///< Every row holds `min`, or null if that is not set.
};

/// What a run wants of a source, all in one. A source does the parts that save it work, and the
/// scan stage does the rest.
struct ScanRequest {
  /// Only these columns, in this order, in the same splits and blocks. The names are distinct and
  /// in the schema; there may be none.
  std::optional<std::vector<std::string>> columns;
  /// Splits of about so many rows, so that a small shuffle window draws from all over the source.
  /// Only for a source in which any row can be reached at little cost. Taken in order, the splits
  /// still hold the same rows in the same order, unless SourceInfo::row_files is set.
  std::optional<int64_t> split_rows;
  /// Only the rows that this accepts, numbered afresh within each split. Call it once for each row,
  /// in order, during Serve, and before cutting by `split_rows`.
  std::function<bool(int64_t split, int64_t row)> keeps;
  /// Each split's rows in an order drawn from this key and ReadContext::random_key.
  std::optional<uint64_t> shuffle_key;
  /// Blocks of about this many decoded bytes, fewer than usual, and buffers to match: many readers
  /// are open at once. It changes no split.
  std::optional<int64_t> block_bytes;
  /// The most that its readers may keep for each other, where many sources are open at once.
  std::optional<int64_t> cache_bytes;
};

/// A dataset's origin, cut into splits that can be read alone. Immutable and thread-safe.
class Source {
 public:
  virtual ~Source() = default;

  virtual const SourceInfo& info() const = 0;

  /// The file that holds a split, as a user would write it; empty if there is none.
  virtual std::string PathOf(int64_t /*split*/) const { return ""; }

  /// The place of each of a split's rows in SourceInfo::row_files. Valid as long as the source.
  virtual std::span<const int64_t> FilesOf(int64_t /*split*/) const { return {}; }

  /// Null if the source's readers share nothing.
  virtual std::shared_ptr<RunState> NewRunState() const { return nullptr; }

  /// Reads a split from row `first_row` on, doing as little as it can for the rows before, whose
  /// skips it does not report. Blocks end where they end when reading from row 0, so the first
  /// may be short. `first_row` may lie past the end.
  virtual Result<std::unique_ptr<SplitReader>> Open(int64_t split, int64_t first_row,
                                                    const ReadContext& context) const = 0;

  /// Says that Open may soon be called so, with a context that has a session and a RunState.
  /// Starts the requests that its reader would begin with, and does not wait. Called only if
  /// SourceInfo::lookups is set.
  virtual void Prefetch(int64_t /*split*/, int64_t /*first_row*/,
                        const ReadContext& /*context*/) const {}

  /// The split's rows as far as what is in memory tells: in proportion to its stored bytes, say.
  /// Asked only where counting is not kFromMetadata. The order of rows depends on it.
  virtual int64_t EstimateRows(int64_t /*split*/) const {
    return info().estimated_rows / info().num_splits;
  }

  /// The row counts of the blocks that reading the split yields when no record is skipped, found
  /// without decoding values. With OrderingPolicy::draws_pieces only their sum has to be right.
  virtual Result<std::vector<int64_t>> CountBlocks(int64_t split,
                                                   const ReadContext& context) const = 0;

  /// Gets from the source's IndexStore, or puts there, all that any cut of this split may need.
  virtual Status MakeIndex(int64_t split, const ReadContext& context) const {
    return CountBlocks(split, context).status();
  }

  /// The source as the request wants it, as far as it can do that. Null if it does no part of it.
  virtual std::shared_ptr<const Source> Serve(const ScanRequest& /*request*/) const {
    return nullptr;
  }

  /// For each split, what metadata tells about one of the schema's columns. Empty if nothing.
  /// The order of rows depends on it, so a failure of storage must be returned.
  virtual Result<std::vector<ValueRange>> ColumnStatistics(const std::string& /*column*/,
                                                           const OpenContext& /*context*/) const {
    return std::vector<ValueRange>();
  }
};

using SourcePtr = std::shared_ptr<const Source>;

using OpenSource = std::function<Result<SourcePtr>(const OpenContext&)>;

/// For Source::Serve: the schema of the named columns.
inline std::shared_ptr<arrow::Schema> SelectFields(const arrow::Schema& schema,
                                                   const std::vector<std::string>& names) {
  arrow::FieldVector fields;
  for (const std::string& name : names) fields.push_back(schema.GetFieldByName(name));
  return arrow::schema(std::move(fields), schema.metadata());
}

/// Also sets `chosen` to their entries of `all`, which has one for each column of `schema`.
template <typename Entry>
std::shared_ptr<arrow::Schema> SelectFields(const arrow::Schema& schema,
                                            const std::vector<std::string>& names,
                                            const std::vector<Entry>& all,
                                            std::vector<Entry>& chosen) {
  chosen.clear();
  for (const std::string& name : names) chosen.push_back(all.at(schema.GetFieldIndex(name)));
  return SelectFields(schema, names);
}

/// The sum of what CountBlocks gives.
inline int64_t RowsInBlocks(const std::vector<int64_t>& blocks) {
  return std::reduce(blocks.begin(), blocks.end());
}

}  // namespace feedrail::internal
