#include "feedrail/formats/format.h"

namespace feedrail::internal {

void VisitErrorPolicy(Fields& field, OnError& on_error, int64_t& max_errors) {
  field("on_error", on_error, {.is_hashed = false, .choices = {"raise", "skip"}});
  std::optional<int64_t> most = max_errors;
  field("max_errors", most, {.least = 0, .is_hashed = false});
  max_errors = most.value_or(INT64_MAX);
}

void Visit(Fields& field, ReadOptions& x) {
  field("include_paths", x.include_paths, kUnhashed);
  field("include_row_ids", x.include_row_ids, kUnhashed);
  VisitErrorPolicy(field, x.on_error, x.max_errors);
  field("override_num_blocks", x.override_num_blocks, {.least = 1, .is_hashed = false});
}

void VisitInference(Fields& field, Infer& infer) {
  field("infer", infer, {.is_hashed = false, .choices = {"sample", "all"}});
}

Result<const FileFormat*> FindFormat(std::string_view function) {
  for (const FileFormat* format : Registry<FileFormat>::All()) {
    if (format->reader == function || format->writer == function) return format;
  }
  return Status::Invalid("no format has a function '", function, "'.");
}

}  // namespace feedrail::internal
