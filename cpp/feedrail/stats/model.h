#pragma once

// A run as a set of costs and the resources that they share, from which its duration can be
// predicted under other settings. Times are in seconds, summed over the run and over threads.

#include <string>
#include <vector>

#include "feedrail/stats/report.h"

namespace feedrail::internal {

/// What most of some work's time went to.
enum class Behaviour : uint8_t { kIdle, kComputes, kHoldsGil, kSleeps, kWaitsForGil };

/// An operator, or a stage of the loader.
struct Contributor {
  std::string name;
  const OperatorReport* op = nullptr;  ///< Null for a stage.
  Stage stage = Stage::kProductionWait;
  double blocked = 0;  ///< How long the loop waited for it.

  // These four add up to its wall time.
  double cpu = 0;
  double asleep = 0;  ///< Waiting for storage, a network, a device, a lock or a timer.
  double gil_wait = 0;
  double core_wait = 0;

  double gil = 0;          ///< The part of `cpu` for which it held the GIL.
  double call_cores = 1;   ///< How many cores one call keeps busy, through a library's threads.
  double rows = 1;         ///< That it takes, or that it gives if those are more.
  double items = 1;        ///< The blocks or batches that the work came in.
  double width = 1;        ///< How many of them are worked on at once.
  double most_width = 1;   ///< How far the engine would raise that by itself.
  bool lacks_gil = false;  ///< It mostly waits for the GIL, which other work holds.
  bool is_python = false;  ///< It needs this process's GIL, at least now and then.
  bool in_pool = false;    ///< It computes on the run's `threads`.
  bool in_loop = false;    ///< It runs on the loop's thread, so the two cannot overlap.

  double wall() const { return cpu + asleep + gil_wait + core_wait; }
  bool is(OperatorInfo::Kind kind) const { return op != nullptr && op->info.kind == kind; }
  bool runs_user_code() const;
  Behaviour behaviour() const;

  /// Multiplies its cost.
  void Scale(double factor);
};

struct Model {
  /// The report must outlive the model.
  explicit Model(const Report& report);

  /// The run's duration: what its most loaded resource needs, be that the cores, the GIL, the
  /// run's threads, one part's threads or the loop's own.
  double Predict() const;

  Contributor& part(Stage stage) { return parts[IndexOf(stage)]; }
  size_t IndexOf(Stage stage) const {
    return parts.size() - kStageNames.size() + static_cast<size_t>(stage);
  }

  double Cpu() const;

  std::vector<Contributor>
      parts;  ///< The operators in plan order, then the stages after production.
  double opening = 0;
  double step = 0;           ///< The loop's own time.
  double step_gil_wait = 0;  ///< An estimate of what the GIL added to it, which `step` leaves out.
  double other_cpu = 0;      ///< Used by the process outside the parts, as by the loop.
  double other_gil = 0;      ///< Likewise; known only where the GIL is saturated.
  bool gil_is_saturated = false;
  double cores = 1;
  double threads = 1;
};

/// The most calls or reads that the engine runs at once by itself.
constexpr int kMostAutomaticWidth = 64;

}  // namespace feedrail::internal
