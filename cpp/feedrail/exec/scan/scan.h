#pragma once

#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "feedrail/plan/read.h"
#include "feedrail/plan/scan_plan.h"

namespace feedrail::internal {

class RowNumbers;

/// The part of a scan that lowering chooses, said so that a cluster's worker can make the same. See
/// ScanRequest.
struct ScanVariant {
  std::optional<int64_t> split_rows;
  std::optional<uint64_t> shuffle_key;
  std::optional<int64_t> block_bytes;
  std::optional<int64_t> cache_bytes;

  auto operator<=>(const ScanVariant&) const = default;
};

/// The one stage between a format and the executor. It sends a source its ScanRequest, and does
/// for all formats whatever is left: notes, pruning, columns, paths, row ids, splits, limits and
/// filters.
///
/// Its methods mean what those of Source do. Pruned splits keep their numbers, on which random
/// draws depend. Immutable and thread-safe.
class Scan {
 public:
  /// Reads statistics for the predicates, and counts rows for a limit.
  static Result<std::shared_ptr<const Scan>> Make(OpenedSource opened, const ScanPlan& plan,
                                                  const OpenContext& context);

  /// With as much of the variant as leaves the chosen rows the same. A finer cut is pruned and
  /// counted again; if that fails, so does reading or counting it.
  std::shared_ptr<const Scan> With(ScanVariant variant) const;

  const SourceInfo& info() const { return info_; }
  int64_t pruned_splits() const { return std::ranges::count(pruned_, true); }
  /// Its readers then put the rows that they read into the statistics themselves.
  bool drops_rows() const { return sampling_stages_ > 0 || is_filtered(); }
  /// False for a split that is pruned, or is no data.
  bool IsRead(int64_t split) const;

  std::string PathOf(int64_t split) const { return source_->PathOf(split); }
  std::shared_ptr<RunState> NewRunState() const { return source_->NewRunState(); }

  /// The scan must outlive the reader.
  Result<std::unique_ptr<SplitReader>> Open(int64_t split, int64_t first_row,
                                            const ReadContext& context) const;
  void Prefetch(int64_t split, int64_t first_row, const ReadContext& context) const;
  Result<std::vector<int64_t>> CountBlocks(int64_t split, const ReadContext& context) const;
  /// 0 for a split that is not read. It allows for splits and limits, but takes a filter to keep
  /// every row.
  int64_t EstimateRows(int64_t split) const;
  /// Whether a filter on values may leave far fewer rows than that.
  bool is_filtered() const { return has_filter_; }

 private:
  class Reader;
  class Sampler;

  /// Where the first `rows` rows end: before row `row` of `split`.
  struct End {
    int64_t rows = 0;
    int64_t split = 0;
    int64_t row = 0;
  };
  using Stage = std::variant<ScanPlan::SampledRows, End, ScanPlan::FilteredRows>;

  /// Chooses the splits and rows of `source_` as it is cut.
  Status Select(const OpenContext& context);
  Status Prune(Predicate predicate, const OpenContext& context);
  Status Choose(const ScanPlan::RowChoice& choice, const OpenContext& context);
  /// For a source whose rows are files. False if the choice needs a stage.
  bool ChooseFiles(const ScanPlan::RowChoice& choice);
  void Add(Stage stage);
  /// Sets `source_` from all the rest, and then describes it.
  void Request();
  /// Sets `info_`.
  void Describe();
  /// Sets `numbers_`, unless that is done.
  void Number();
  Result<std::vector<int64_t>> CountByReading(int64_t split, const ReadContext& context) const;
  /// Leaves in the source's blocks the rows that pass the sampling stages.
  Status SampleBlocks(int64_t split, const ReadContext& context,
                      std::vector<int64_t>& blocks) const;

  OpenedSource opened_;
  std::shared_ptr<const ScanPlan> plan_;
  std::optional<std::vector<std::string>> columns_;
  int threads_ = 1;
  CacheOptions cache_;
  std::vector<bool> pruned_;                      ///< Empty if no split is.
  std::vector<ScanPlan::SampledRows> by_source_;  ///< The source leaves out their rows itself.
  /// Under OrderingPolicy::rows_have_identity, those of SourceInfo::row_files that are read.
  std::optional<std::vector<bool>> kept_files_;
  std::vector<Stage> stages_;   ///< At most one is a filter, and no sample follows that.
  size_t sampling_stages_ = 0;  ///< Those up to the last sample.
  bool has_filter_ = false;
  ScanVariant variant_;
  Status failure_;

  SourcePtr source_;
  SourceInfo info_;
  std::optional<std::vector<std::string>> source_columns_;  ///< Of `columns_`, those that it has.
  std::optional<std::vector<int>> projection_;              ///< If it gives other columns too.
  bool adds_paths_ = false;
  bool adds_row_ids_ = false;
  std::shared_ptr<const RowNumbers> numbers_;  ///< Null unless row ids or samples need them.

  /// The stages up to FilteredRows with as few columns as they need, and what they have counted.
  std::shared_ptr<const Scan> counter_;
  std::shared_ptr<BlockCounts> filtered_counts_ = std::make_shared<BlockCounts>();
};

/// The context for counting blocks. It reports no skips, since reading will.
ReadContext CountingContext(const Cancellation& cancellation, const ErrorPolicy& errors,
                            std::shared_ptr<IoSession> session);

}  // namespace feedrail::internal
