#pragma once

#include "feedrail/exec/runtime/executor.h"

namespace feedrail::internal {

/// Works on the threads of the run, in this process.
const ExecutorPtr& LocalExecutor();

}  // namespace feedrail::internal
