#include "feedrail/exec/scan/row_numbers.h"

#include <arrow/record_batch.h>

#include <algorithm>
#include <unordered_map>

#include "feedrail/formats/files/identity.h"

namespace feedrail::internal {
namespace {

Result<std::vector<int64_t>> CountUncountable(const Source& source, int64_t split,
                                              const ReadContext& context) {
  ARROW_ASSIGN_OR_RAISE(const auto reader, source.Open(split, 0, context));
  for (int64_t rows = 0;;) {
    ARROW_ASSIGN_OR_RAISE(const std::optional<SourceBlock> block, reader->Next());
    if (!block) return std::vector{rows};
    rows = block->first_row + block->rows->num_rows();
  }
}

}  // namespace

RowNumbers::RowNumbers(OpenedSource opened, SourcePtr source, int64_t split_rows)
    : opened_(std::move(opened)),
      source_(std::move(source)),
      split_rows_(split_rows),
      in_source_(source_->info().num_splits + 1),
      in_file_(opened_.files ? in_source_.size() : 0) {}

void RowNumbers::FindFiles() const {
  const std::vector<uint64_t> identities = FileIdentities(*opened_.files);
  std::unordered_map<std::string, File> listed;
  for (size_t file = 0; file < identities.size(); ++file) {
    ++listed.try_emplace(opened_.files->Show(file), File{0, identities[file], 0})
          .first->second.copies;
  }
  std::string last;
  for (int64_t split = 0; split < source_->info().num_splits; ++split) {
    std::string path = source_->PathOf(split);
    if (split > 0 && path == last) continue;
    files_.emplace_back(listed[path]).first_split = split;
    last = std::move(path);
  }
}

Result<int64_t> RowNumbers::Count(int64_t split, const ReadContext& context) const {
  ARROW_RETURN_NOT_OK(context.cancellation->Check());
  if (!opened_.notes.empty() && opened_.notes.contains(source_->PathOf(split))) return 0;
  // Damage is reported by whoever reads that split.
  const ReadContext counting{context.cancellation, context.io,
                             [](const Status&) { return Status(); }};
  const SourceInfo::Counting cost = source_->info().counting;
  const auto count = [&] {
    return cost == SourceInfo::Counting::kImpossible ? CountUncountable(*source_, split, counting)
                                                     : source_->CountBlocks(split, counting);
  };
  // So these counts are kept apart from those that fail at damage.
  ARROW_ASSIGN_OR_RAISE(const std::vector<int64_t> blocks,
                        cost == SourceInfo::Counting::kFromMetadata
                            ? count()
                            : opened_.counts->Get(-1 - split_rows_, split, count));
  return RowsInBlocks(blocks);
}

Result<int64_t> RowNumbers::Sum(Sums& sums, int64_t begin, int64_t end,
                                const ReadContext& context) const {
  // Backwards, so that the readers of different splits divide the work.
  std::vector<int64_t> counts;
  int64_t split = end;
  while (split > begin && sums[split] == 0) {
    ARROW_ASSIGN_OR_RAISE(counts.emplace_back(), Count(--split, context));
  }
  int64_t sum = split > begin ? sums[split] - 1 : 0;
  for (; !counts.empty(); counts.pop_back()) {
    sum += counts.back();
    sums[++split] = sum + 1;
  }
  return sum;
}

Result<int64_t> RowNumbers::FirstOf(int64_t split, const ReadContext& context) const {
  return Sum(in_source_, 0, split, context);
}

Result<RowIdentities> RowNumbers::IdentitiesOf(int64_t split, const ReadContext& context) const {
  RowIdentities rows;
  if (source_->info().counting == SourceInfo::Counting::kImpossible) {
    rows.key = split;
    return rows;
  }
  if (!opened_.files) {
    ARROW_ASSIGN_OR_RAISE(rows.first, FirstOf(split, context));
    return rows;
  }
  std::call_once(found_files_, [this] { FindFiles(); });
  const auto next = std::ranges::upper_bound(files_, split, {}, &File::first_split);
  const File& file = *std::prev(next);
  rows.key = file.identity;
  rows.is_file = true;
  ARROW_ASSIGN_OR_RAISE(rows.first, Sum(in_file_, file.first_split, split, context));
  if (file.copies == 1) return rows;
  const int64_t end = next != files_.end() ? next->first_split : source_->info().num_splits;
  ARROW_ASSIGN_OR_RAISE(const int64_t all, Sum(in_file_, file.first_split, end, context));
  rows.period = std::max<int64_t>(1, all / file.copies);
  return rows;
}

}  // namespace feedrail::internal
