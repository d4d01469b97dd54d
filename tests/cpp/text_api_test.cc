// The options of the public API for text files.

#include <arrow/array.h>
#include <arrow/json/from_string.h>
#include <arrow/table.h>

#include <fstream>

#include "feedrail/feedrail.h"
#include "support.h"

namespace feedrail {
namespace {

std::vector<std::string> LinesOfText(const std::string& path, const TextOptions& options = {}) {
  const auto table = internal::Must(ReadText(path, options).ToArrow());
  std::vector<std::string> lines;
  for (const auto& chunk : table->column(0)->chunks()) {
    for (const auto line : static_cast<const arrow::StringArray&>(*chunk))
      lines.emplace_back(*line);
  }
  return lines;
}

TEST_CASE("api: the text writers change a value only as they are told to") {
  using internal::Must;
  using Lines = std::vector<std::string>;
  const internal::TempFolder folder;
  const Dataset rows = FromArrow(arrow::Table::Make(
      arrow::schema({{"x", arrow::float64()}, {"s", arrow::utf8()}}),
      {Must(arrow::json::ArrayFromJSONString(arrow::float64(), "[-1.5, Inf]")),
       Must(arrow::json::ArrayFromJSONString(arrow::utf8(), R"(["=A1", null])"))}));
  CHECK(ErrorKindOf(rows.WriteJson(folder.path() + "/a")) == ErrorKind::kData);
  Must(rows.WriteJson(folder.path() + "/b", {.non_finite = NonFinite::kNull}));
  CHECK(LinesOfText(folder.path() + "/b").back() == R"({"x":null,"s":null})");
  Must(rows.WriteCsv(folder.path() + "/c", {.null_value = "NA", .for_spreadsheet = true}));
  const Lines expected = {R"("x","s")", R"(-1.5,"'=A1")", R"("inf",NA)"};
  CHECK(LinesOfText(folder.path() + "/c") == expected);
}

TEST_CASE("api: text in another encoding is read once that is named") {
  const internal::TempFolder folder;
  const std::string path = folder.path() + "/a.txt";
  std::ofstream(path) << "Zo\xEB\n";
  CHECK(ErrorKindOf(ReadText(path).ToArrow().status()) == ErrorKind::kData);
  CHECK(LinesOfText(path, {.encoding = "CP1252", .splittable = true}).at(0) == "Zoë");
  CHECK(!ReadText(path, {.encoding = "GBK", .splittable = true}).Count().ok());
}

}  // namespace
}  // namespace feedrail
