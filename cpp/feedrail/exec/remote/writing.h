#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "feedrail/exec/remote/assignment.h"
#include "feedrail/exec/remote/cluster.h"
#include "feedrail/exec/write/distribution.h"
#include "feedrail/storage/staged_folder.h"

namespace feedrail::internal {

/// Has workers write the rows, a file or a group of partitions' files in each task, and adds to
/// `folder` those of the tasks that succeeded. Before it returns, it waits for the others to
/// end, for as long as the back end allows.
Status WriteOnCluster(const Cluster& cluster, Distribution rows, const StreamContext& context,
                      const std::shared_ptr<const Sink>& sink, StagedFolder& folder);

/// The worker's half: starts on a request to write.
Result<std::shared_ptr<Assignment>> BeginWriting(std::string_view encoded,
                                                 std::vector<BufferPtr> inputs,
                                                 std::shared_ptr<const Sink> sink,
                                                 std::shared_ptr<const Storage> storage);

}  // namespace feedrail::internal
