#pragma once

#include "feedrail/formats/format.h"

namespace feedrail::internal {

extern const FileFormat kTextFormat;

void Visit(Fields& field, TextOptions& x);

/// A row for each line, in the column "text".
Result<SourcePtr> OpenLines(FileListPtr files, const TextOptions& options,
                            const OpenContext& context);

/// Fails with Invalid for an encoding that this system cannot read. Empty stands for UTF-8.
Status CheckEncoding(const std::string& encoding);

namespace text {

/// The options that CSV and JSON have in common. See CsvOptions.
struct Typing {
  std::string encoding;
  SchemaPtr schema;
  SchemaPtr column_types;
  Infer infer = Infer::kSample;
  bool splittable = false;
};

Typing TypingOf(const auto& x) {
  return {x.encoding, x.schema, x.column_types, x.infer, x.splittable};
}

void VisitTyping(Fields& field, auto& x) {
  field("encoding", x.encoding);
  field("schema", x.schema, kUnhashed);
  field("column_types", x.column_types, kUnhashed);
  VisitInference(field, x.infer);
  field("splittable", x.splittable, kUnhashed);
  field.Require(CheckEncoding(x.encoding));
  if (x.schema && x.column_types) {
    field.Require(
        Status::Invalid("Pass schema= for all columns or column_types= for some, not both."));
  }
}

}  // namespace text

}  // namespace feedrail::internal
