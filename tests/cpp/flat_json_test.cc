// The fast path for flat JSON against the general one, and that against nlohmann's parser, on rows
// with random edits.

#include <arrow/array.h>
#include <arrow/extension/json.h>
#include <arrow/memory_pool.h>
#include <arrow/type.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/random.h"
#include "feedrail/formats/json/decoder.h"
#include "feedrail/formats/json/flat_decoder.h"
#include "feedrail/formats/text/characters.h"
#include "test.h"

namespace feedrail::internal::json {
namespace {

constexpr int kEditedChunks = 5'000;

constexpr std::array<std::string_view, 8> kRows = {
    R"({"i":12,"f":-0.5e3,"s":"plain","b":true,"d":"2020-01-02","c":"red"})",
    R"({ "s" : "\"\\\/\b\f\n\r\t\u0041\u00e9\u20ac\ud83d\ude00é" , "i" : -0, "b": false })",
    R"({"f":1E+2,"\u0069":9223372036854775807,"s":"","c":null,"b":null})",
    R"({"i":"7","f":"NA","s":18446744073709551615,"c":1.50,"other":"x"})",
    R"({"f":-9223372036854775808,"i":9007199254740993,"s":"longer than sixteen bytes\u0000"})",
    R"({"f":NaN,"s":-Infinity,"i":Infinity,"c":1e-999})",
    R"({})",
    R"({"i":[1,[-2.5e1,{}],[]],"s":{"a":{"b":null},"":[true,"]"]}})",
};

std::string EditedRow(Random& random) {
  constexpr std::string_view kBytes = "\"\\{}[],: \t\r\x01-+.0189eEudDnift";
  std::string row(kRows[random.Below(kRows.size())]);
  for (uint64_t edits = random.Below(3); edits > 0; --edits) {
    const size_t at = 1 + random.Below(row.size());
    const std::string_view other = kRows[random.Below(kRows.size())];
    const uint64_t kind = random.Below(3);
    if (kind == 0) row.erase(at, 1 + random.Below(3));
    if (kind == 1) row.insert(at, 1, kBytes[random.Below(kBytes.size())]);
    if (kind == 2) row.insert(at, other.substr(random.Below(other.size()), random.Below(12)));
  }
  return IsUtf8(row) ? row : "{}";
}

text::Projection SomeColumns(Random& random) {
  const arrow::FieldVector fields = {
      arrow::field("i", arrow::int64(), random.Below(4) > 0),
      arrow::field("f", arrow::float32()),
      arrow::field("s", arrow::utf8()),
      arrow::field("b", arrow::boolean(), random.Below(4) > 0),
      arrow::field("d", arrow::date32()),
      arrow::field("c", arrow::dictionary(arrow::int32(), arrow::utf8()))};
  const bool inferred = random.Below(2) == 0;
  text::Projection projection{.known = inferred ? arrow::schema(fields) : nullptr};
  for (const auto& field : fields) {
    if (random.Below(8) == 0) continue;
    projection.columns.push_back({field, {.inferred = inferred, .has_na = !inferred}});
  }
  return projection;
}

}  // namespace

TEST_CASE("flat JSON rows give the values and the faults that the general parser gives") {
  Random random(3);
  int taken = 0;
  for (int round = 0; round < kEditedChunks; ++round) {
    const text::Projection projection = SomeColumns(random);
    text::Chunk fast;
    fast.Add(kRows[random.Below(3)], 0, 0);
    fast.Add(EditedRow(random), 1, 1);
    text::Chunk general = fast;
    const std::optional<arrow::ArrayVector> flat = DecodeFlat(projection, fast).ValueOrDie();
    if (!flat) {
      CHECK(fast.faults.empty() && fast.text == general.text);
      continue;
    }
    ++taken;
    const arrow::ArrayVector any = DecodeAny(projection, Limits().nesting, general).ValueOrDie();
    const auto same_values = [](const ArrayPtr& a, const ArrayPtr& b) {
      return a->Equals(b, arrow::EqualOptions().nans_equal(true));
    };
    const auto same_fault = [](const auto& a, const auto& b) {
      return a.first == b.first && a.second.error.message() == b.second.error.message();
    };
    if (!std::ranges::equal(*flat, any, same_values) ||
        !std::ranges::equal(fast.faults, general.faults, same_fault)) {
      FAIL(std::string(fast.text));
    }
  }
  CHECK(taken > kEditedChunks / 8 && taken < kEditedChunks * 4 / 5);
}

TEST_CASE("long strings in the first flat JSON row reserve nothing for the short ones after it") {
  text::Projection projection;
  std::string first;
  for (int i = 0; i < 20; ++i) {
    projection.columns.push_back({arrow::field("c" + std::to_string(i), arrow::utf8())});
    first +=
        (i == 0 ? "{\"c" : ",\"c") + std::to_string(i) + "\":\"" + std::string(20'000, 'x') + "\"";
  }
  text::Chunk chunk;
  chunk.Add(first + "}", 0, 0);
  for (int row = 1; row < 8'000; ++row) chunk.Add(R"({"c0":"y"})", row, row);
  const int64_t before = BufferPool()->bytes_allocated();
  const std::optional<arrow::ArrayVector> columns = DecodeFlat(projection, chunk).ValueOrDie();
  REQUIRE(columns.has_value());
  CHECK(BufferPool()->bytes_allocated() - before < 4 * std::ssize(chunk.text));
}

TEST_CASE("a JSON value is taken exactly if nlohmann's parser takes it, and as it was written") {
  Random random(4);
  const text::Projection projection{.columns = {{arrow::field("v", arrow::extension::json())}}};
  for (int round = 0; round < kEditedChunks; ++round) {
    const std::string value = EditedRow(random);
    // nlohmann's has neither NaN nor Infinity.
    if (value.find_first_of("NI") != std::string::npos) continue;
    text::Chunk chunk;
    const std::string row = "{\"v\":[" + value + "]}";
    chunk.Add(row, 0, 0);
    const ArrayPtr column = DecodeAny(projection, Limits().nesting, chunk).ValueOrDie()[0];
    const auto expected = nlohmann::json::parse(row, nullptr, false);
    if (expected.is_discarded() != !chunk.faults.empty()) FAIL(row);
    if (expected.is_discarded()) continue;
    const auto& texts = static_cast<const arrow::ExtensionArray&>(*column).storage();
    const std::string_view found = static_cast<const arrow::StringArray&>(*texts).GetView(0);
    if (nlohmann::json::parse(found) != expected["v"]) FAIL(row);
  }
}

}  // namespace feedrail::internal::json
