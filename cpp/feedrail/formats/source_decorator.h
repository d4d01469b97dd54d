#pragma once

#include <utility>

#include "feedrail/formats/source.h"

namespace feedrail::internal {

/// Reads a split that a decorator leaves out.
class NoRows final : public SplitReader {
 public:
  Result<std::optional<SourceBlock>> Next() override { return std::nullopt; }
};

/// A source that is another one except where it says otherwise.
class SourceDecorator : public Source {
 public:
  explicit SourceDecorator(SourcePtr inner) : inner_(std::move(inner)), info_(inner_->info()) {}

  const SourceInfo& info() const override { return info_; }
  std::string PathOf(int64_t split) const override { return inner_->PathOf(split); }

  Result<std::unique_ptr<SplitReader>> Open(int64_t split, int64_t first_row,
                                            const ReadContext& context) const override {
    return inner_->Open(split, first_row, context);
  }

  void Prefetch(int64_t split, int64_t first_row, const ReadContext& context) const override {
    inner_->Prefetch(split, first_row, context);
  }

  Result<std::vector<int64_t>> CountBlocks(int64_t split,
                                           const ReadContext& context) const override {
    return inner_->CountBlocks(split, context);
  }

  std::shared_ptr<RunState> NewRunState() const override { return inner_->NewRunState(); }
  SourcePtr Select(const std::vector<std::string>& /*columns*/) const override { return nullptr; }

 protected:
  SourcePtr inner_;
  SourceInfo info_;
};

/// Adds the column "path", which names each row's file.
Result<SourcePtr> WithPaths(SourcePtr source);

/// Exactly these columns, also of a source that saves nothing by leaving out the others.
SourcePtr WithColumns(SourcePtr source, const std::vector<std::string>& columns);

/// Remembers the answers of CountBlocks, also for the sources that Select makes of it.
SourcePtr WithCountCache(SourcePtr source);

/// The first `rows` rows. Counts the splits that hold them.
Result<SourcePtr> HeadOf(SourcePtr source, int64_t rows, const ReadContext& context);

}  // namespace feedrail::internal
