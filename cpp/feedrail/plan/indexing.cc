#include "feedrail/plan/indexing.h"

#include <algorithm>
#include <atomic>
#include <unordered_map>

#include "feedrail/core/parallel.h"
#include "feedrail/formats/index/store.h"
#include "feedrail/plan/read.h"
#include "feedrail/storage/session.h"
#include "feedrail/storage/transfer.h"

namespace feedrail::internal {

Result<IndexReport> StoreIndex(const Plan& plan, const Cancellation& cancellation) {
  constexpr int kRemoteThreads = 16;
  const PlanNode* node = &plan.root();
  while (!node->inputs.empty()) node = &node->inputs[0].root();
  const auto& read = static_cast<const ReadStep&>(*node->step);
  ARROW_ASSIGN_OR_RAISE(const Settings settings, Resolve(plan.scope().options));
  const auto log = std::make_shared<IndexLog>();
  ARROW_ASSIGN_OR_RAISE(const OpenedSource opened, read.OpenWith(settings, cancellation, log));
  if (!opened.files) return Status::Invalid("only files have an index.");
  const FileList& list = *opened.files;
  const Source& source = *opened.source;
  if (source.info().row_files) return IndexReport{.files = std::ssize(list.files)};
  if (!list.files.empty() && IsWebAddress(list.files[0].path)) {
    return Status::Invalid(list.Show(0), ": an index cannot be stored on a web server. Readers ",
                           "keep theirs in the cache folder.");
  }

  // A file's sidecar is written when its last split is done.
  struct Progress {
    size_t file = 0;
    std::atomic<int64_t> splits_left = 0;
  };
  std::unordered_map<std::string, Progress> by_path;
  for (size_t file = 0; file < list.files.size(); ++file) by_path[list.Show(file)].file = file;
  const int64_t splits = source.info().num_splits;
  for (int64_t split = 0; split < splits; ++split) ++by_path[source.PathOf(split)].splits_left;

  const ScopedSession io(settings.cache, cancellation);
  const bool skips = read.facts().errors.skip;
  std::atomic<int64_t> indexed = 0;
  std::atomic<int64_t> bytes = 0;
  const int threads = std::max(settings.threads, list.storage->remote() ? kRemoteThreads : 1);
  ARROW_RETURN_NOT_OK(ParallelFor(splits, threads, [&](int64_t split) -> Status {
    const std::string path = source.PathOf(split);
    if (opened.notes.contains(path)) return {};
    const ReadContext context{&cancellation, NewMeter(io.get()),
                              [skips](const Status& error) { return skips ? Status() : error; }};
    ARROW_RETURN_NOT_OK(cancellation.Check());
    ARROW_RETURN_NOT_OK(source.MakeIndex(split, context));
    Progress& progress = by_path.at(path);
    if (--progress.splits_left > 0) return {};
    const FileEntry& file = list.files[progress.file];
    IndexEntries entries = log->Take(file.path);
    if (entries.empty()) return {};
    ARROW_ASSIGN_OR_RAISE(const int64_t written, WriteSidecar(Transfer(list.storage, context.io),
                                                              file, std::move(entries)));
    ++indexed;
    bytes += written;
    return {};
  }));
  return IndexReport{std::ssize(list.files) - std::ssize(opened.notes), indexed, bytes};
}

}  // namespace feedrail::internal
