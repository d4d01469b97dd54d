#pragma once

#include <arrow/buffer_builder.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/operators/step.h"

namespace feedrail::internal {

/// The tokens of some texts, end to end.
struct EncodedTexts {
  arrow::TypedBufferBuilder<int32_t> ids{BufferPool()};
  std::vector<int64_t> ends;  ///< In `ids`, for each text.
};

/// What knows a vocabulary. Thread-safe. A text's tokens follow from that text alone.
class TextEncoder {
 public:
  virtual ~TextEncoder() = default;

  /// `out` is empty. Fails with DataError for a text that is not UTF-8.
  virtual Status Encode(std::span<const std::string_view> texts, EncodedTexts& out) const = 0;
};

/// Replaces a column of text by lists of int32. Null stays null. To the executor it is a row
/// function.
struct TokenizeOptions {
  std::shared_ptr<const TextEncoder> encoder;
  std::string column;
  std::string name = "input_ids";
  /// A hash of all that decides the encoder's tokens, which ties a loader state to it.
  std::string tokenizer;
};

extern const StepType kTokenizeStep;

}  // namespace feedrail::internal
