#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "feedrail/exec/compile/executable.h"

namespace feedrail::internal {

/// Holds the statistics of the run that was started last. Thread-safe.
class StatsSlot {
 public:
  /// Whatever is set here is set in `outer` too.
  explicit StatsSlot(std::shared_ptr<StatsSlot> outer = nullptr) : outer_(std::move(outer)) {}

  void Set(std::shared_ptr<RunStats> stats);
  std::shared_ptr<RunStats> Get() const;

 private:
  const std::shared_ptr<StatsSlot> outer_;
  mutable std::mutex mutex_;
  std::shared_ptr<RunStats> stats_;
};

/// A request to run a plan once, to its end.
struct Job {
  Plan plan;
  Rank rank;
  std::shared_ptr<StatsSlot> stats;
  std::shared_ptr<Cancellation> cancellation;
  Purpose purpose = Purpose::kRows;
};

/// A run whose consumer is the engine itself. Its statistics treat the caller as the loop.
class Drain {
 public:
  /// `sink` is listed as the last operator.
  static Result<std::unique_ptr<Drain>> Start(const Job& job, std::optional<OperatorInfo> sink);

  Drain(const Job& job, std::shared_ptr<const Executable> executable, std::shared_ptr<Run> run);
  ~Drain();
  Drain(const Drain&) = delete;
  Drain& operator=(const Drain&) = delete;

  /// The next block with rows; nothing at the end.
  Result<std::optional<Block>> Next();

  /// The number of rows, if it is known without reading them.
  Result<std::optional<int64_t>> KnownCount() const;

  /// Fails for a plan that repeats for ever.
  Status CheckEnds() const;

  /// The columns of a result with no rows. Ask at the end.
  SchemaPtr EmptySchema() const;

  const Executable& executable() const { return *executable_; }
  const StreamContext& context() const { return context_; }
  int sink() const { return static_cast<int>(executable_->operators.size()); }

 private:
  std::shared_ptr<const Executable> executable_;
  StreamContext context_;
  std::shared_ptr<StatsSlot> slot_;
  std::shared_ptr<Cancellation> outer_;
  Cancellation::Subscription subscription_;
  CursorPtr start_;
  std::optional<Input> input_;
};

/// From metadata where that tells; else by running the plan for as few columns as it can.
Result<int64_t> CountRows(Job job);

}  // namespace feedrail::internal
