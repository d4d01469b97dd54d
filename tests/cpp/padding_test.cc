#include "feedrail/loader/padding.h"

#include <arrow/array.h>
#include <arrow/json/from_string.h>
#include <arrow/record_batch.h>

#include <algorithm>
#include <limits>

#include "feedrail/loader/padder.h"
#include "support.h"

namespace feedrail::internal {
namespace {

template <typename T>
bool HoldsExactly(const NdArray& array, const std::vector<int64_t>& shape,
                  const std::vector<T>& values) {
  return array.shape == shape &&
         std::equal(values.begin(), values.end(), reinterpret_cast<const T*>(array.data));
}

Block BlockOfTokens(const std::string& ids, const std::string& lists) {
  const TypePtr type = arrow::list(arrow::int32());
  const ArrayPtr first = Must(arrow::json::ArrayFromJSONString(arrow::int64(), ids));
  const ArrayPtr second = Must(arrow::json::ArrayFromJSONString(type, lists));
  const SchemaPtr schema = arrow::schema({{"id", arrow::int64()}, {"tokens", type}});
  return {.rows = arrow::RecordBatch::Make(schema, first->length(), {first, second})};
}

TEST_CASE("a batch that spans blocks is padded from its parts, which are not joined first") {
  Padder padder({.common = {.padding = {.value = -1, .on_left = true, .type = arrow::Type::INT64},
                            .ragged = ColumnPadding::Ragged::kStacked}});
  Slab slab{.parts = {BlockOfTokens("[0, 1]", "[[1, 2, 3], null]"), BlockOfTokens("[2]", "[[4]]")}};
  const BufferPtr decoded = slab.parts[1].rows->column_data(1)->child_data[0]->buffers[1];
  Run run({}, {}, Now());
  JoinParts(slab, run, [&](const arrow::Field& field) { return padder.Takes(field); });
  run.Close();
  Must(slab.failure);
  CHECK(slab.block.rows->column(0)->length() == 3);
  CHECK(slab.block.rows->column(1)->type_id() == arrow::Type::NA);
  CHECK(slab.parts.at(1).rows->column_data(1)->child_data[0]->buffers[1] == decoded);

  const BatchRows rows{slab.block.rows, 0, 3, slab.parts};
  const std::vector<PaddedColumn> padded = Must(padder.OutlineOf(rows)->Apply(rows));
  REQUIRE(padded.size() == 1);
  CHECK(HoldsExactly<int64_t>(padded[0].values, {3, 3}, {1, 2, 3, -1, -1, -1, -1, -1, 4}));
  CHECK(padder.BytesFor(rows) == 72);
}

TEST_CASE("nested lists are padded along every axis, from any offset") {
  const ArrayPtr lists =
      Must(arrow::json::ArrayFromJSONString(
               arrow::list(arrow::large_list(arrow::boolean())),
               "[[[true, true, true]], [[true], [false, true]], [null, []], null]"))
          ->Slice(1);
  const ColumnPart part{lists->data().get(), 0, 2};
  const NdArray padded =
      Must(PadColumn("x", {&part, 1}, {.value = 258, .type = arrow::Type::INT16}));
  CHECK(HoldsExactly<int16_t>(padded, {2, 2, 2}, {1, 258, 0, 1, 258, 258, 258, 258}));
  const ColumnPart null_row{lists->data().get(), 2, 1};
  CHECK(Must(PadColumn("x", {&null_row, 1}, {.value = 0})).shape == std::vector<int64_t>{1, 0, 0});
}

TEST_CASE("casting a float that no integer holds is defined") {
  const std::vector<double> values = {1e300, std::numeric_limits<double>::quiet_NaN(), -2.5};
  const std::optional<ArrayRow> row =
      ArrayRow{reinterpret_cast<const uint8_t*>(values.data()), {3}};
  const NdArray cast =
      Must(PadArrays("x", {&row, 1}, arrow::Type::DOUBLE, 1, {.type = arrow::Type::INT32}));
  CHECK(HoldsExactly<int32_t>(cast, {1, 3}, {0, 0, -2}));
}

}  // namespace
}  // namespace feedrail::internal
