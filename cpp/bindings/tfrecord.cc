#include "feedrail/formats/tfrecord/tfrecord.h"

#include "bindings/module.h"
#include "feedrail/plan/reading.h"

namespace feedrail::internal {

void BindTFRecord(nb::module_& m) {
  m.def(
      "read_tfrecords",
      [](const std::shared_ptr<FileSet>& files, const ReadOptions& read,
         const std::optional<SchemaPtr>& schema, bool infer_from_all, bool raw) {
        const TFRecordOptions options{schema.value_or(nullptr), infer_from_all, raw};
        return ReadFiles(
            "read_tfrecords", files, read,
            [options](auto list, const OpenContext& context) {
              return OpenTFRecords(std::move(list), options, context);
            },
            Contents::kTFRecord);
      },
      "files"_a, "options"_a, "schema"_a.none(), "infer_from_all"_a, "raw"_a);
  m.def(
      "tfrecord_sink",
      [](const std::string& compression, bool raw) {
        return Unwrap(MakeTFRecordSink(compression, raw));
      },
      "compression"_a, "raw"_a);
}

}  // namespace feedrail::internal
