#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "feedrail/exec/remote/assignment.h"
#include "feedrail/plan/plan.h"

namespace feedrail::internal {

/// A worker's copy of a plan. It opens the sources and rewrites the plan once, for all the requests
/// that follow. Thread-safe.
class Host {
 public:
  explicit Host(Plan plan) : plan_(std::move(plan)) {}

  /// Starts on a request to read or to transform.
  Result<std::shared_ptr<Assignment>> Begin(std::string_view encoded, std::vector<BufferPtr> inputs,
                                            const Cancellation& cancellation);

 private:
  struct Compiled;

  Result<std::shared_ptr<Compiled>> CompiledFor(const TaskRequest& request,
                                                const Cancellation& cancellation);

  const Plan plan_;
  BufferPoolLease lease_;
  std::mutex mutex_;
  std::map<std::tuple<Purpose, uint64_t, Limits, int>, std::shared_ptr<Compiled>> compiled_;
};

/// A read-only view of a request's input.
Result<BatchPtr> ViewOf(const TaskRequest::Input& input, const BufferPtr& packed);

}  // namespace feedrail::internal
