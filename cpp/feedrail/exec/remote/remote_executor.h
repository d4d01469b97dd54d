#pragma once

#include "feedrail/exec/remote/backend.h"
#include "feedrail/exec/runtime/executor.h"

namespace feedrail::internal {

/// Works in tasks on a cluster, whose workers must be able to build the same plan.
ExecutorPtr MakeRemoteExecutor(std::shared_ptr<Backend> backend);

}  // namespace feedrail::internal
