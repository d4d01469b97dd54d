#include "feedrail/core/printable.h"

#include "feedrail/feedrail.h"
#include "support.h"

namespace feedrail {
namespace {

constexpr const char* kRawName = "a\x1b[2J\n\xc2\x9b";

bool ShowsNameEscaped(const std::string& text) {
  return text.find(R"(a\x1b[2J\n\x9b)") != std::string::npos &&
         text.find('\x1b') == std::string::npos;
}

TEST_CASE("printable: bytes that are not UTF-8 are spelled one by one") {
  CHECK(internal::Printable("\x9b \xff \xc3( \xc0\x8a \xed\xa0\x80 \xc3\xa9 \xe2\x80") ==
        "\\x9b \\xff \\xc3( \\xc0\\x8a \\xed\\xa0\\x80 \xc3\xa9 \\xe2\\x80");
}

TEST_CASE("printable: the API's failures escape names, and keep their kind") {
  const internal::TempFolder folder;
  const Dataset absent = ReadParquet(folder.path() + "/" + kRawName);
  Loader loader = internal::Must(absent.IterBatches());
  for (const arrow::Status& status :
       {absent.Count().status(), absent.WriteCsv(folder.path() + "/out"), loader.Next().status(),
        loader.Length().status(), loader.SaveState().status(), loader.LoadState("{}")}) {
    CHECK(ShowsNameEscaped(status.message()));
    CHECK(ErrorKindOf(status) == ErrorKind::kNotFound);
  }
  CHECK(ShowsNameEscaped(Range(1).SelectColumns({kRawName, kRawName}).status().message()));
}

TEST_CASE("printable: so do its plans, warnings and statistics") {
  std::string warning;
  const auto fail = [](const std::shared_ptr<arrow::RecordBatch>& /*batch*/) {
    return arrow::Status::Invalid(kRawName);
  };
  const Dataset dataset =
      Range(1)
          .MapBatches(fail, {.name = kRawName, .on_error = OnError::kSkip})
          .WithOptions({.on_warning = [&](const std::string& text) { warning = text; }});
  CHECK(internal::Must(dataset.Count()) == 0);
  CHECK(ShowsNameEscaped(warning));
  CHECK(ShowsNameEscaped(internal::Must(dataset.Explain())));
  CHECK(ShowsNameEscaped(internal::Must(dataset.stats()).ToText()));
}

}  // namespace
}  // namespace feedrail
