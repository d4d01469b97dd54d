#pragma once

// A run's statistics as plain values. Times are in nanoseconds and sizes in bytes.

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "feedrail/core/clock.h"

namespace feedrail::internal {

struct Summary {
  int64_t count = 0;
  int64_t min = 0;
  int64_t max = 0;
  int64_t total = 0;

  void Add(int64_t value) {
    min = count == 0 ? value : std::min(min, value);
    max = std::max(max, value);
    total += value;
    ++count;
  }
  void Merge(const Summary& other) {
    if (other.count > 0) min = count == 0 ? other.min : std::min(min, other.min);
    max = std::max(max, other.max);
    total += other.total;
    count += other.count;
  }
  double mean() const {
    return count == 0 ? 0 : static_cast<double>(total) / static_cast<double>(count);
  }
};

/// What the plan says about an operator.
struct OperatorInfo {
  enum class Kind : uint8_t { kSource, kNative, kFunction, kStream, kSink };

  std::string name;
  Kind kind = Kind::kNative;
  int64_t splits = 0;           ///< Of a source.
  bool runs_user_code = false;  ///< A function, or a source that calls one.
  int fixed_concurrency = 0;    ///< Of a function; 0 if the engine chooses.
  bool per_row = false;         ///< A function that is called row by row.
  bool is_class = false;        ///< A function with an instance for each worker.
  bool in_processes = false;    ///< It runs in worker processes, here or on a cluster.
};

using OperatorKind = OperatorInfo::Kind;

struct OperatorReport {
  OperatorInfo info;
  Nanos elapsed = 0;  ///< From the start of its first block to the end of its last.
  Summary wall;       ///< These four are over blocks. Rows and bytes are the output's.
  Summary cpu;
  Summary rows;
  Summary bytes;
  Nanos storage = 0;    ///< The part of `wall` that a reader spent in storage calls.
  Nanos core_wait = 0;  ///< The part of `wall` in which it could have run, had a core been free.
  int64_t peak_memory = 0;
  int64_t skipped = 0;
  int concurrency = 0;           ///< How many of its blocks could run at once, in the end.
  int64_t memory_stalls = 0;     ///< How often it could not work ahead for want of memory.
  Nanos blocked = 0;             ///< Its share of the loop's production wait.
  Nanos blocked_on_storage = 0;  ///< The part of `blocked` that it spent in storage calls.
  std::map<std::string, int64_t> tasks_per_node;  ///< Empty unless it ran on a cluster.
};

/// What the loop's waiting is charged to. Where spans overlap, the later stage takes the time.
enum class Stage : uint8_t {
  kProductionWait,
  kDataTransfer,
  kBatching,
  kFormat,
  kCollate,
  kFinalize,
  kOther,
};

constexpr std::array kStageNames = {"production_wait", "data_transfer", "batching", "format",
                                    "collate",         "finalize",      "other"};

template <typename T>
struct ByStage : std::array<T, kStageNames.size()> {
  T& operator()(Stage stage) { return (*this)[static_cast<size_t>(stage)]; }
  const T& operator()(Stage stage) const { return (*this)[static_cast<size_t>(stage)]; }
};

struct IteratorReport {
  int64_t batches = 0;
  int64_t rows = 0;
  int64_t bytes = 0;
  Nanos total = 0;  ///< `user` + `blocked`.
  Nanos user = 0;
  Nanos blocked = 0;
  Nanos unanswered = 0;  ///< The part of `blocked` spent on a batch that has not come.
  Nanos first_batch = 0;
  Nanos shortest_step = 0;  ///< The least `user` time between two batches.
  Nanos opening = 0;        ///< The part of `first_batch` before any operator began: listing, say.
  ByStage<Nanos> blocked_by{};
  ByStage<Summary> work{};
  ByStage<Nanos> cpu{};  ///< These two are parts of `work`, and 0 where measuring would slow it.
  ByStage<Nanos> core_wait{};
  int64_t prefetched_bytes = 0;
  int64_t peak_prefetched_bytes = 0;
  int64_t blocks_local = 0;
  int64_t fetched_local = 0;  ///< Blocks from a cluster's workers: on this node, and on others.
  int64_t fetched_remote = 0;
  int64_t rows_dropped = 0;
  int64_t rows_repeated = 0;
  int prefetch_batches = 0;  ///< In force, also where the engine chose.
  int workers = 0;           ///< Threads that format and collate; 0 if the loop's own does.
  bool prefetch_is_fixed = false;
  bool makes_tensors = false;         ///< Formatting does, so no other batch_format is possible.
  bool finalize_only_copies = false;  ///< To a device; the user gave no function.
  bool is_job = false;        ///< The engine itself is the loop: it writes, counts or keeps rows.
  int64_t expected_rows = 0;  ///< Of a job; 0 if unknown.
};

/// How busy the interpreter's lock was while the loop waited, from samples.
struct GilReport {
  Nanos watched = 0;
  Nanos held = 0;      ///< The part of `watched` in which some thread had it.
  Summary delay;       ///< How long taking it took.
  int64_t sleeps = 0;  ///< How often the loop's thread went to sleep during `delay`.
  Nanos stepped = 0;   ///< Some of the time between its waits, and how often it went to sleep then.
  int64_t step_sleeps = 0;

  void Merge(const GilReport& other) {
    watched += other.watched;
    held += other.held;
    delay.Merge(other.delay);
    sleeps += other.sleeps;
    stepped += other.stepped;
    step_sleeps += other.step_sleeps;
  }
};

struct IoReport {
  int64_t requests = 0;
  int64_t bytes = 0;
  int64_t retries = 0;
  int64_t missing_chunks = 0;

  void Merge(const IoReport& other) {
    requests += other.requests;
    bytes += other.bytes;
    retries += other.retries;
    missing_chunks += other.missing_chunks;
  }
};

struct MemoryReport {
  int64_t limit = 0;
  int64_t peak = 0;
  int64_t spilled = 0;
};

/// What the datasets of a mix have contributed.
struct MixReport {
  struct Share {
    std::string name;
    int64_t rows = 0;
    int64_t tokens = 0;
  };

  int op = 0;
  bool has_tokens = false;
  std::vector<Share> datasets;

  Share Total() const {
    Share all;
    for (const Share& each : datasets) all = {"", all.rows + each.rows, all.tokens + each.tokens};
    return all;
  }
};

struct Report {
  std::vector<OperatorReport> operators;  ///< In plan order.
  IteratorReport iterator;
  IoReport io;
  MemoryReport memory;
  GilReport gil;
  Nanos cpu = 0;          ///< Of the whole process during the run, the loop's own work included.
  int threads = 0;        ///< The run's option.
  int cores = 0;          ///< What the machine offers this process.
  int cluster_cores = 0;  ///< 0 unless the run used a cluster.
  std::vector<MixReport> mixes;
};

}  // namespace feedrail::internal
