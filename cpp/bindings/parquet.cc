#include "feedrail/formats/parquet/parquet.h"

#include <arrow/array/util.h>
#include <arrow/record_batch.h>

#include "bindings/module.h"
#include "feedrail/operators/stack_columns.h"
#include "feedrail/plan/reading.h"

namespace feedrail::internal {

void BindParquet(nb::module_& m) {
  m.def(
      "read_parquet",
      [](const std::shared_ptr<FileSet>& files, const ReadOptions& read,
         std::optional<std::vector<std::string>> columns, const std::optional<SchemaPtr>& schema,
         bool infer_from_all) {
        const ParquetOptions options{std::move(columns), schema.value_or(nullptr), infer_from_all};
        return ReadFiles(
            "read_parquet", files, read,
            [options](auto list, const OpenContext& context) {
              return OpenParquet(std::move(list), options, context);
            },
            Contents::kParquet);
      },
      "files"_a, "options"_a, "columns"_a.none(), "schema"_a.none(), "infer_from_all"_a);
  m.def(
      "parquet_sink",
      [](const std::string& compression) { return Unwrap(MakeParquetSink(compression)); },
      "compression"_a);
  m.def(
      "stack_as_float32",
      [](const BatchPtr& columns) {
        const OperatorPtr stack =
            Unwrap(StackColumns(columns->schema()->field_names(), "", arrow::float32()));
        Result<BatchPtr> stacked;
        {
          const NoGil released;
          stacked = stack->Apply(columns, {});
        }
        return arrow::MakeArray(Unwrap(std::move(stacked))->column_data(0)->child_data[0]);
      },
      "columns"_a, "The values of numeric columns, row after row, with NaN for null.");
}

}  // namespace feedrail::internal
