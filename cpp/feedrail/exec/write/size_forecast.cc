#include "feedrail/exec/write/size_forecast.h"

#include <arrow/io/memory.h>
#include <arrow/record_batch.h>

#include <algorithm>

namespace feedrail::internal {
namespace {

/// Trials encode about one byte in this many.
constexpr int64_t kBytesPerTrialByte = 16;

}  // namespace

Result<int64_t> SizeForecast::EncodedSize(const arrow::RecordBatch& rows) const {
  const auto counter = std::make_shared<arrow::io::MockOutputStream>();
  ARROW_ASSIGN_OR_RAISE(const auto writer, sink_->Open(counter, rows.schema()));
  ARROW_RETURN_NOT_OK(writer->Write(rows));
  ARROW_RETURN_NOT_OK(writer->Finish());
  return counter->GetExtentBytesWritten();
}

Result<double> SizeForecast::BytesPerRow(const arrow::RecordBatch& rows) {
  const int64_t bytes = std::max<int64_t>(1, BytesOf(rows));
  bytes_since_trial_ += bytes;
  const bool due = bytes_since_trial_ > kBytesPerTrialByte * bytes && 2 * bytes > trial_bytes_;
  if (due || bytes >= 2 * trial_bytes_) {
    ARROW_ASSIGN_OR_RAISE(const int64_t size, EncodedSize(rows));
    ARROW_ASSIGN_OR_RAISE(const int64_t overhead, EncodedSize(*rows.Slice(0, 1)));
    // A file's own overhead does not grow with its rows.
    ratio_ =
        size > overhead ? static_cast<double>(size - overhead) / static_cast<double>(bytes) : 1;
    trial_bytes_ = bytes;
    bytes_since_trial_ = 0;
  }
  return ratio_ * static_cast<double>(bytes) / static_cast<double>(rows.num_rows());
}

}  // namespace feedrail::internal
