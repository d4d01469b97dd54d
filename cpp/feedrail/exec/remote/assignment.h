#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "feedrail/core/packing.h"
#include "feedrail/exec/remote/messages.h"

namespace feedrail::internal {

/// A worker's work on one request. It runs on a thread of its own, so that it can pause anywhere,
/// in a reader or inside a user's generator, once its byte budget is spent.
class Assignment : public std::enable_shared_from_this<Assignment> {
 public:
  /// What one task returns.
  struct Delivery {
    std::string result;
    std::vector<Status> errors;
    std::vector<BufferPtr> outputs;
    uint64_t layout = 0;  ///< See TaskResult.
    bool is_paused = false;
  };

  using Body = std::function<Status(Assignment&)>;

  /// The assignment's threads hold it alive, so it must be stopped.
  static std::shared_ptr<Assignment> Start(TaskRequest request,
                                           const std::vector<OperatorInfo>& operators,
                                           int64_t memory_limit, Body body);
  Assignment(TaskRequest request, const std::shared_ptr<Run>& run);

  /// Lets the work go on, and waits until it pauses or ends.
  Result<Delivery> Advance(Cancellation& cancellation);

  void Stop();

  // The rest is for the body.

  const TaskRequest& request() const { return request_; }
  const StreamContext& context() const { return context_; }
  TaskResult& result() { return result_; }
  int64_t spent() const { return spent_; }

  Status Add(const BatchPtr& rows, uint64_t key, bool is_last);

  /// Removes the skips since the last call, so that `Settle` leaves them to the caller.
  std::vector<TaskResult::Skip> TakeSkips();

  /// Makes the statistics and skips so far part of the result.
  void Settle();

  /// Returns whether to go on, after a pause if the byte budget is spent. If not, what was not
  /// settled is dropped, since another task will do it again.
  Result<bool> Proceed();

  /// Drops the outputs from this one on and what was not settled, for another task to do again.
  void GiveUpFrom(size_t output);
  bool gave_up() const { return gave_up_; }

 private:
  void Deliver(bool is_paused);

  const TaskRequest request_;
  const StreamContext context_;
  TaskResult result_;
  std::vector<BufferPtr> outputs_;
  int64_t spent_ = 0;
  bool gave_up_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<TaskResult::Skip> skips_;
  std::optional<Delivery> delivery_;
  bool is_wanted_ = true;
};

}  // namespace feedrail::internal
