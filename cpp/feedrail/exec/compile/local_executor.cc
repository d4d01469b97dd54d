#include "feedrail/exec/compile/local_executor.h"

#include "feedrail/exec/operators/segments_on_threads.h"
#include "feedrail/exec/scan/split_feed.h"
#include "feedrail/exec/write/distribution.h"
#include "feedrail/exec/write/size_forecast.h"
#include "feedrail/storage/staged_folder.h"

namespace feedrail::internal {
namespace {

class ThreadExecutor final : public Executor {
 public:
  bool is_remote() const override { return false; }

  Result<std::unique_ptr<SplitFeed>> Read(ReadWork work,
                                          const StreamContext& context) const override {
    return ReadAhead(std::move(work), context);
  }

  Transformer PrepareTransform(TransformWork work) const override {
    return SegmentsOnThreads(work);
  }

  Status Write(Distribution rows, const SinkPtr& sink, const std::shared_ptr<StagedFolder>& folder,
               const StreamContext& context) const override {
    const std::shared_ptr<Run>& run = context.run;
    run->stats->Update(
        [](Report& report) { report.operators.back().concurrency = report.threads; });
    SizeForecast forecast(sink);
    rows.forecast = [&](const Block& block) { return forecast.BytesPerRow(*block.rows); };
    Destination destination{[folder, extension = sink->extension()](const FileWriters::File& file) {
                              return folder->Create(file.partition.Of(
                                  FileStem(folder->token(), file.number), extension));
                            },
                            [folder](const Status& failure) { return folder->Explain(failure); }};
    return Distribute(rows, *run, *WriteOnThreads(run, rows.op, sink, std::move(destination)));
  }
};

}  // namespace

const ExecutorPtr& LocalExecutor() {
  static const ExecutorPtr executor = std::make_shared<ThreadExecutor>();
  return executor;
}

}  // namespace feedrail::internal
