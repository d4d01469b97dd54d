#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "feedrail/core/batches.h"
#include "feedrail/formats/sink.h"

namespace feedrail::internal {

/// Foretells what rows will take in a file by encoding some on trial. Files are encoded in
/// parallel, so where one ends has to be settled before its size is known.
class SizeForecast {
 public:
  explicit SizeForecast(std::shared_ptr<const Sink> sink) : sink_(std::move(sink)) {}

  /// Call it with each batch, in order.
  Result<double> BytesPerRow(const arrow::RecordBatch& rows);

 private:
  Result<int64_t> EncodedSize(const arrow::RecordBatch& rows) const;

  std::shared_ptr<const Sink> sink_;
  double ratio_ = 1;
  int64_t trial_bytes_ = 0;
  int64_t bytes_since_trial_ = 0;
};

}  // namespace feedrail::internal
