#include "feedrail/exec/runtime/parallel_stage.h"

#include <algorithm>
#include <utility>

#include "feedrail/core/room.h"

namespace feedrail::internal {
namespace {

/// Later stages go first on the shared pool: they free memory, and the loop is nearer.
constexpr int64_t kPriority = -1;

/// The most blocks that a job hands over before the consumer has taken any.
constexpr size_t kMostEmitted = 3;

/// The share of the limit that a job of unknown output is given.
constexpr int64_t kUnknownJobBytes = int64_t{64} << 20;

constexpr int64_t kShareForOneStage = 8;

/// The consumer may be filling a window, which needs the rest.
constexpr int64_t kShareForLaterJobs = 4;

}  // namespace

struct ParallelStage::Job {
  Timeline history;
  int64_t rows = 0;
  Nanos submitted = Now();
  std::shared_ptr<Reservation> expected;
  std::deque<Block> blocks;
  std::optional<Status> result;
};

class ParallelStage::Handle final : public Stream {
 public:
  Handle(std::shared_ptr<ParallelStage> stage, std::shared_ptr<Cancellation> outer)
      : stage_(std::move(stage)),
        outer_(std::move(outer)),
        subscription_(*outer_, [this] { stage_->Stop(); }) {}
  ~Handle() override { stage_->Stop(); }

  Result<std::optional<Block>> Next() override { return stage_->Next(); }

 private:
  std::shared_ptr<ParallelStage> stage_;
  std::shared_ptr<Cancellation> outer_;
  Cancellation::Subscription subscription_;
};

StreamPtr ParallelStage::Start(const StreamContext& context, Options options, Feed feed) {
  auto stage = std::make_shared<ParallelStage>(context, std::move(options));
  auto handle = std::make_unique<Handle>(stage, context.cancellation);
  context.run->threads->Spawn("feedrail-feed", [stage, feed = std::move(feed)] {
    Status result = Guarded([&] { return feed(*stage); });
    const std::scoped_lock lock(stage->mutex_);
    stage->feed_result_ = std::move(result);
    stage->consumer_wake_.notify_all();
  });
  return handle;
}

ParallelStage::ParallelStage(const StreamContext& context, Options options)
    : context_(context),
      options_(std::move(options)),
      headroom_(context.run->budget),
      width_(options_.own_threads > 0 ? options_.own_threads : context.run->settings.threads) {
  context_.cancellation = std::make_shared<Cancellation>();
  if (options_.own_threads > 0) {
    own_pool_ = std::make_unique<ThreadPool>(context.run->threads, "feedrail-user", width_);
  }
}

Status ParallelStage::AwaitRoom(int64_t bytes) { return Await(bytes, 0, /*needs_place=*/true); }

Status ParallelStage::AwaitMemory(int64_t bytes, int64_t held) {
  return Await(bytes, held, /*needs_place=*/false);
}

int64_t ParallelStage::LargestBlock() {
  const std::scoped_lock lock(mutex_);
  return headroom_.bytes();
}

Status ParallelStage::Await(int64_t bytes, int64_t held, bool needs_place) {
  bool stalled = false;
  std::unique_lock lock(mutex_);
  producer_wake_.wait(lock, [&] {
    if (context_.cancellation->cancelled() || (jobs_.empty() && consumer_waiting_)) return true;
    if (!context_.read_ahead) return false;
    // Behind one slow job the others may run further ahead, as long as the consumer is idle.
    // Many streams side by side keep the threads busy with a job or so each.
    const int64_t usual = std::clamp<int64_t>(16 * width_ / context_.sharers, 1, 2 * width_);
    const int64_t depth = consumer_waiting_ ? 4 * width_ : usual;
    if (needs_place && (std::ssize(jobs_) >= depth || unfinished_ > width_)) return false;
    // Until a job has shown how large its output is, a tight limit allows only a few.
    const bool is_a_guess = needs_place && bytes == 0 && headroom_.bytes() == 0;
    const int64_t share = context_.run->budget->limit() / context_.sharers;
    if (is_a_guess && std::ssize(jobs_) * kUnknownJobBytes > share) return false;
    // The streams beside this one may not yet have taken what they cannot do without.
    const int64_t ahead = held + std::max(bytes, headroom_.bytes()) * (std::ssize(jobs_) + 1);
    if (context_.sharers > 1 && ahead > share / kShareForOneStage) return false;
    if (context_.run->budget->HasRoom(std::max(bytes, headroom_.bytes()))) return true;
    stalled = stalled || consumer_waiting_;
    return false;
  });
  lock.unlock();
  if (stalled) {
    context_.run->stats->Update(
        [&](Report& report) { ++report.operators[options_.op].memory_stalls; });
  }
  return context_.cancellation->Check();
}

void ParallelStage::Submit(Timeline history, int64_t rows, Work work) {
  auto job = std::make_shared<Job>(Job{.history = std::move(history), .rows = rows});
  {
    const std::scoped_lock lock(mutex_);
    if (context_.cancellation->cancelled()) return;
    job->expected = context_.run->Reserve(kNoOperator, headroom_.bytes());
    jobs_.push_back(job);
    ++unfinished_;
  }
  (own_pool_ ? *own_pool_ : context_.run->cpu)
      .Submit(kPriority, [self = shared_from_this(), job, work = std::move(work)]() mutable {
        // The input is freed with `work`, before the consumer hears of the output.
        self->RunJob(*job, [&](const Emit& emit) { return std::exchange(work, nullptr)(emit); });
      });
}

void ParallelStage::RunJob(Job& job, const Work& work) {
  if (context_.cancellation->cancelled()) return;
  TaskClock clock(*context_.run->stats, options_.op, job.submitted);
  BlockWork done{.rows = job.rows};
  const auto commit = [&] {
    const BlockWork part = clock.Commit();
    done.wall += part.wall;
    done.cpu += part.cpu;
    done.core_wait += part.core_wait;
  };
  const Emit emit = [&](Block block) {
    const TaskClock::Scope paused(kNoOperator);
    commit();
    Deliver(job, std::move(block), clock, /*last=*/false);
    std::unique_lock lock(mutex_);
    producer_wake_.wait(lock, [&] {
      if (context_.cancellation->cancelled() || job.blocks.empty()) return true;
      return (job.blocks.size() < kMostEmitted || MayRunFarAhead()) &&
             context_.run->budget->HasRoom(headroom_.bytes());
    });
    return context_.cancellation->Check();
  };
  const RoomKeeper room([&](int64_t bytes) { return AwaitRoomFor(job, bytes); });
  Result<Block> last = Guarded([&] { return work(emit); });
  commit();
  const Status result = last.status();
  if (result.ok()) Deliver(job, *std::move(last), clock, /*last=*/true);

  std::unique_lock lock(mutex_);
  job.result = result;
  job.expected.reset();
  const bool saturated = std::exchange(starved_, consumer_waiting_) && unfinished_ >= width_;
  --unfinished_;
  if (options_.tune && result.ok()) {
    width_ = options_.tune(done, saturated);
    own_pool_->SetWidth(width_);
  }
  lock.unlock();
  consumer_wake_.notify_all();
  producer_wake_.notify_all();
}

bool ParallelStage::MayRunFarAhead() const {
  if (!options_.jobs_end || !consumer_waiting_) return false;
  int64_t blocks = 0;
  for (const auto& job : jobs_) blocks += std::ssize(job->blocks);
  return blocks * headroom_.bytes() <
         context_.run->budget->limit() / context_.sharers / kShareForLaterJobs;
}

Status ParallelStage::AwaitRoomFor(Job& job, int64_t bytes) {
  const TaskClock::Scope paused(kNoOperator);
  std::unique_lock lock(mutex_);
  producer_wake_.wait(lock, [&] {
    const int64_t more = bytes - job.expected->bytes();
    return context_.cancellation->cancelled() || more <= 0 || context_.run->budget->HasRoom(more) ||
           (jobs_.front().get() == &job && job.blocks.empty() && consumer_waiting_);
  });
  job.expected->Resize(std::max(bytes, job.expected->bytes()));
  return context_.cancellation->Check();
}

void ParallelStage::Deliver(Job& job, Block block, TaskClock& clock, bool last) {
  const int64_t bytes = block.footprint();
  const Timeline spans = clock.TakeTimeline();
  block.timeline = std::exchange(job.history, {});
  block.timeline.insert(block.timeline.end(), spans.begin(), spans.end());
  std::unique_lock lock(mutex_);
  if (context_.cancellation->cancelled()) return;
  job.expected->Resize(last ? 0 : bytes);
  block.memory = context_.run->Reserve(options_.op, bytes);
  headroom_.Set(std::max(headroom_.bytes(), bytes));
  job.blocks.push_back(std::move(block));
  lock.unlock();
  if (last) return;
  consumer_wake_.notify_all();
  producer_wake_.notify_all();
}

Result<std::optional<Block>> ParallelStage::Next() {
  std::unique_lock lock(mutex_);
  while (true) {
    ARROW_RETURN_NOT_OK(context_.cancellation->Check());
    const auto candidates = context_.ordered && !jobs_.empty() ? jobs_.begin() + 1 : jobs_.end();
    const auto ready = std::find_if(jobs_.begin(), candidates, [](const auto& job) {
      return !job->blocks.empty() || job->result;
    });
    if (ready != candidates) {
      Job& job = **ready;
      std::optional<Block> block;
      if (!job.blocks.empty()) {
        block = std::move(job.blocks.front());
        job.blocks.pop_front();
      } else {
        ARROW_RETURN_NOT_OK(*job.result);
      }
      if (job.blocks.empty() && job.result && job.result->ok()) jobs_.erase(ready);
      if (!block) continue;
      consumer_waiting_ = false;
      lock.unlock();
      producer_wake_.notify_all();
      return block;
    }
    if (jobs_.empty() && feed_result_) {
      ARROW_RETURN_NOT_OK(*feed_result_);
      return std::nullopt;
    }
    consumer_waiting_ = starved_ = true;
    producer_wake_.notify_all();
    consumer_wake_.wait(lock);
  }
}

void ParallelStage::Stop() {
  context_.cancellation->Cancel();
  if (own_pool_) own_pool_->Stop();
  std::vector<std::deque<Block>> dropped;
  const std::scoped_lock lock(mutex_);
  dropped.reserve(jobs_.size());
  for (const auto& job : jobs_) dropped.push_back(std::exchange(job->blocks, {}));
  jobs_.clear();
  headroom_.Set(0);
  consumer_wake_.notify_all();
  producer_wake_.notify_all();
}

}  // namespace feedrail::internal
