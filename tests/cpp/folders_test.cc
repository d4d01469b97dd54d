// What the public API makes of the things that lie beside a dataset's files.

#include <arrow/table.h>

#include "feedrail/feedrail.h"
#include "support.h"

namespace feedrail {
namespace {

TEST_CASE("folders: notes are passed over, and a list keeps its partition columns") {
  const internal::TempFolder folder;
  const std::string file = folder.Write("key=1/rows.csv", "id\n7\n");
  folder.Write("README.md", "About\nthese rows\n");
  const std::vector<std::string> both = {"id", "key"};
  REQUIRE(internal::Must(ReadCsv(folder.path()).ToArrow())->ColumnNames() == both);
  REQUIRE(internal::Must(ReadCsv(std::vector{file}).ToArrow())->ColumnNames() == both);
  REQUIRE(internal::Must(ReadCsv(file).ToArrow())->num_columns() == 1);
}

TEST_CASE("folders: a table is neither read nor written") {
  const internal::TempFolder folder;
  internal::Must(Range(3).WriteParquet(folder.path()));
  folder.Write("_delta_log/0.json", "{}");
  for (const arrow::Status& status :
       {ReadParquet(folder.path()).ToArrow().status(), Range(3).WriteParquet(folder.path())}) {
    REQUIRE(status.message().find("Delta") != std::string::npos);
  }
}

}  // namespace
}  // namespace feedrail
