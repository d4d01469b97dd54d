#pragma once

#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "feedrail/plan/read.h"
#include "feedrail/plan/scan_plan.h"

namespace feedrail::internal {

/// The part of a scan that lowering chooses, said so that a cluster's worker can make the same. See
/// ScanRequest.
struct ScanVariant {
  std::optional<int64_t> split_rows;
  std::optional<uint64_t> shuffle_key;
  std::optional<int64_t> block_bytes;

  auto operator<=>(const ScanVariant&) const = default;
};

/// The one stage between a format and the executor. It sends a source its ScanRequest, and does
/// for all formats whatever is left: notes, pruning, columns, paths, splits, limits and filters.
///
/// Its methods mean what those of Source do. Pruned splits keep their numbers, on which
/// train_test_split and random draws depend. Immutable and thread-safe.
class Scan {
 public:
  /// Reads statistics for the predicates, and counts rows for a limit.
  static Result<std::shared_ptr<const Scan>> Make(OpenedSource opened, const ScanPlan& plan,
                                                  const OpenContext& context);

  /// With as much of the variant as leaves the chosen rows the same.
  std::shared_ptr<const Scan> With(ScanVariant variant) const;

  const SourceInfo& info() const { return info_; }
  int64_t pruned_splits() const { return std::ranges::count(pruned_, true); }
  /// Its readers then put the rows that they read into the statistics themselves.
  bool drops_rows() const { return last_filter_ >= 0; }

  std::string PathOf(int64_t split) const { return source_->PathOf(split); }
  std::shared_ptr<RunState> NewRunState() const { return source_->NewRunState(); }

  /// The scan must outlive the reader.
  Result<std::unique_ptr<SplitReader>> Open(int64_t split, int64_t first_row,
                                            const ReadContext& context) const;
  void Prefetch(int64_t split, int64_t first_row, const ReadContext& context) const;
  Result<std::vector<int64_t>> CountBlocks(int64_t split, const ReadContext& context) const;
  /// 0 for a split that is not read. It takes a filter to keep every row.
  int64_t EstimateRows(int64_t split) const;
  /// Whether a filter on values may leave far fewer rows than that.
  bool is_filtered() const { return counter_ != nullptr; }

 private:
  class Reader;

  /// Where the first `rows` rows end: before row `row` of `split`.
  struct End {
    int64_t rows = 0;
    int64_t split = 0;
    int64_t row = 0;
  };
  using Stage = std::variant<ScanPlan::SampledRows, End, ScanPlan::FilteredRows>;

  Status Prune(std::vector<Predicate> predicates, const OpenContext& context);
  Status Choose(const ScanPlan::RowChoice& choice, const OpenContext& context);
  void Add(Stage stage);
  /// Sets `source_` and `info_` from all the rest.
  void Request();
  bool IsRead(int64_t split) const;
  Result<std::vector<int64_t>> CountByReading(int64_t split, const ReadContext& context) const;

  OpenedSource opened_;
  std::optional<std::vector<std::string>> columns_;
  std::vector<bool> pruned_;                      ///< Empty if no split is.
  std::vector<ScanPlan::SampledRows> by_source_;  ///< The source leaves out their rows itself.
  std::vector<Stage> stages_;
  int last_filter_ = -1;  ///< The last of the stages that number their rows afresh.
  ScanVariant variant_;

  SourcePtr source_;
  SourceInfo info_;
  std::optional<std::vector<int>> projection_;  ///< If the source gives other columns too.
  bool adds_paths_ = false;

  /// The stages up to FilteredRows with as few columns as they need, and what they have counted.
  std::shared_ptr<const Scan> counter_;
  std::shared_ptr<BlockCounts> filtered_counts_;
};

/// The context for counting blocks. It reports no skips, since reading will.
ReadContext CountingContext(const Cancellation& cancellation, const ErrorPolicy& errors,
                            std::shared_ptr<IoSession> session);

}  // namespace feedrail::internal
