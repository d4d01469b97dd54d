#pragma once

// The options of the steps that fit sequences of unequal lengths into batches.

#include <arrow/type_fwd.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace feedrail {

/// kConcat cuts documents wherever a row ends. kBestFit keeps whole those that fit into a row.
enum class PackStrategy : uint8_t { kConcat, kBestFit };

struct PackOptions {
  /// Lists of numbers or booleans, equally long in each row.
  std::vector<std::string> columns = {};
  int64_t length = 0;
  PackStrategy strategy = PackStrategy::kConcat;
  /// What follows each document: nothing, or a value for each column.
  std::map<std::string, std::shared_ptr<arrow::Scalar>> separator = {};
  /// 0 for a column that is not named.
  std::map<std::string, std::shared_ptr<arrow::Scalar>> pad_value = {};
  bool positions = false;  ///< Adds `position_ids`.
  bool segments = false;   ///< Adds `segment_ids`.
};

struct BucketOptions {
  /// Lists, text, or integers that are lengths.
  std::string column = {};
  /// One or both of these bound a batch. `max_tokens` counts padding.
  std::optional<int64_t> max_tokens = {};
  std::optional<int64_t> batch_size = {};
  /// How many rows are sorted at a time. By default about 32 MiB of them.
  std::optional<int64_t> window = {};
};

}  // namespace feedrail
