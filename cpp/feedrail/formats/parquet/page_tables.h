#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "feedrail/formats/index/store.h"
#include "feedrail/formats/parquet/chunk_pages.h"
#include "feedrail/formats/parquet/footer.h"

namespace feedrail::internal::pq {

/// The page tables of a dataset's chunks, each found when it is first needed: in the file's offset
/// index, in the dataset's index, or by a walk, which is then put there. Thread-safe.
class PageTables {
 public:
  /// By leaf. A table is empty if the chunk has one page, or if damage hides where its pages lie.
  using OfGroup = std::map<int, std::shared_ptr<const PageTable>>;

  /// Keeps `budget` bytes of tables in memory.
  PageTables(std::shared_ptr<const FileList> files, int64_t budget, const OpenContext& context)
      : files_(files), limits_(context.limits), index_(std::move(files), context), kept_(budget) {}

  /// The tables of those leaves. Damage is left for the reader of the pages to find.
  Result<OfGroup> Get(const Footer& footer, const RowGroup& group, std::span<const int> leaves,
                      const ReadContext& context) const;

  int64_t budget() const { return kept_.budget(); }

 private:
  struct Group {
    std::mutex mutex;  ///< Held while tables are found, so that each is found once.
    OfGroup tables;
  };

  Status Find(const Footer& footer, const RowGroup& group, std::vector<int> leaves,
              const ReadContext& context, OfGroup& tables) const;

  std::shared_ptr<const FileList> files_;
  Limits limits_;
  IndexStore index_;
  mutable Recent<Group> kept_;
};

}  // namespace feedrail::internal::pq
