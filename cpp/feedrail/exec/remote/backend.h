#pragma once

// What the engine needs of a cluster. The engine decides what each task is, when it starts and how
// much it may return. The back end finds it a worker, moves its bytes, and hides lost workers.

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "feedrail/core/cancellation.h"
#include "feedrail/core/clock.h"
#include "feedrail/core/packing.h"

namespace feedrail::internal {

class Function;

/// An object of the back end's. Any thread may drop it.
using Handle = std::shared_ptr<void>;

/// Packed rows: in this process, or in the back end's keeping.
struct PackedRows {
  BufferPtr here;
  Handle remote;
};

/// A pure function of its request and inputs, so it may run any number of times.
struct Task {
  std::string name;     ///< Of its operators, for people.
  std::string request;  ///< For Host::Begin, or BeginWriting.
  std::vector<PackedRows> inputs;
  const Function* function = nullptr;  ///< The one whose demands decide where it runs, if any.
  bool writes = false;
  bool may_pause = false;  ///< It needs a worker that can be asked again.
  Handle paused;           ///< Work that has got to where the request begins. Using it is optional.
  bool fetches = true;     ///< Whether the output is wanted in this process.
};

struct Outcome {
  std::string result;
  std::vector<Status> errors;  ///< Those that a result cannot hold, such as users' exceptions.
  std::vector<PackedRows> outputs;
  Handle paused;  ///< Dropping it ends that work.
  std::string node;
  bool is_local = false;  ///< Whether `node` is this process's.
  Nanos finished = 0;     ///< On this process's clock, before the output was fetched.
};

struct Capacity {
  int cores = 1;
  int64_t store_bytes = 0;  ///< For all packed rows together.
};

/// Thread-safe. Its methods wait, and fail with Cancelled soon after the signal is set.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Called before a stream's first task. Fails if the plan asks for what can never be granted.
  virtual Result<Capacity> Prepare() = 0;

  /// How many of a function's tasks to have under way; 0 if it makes no demands, and so can share
  /// a task with other operators.
  virtual Result<int> WidthFor(const Function& function) = 0;

  /// Runs the task to its end, again if its worker or an input is lost.
  virtual Result<Outcome> Run(const Task& task, Cancellation& cancellation) = 0;

  /// Brings an output that was left on the cluster to this process.
  virtual Result<BufferPtr> Fetch(const Handle& remote, Cancellation& cancellation) = 0;
};

}  // namespace feedrail::internal
