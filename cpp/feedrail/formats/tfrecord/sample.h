#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "feedrail/formats/tfrecord/profile.h"
#include "feedrail/formats/tfrecord/tfrecord.h"

namespace feedrail::internal::tfrecord {

/// What a look at the files found. It follows from the data and the options alone.
struct Sample {
  Profile profile;  ///< Empty for raw records.
  int64_t records = 0;
  int64_t payload_bytes = 0;
  int64_t estimated_rows = 0;  ///< Of the whole dataset.
  /// For each file. One that was not opened is expected to be like those that were.
  std::vector<bool> may_be_plain;
  /// Some large payload holds record framing.
  bool nested = false;
  bool saw_every_record = false;  ///< Of the plain files.
};

/// Reads all of a small dataset, and short stretches spread over a large one.
Result<Sample> TakeSample(const std::shared_ptr<const FileList>& files,
                          const TFRecordOptions& options, const OpenContext& context);

}  // namespace feedrail::internal::tfrecord
