#include "feedrail/formats/numpy/checksums.h"

#include <arrow/buffer.h>
#include <arrow/util/crc32.h>

#include <array>
#include <cstring>

#include "feedrail/core/thread_pool.h"

namespace feedrail::internal::npy {
namespace {

// Polynomials modulo that of zip's CRC-32. Bit 31 is the coefficient of x^0.
constexpr uint32_t kZipPolynomial = 0xEDB88320;
constexpr uint32_t kPolynomialOne = 0x80000000;

uint32_t Product(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (; a != 0; a <<= 1) {
    product ^= (a >> 31) * b;
    b = (b >> 1) ^ ((b & 1) * kZipPolynomial);
  }
  return product;
}

/// What a remainder is multiplied by when that many zero bytes follow.
uint32_t FactorOfZeros(int64_t bytes) {
  uint32_t factor = kPolynomialOne;
  for (uint32_t power = kPolynomialOne >> 8; bytes > 0; bytes /= 2) {
    if (bytes % 2 != 0) factor = Product(factor, power);
    power = Product(power, power);
  }
  return factor;
}

/// The remainder of the array's values with those of all other rows set to zero.
uint32_t ShareOf(const Header& header, int64_t first, int64_t count, const arrow::Buffer& rows) {
  if (rows.size() == 0) return 0;
  const int64_t step = header.row_step();
  const uint32_t to_next_run = FactorOfZeros(header.shape[0] * step);
  uint32_t share = 0;
  for (int64_t at = 0; at < rows.size(); at += count * step) {
    share =
        Product(share, to_next_run) ^ ~arrow::internal::crc32(~0U, rows.data() + at, count * step);
  }
  return Product(share, FactorOfZeros((header.shape[0] - first - count) * step));
}

/// The share of all rows, according to the zip directory.
uint32_t StatedShare(const StoredArray& array) {
  return ~*array.place.crc ^ Product(~array.header.crc, FactorOfZeros(array.header.data_bytes));
}

/// File, array, two row numbers and the share between them.
using ChecksumShare = std::array<int64_t, 5>;

}  // namespace

ChecksumLedger::Link ChecksumLedger::RootOf(Forest& forest, int64_t row) {
  Link root{row};
  for (auto link = forest.find(row); link != forest.end(); link = forest.find(root.row)) {
    // Halving the path keeps the trees flat.
    if (const auto next = forest.find(link->second.row); next != forest.end()) {
      link->second = {next->second.row, link->second.share ^ next->second.share};
    }
    root = {link->second.row, root.share ^ link->second.share};
  }
  return root;
}

Status ChecksumLedger::Join(MemberId member, int64_t row, Link link) {
  const ArrayFile& content = *catalog_->contents[member.first];
  const std::scoped_lock lock(mutex_);
  Forest& forest = undecided_[member];
  const Link one = RootOf(forest, row);
  const Link other = RootOf(forest, link.row);
  if (one.row != other.row) forest[other.row] = {one.row, one.share ^ link.share ^ other.share};
  const Link start = RootOf(forest, 0);
  const Link end = RootOf(forest, content.rows);
  if (start.row != end.row) return {};
  const StoredArray& array = content.arrays[member.second];
  if ((start.share ^ end.share) == StatedShare(array)) {
    undecided_.erase(member);
    return {};
  }
  // The proof stays among the findings, since a task may give up the split that fails here.
  return WithContext(InArray(WrongChecksum(), array.name), catalog_->files->Show(member.first));
}

Status ChecksumLedger::Add(MemberId member, int64_t first, int64_t count,
                           const arrow::Buffer& elements) {
  const Header& header = catalog_->contents[member.first]->arrays[member.second].header;
  return Join(member, first, {first + count, ShareOf(header, first, count, elements)});
}

bool ChecksumLedger::IsFirstToSkip(size_t file) {
  const std::scoped_lock lock(mutex_);
  return skipped_.insert(file).second;
}

std::string ChecksumLedger::TakeFindings() {
  const std::scoped_lock lock(mutex_);
  std::string findings;
  for (const auto& [member, forest] : std::exchange(undecided_, {})) {
    for (const auto& [row, link] : forest) {
      const ChecksumShare finding = {static_cast<int64_t>(member.first),
                                     static_cast<int64_t>(member.second), row, link.row,
                                     link.share};
      findings.append(reinterpret_cast<const char*>(finding.data()), sizeof finding);
    }
  }
  return findings;
}

Status ChecksumLedger::AddFindings(std::string_view findings) {
  for (ChecksumShare finding; findings.size() >= sizeof finding;
       findings.remove_prefix(sizeof finding)) {
    std::memcpy(finding.data(), findings.data(), sizeof finding);
    const auto [file, array, row, other_row, share] = finding;
    ARROW_RETURN_NOT_OK(Join({file, array}, row, {other_row, static_cast<uint32_t>(share)}));
  }
  return {};
}

Status Verdicts::Of(MemberId member, const std::function<Status()>& verify) {
  std::unique_lock lock(mutex_);
  Entry& entry = entries_[member];
  while (entry.is_being_verified) {
    // The one that verifies may be waiting for storage, and then for this task's place.
    lock.unlock();
    {
      const ThreadPool::Waiting waiting;
      std::unique_lock resting(mutex_);
      verified_.wait(resting, [&] { return !entry.is_being_verified; });
    }
    lock.lock();
  }
  if (entry.verdict) return *entry.verdict;
  entry.is_being_verified = true;
  lock.unlock();
  Status found = Guarded(verify);
  lock.lock();
  if (found.ok() || IsDataError(found)) entry.verdict = found;
  entry.is_being_verified = false;
  verified_.notify_all();
  return found;
}

}  // namespace feedrail::internal::npy
