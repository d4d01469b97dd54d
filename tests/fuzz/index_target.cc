// A sidecar, and the entries in it.

#include "feedrail/core/crc32c.h"
#include "feedrail/formats/index/numbers.h"
#include "feedrail/formats/index/row_tally.h"
#include "feedrail/formats/index/sidecar.h"
#include "targets.h"

namespace feedrail::internal::fuzz {
namespace {

constexpr std::string_view kStamp = "stamp";
constexpr int64_t kTalliedBytes = 5 * kIndexCellBytes + 100;

bool ParseTally(std::string_view bytes, int64_t begin) {
  const std::optional<RowTally> tally = RowTally::Decode(bytes, begin, kTalliedBytes);
  if (!tally) return false;
  for (int64_t at = begin; const RowTally::Cell& cell : tally->cells) {
    Expect(at + cell.first + cell.rows <= kTalliedBytes, "a row begins past the end");
    at += kIndexCellBytes;
  }
  const std::optional<RowTally> again = RowTally::Decode(tally->Encode(), begin, kTalliedBytes);
  Expect(again && again->rows == tally->rows, "a tally does not read back");
  return tally->rows > 0;
}

std::string SidecarHead() {
  const std::string empty = EncodeSidecar("", {});
  return empty.substr(0, empty.find('\n') + 1);
}

}  // namespace

/// The input is what follows a sidecar's checksum, which is made to fit it.
bool RunIndex(std::string_view input) {
  if (input.empty()) return false;
  const int64_t begin = (input[0] & 1) * kIndexCellBytes;
  input.remove_prefix(1);
  std::string sidecar = SidecarHead();
  DecodeSidecar(sidecar + std::string(input), kStamp);
  AppendIndexNumber(sidecar, Crc32c(reinterpret_cast<const uint8_t*>(input.data()), input.size()));
  const IndexEntries entries = DecodeSidecar(sidecar + std::string(input), kStamp);
  Expect(DecodeSidecar(EncodeSidecar(kStamp, entries), kStamp) == entries,
         "a sidecar does not read back");
  bool has_rows = ParseTally(input, begin);
  for (const auto& [kind, bytes] : entries) has_rows = ParseTally(bytes, begin) || has_rows;
  return has_rows;
}

std::vector<std::string> IndexSeeds() {
  RowTally plain(0, kTalliedBytes);
  for (const int64_t offset : {0, 7, 40'000, 163'900}) plain.Add(offset);
  RowTally whole(0, kTalliedBytes);
  whole.is_whole = true;
  whole.Add(0);
  const std::string sidecar =
      EncodeSidecar(kStamp, {{"plain", plain.Encode()}, {"whole", whole.Encode()}});
  std::string_view body = std::string_view(sidecar).substr(SidecarHead().size());
  TakeIndexNumber(body, UINT32_MAX);
  return {"@" + std::string(body), "@" + plain.Encode(), "@" + whole.Encode()};
}

}  // namespace feedrail::internal::fuzz
