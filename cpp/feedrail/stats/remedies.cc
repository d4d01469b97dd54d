#include "feedrail/stats/remedies.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <utility>

#include "feedrail/stats/wording.h"

namespace feedrail::internal {
namespace {

using Maybe = std::optional<Remedy>;

/// A smaller gain is within the model's error.
constexpr double kWorthwhile = 1.15;

/// What handing a block to a worker process and taking the result back costs.
constexpr double kSecondsPerHandover = 4e-4;
constexpr double kHandoverBytesPerSecond = 2e9;

/// Below this, most of a row function's time goes into making and unmaking rows.
constexpr double kCheapRowSeconds = 1e-5;

std::string RoundedText(double value) { return std::to_string(std::llround(value)); }

class Advisor {
 public:
  Advisor(const Report& report, Model model, size_t culprit)
      : report_(report), model_(std::move(model)), index_(culprit), part_(model_.parts[culprit]) {
    // The engine would widen any other part that became the slowest.
    for (Contributor& other : model_.parts) {
      if (&other != &part_) other.width = other.most_width;
    }
  }

  Remedy Choose() const {
    for (const auto consider :
         {&Advisor::MoreMemory, &Advisor::Prefetch, &Advisor::MoreThreads, &Advisor::Vectorise,
          &Advisor::Processes, &Advisor::MoreConcurrency, &Advisor::MoreSplits, &Advisor::MoreNodes,
          &Advisor::CacheTokens, &Advisor::LocalStorage, &Advisor::ParallelFinalize,
          &Advisor::PlainFormat, &Advisor::WholeBlocks, &Advisor::FreeGil, &Advisor::FreeCores}) {
      const Maybe remedy = (this->*consider)();
      if (remedy && remedy->speedup >= kWorthwhile) return *remedy;
    }
    return HalveCost();
  }

 private:
  double Total() const { return Seconds(report_.iterator.total); }
  bool Sleeps() const { return part_.behaviour() == Behaviour::kSleeps; }
  /// To the executor it is a function, but it takes none of a function's arguments.
  bool Tokenizes() const {
    return part_.is(OperatorKind::kFunction) && part_.op->info.name.starts_with("tokenize(");
  }
  bool HoldsGil() const { return part_.behaviour() == Behaviour::kHoldsGil; }

  template <typename Change>
  double Predict(const Change& change) const {
    Model changed = model_;
    change(changed, changed.parts[index_]);
    return changed.Predict();
  }

  /// The gain is the ratio of two predictions, in which much of the model's error cancels.
  template <typename Change>
  Remedy Try(std::string action, const Change& change) const {
    Model changed = model_;
    change(changed, changed.parts[index_]);
    const double ceiling = Total() / std::max(1e-9, changed.opening + changed.step);
    return {std::move(action),
            std::max(1.0, std::min(model_.Predict() / changed.Predict(), ceiling))};
  }

  /// For a cause that the model knows nothing of, and so has already left out.
  Remedy Unhindered(std::string action) const {
    const double ideal = Predict([](Model& model, Contributor& part) {
      part.width = part.most_width;
      model.other_gil = 0;
    });
    return {std::move(action), Total() / std::max(ideal, Total() / 1000)};
  }

  /// The smallest doubling of the part's width that gets nearly all there is to gain.
  template <typename Change>
  double EnoughWidth(double most, const Change& change) const {
    const auto time = [&](double width) {
      return Predict([&](Model& model, Contributor& part) { change(model, part, width); });
    };
    double width = static_cast<double>(std::bit_ceil(static_cast<uint64_t>(part_.width) + 1));
    while (width < most && time(width) > 1.1 * time(most)) width *= 2;
    return std::min(width, most);
  }

  Maybe MoreMemory() const {
    bool is_short = false;
    double wanted = 0;
    for (const Contributor& part : model_.parts) {
      if (part.op == nullptr) continue;
      is_short = is_short ||
                 (part.op->memory_stalls > 1 && 8 * part.op->memory_stalls >= part.op->wall.count);
      // Each block that is worked on has others queued before and after it.
      const double width = part.asleep > part.cpu ? part.most_width : model_.cores;
      wanted += 4 * static_cast<double>(part.op->bytes.max) * (std::min(width, part.items) + 1);
    }
    if (!is_short) return std::nullopt;
    wanted = std::max(wanted, 2 * static_cast<double>(report_.memory.limit));
    const uint64_t mebibytes = std::bit_ceil(static_cast<uint64_t>(std::ceil(wanted / (1 << 20))));
    return Unhindered(
        "The memory limit keeps blocks from being worked on in parallel. Use "
        "with_options(memory_limit='" +
        std::to_string(mebibytes) + "MiB')");
  }

  Maybe Prefetch() const {
    const IteratorReport& loop = report_.iterator;
    if (!loop.prefetch_is_fixed || part_.op != nullptr || !part_.is_python) return std::nullopt;
    return Try("Use prefetch_batches=None instead of " + std::to_string(loop.prefetch_batches) +
                   ", so that the engine prepares enough batches ahead",
               [](Model& model, Contributor&) {
                 for (const Stage stage : {Stage::kFormat, Stage::kCollate}) {
                   model.part(stage).width = model.part(stage).most_width = kMostAutomaticWidth;
                   model.part(stage).in_loop = false;
                 }
                 model.part(Stage::kFinalize).in_loop = false;
               });
  }

  Maybe MoreThreads() const {
    if (report_.cluster_cores > 0) return std::nullopt;
    const auto widen = [](Model& model, Contributor& part, double threads) {
      model.threads = threads;
      const bool follows_threads = part.op != nullptr && part.op->info.in_processes &&
                                   part.op->info.fixed_concurrency == 0 && !part.op->info.is_class;
      part.width = follows_threads ? threads : std::min(threads, part.most_width);
    };
    double threads = model_.cores;
    if (Sleeps()) {
      // A call that blocks on a local disk keeps its thread.
      const bool fills_pool = part_.in_pool && std::abs(part_.width / model_.threads - 1) < 0.15;
      if (!fills_pool) return std::nullopt;
      threads = EnoughWidth(8 * model_.threads, widen);
    }
    if (threads <= model_.threads) return std::nullopt;
    return Try("Use with_options(threads=" + RoundedText(threads) + ") instead of " +
                   RoundedText(model_.threads),
               [&](Model& model, Contributor& part) { widen(model, part, threads); });
  }

  bool IsDeviceCopy() const {
    return part_.stage == Stage::kFinalize && report_.iterator.finalize_only_copies;
  }

  Maybe Vectorise() const {
    if (!part_.is(OperatorKind::kFunction) || !part_.op->info.per_row || Sleeps())
      return std::nullopt;
    const double per_row = part_.cpu / part_.rows;
    if (per_row > kCheapRowSeconds) return std::nullopt;
    Remedy remedy = Try("It is called row by row, at " + wording::Time(per_row) +
                            " a row. Rewrite it over whole arrays, with map_batches or an expr",
                        [](Model&, Contributor& part) { part.Scale(0.03); });
    remedy.at_best = true;
    if (const Maybe other = Processes(); other && other->speedup >= kWorthwhile) {
      remedy.action += " (compute='processes' would give " + wording::Factor(other->speedup) + ")";
    }
    return remedy;
  }

  Maybe Processes() const {
    if (!HoldsGil() && part_.behaviour() != Behaviour::kWaitsForGil) return std::nullopt;
    if (!part_.runs_user_code() || IsDeviceCopy() || Tokenizes()) return std::nullopt;
    std::string action = "Move its work into map_batches(..., compute='processes')";
    double workers = model_.cores;
    double bytes = 2 * static_cast<double>(report_.iterator.bytes);
    if (part_.op != nullptr) {
      const int64_t input = index_ > 0 ? model_.parts[index_ - 1].op->bytes.total : 0;
      bytes = static_cast<double>(input + part_.op->bytes.total);
    }
    if (part_.is(OperatorKind::kFunction)) {
      action = "Use compute='processes'";
      // Threads beyond the tuner's first few stayed because they hid some waiting.
      const OperatorInfo& info = part_.op->info;
      if (part_.width > 4 || info.fixed_concurrency > 0) workers = std::max(workers, part_.width);
      if (info.fixed_concurrency > 0 || info.is_class || workers != model_.threads) {
        action += ", concurrency=" + RoundedText(workers);
      }
    }
    return Try(action, [&](Model&, Contributor& part) {
      part.cpu += part.items * kSecondsPerHandover + bytes / kHandoverBytesPerSecond;
      part.gil = part.items * kSecondsPerHandover / 2;
      part.width = part.most_width = workers;
      part.is_python = part.in_loop = false;
    });
  }

  Maybe MoreConcurrency() const {
    if (!part_.is(OperatorKind::kFunction) || HoldsGil() || Tokenizes()) return std::nullopt;
    // Short of its own maximum, the tuner has tried this already.
    if (part_.width < part_.most_width) return std::nullopt;
    const auto widen = [](Model&, Contributor& part, double width) {
      part.width = width;
      part.most_width = 1;
    };
    const double most = Sleeps() ? std::max(16.0, 4 * part_.width) : model_.cores;
    if (most <= part_.width) return std::nullopt;
    const double width = EnoughWidth(most, widen);
    return Try("Use concurrency=" + RoundedText(width) + " instead of " + RoundedText(part_.width),
               [&](Model& model, Contributor& part) { widen(model, part, width); });
  }

  Maybe MoreSplits() const {
    if (part_.op == nullptr || HoldsGil()) return std::nullopt;
    const OperatorInfo& info = part_.op->info;
    const double ways = Sleeps() ? 16 : model_.cores;
    const double splits = Sleeps() ? ways : 4 * ways;
    const std::string setting = "override_num_blocks=" + RoundedText(splits);
    std::string action;
    if (info.kind == OperatorKind::kSource && part_.most_width < ways) {
      action = "It has only " + wording::CountOf(info.splits, "split") + " to read in parallel. " +
               (info.runs_user_code ? "Give it " + RoundedText(splits) + " shards"
                                    : "Store the data as " + RoundedText(splits) + " files");
    } else if (info.kind == OperatorKind::kSink && part_.width == 1 && model_.threads > 1) {
      action = "It writes one file at a time. Give the source " + setting + ", for as many files";
    } else if (info.kind == OperatorKind::kFunction &&
               part_.items < std::min(ways, part_.most_width) && (info.per_row || !Sleeps())) {
      action = "It gets only " + wording::CountOf(part_.op->wall.count, "block") +
               " to work on in parallel. Give the source " + setting;
    } else {
      return std::nullopt;
    }
    return Try(action, [&](Model&, Contributor& part) {
      part.items = std::max(part.items, splits);
      part.width = info.kind == OperatorKind::kFunction ? part.most_width : splits;
    });
  }

  Maybe MoreNodes() const {
    if (part_.op == nullptr || part_.op->tasks_per_node.empty()) return std::nullopt;
    if (part_.op->info.fixed_concurrency > 0 || part_.op->info.is_class) return std::nullopt;
    return Try("Double the cluster's " + wording::CountOf(report_.cluster_cores, "CPU"),
               [](Model& model, Contributor& part) {
                 model.cores *= 2;
                 model.threads *= 2;
                 part.width = part.is(OperatorKind::kSource)
                                  ? std::min(2 * part.width, part.most_width)
                                  : 2 * part.width;
               });
  }

  Maybe CacheTokens() const {
    if (!Tokenizes() || report_.iterator.is_job) return std::nullopt;
    Remedy remedy = Try(
        "Tokenise once for all epochs and runs, with cache() after tokenize and before any repeat",
        [](Model&, Contributor& part) { part.Scale(0.02); });
    remedy.at_best = true;
    return remedy;
  }

  Maybe LocalStorage() const {
    if (part_.op == nullptr || part_.runs_user_code() || !Sleeps()) return std::nullopt;
    const char* action = part_.is(OperatorKind::kSink)
                             ? "Write to a fast local disk"
                             : "Read from a fast local disk, where with_options(cache_dir=...) "
                               "keeps remote bytes for later epochs";
    return Try(action, [](Model& model, Contributor& part) {
      part.asleep = 0;
      part.width = part.most_width;
      // What the process computes beyond the loop's step is the network's client.
      model.other_cpu = std::min(model.other_cpu, model.step);
    });
  }

  Maybe ParallelFinalize() const {
    if (part_.stage != Stage::kFinalize || IsDeviceCopy()) return std::nullopt;
    return Try(
        "finalize_fn runs on one thread. Move its work into collate_fn, which runs on many",
        [](Model&, Contributor& part) { part.width = part.most_width = kMostAutomaticWidth; });
  }

  Maybe PlainFormat() const {
    // A batch of plain arrays takes some microseconds; conversions take far longer.
    constexpr double kPlainSeconds = 3e-5;
    if (part_.stage != Stage::kFormat || report_.iterator.makes_tensors ||
        part_.cpu < 4 * kPlainSeconds * part_.items) {
      return std::nullopt;
    }
    return Try("Use batch_format='pyarrow', which converts nothing",
               [](Model& model, Contributor& part) {
                 // The loop frees the objects, at about a third of the cost of making them.
                 model.step -= std::min(model.step / 2, part.cpu / 3);
                 part.Scale(kPlainSeconds * part.items / part.cpu);
                 model.other_gil = 0;
               });
  }

  Maybe WholeBlocks() const {
    if (part_.stage != Stage::kBatching) return std::nullopt;
    return Try(
        "A batch that spans blocks is copied. Use a batch_size that is a small part of a block, or "
        "batch_size=None",
        [](Model&, Contributor& part) { part.Scale(0); });
  }

  Maybe FreeGil() const {
    if (model_.other_gil < 0.5 * Total()) return std::nullopt;
    Remedy remedy = Unhindered(
        "Another thread of this process holds the GIL. Move that thread's work to a process");
    remedy.at_best = true;
    return remedy;
  }

  Maybe FreeCores() const {
    const bool crowded =
        part_.core_wait > 0.4 * part_.wall() && model_.Cpu() < 0.6 * model_.cores * Total();
    if (!crowded) return std::nullopt;
    Remedy remedy =
        Unhindered("It waited for a core " + wording::Percent(part_.core_wait, part_.wall()) +
                   " of its time. Stop the other programs that use the cores");
    remedy.at_best = true;
    return remedy;
  }

  std::string WayToHalve() const {
    if (IsDeviceCopy())
      return "That is the copy to the device. Halve its bytes, with smaller types";
    if (Tokenizes()) return "Halve the text that reaches it";
    if (part_.runs_user_code()) return "Halve its cost";
    if (part_.is(OperatorKind::kSource)) return "Halve what it reads, as with select_columns";
    if (part_.is(OperatorKind::kSink))
      return "Halve its cost, with fewer columns or a cheaper compression";
    if (part_.stage == Stage::kDataTransfer) {
      return "Halve the bytes that come back from workers or from materialize, with fewer columns "
             "or smaller types";
    }
    return "Halve the bytes that reach it, with fewer columns or smaller types";
  }

  Remedy HalveCost() const {
    if (part_.stage == Stage::kOther || (part_.stage == Stage::kFormat && part_.in_loop)) {
      const double each = part_.blocked / part_.items;
      return {"That is " + wording::Time(each) + " for each batch. Double batch_size",
              Total() / std::max(1e-9, Total() - part_.blocked / 2), /*at_best=*/true};
    }
    std::string reason;
    if (model_.Cpu() > 0.8 * model_.cores * (Total() - model_.opening)) {
      reason = "Every core is busy. ";
    } else if (Sleeps() && part_.is_python && part_.most_width >= kMostAutomaticWidth) {
      reason =
          "The engine has raised its concurrency to " + RoundedText(part_.width) + " by itself. ";
    }
    return Try(reason + WayToHalve(), [](Model&, Contributor& part) { part.Scale(0.5); });
  }

  const Report& report_;
  Model model_;
  size_t index_;
  const Contributor& part_;
};

}  // namespace

Remedy FindRemedy(const Report& report, const Model& model, size_t culprit) {
  return Advisor(report, model, culprit).Choose();
}

}  // namespace feedrail::internal
