#pragma once

#include <memory>
#include <string>
#include <vector>

#include "feedrail/formats/sink.h"
#include "feedrail/jobs/drain.h"
#include "feedrail/storage/staged_folder.h"

namespace feedrail::internal {

void Visit(Fields& field, WriteOptions& x);

/// Writes the plan's rows as files whose sorted order is the rows' order, several at a time, and
/// publishes them when all are complete. If the user chose the splits, each becomes a file.
Status Write(Job job, const SinkPtr& sink, const std::shared_ptr<const Storage>& storage,
             const std::string& path, const WriteOptions& options);

}  // namespace feedrail::internal
