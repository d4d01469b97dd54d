#include "feedrail/exec/remote/reading.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <utility>

#include "feedrail/exec/scan/reading_handle.h"
#include "feedrail/formats/joint_check.h"

namespace feedrail::internal {
namespace {

constexpr int64_t kMostPartsInTask = 256;

struct RemotePart {
  TaskRequest::Range rest;  ///< What no task has returned yet.
  std::shared_ptr<const Origin> origin;
  Handle paused;
  std::deque<Block> ready;
  int64_t ready_bytes = 0;
  bool running = false;
  std::optional<Status> result;

  bool is_idle() const { return !running && !result; }
  bool has_news() const { return !ready.empty() || result; }
};

using RemoteParts = std::map<int64_t, RemotePart>;

/// A task reads whole parts, as many as make it worth its cost. A part with more output than a
/// task's byte budget is read by a worker that keeps its place between tasks.
class RemoteReading : public std::enable_shared_from_this<RemoteReading> {
 public:
  RemoteReading(Cluster cluster, ReadWork read, const StreamContext& context)
      : cluster_(std::move(cluster)),
        read_(std::move(read)),
        context_(context),
        run_(*context.run),
        byte_budget_(cluster_.ByteBudget(std::max(cluster_.width(), read_.interleave))),
        owner_(read_.steps.empty() ? read_.step.id : read_.steps.back().id),
        waiters_(run_.threads, "feedrail-task", cluster_.width() + read_.interleave + 1),
        check_(std::dynamic_pointer_cast<JointCheck>(read_.step.scan->NewRunState())),
        next_part_(read_.next_range),
        // User code may give other rows when it is started again.
        pauses_(read_.step.scan->info().runs_user_code) {
    context_.cancellation = std::make_shared<Cancellation>();
    run_.stats->Update([&](Report& report) {
      report.operators[read_.step.id].concurrency = cluster_.cores();
      for (const SegmentStep& step : read_.steps)
        report.operators[step.id].concurrency = cluster_.cores();
    });
  }

  /// `number` is a part's, or kAny.
  Result<std::optional<SplitFeed::Taken>> Take(int64_t number) {
    std::unique_lock lock(mutex_);
    while (true) {
      ARROW_RETURN_NOT_OK(context_.cancellation->Check());
      while ((number == kAny ? parts_.empty() : next_number_ <= number) && AddPart()) {
      }
      if (parts_.empty()) return std::nullopt;
      const auto found =
          number != kAny ? parts_.find(number) : std::ranges::find_if(parts_, [](const auto& each) {
            return each.second.has_news();
          });
      if (found != parts_.end() && found->second.has_news()) {
        awaited_.reset();
        ARROW_ASSIGN_OR_RAISE(SplitFeed::Taken taken, Pop(found));
        Pump();
        return taken;
      }
      awaited_ = (found != parts_.end() ? found : parts_.begin())->first;
      Pump();
      news_.wait(lock);
    }
  }

  void Stop() {
    context_.cancellation->Cancel();
    waiters_.Stop();
    RemoteParts dropped;
    const std::scoped_lock lock(mutex_);
    dropped.swap(parts_);
    news_.notify_all();
  }

  static constexpr int64_t kAny = -1;
  static constexpr bool kCutsBlocks = true;

 private:
  Result<SplitFeed::Taken> Pop(RemoteParts::iterator entry) {
    RemotePart& part = entry->second;
    SplitFeed::Taken taken{.part = entry->first};
    if (part.ready.empty()) {
      ARROW_RETURN_NOT_OK(*part.result);
      parts_.erase(entry);
      if (parts_.empty() && !AddPart()) {
        for (std::string& text : std::exchange(warnings_, {})) run_.stats->Warn(std::move(text));
      }
      return taken;
    }
    taken.block = std::move(part.ready.front());
    part.ready.pop_front();
    part.ready_bytes -= taken.block->memory->bytes();
    ready_bytes_ -= taken.block->memory->bytes();
    return taken;
  }

  bool AddPart() {
    const std::optional<SplitRange> range = next_part_();
    if (!range) return false;
    RemotePart part{
        .rest = {*range, next_number_ == 0 ? read_.first_rows : 0},
        .origin = std::make_shared<Origin>(Origin{read_.step.scan->PathOf(range->split)})};
    parts_.emplace(next_number_++, std::move(part));
    return true;
  }

  /// From the parts that are done. Until one is, only the source's own estimate can be trusted.
  int64_t PartsInTask() const {
    if (pauses_ || !context_.read_ahead) return 1;
    const SourceInfo& info = read_.step.scan->info();
    int64_t bytes = info.estimated_rows / info.num_splits * info.estimated_row_bytes;
    int64_t parts = std::min(kMostPartsInTask, read_.parts / cluster_.width());
    if (parts_done_ > 0) {
      bytes = bytes_done_ / parts_done_ + 1;
      parts = std::min(parts, cluster_.TaskTime() / (work_done_ / parts_done_ + 1));
    } else if (bytes == 0 || !read_.steps.empty()) {
      return 1;
    } else {
      parts = std::min<int64_t>(parts, 16);
    }
    return std::max<int64_t>(1, std::min(parts, std::min(kTaskBytes, byte_budget_ / 2) / bytes));
  }

  int64_t ExpectedBytes() const { return largest_reply_ > 0 ? largest_reply_ : kBlockBytes; }

  bool HasBudget() const {
    return run_.budget->HasRoom(ExpectedBytes()) &&
           ready_bytes_ + (running_ + 1) * std::max(byte_budget_, ExpectedBytes()) <=
               cluster_.allowance();
  }

  /// Starts the tasks that may start. The one that the consumer waits for always may.
  void Pump() {
    if (context_.cancellation->cancelled()) return;
    if (awaited_) {
      const auto entry = parts_.find(*awaited_);
      if (entry->second.is_idle() && !entry->second.has_news()) Start(entry);
    }
    if (!context_.read_ahead) return;
    // To read long parts in parallel, the later ones have to be held until their turn.
    const int64_t lead = awaited_ && pauses_
                             ? cluster_.allowance()
                             : cluster_.width() * ExpectedBytes() / (awaited_ ? 1 : 2);
    const int64_t most_parts = read_.interleave + 2 * cluster_.width() * PartsInTask();
    auto entry = parts_.begin();
    for (int64_t place = 0; running_ < cluster_.width() && place < most_parts; ++place, ++entry) {
      if (entry == parts_.end()) {
        if (!AddPart()) return;
        entry = std::prev(parts_.end());
      }
      const RemotePart& part = entry->second;
      if (!part.is_idle()) continue;
      const bool is_due = place < read_.interleave && part.ready_bytes < byte_budget_;
      if (!is_due && ready_bytes_ >= lead) {
        if (place < read_.interleave) continue;
        return;
      }
      if (!HasBudget()) return;
      Start(entry);
    }
  }

  void Start(RemoteParts::iterator entry) {
    Cluster::Call call{.request = {.byte_budget = byte_budget_,
                                   .read = {read_.step.id, read_.step.scan->info().fingerprint,
                                            read_.step.variant, read_.shape}},
                       .task = {.may_pause = pauses_,
                                .paused = std::move(entry->second.paused),
                                .fetches = read_.fetches},
                       .steps = fuses_ ? read_.steps : std::vector<SegmentStep>(),
                       .read_errors = read_.step.errors};
    std::vector<int64_t> numbers;
    for (const int64_t most = PartsInTask(); std::ssize(numbers) < most; ++entry) {
      if (entry == parts_.end()) {
        if (!AddPart()) break;
        entry = std::prev(parts_.end());
      }
      if (!entry->second.is_idle()) break;
      entry->second.running = true;
      numbers.push_back(entry->first);
      call.request.read.parts.push_back(entry->second.rest);
    }
    ++running_;
    waiters_.Submit(0, [self = shared_from_this(), call = std::move(call), numbers,
                        memory = run_.Reserve(owner_, ExpectedBytes())]() mutable {
      const bool is_fused = !call.steps.empty();
      auto reply = Guarded([&] { return self->cluster_.Perform(std::move(call), self->context_); });
      memory.reset();
      self->Finish(numbers, is_fused, std::move(reply));
    });
  }

  void Finish(const std::vector<int64_t>& numbers, bool is_fused, Result<Cluster::Reply> reply) {
    const std::scoped_lock lock(mutex_);
    if (context_.cancellation->cancelled()) return;
    --running_;
    for (const int64_t number : numbers) parts_.at(number).running = false;
    if (reply.ok()) {
      Accept(numbers, is_fused, *reply);
    } else {
      parts_.at(numbers.front()).result = reply.status();
    }
    Pump();
    news_.notify_all();
  }

  void Accept(const std::vector<int64_t>& numbers, bool is_fused, Cluster::Reply& reply) {
    const TaskResult& result = reply.result;
    auto output = reply.blocks.begin();
    for (const TaskResult::Cut& cut : result.cuts) {
      RemotePart& part = parts_.at(numbers.at(cut.part));
      Block block;
      if (!is_fused) {
        block = std::move(*output++);
      } else {
        block = {.rows = BareRows(cut.rows), .results = std::make_shared<std::vector<Block>>()};
        do {
          block.results->push_back(std::move(*output++));
        } while (block.results->back().continued);
      }
      block.position = cut.position;
      block.origin = part.origin;
      block.ends_split = cut.ends_split;
      block.memory = run_.Reserve(owner_, block.footprint());
      part.rest.range.row = cut.position.row + cut.rows;
      part.rest.first_rows = 0;
      part.ready_bytes += block.memory->bytes();
      ready_bytes_ += block.memory->bytes();
      part.ready.push_back(std::move(block));
    }
    for (int64_t i = 0; i < result.parts_done; ++i) parts_.at(numbers.at(i)).result = Status();
    if (result.parts_done < std::ssize(numbers)) {
      RemotePart& part = parts_.at(numbers[result.parts_done]);
      part.paused = std::move(reply.paused);
      if (!result.status.ok()) part.result = result.status;
      // The task gave up on its first block, whose output needs one that can pause in it.
      if (result.cuts.empty() && result.parts_done == 0 && !part.paused) fuses_ = false;
      // Starting again inside a part may mean reading up to there, so it happens once at most.
      pauses_ = pauses_ || (!result.cuts.empty() && result.cuts.back().part == result.parts_done);
    }
    if (const Status checked = check_ ? check_->AddFindings(result.findings) : Status();
        !checked.ok()) {
      parts_.at(numbers.front()).result = checked;
    }
    if (result.parts_done > 0) KeepCommonWarnings(result.warnings);
    parts_done_ += result.parts_done;
    bytes_done_ += reply.bytes;
    work_done_ += reply.work;
    largest_reply_ = std::max({largest_reply_, reply.bytes, int64_t{1}});
  }

  /// A source's warning is about all of its splits, so it stands only if every task has one on
  /// the same subject.
  void KeepCommonWarnings(const std::vector<std::string>& warnings) {
    if (parts_done_ == 0) warnings_ = warnings;
    std::erase_if(warnings_, [&](const std::string& kept) {
      const std::string subject = kept.substr(0, kept.find(": ")) + ": ";
      return std::ranges::none_of(warnings, [&](const std::string& text) {
        return text == kept || text.starts_with(subject);
      });
    });
  }

  const Cluster cluster_;
  const ReadWork read_;
  StreamContext context_;
  Run& run_;
  const int64_t byte_budget_;
  const int owner_;
  ThreadPool waiters_;
  const std::shared_ptr<JointCheck> check_;  ///< May be null.

  std::mutex mutex_;
  std::condition_variable news_;
  NextRange next_part_;
  RemoteParts parts_;
  std::optional<int64_t> awaited_;
  bool pauses_;
  bool fuses_ = true;  ///< Tasks run the steps too. If not, their blocks come without results.
  int running_ = 0;
  int64_t next_number_ = 0;
  int64_t ready_bytes_ = 0;
  int64_t largest_reply_ = 0;
  int64_t parts_done_ = 0;
  int64_t bytes_done_ = 0;
  Nanos work_done_ = 0;
  std::vector<std::string> warnings_;
};

}  // namespace

std::unique_ptr<SplitFeed> ReadOnCluster(Cluster cluster, ReadWork work,
                                         const StreamContext& context) {
  return std::make_unique<ReadingHandle<RemoteReading>>(
      std::make_shared<RemoteReading>(std::move(cluster), std::move(work), context),
      context.cancellation);
}

}  // namespace feedrail::internal
