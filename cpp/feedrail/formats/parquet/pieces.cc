#include "feedrail/formats/parquet/pieces.h"

#include <algorithm>
#include <cmath>

#include "feedrail/core/ordering.h"
#include "feedrail/core/portions.h"

namespace feedrail::internal::pq {
namespace {

// The order of shuffled rows depends on these.
constexpr double kMostPieces = 1 << 20;
/// Entering a piece may take this many times the bytes that its rows are worth.
constexpr double kMostEntryCost = 2;
constexpr double kBytesWorthOfRow = 16;  // Beyond its values: shuffling it.
constexpr double kAssumedCacheBytes = 32 << 20;
/// A window has too few pages to draw from if each is this many times the wanted piece. They are
/// then cut into parts of `kPartOfLargePage` times its size, if that brings them under the bound.
constexpr double kLargePage = 6;
constexpr double kPartOfLargePage = 3;
/// Entering all pieces of a dataset of short rows may take this much in any case, so that a small
/// one, such as a list of images, has many for its ranks.
constexpr double kFreeEntryBytes = 256 << 20;
/// Large pieces are read side by side, and each then holds its pages and the dictionaries.
constexpr double kLargestPageBytes = 16 << 20;
constexpr double kLargePieceOverDictionaries = 4;
/// The row groups that the first batch draws from, and the most that may be walked for it.
constexpr double kGroupsInWindow = 128;
constexpr double kMostWalkedBytes = 0x1p32;
/// Arrow ends a page after a multiple of the first number of rows, and at the second.
constexpr int64_t kArrowBatchRows = 1024;
constexpr int64_t kArrowPageRows = 20'000;

int64_t CeilingOf(int64_t dividend, int64_t divisor) { return (dividend - 1) / divisor + 1; }

int64_t LikelyPageRows(const RowGroup& group) {
  const int64_t mean = CeilingOf(group.rows, group.paging.pages);
  for (const int64_t rows : {kArrowPageRows, CeilingOf(mean, kArrowBatchRows) * kArrowBatchRows}) {
    if (CeilingOf(group.rows, rows) == group.paging.pages) return rows;
  }
  // A dictionary that became full ends a page early.
  if (CeilingOf(group.rows, kArrowPageRows) == group.paging.pages - 1 &&
      mean > kArrowPageRows / 2) {
    return kArrowPageRows;
  }
  return mean < kArrowBatchRows ? mean : mean / kArrowBatchRows * kArrowBatchRows;
}

int64_t CountLikelyPages(const RowGroup& group) {
  return group.paging.page_rows ? group.paging.pages : CeilingOf(group.rows, LikelyPageRows(group));
}

/// The group's end for a page past its last.
int64_t FirstRowOfPage(const RowGroup& group, int64_t page) {
  if (page >= CountLikelyPages(group)) return group.rows;
  return group.paging.page_rows ? (*group.paging.page_rows)[page] : page * LikelyPageRows(group);
}

}  // namespace

PagePieces::PagePieces(std::span<const RowGroup> groups, int64_t split_rows) : groups_(groups) {
  double all_rows = 0;
  double shared_bytes = 1;
  for (const RowGroup& group : groups) {
    all_rows += static_cast<double>(group.end - group.begin);
    shared_bytes += group.paging.shared_bytes;
  }
  const double wanted = std::max({1.0, static_cast<double>(split_rows), all_rows / kMostPieces});
  const double missed = std::max(0.0, 1 - kAssumedCacheBytes / shared_bytes);
  const double walked_groups = std::min(kGroupsInWindow, static_cast<double>(groups.size()));

  int64_t pieces = 0;
  for (const RowGroup& group : groups) {
    Cut& cut = cuts_.emplace_back(Cut{pieces++});
    const Paging& paging = group.paging;
    if (group.rows == 0 || group.end - group.begin < group.rows ||
        paging.page_bytes > kLargestPageBytes ||
        paging.walked_bytes * walked_groups > kMostWalkedBytes) {
      continue;
    }
    const int64_t pages = CountLikelyPages(group);
    const auto rows = static_cast<double>(group.rows);
    const double page_rows = rows / static_cast<double>(pages);
    const double row_bytes = group.decoded_bytes / rows;
    const auto fewest_rows = [&](double entry_bytes) {
      return (paging.entry_bytes + missed * paging.shared_entry_bytes + entry_bytes) /
             (kMostEntryCost * (row_bytes + kBytesWorthOfRow));
    };
    const double part_rows = std::max(kPartOfLargePage * wanted, fewest_rows(paging.page_bytes));
    double piece_rows = std::max({wanted, page_rows, fewest_rows(0)});
    if (page_rows >= kLargePage * wanted && part_rows < kLargePage * wanted) {
      cut.parts = std::llround(page_rows / part_rows);
      piece_rows = page_rows;
    } else if (piece_rows >= kLargePage * wanted) {
      piece_rows =
          std::max(piece_rows, kLargePieceOverDictionaries * paging.dictionary_bytes / row_bytes);
    }
    cut.pages = std::llround(std::min(piece_rows, rows) / page_rows);
    const double free_parts = std::min(
        page_rows / wanted,
        kFreeEntryBytes * page_rows / all_rows /
            (1 + paging.entry_bytes + missed * paging.shared_entry_bytes + paging.page_bytes));
    if (row_bytes <= kShortRowBytes && paging.walked_bytes == 0 &&
        free_parts >= static_cast<double>(cut.parts + 1)) {
      cut.pages = 1;
      cut.parts = static_cast<int64_t>(free_parts);
    }
    pieces += CeilingOf(pages, cut.pages) * cut.parts - 1;
  }
  cuts_.push_back({pieces});
  // Objects take room too, and a dictionary's size is only estimated.
  if (pieces > std::ssize(groups)) {
    cache_bytes_ = static_cast<int64_t>(std::min(kAssumedCacheBytes, 2 * shared_bytes + (1 << 20)));
  }
}

int64_t PagePieces::GroupOf(int64_t piece) const {
  return std::ranges::upper_bound(cuts_, piece, {}, &Cut::first_piece) - cuts_.begin() - 1;
}

RowGroup PagePieces::operator[](int64_t piece) const {
  const int64_t index = GroupOf(piece);
  const Cut& cut = cuts_[index];
  RowGroup part = groups_[index];
  if (cut.pages == 0) return part;
  const int64_t run = (piece - cut.first_piece) / cut.parts;
  const int64_t within = (piece - cut.first_piece) % cut.parts;
  const int64_t first = FirstRowOfPage(part, run * cut.pages);
  const int64_t rows = FirstRowOfPage(part, (run + 1) * cut.pages) - first;
  part.origin = part.begin = first + PortionOf(rows, within, cut.parts);
  part.end = first + PortionOf(rows, within + 1, cut.parts);
  return part;
}

}  // namespace feedrail::internal::pq
