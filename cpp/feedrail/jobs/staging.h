#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "feedrail/exec/runtime/stream.h"
#include "feedrail/formats/memory/row_source.h"
#include "feedrail/jobs/row_file.h"
#include "feedrail/jobs/staging_folder.h"
#include "feedrail/plan/bound.h"
#include "feedrail/plan/random_access.h"

namespace feedrail::internal {

/// The rows that are to be staged: all that `node` gives, in a run of their own.
struct StagingInput {
  NodePtr node;
  Settings settings;
  std::vector<OperatorInfo> operators;
  uint64_t epoch_key = 0;  ///< These three are as in StreamContext.
  Purpose purpose = Purpose::kRows;
  uint64_t plan_fingerprint = 0;
};

struct StagingRequest {
  /// Called each time that the file has to be made.
  std::function<Result<StagingInput>(const Cancellation&)> input;
  SchemaPtr schema;            ///< Null if only running can tell.
  int64_t estimated_rows = 0;  ///< Each is 0 if unknown.
  int64_t estimated_row_bytes = 0;
  StagingObserver observer;

  /// If it cannot be written, the file is made in TMPDIR, without a name.
  std::string folder;
  /// With it the file has a name, by which other processes and later runs find it. Without, it
  /// cannot outlive the process.
  std::optional<EntryName> name;
  /// The user named the folder: others may read it, nothing in it is ever removed, and a failure to
  /// write it is worth a warning.
  bool is_users_folder = false;

  uint64_t identity() const { return name ? name->identity : 0; }
};

/// The request for a step's rows, but for `input`, `observer` and where they go.
StagingRequest StagingRequestFor(const Bound& bound);

/// Locks a mutex that may be held for as long as staging takes, unless the wait is cancelled.
Result<std::unique_lock<std::mutex>> LockPatiently(std::mutex& mutex,
                                                   const Cancellation& cancellation);

/// Rows in a RowFile. A file that is found damaged while it is read is made again, and reading goes
/// on. Thread-safe.
class StagedRows final : public RowStore {
 public:
  /// Opens the file, or else makes it, or waits for the process that is making it.
  static Result<std::shared_ptr<const StagedRows>> Get(StagingRequest request,
                                                       const Cancellation& cancellation);

  /// Whether Get would only have to open the file.
  static bool Exists(const StagingRequest& request);

  explicit StagedRows(StagingRequest request) : request_(std::move(request)) {}

  /// For MakeRowSource. Its warnings are those of the run that made the file.
  const RowLayout& layout() const { return layout_; }

  /// The statistics of the run that made the file, to the first caller, if it was made here.
  std::optional<Report> TakeReport() const;

  Result<BatchPtr> Take(RowList rows, const std::vector<int>& columns,
                        const ReadContext& context) const override;
  int64_t Bytes(int64_t first, int64_t count) const override;

 private:
  std::shared_ptr<const RowFile> file() const;
  Result<std::shared_ptr<const RowFile>> Repair(const std::shared_ptr<const RowFile>& damaged,
                                                const Cancellation& cancellation) const;

  const StagingRequest request_;
  RowLayout layout_;
  mutable std::mutex repairing_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const RowFile> file_;
  mutable std::optional<Report> report_;
};

}  // namespace feedrail::internal
