#include "feedrail/exec/remote/writing.h"

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <arrow/record_batch.h>

#include <algorithm>
#include <condition_variable>
#include <random>
#include <utility>

#include "feedrail/exec/remote/host.h"
#include "feedrail/exec/write/size_forecast.h"
#include "feedrail/storage/upload.h"

namespace feedrail::internal {
namespace {

/// A task writes a file for each partition in its rows, so it gets more of them.
constexpr int64_t kPartitionedTaskBytes = int64_t{128} << 20;

/// Collects a file's blocks, and has a task write it once it has them all.
class ClusterWriters final : public FileWriters {
 public:
  ClusterWriters(Cluster cluster, TaskRequest::Write request, StreamContext context,
                 StagedFolder& folder)
      : cluster_(std::move(cluster)),
        request_(std::move(request)),
        context_(std::move(context)),
        folder_(folder) {}

  /// A task that went on writing would leave files behind the folder's cleaning.
  ~ClusterWriters() override {
    std::unique_lock lock(mutex_);
    if (busy_ > 0) {
      lock.unlock();
      context_.run->Stop();
      lock.lock();
    }
    progress_.wait(lock, [&] { return busy_ == 0; });
  }

  void Add(const std::shared_ptr<File>& file, Block block) override {
    if (block.rows) return file->blocks.push_back(std::move(block));
    const std::scoped_lock lock(mutex_);
    context_.run->threads->Spawn("feedrail-task", [this, file] {
      const Status status = Guarded([&] { return Write(*file); });
      file->blocks.clear();
      const std::scoped_lock ending(mutex_);
      if (failure_.ok()) failure_ = status;
      --busy_;
      progress_.notify_all();
    });
    ++busy_;
  }

  Status Await(bool all) override {
    std::unique_lock lock(mutex_);
    progress_.wait(lock, [&] {
      return !failure_.ok() || busy_ == 0 ||
             (!all && busy_ < cluster_.width() && context_.run->budget->HasRoom(kBlockBytes));
    });
    return failure_.ok() ? context_.cancellation->Check() : failure_;
  }

 private:
  Status Write(const File& file) const {
    Cluster::Call call{.request = {.write = request_}, .task = {.writes = true}};
    call.request.write.schema = file.schema;
    call.request.write.stem = FileStem(folder_.token(), file.number);
    for (const Block& block : file.blocks) ARROW_RETURN_NOT_OK(Cluster::AddInput(block, call));
    ARROW_ASSIGN_OR_RAISE(const auto reply, cluster_.Perform(std::move(call), context_));
    ARROW_RETURN_NOT_OK(reply.result.status);
    for (const TaskResult::File& done : reply.result.files) folder_.Adopt(done.name, done.path);
    return {};
  }

  const Cluster cluster_;
  const TaskRequest::Write request_;
  const StreamContext context_;
  StagedFolder& folder_;

  std::mutex mutex_;
  std::condition_variable progress_;
  int busy_ = 0;
  Status failure_;
};

/// Names and creates one task's files.
class TaskFiles {
 public:
  TaskFiles(TaskRequest::Write request, std::string extension, Transfer transfer)
      : request_(std::move(request)),
        extension_(std::move(extension)),
        transfer_(std::move(transfer)) {}

  Status CheckFolder() const {
    if (request_.staging.empty() || !transfer_.storage().is_disk()) return {};
    Status found = transfer_.Stat(request_.staging).status();
    if (!IsNotFound(found)) return found;
    return Status::IOError(transfer_.storage().Show(request_.folder),
                           ": a worker does not see this folder as the driver does. Write to an "
                           "object store, or to a disk that every node mounts at the same path.");
  }

  Result<std::shared_ptr<arrow::io::OutputStream>> Create(const FileWriters::File& file) {
    const std::string stem =
        request_.stem + (request_.partition_columns.empty() ? "" : "-" + FileNumber(file.number));
    const std::string name = file.partition.Of(stem, extension_);
    // A lost attempt may still be writing. An object appears whole, but a file has to be apart.
    const std::string path = request_.staging.empty()
                                 ? request_.folder + "/" + name
                                 : request_.staging + "/" + stem + "-" + attempt_ + ".tmp";
    std::unique_lock lock(mutex_);
    files_.push_back({name, path});
    lock.unlock();
    return CreateFile(transfer_, path);
  }

  Status Explain(const Status& failure) const {
    return ExplainWrite(transfer_.storage(), failure, request_.folder);
  }

  std::vector<TaskResult::File> Take() {
    const std::scoped_lock lock(mutex_);
    return std::move(files_);
  }

 private:
  const TaskRequest::Write request_;
  const std::string extension_;
  const Transfer transfer_;
  const std::string attempt_ = std::to_string(std::random_device()());
  std::mutex mutex_;
  std::vector<TaskResult::File> files_;
};

Status WriteAll(Assignment& work, const std::vector<BufferPtr>& inputs,
                const std::shared_ptr<const Sink>& sink,
                const std::shared_ptr<const Storage>& storage) {
  const TaskRequest::Write& request = work.request().write;
  const auto files = std::make_shared<TaskFiles>(
      request, sink->extension(), Transfer(storage, NewMeter(work.context().run->io)));
  ARROW_RETURN_NOT_OK(files->CheckFolder());
  size_t taken = 0;
  SizeForecast forecast(sink);
  const Distribution rows{
      .next = [&]() -> Result<std::optional<Block>> {
        if (taken == inputs.size()) return std::nullopt;
        const size_t index = taken++;
        ARROW_ASSIGN_OR_RAISE(BatchPtr view,
                              ViewOf(work.request().inputs.at(index), inputs[index]));
        return Block{.rows = std::move(view)};
      },
      .schema = request.schema,
      .empty_schema = [&] { return request.schema; },
      .op = request.op,
      .partition_columns = request.partition_columns,
      .target_file_bytes = request.target_file_bytes,
      .most_file_rows = request.most_file_rows,
      .forecast = [&](const Block& block) { return forecast.BytesPerRow(*block.rows); },
      .usual_bytes = kEndless};
  const std::shared_ptr<Run>& run = work.context().run;
  const auto writers =
      WriteOnThreads(run, request.op, sink,
                     {[files](const FileWriters::File& file) { return files->Create(file); },
                      [files](const Status& failure) { return files->Explain(failure); }});
  ARROW_RETURN_NOT_OK(Distribute(rows, *run, *writers));
  work.result().files = files->Take();
  return {};
}

}  // namespace

Status WriteOnCluster(const Cluster& cluster, Distribution rows, const StreamContext& context,
                      const std::shared_ptr<const Sink>& sink, StagedFolder& folder) {
  context.run->stats->Update(
      [&](Report& report) { report.operators[rows.op].concurrency = cluster.cores(); });
  TaskRequest::Write request{
      .op = rows.op, .folder = folder.folder(), .staging = folder.staging_folder()};
  // A file's rows are held until it has them all.
  rows.most_bytes = std::max(context.run->budget->limit() / 2, kBlockBytes);
  if (!rows.partition_columns.empty()) {
    request.partition_columns = std::exchange(rows.partition_columns, {});
    request.target_file_bytes = std::exchange(rows.target_file_bytes, 0);
    request.most_file_rows = std::exchange(rows.most_file_rows, 0);
    rows.usual_bytes = kPartitionedTaskBytes;
    rows.by_split = false;
  }
  // The trial needs rows in this process, so it is repeated only for a far larger block.
  int64_t trial_bytes = 0;
  double ratio = 1;
  rows.forecast = [&](const Block& block) -> Result<double> {
    const int64_t bytes = std::max<int64_t>(1, block.bytes());
    if (bytes >= 2 * trial_bytes) {
      ARROW_ASSIGN_OR_RAISE(const BatchPtr sample, cluster.Peek(block, *context.cancellation));
      ARROW_ASSIGN_OR_RAISE(const double row_bytes, SizeForecast(sink).BytesPerRow(*sample));
      ratio = row_bytes * static_cast<double>(sample->num_rows()) /
              static_cast<double>(std::max<int64_t>(1, BytesOf(*sample)));
      trial_bytes = bytes;
    }
    return ratio * static_cast<double>(bytes) / static_cast<double>(block.num_rows());
  };
  ClusterWriters writers(cluster, std::move(request), context, folder);
  return Distribute(rows, *context.run, writers);
}

Result<std::shared_ptr<Assignment>> BeginWriting(std::string_view encoded,
                                                 std::vector<BufferPtr> inputs,
                                                 std::shared_ptr<const Sink> sink,
                                                 std::shared_ptr<const Storage> storage) {
  ARROW_ASSIGN_OR_RAISE(TaskRequest request, DecodeRequest(encoded));
  // Room for all partitions' rows to wait, so that each gets one file.
  int64_t memory_limit = kPartitionedTaskBytes;
  for (const BufferPtr& input : inputs) memory_limit += 4 * input->size();
  const std::vector<OperatorInfo> operators(request.write.op + 1);
  return Assignment::Start(
      std::move(request), operators, memory_limit,
      [inputs = std::move(inputs), sink = std::move(sink), storage = std::move(storage)](
          Assignment& work) { return WriteAll(work, inputs, sink, storage); });
}

}  // namespace feedrail::internal
