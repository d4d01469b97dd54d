#include "feedrail/exec/remote/remote_executor.h"

#include "feedrail/exec/remote/reading.h"
#include "feedrail/exec/remote/transforming.h"
#include "feedrail/exec/remote/writing.h"

namespace feedrail::internal {
namespace {

class RemoteExecutor final : public Executor, public std::enable_shared_from_this<RemoteExecutor> {
 public:
  explicit RemoteExecutor(std::shared_ptr<Backend> backend) : backend_(std::move(backend)) {}

  bool is_remote() const override { return true; }

  Result<std::unique_ptr<SplitFeed>> Read(ReadWork work,
                                          const StreamContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(Cluster cluster, Cluster::Join(backend_, context.run));
    return ReadOnCluster(std::move(cluster), std::move(work), context);
  }

  Transformer PrepareTransform(TransformWork work) const override {
    return [self = shared_from_this(), work = std::move(work)](
               const CursorPtr& state, const OpenChunks& open_chunks,
               const StreamContext& context) -> Result<StreamPtr> {
      ARROW_ASSIGN_OR_RAISE(const Cluster cluster, Cluster::Join(self->backend_, context.run));
      return TransformOnCluster(cluster, *self, work, state, open_chunks, context);
    };
  }

  Status Write(Distribution rows, const SinkPtr& sink, const std::shared_ptr<StagedFolder>& folder,
               const StreamContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(const Cluster cluster, Cluster::Join(backend_, context.run));
    return WriteOnCluster(cluster, std::move(rows), context, sink, *folder);
  }

 private:
  std::shared_ptr<Backend> backend_;
};

}  // namespace

ExecutorPtr MakeRemoteExecutor(std::shared_ptr<Backend> backend) {
  return std::make_shared<RemoteExecutor>(std::move(backend));
}

}  // namespace feedrail::internal
