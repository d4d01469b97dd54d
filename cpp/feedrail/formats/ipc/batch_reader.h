#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "feedrail/formats/ipc/decoding.h"
#include "feedrail/formats/ipc/slicing.h"

namespace feedrail::internal::ipc {

/// A record batch whose body is smaller is read whole, together with its neighbours.
constexpr int64_t kSmallBatchBytes = int64_t{256} << 10;

/// Reads some columns of one record batch. Arrow decodes it whole if it is small or cannot be
/// sliced. DataErrors name no file.
class BatchReader {
 public:
  struct Request {
    const StoredSchema* schema = nullptr;
    const std::vector<int>* chosen = nullptr;  ///< Its columns, in rising order.
    const Limits* limits = nullptr;
    const Cancellation* cancellation = nullptr;
    DictionariesPtr dictionaries;
    int64_t rows = 0;
    bool is_all_wanted = false;             ///< Of the rows.
    std::function<bool(int64_t)> may_hold;  ///< As in ReadContext.
  };

  static Result<std::unique_ptr<BatchReader>> Open(FilePtr file, const MessagePlace& place,
                                                   Request request);

  /// Over all columns.
  int64_t decoded_bytes() const { return body_.decoded_bytes(); }

  /// As DecodeBatch, but in buffers of their own. Nothing if they are several rows and take
  /// more than `most_bytes`. Going back may cost decompressing anew.
  Result<std::optional<arrow::ArrayVector>> Read(Extent rows, int64_t most_bytes);

  int64_t HeldBytes() const;

 private:
  Status Announce(const std::vector<Extent>& ranges) const;
  Result<arrow::ArrayVector> ReadThroughArrow(Extent rows);
  Result<arrow::ArrayVector> ReadSlices(Extent rows);

  FilePtr file_;
  MessagePlace place_;
  Request request_;
  BufferPtr metadata_;
  MessageHeader header_;
  BatchBody body_;
  std::vector<StoredArray> columns_;  ///< Empty if it cannot be sliced.
  arrow::ArrayVector decoded_;        ///< By Arrow.
};

}  // namespace feedrail::internal::ipc
