#include "feedrail/exec/write/file_writers.h"

#include <arrow/io/interfaces.h>
#include <arrow/record_batch.h>

#include <array>
#include <cinttypes>
#include <condition_variable>
#include <cstdio>
#include <utility>

#include "feedrail/formats/source.h"
#include "feedrail/stats/task_clock.h"

namespace feedrail::internal {
namespace {

/// Before the readers' tasks, since writing frees memory.
constexpr int64_t kWritePriority = -2;

/// Encodes each file's blocks in order, and different files in parallel.
class ThreadWriters final : public FileWriters, public std::enable_shared_from_this<ThreadWriters> {
 public:
  ThreadWriters(std::shared_ptr<Run> run, int op, std::shared_ptr<const Sink> sink,
                Destination destination)
      : run_(std::move(run)),
        op_(op),
        sink_(std::move(sink)),
        destination_(std::move(destination)) {}

  void Add(const std::shared_ptr<File>& file, Block block) override {
    const std::scoped_lock lock(mutex_);
    if (!failure_.ok()) return;  // The file may have no writer. Await reports the failure.
    file->blocks.push_back(std::move(block));
    if (!std::exchange(file->running, true)) {
      ++busy_files_;
      Schedule(file);
    }
  }

  Status Await(bool all) override {
    const int files = all ? 0 : run_->settings.threads;
    const Cancellation::Subscription subscription(*run_->cancellation, [&] {
      const std::scoped_lock lock(mutex_);
      progress_.notify_all();
    });
    std::unique_lock lock(mutex_);
    progress_.wait(lock, [&] {
      return !failure_.ok() || run_->cancellation->cancelled() || busy_files_ == 0 ||
             (busy_files_ <= files && run_->budget->HasRoom(kBlockBytes));
    });
    return failure_.ok() ? run_->cancellation->Check() : failure_;
  }

 private:
  void Schedule(const std::shared_ptr<File>& file) {
    run_->cpu.Submit(kWritePriority, [self = shared_from_this(), file] { self->WriteNext(file); });
  }

  void WriteNext(const std::shared_ptr<File>& file) {
    std::unique_lock lock(mutex_);
    Block block = std::move(file->blocks.front());
    file->blocks.pop_front();
    lock.unlock();
    TaskClock clock(*run_->stats, op_, 0);
    Status status;
    {
      const TaskClock::Scope timed(op_);
      status = Guarded([&] { return Encode(*file, block.rows); });
    }
    if (block.rows) clock.CountOutput(op_, block.num_rows(), BytesOf(*block.rows));
    clock.TakeTimeline();
    clock.Commit();
    block = {};
    lock.lock();
    failure_ &= destination_.explain(status);
    file->running = failure_.ok() && !file->blocks.empty();
    if (file->running) {
      Schedule(file);
    } else {
      --busy_files_;
    }
    progress_.notify_all();
  }

  Status Encode(File& file, const BatchPtr& rows) const {
    if (!file.stream) {
      ARROW_ASSIGN_OR_RAISE(file.stream, destination_.create(file));
      ARROW_ASSIGN_OR_RAISE(file.writer, sink_->Open(file.stream, file.schema));
    }
    if (rows) return file.writer->Write(*rows);
    ARROW_RETURN_NOT_OK(file.writer->Finish());
    return file.stream->Close();
  }

  std::shared_ptr<Run> run_;
  int op_;
  std::shared_ptr<const Sink> sink_;
  Destination destination_;

  std::mutex mutex_;  ///< Also for a file's blocks. Only the running task touches its stream.
  std::condition_variable progress_;
  int busy_files_ = 0;
  Status failure_;
};

}  // namespace

FileWriters::File::~File() {
  writer.reset();
  if (stream && !stream->closed()) ARROW_UNUSED(stream->Abort());
}

std::shared_ptr<FileWriters::File> FileWriters::Begin(SchemaPtr schema, PartitionName partition) {
  auto file = std::make_shared<File>();
  file->partition = std::move(partition);
  file->number = files_++;
  file->schema = std::move(schema);
  return file;
}

std::string FileNumber(int64_t number) {
  std::array<char, 32> text{};
  std::snprintf(text.data(), text.size(), "%06" PRId64, number);
  return text.data();
}

std::shared_ptr<FileWriters> WriteOnThreads(std::shared_ptr<Run> run, int op,
                                            std::shared_ptr<const Sink> sink,
                                            Destination destination) {
  return std::make_shared<ThreadWriters>(std::move(run), op, std::move(sink),
                                         std::move(destination));
}

}  // namespace feedrail::internal
