#include <arrow/buffer.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <fstream>
#include <string>

#include "../fuzz/targets.h"
#include "feedrail/core/random.h"
#include "feedrail/storage/http/reply.h"
#include "feedrail/storage/mapped_file.h"
#include "feedrail/storage/retry.h"
#include "feedrail/storage/versions.h"
#include "feedrail/storage/write_records.h"
#include "support.h"
#include "test.h"

namespace feedrail::internal {
namespace {

struct Persistence {
  int attempts = 1;
  Nanos last_attempt = 0;
};

/// Retries on a clock of its own, with attempts that each take `attempt_takes` to fail.
Persistence Persist(const RetryPolicy& policy, const Status& failure, Nanos attempt_takes = 0) {
  Persistence so_far;
  while (const auto delay = policy.Delay(failure, so_far.attempts, so_far.last_attempt)) {
    so_far = {so_far.attempts + 1, so_far.last_attempt + *delay + attempt_takes};
  }
  return so_far;
}

}  // namespace

TEST_CASE("default retries outlast a restart of two minutes, and then end") {
  const Status down = StoreError(StoreFailure::kTransient, "refused");
  const Persistence refused = Persist({}, down);
  CHECK(refused.last_attempt > 120 * kSecond && refused.last_attempt < 180 * kSecond);
  CHECK(refused.attempts < 50);
  CHECK(Persist({}, down, 30 * kSecond).attempts == 9);
  CHECK(Persist({}, StoreError(StoreFailure::kMisaddressed, "mistyped")).attempts == 9);
  CHECK(Persist({.retries = 2, .outlast = 0}, down).attempts == 3);
  CHECK(Persist({}, StoreError(StoreFailure::kForbidden, "denied")).attempts == 1);
}

TEST_CASE("a retry waits as long as the server asks") {
  const HttpHead busy{.status = 429, .retry_after = 20 * kSecond};
  const HttpHead azure{.status = 503, .headers = {{"x-ms-retry-after-ms", "7000"}}};
  CHECK(RetryPolicy().Delay(StatusOfReply(busy, ""), 1, 0) >= 20 * kSecond);
  CHECK(RetryPolicy().Delay(StatusOfReply(azure, ""), 1, 0) >= 7 * kSecond);
}

TEST_CASE("a header is found by its whole name in any case, and the last one counts") {
  const ReplyHeaders headers{{"ETag", "a"}, {"X-ETag", "b"}, {"etag", "c:d"}, {"ETags", "e"}};
  CHECK(headers.Find("etag") == "c:d");
  CHECK(headers.Find("eta").empty());
}

TEST_CASE("a range is gathered whole however a server cuts, widens or ignores it") {
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    Random random(seed);
    const auto below = [&](int64_t bound) { return static_cast<int64_t>(random.Below(bound)); };
    std::string object(below(40), '\0');
    for (char& byte : object) byte = static_cast<char>(random.Next());
    const int64_t size = std::ssize(object);
    const ByteRange range{below(45), 1 + below(45)};
    Gathering gathering(range, {}, false);
    for (bool is_complete = false; !is_complete;) {
      const auto [offset, length, room] = gathering.wanted().value_or(ByteRange());
      HttpHead head{.status = 200};
      std::string_view body = object;
      if (below(4) == 0) {
        if (below(2) == 0) head.headers.Add("Content-Length", std::to_string(size));
      } else if (offset >= size) {
        head = {416, {{"content-range", "bytes */" + std::to_string(size)}}};
        body = "";
      } else {
        const int64_t first = offset - below(offset + 1) / 8;
        const int64_t last = std::min(offset + below(length + 3), size - 1);
        head = {206,
                {{"content-range",
                  arrow::internal::JoinToString("bytes ", first, "-", last, "/", size)}}};
        body = body.substr(first, last + 1 - first);
      }
      for (bool wants_more = true; wants_more && !body.empty();) {
        const std::string_view part = body.substr(0, 1 + below(9));
        wants_more = Must(gathering.Take(head, part));
        body.remove_prefix(part.size());
      }
      is_complete = Must(gathering.EndReply(head));
    }
    const Fetched fetched = Must(gathering.Finish());
    REQUIRE(fetched.bytes->ToString() == object.substr(std::min(range.offset, size), range.length));
    REQUIRE(fetched.info.size == size);
  }
}

TEST_CASE("the parts of a range must be of one version") {
  Gathering gathering(ByteRange{0, 4}, {}, false);
  const HttpHead first{206, {{"content-range", "bytes 0-1/4"}, {"etag", "\"a\""}}};
  const HttpHead second{206, {{"content-range", "bytes 2-3/4"}, {"etag", "\"b\""}}};
  CHECK(Must(gathering.Take(first, "ab")) && !Must(gathering.EndReply(first)));
  CHECK(FailureOf(gathering.Take(second, "cd").status()) == StoreFailure::kChanged);
}

TEST_CASE("versions differ only where they are of one kind") {
  const auto differ = [](const char* a, const char* b) {
    return !CheckUnchanged({1, a}, {1, b}).ok();
  };
  CHECK(differ("\"a\"2026", "\"b\"2026") && differ("@1", "@2") && differ("1 7", "1 8"));
  CHECK(!differ("\"a\"2026", "W/\"a\"2027") && !differ("@1", "\"a\"") && !differ("", "1 8"));
}

TEST_CASE("an outcome counts only when it is whole") {
  const FileEntry odd{"out/b\n/\xFF", 3, "b\n/\xFF", false, "7 8"};
  const std::string content = WriteOutcome::Published("out", {{"out/end", 0, "end"}, odd}).Encode();
  const WriteOutcome outcome = WriteOutcome::Decode(content).value_or(WriteOutcome());
  CHECK(outcome.is_published && outcome.Replaces(odd, "out"));
  CHECK(!outcome.Replaces({odd.path, 3, "", false, "9 8"}, "out"));
  CHECK(outcome.Replaces({"copy/b\n/\xFF", 3, "", false, "9 8"}, "copy"));
  for (size_t length = 0; length < content.size(); ++length) {
    CHECK(!WriteOutcome::Decode(content.substr(0, length)));
  }
}

TEST_CASE("a mapped file that is cut short fails a copy, and not the process") {
  const TempFolder folder;
  const FileEntry file{.path = folder.path() + "/rows", .size = 1 << 20};
  std::ofstream(file.path) << std::string(file.size, 'x');
  CHECK(MappedFile::Open(file, file.size - 1) == nullptr);
  const auto mapped = MappedFile::Open(file, file.size);
  REQUIRE(mapped != nullptr);
  const std::array<int64_t, 2> offsets = {0, file.size - 1};
  std::array<uint8_t, 2> out = {};
  CHECK(mapped->Copy(offsets, 1, out.data()) && out[1] == 'x');
  std::filesystem::resize_file(file.path, 10);
  CHECK(!mapped->Copy(offsets, 1, out.data()));
  std::signal(SIGBUS, SIG_DFL);  // As another library might.
  CHECK(!mapped->Copy(offsets, 1, out.data()));
}

TEST_CASE("the seeds for fuzzing replies reach their bytes") {
  CHECK(std::ranges::count_if(fuzz::StorageSeeds(), fuzz::RunStorage) == 3);
}

}  // namespace feedrail::internal
