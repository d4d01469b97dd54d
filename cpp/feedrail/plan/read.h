#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>

#include "feedrail/formats/format.h"
#include "feedrail/operators/step.h"
#include "feedrail/plan/options.h"
#include "feedrail/stats/run_stats.h"
#include "feedrail/storage/file_set.h"

namespace feedrail::internal {

/// The row counts of a source's blocks, as far as scanning has found them. Thread-safe.
class BlockCounts {
 public:
  /// `cut` tells apart the ways in which the source has been cut into splits.
  Result<std::vector<int64_t>> Get(int64_t cut, int64_t split,
                                   const std::function<Result<std::vector<int64_t>>()>& count);

 private:
  std::mutex mutex_;
  std::map<std::pair<int64_t, int64_t>, std::vector<int64_t>> counts_;
};

struct OpenedSource {
  SourcePtr source;
  std::set<std::string> notes;  ///< See DataFiles.
  bool adds_paths = false;      ///< The scan stage is to add kPathColumn.
  bool adds_row_ids = false;    ///< And kRowIdColumn.
  SchemaPtr schema;             ///< With those columns. Null if only reading can tell.
  FileListPtr files;            ///< Null if it reads none.
  const OrderingPolicy* ordering = &CurrentOrdering();
  std::shared_ptr<BlockCounts> counts = std::make_shared<BlockCounts>();
};

constexpr const char* kPathColumn = "path";
constexpr const char* kRowIdColumn = "row_id";

/// Fails if kRowIdColumn cannot be added to these columns.
Status CheckLacksRowIds(const arrow::Schema& schema);

/// The first step of a plan. It opens its source when that is first needed, and then keeps it.
class ReadStep final : public Step {
 public:
  struct Facts {
    std::string name;      ///< The operator's: "read_parquet".
    std::string location;  ///< For `explain`. It holds no secrets.
    ErrorPolicy errors;
    bool is_in_memory = false;  ///< Of this process, so that no worker can read it.
    bool runs_user_code = false;
  };

  using Open = std::function<Result<OpenedSource>(OpenContext)>;

  ReadStep(Facts facts, Open open) : facts_(std::move(facts)), open_(std::move(open)) {}

  const Facts& facts() const { return facts_; }

  Result<OpenedSource> Get(const Settings& settings, const Cancellation& cancellation) const;

  /// Opens the source afresh, and does not keep it. See OpenContext::index_log.
  Result<OpenedSource> OpenWith(const Settings& settings, const Cancellation& cancellation,
                                std::shared_ptr<IndexLog> index_log) const;

  OperatorInfo info() const override {
    return {.name = facts_.name,
            .kind = OperatorInfo::Kind::kSource,
            .runs_user_code = facts_.runs_user_code};
  }
  std::string Describe() const override { return facts_.name; }
  Properties properties() const override { return {CountEffect::kKeeps, false, false, false}; }
  Result<SchemaPtr> OutputSchema(const SchemaPtr& stored) const override { return stored; }
  std::optional<Names> NeededColumns(const Names& wanted) const override { return wanted; }
  std::optional<std::string> PredicateInput(const std::string& output) const override {
    return output;
  }

 private:
  Facts facts_;
  Open open_;
  mutable std::mutex mutex_;
  /// Plans that share the step may differ in their limits and their ordering.
  mutable std::map<std::pair<Limits, int>, OpenedSource> opened_;
};

/// Reads files of a registered format.
struct FileReadOptions {
  const FileFormat* format = nullptr;
  std::shared_ptr<FileSet> files;
  std::shared_ptr<FormatReader> reader;  ///< The format's own.
};

/// For the options struct of the format's reader.
template <typename Options>
Result<FileReadOptions> FileReadOf(const FileFormat& format, std::shared_ptr<FileSet> files,
                                   Options options) {
  ARROW_ASSIGN_OR_RAISE(const Arguments arguments, Fields::Write([&](Fields& field) {
                          Visit(field, options.read);
                          Visit(field, options);
                        }));
  FileReadOptions read{&format, std::move(files), format.new_reader()};
  ARROW_RETURN_NOT_OK(
      Fields::Read(arguments, [&](Fields& field) { read.reader->VisitOptions(field); }));
  return read;
}

/// Reads a source that has no files: rows in memory, or the user's code.
struct SourceOptions {
  std::string name;
  std::shared_ptr<const OpenSource> open;
  std::optional<int64_t> override_num_blocks;
  bool is_in_memory = false;
  bool runs_user_code = false;
  bool include_row_ids = false;
};

/// The numbers from 0 on, or with a `shape` tensors that are filled with them.
struct RangeOptions {
  std::string name = "range";
  int64_t rows = 0;
  std::optional<std::vector<int64_t>> shape;
  std::optional<int64_t> override_num_blocks;
  bool include_row_ids = false;
};

extern const StepType kFileReadStep;
extern const StepType kSourceStep;
extern const StepType kRangeStep;

}  // namespace feedrail::internal
