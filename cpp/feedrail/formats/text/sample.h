#pragma once

#include <memory>
#include <vector>

#include "feedrail/formats/text/files.h"

namespace feedrail::internal::text {

struct Sample {
  std::unique_ptr<TypeInference> inference;
  bool complete = true;          ///< It held every row.
  bool rows_span_lines = false;  ///< As Layout's, in some file.
  int64_t mean_row_bytes = 0;
  int64_t estimated_rows = 0;
  std::vector<bool> may_be_cut;  ///< For each file.
  std::string warning;           ///< About files that do not seem to belong together. May be empty.
};

/// Infers types from rows that depend on the files alone: all of a small dataset or if `all` are
/// asked for, else stretches spread over the files. Sets the files' reach to suit the rows that it
/// meets. Bad rows are left for the readers to report, unless there are no others.
Result<Sample> TakeSample(TextFiles& files, bool all, const OpenContext& context);

}  // namespace feedrail::internal::text
