#pragma once

// Applies a loader's padding, masks and casts to the columns of its batches.

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "feedrail/loader/batcher.h"
#include "feedrail/loader/padding.h"

namespace feedrail::internal {

struct PaddedColumn {
  NdArray values;
  std::optional<NdArray> offsets;
};

/// What is asked for one column.
struct ColumnPadding {
  /// What becomes of rows whose shape the type leaves open.
  enum class Ragged : uint8_t { kKept, kStacked, kOffsets };

  Padding padding;
  Ragged ragged = Ragged::kKept;
  bool casts_fixed = true;  ///< Whether a column that is not padded is cast all the same.
  bool is_named = false;    ///< Whether it is an error that it holds no numbers.
  std::string mask;         ///< The name of its mask, if it has one. Then `widens_fixed` is set.

  /// For parts that PadColumn takes.
  Result<PaddedColumn> Apply(const std::string& name, std::span<const ColumnPart> parts) const;
};

struct PadderOptions {
  ColumnPadding common;
  std::map<std::string, ColumnPadding> named;  ///< The masks are among them.
};

/// Thread-safe.
class Padder {
 public:
  /// A column of the result that differs from the rows' own, or a mask.
  struct Output {
    std::string name;
    int column = 0;  ///< Of the rows.
    const ColumnPadding* asked = nullptr;
    bool is_ours = true;  ///< Otherwise its type or its marks leave it to the caller.
  };

  /// What happens to the batches of one schema.
  struct Outline {
    SchemaPtr schema;
    std::vector<Output> outputs;
    std::vector<bool> replaces;  ///< For each column, whether it is among the outputs.
    Status failure;

    bool has_work() const;

    /// An array for each output, which is empty unless that is ours.
    Result<std::vector<PaddedColumn>> Apply(const BatchRows& rows) const;
  };

  explicit Padder(PadderOptions options) : options_(std::move(options)) {}

  /// Valid while the padder is.
  std::shared_ptr<const Outline> OutlineOf(const BatchRows& rows);

  /// Whether Apply makes the array of such a column.
  bool Takes(const arrow::Field& field) const;

  /// About how many bytes Apply would write.
  int64_t BytesFor(const BatchRows& rows);

 private:
  const ColumnPadding& AskedOf(const std::string& name) const;

  const PadderOptions options_;
  std::mutex mutex_;
  std::shared_ptr<const Outline> last_;
};

}  // namespace feedrail::internal
