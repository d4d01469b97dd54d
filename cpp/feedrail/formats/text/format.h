#pragma once

// What CSV, JSON and plain lines each supply. Decompression, encodings, splits, blocks, sampling,
// skipping and line numbers are common to them (source.h).

#include <arrow/type.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "feedrail/core/batches.h"
#include "feedrail/formats/text/characters.h"
#include "feedrail/formats/text/chunk.h"
#include "feedrail/formats/text/encoding.h"
#include "feedrail/formats/text/notation.h"

namespace feedrail::internal::text {

/// What a text begins with.
struct Frame {
  enum Kind : uint8_t { kIncomplete, kRow, kBadRow, kGap };
  Kind kind = kIncomplete;
  size_t size = 0;  ///< With the line end, if any.
  int64_t line_ends = 0;
  /// The row, or what is wrong with it. Valid until the framer's next call.
  std::string_view text;
  bool spans_lines = false;  ///< It has a line break in quotes.
  size_t weightless = 0;     ///< The bytes that do not count towards a block's size.

  /// Of a row that `text` begins with. A line end of several CRs and an LF weighs one byte.
  static Frame Row(std::string_view text, LineEnd line) {
    const size_t ending = line.next - line.end;
    return {kRow, line.next, 1, text.substr(0, line.end), false, ending > 2 ? ending - 1 : 0};
  }
};

/// Tells the rows of one file apart, front to back.
class Framer {
 public:
  virtual ~Framer() = default;

  /// `text` is not empty. If it has `ended`, the frame is complete.
  virtual Frame Next(std::string_view text, bool ended) = 0;

  /// A DataError if the file must not end here.
  virtual Status End() const { return {}; }

  LineEnds line_ends = LineEnds::kLf;  ///< The file's. Set before the first call.
};

/// Where a row begins in a stretch of a file.
struct RowStart {
  size_t at = 0;
  /// If set, it holds unless one quoted value runs from before this place to the stretch's end.
  std::optional<size_t> presumed_from;
};

/// How one file is written, as its beginning tells.
class Layout {
 public:
  virtual ~Layout() = default;

  virtual std::unique_ptr<Framer> NewFramer() const = 0;

  /// Where the last row begins in a stretch of the file, or nothing if it takes a longer one to
  /// tell. `from_row` says that a row begins with the stretch.
  virtual std::optional<RowStart> LastRowStart(std::string_view stretch, bool from_row,
                                               LineEnds ends) const;

  /// The last quote from `begin` to `end` in any piece of the file that may open or close a value
  /// with line breaks. The bytes around those help to tell.
  virtual std::optional<size_t> LastQuote(std::string_view /*piece*/, size_t /*begin*/,
                                          size_t /*end*/) const {
    return std::nullopt;
  }

  std::optional<LineEnds> line_ends;  ///< If the rows tell more than the file's bytes do.
  int64_t preamble = 0;               ///< The bytes before the first row.
  bool can_be_cut = true;             ///< Rows begin where lines do.
  bool rows_span_lines = false;       ///< Some may, in quotes.
};

struct Column {
  FieldPtr field;
  Notation notation;
};

/// The columns to decode.
struct Projection {
  std::vector<Column> columns;
  /// All that the sample held, if any other column is an error; else null.
  SchemaPtr known;

  /// Whether whatever is not among `columns` is an error.
  bool refuses_others() const {
    return known != nullptr && known->num_fields() == std::ssize(columns);
  }
};

/// What some rows say about the columns.
class TypeInference {
 public:
  virtual ~TypeInference() = default;

  /// Marks the rows that it cannot make out as faults.
  virtual Status Observe(const Layout& layout, Chunk& chunk) = 0;

  /// Takes in what later rows say.
  virtual void Merge(const TypeInference& later) = 0;

  /// Says that what was merged since the last call came from one file, and whether from all of it.
  /// It is called for a file that the sample leaves out too.
  virtual void EndFile(bool /*whole*/) {}

  /// `complete` says that there are no other rows.
  virtual Result<std::vector<Column>> Infer(bool complete) const = 0;

  /// What an inferred column weighs at least in each row of a block, if its type does not tell.
  /// The order of rows depends on it.
  virtual std::optional<int64_t> FixedBytesOf(const std::string& /*column*/) const { return {}; }

  /// The column for a field that the user gave; `inferred` is null if the sample lacks it.
  virtual Result<Column> Bind(FieldPtr field, const Column* inferred) const = 0;
};

/// Thread-safe. Its methods are only handed layouts and inferences that it made.
class Format {
 public:
  virtual ~Format() = default;

  /// Null if it takes a longer `head` to tell, unless the file has `ended` or it `must`.
  virtual Result<std::shared_ptr<const Layout>> Inspect(std::string_view head, bool ended,
                                                        bool must,
                                                        const Encoding& encoding) const = 0;

  /// The format's name, and each option on which it depends where rows begin. An index is kept
  /// under it.
  virtual std::string Framing() const = 0;

  virtual std::unique_ptr<TypeInference> NewInference() const = 0;

  /// Each column, with a value for each row that the chunk holds afterwards. Records the faults,
  /// and may leave the rows without their text.
  virtual Result<std::vector<ArrayPtr>> Decode(const Layout& layout, const Projection& projection,
                                               Chunk& chunk) const = 0;
};

/// A frame for each line. With `drop_blank`, one of nothing but white space is a gap.
std::unique_ptr<Framer> NewLineFramer(bool drop_blank);

}  // namespace feedrail::internal::text
