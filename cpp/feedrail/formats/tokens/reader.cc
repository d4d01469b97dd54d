#include "feedrail/formats/tokens/reader.h"

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>

#include <algorithm>
#include <span>
#include <utility>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/formats/tokens/documents.h"

namespace feedrail::internal::tok {
namespace {

/// The documents whose bounds are looked up together. A block ends with them.
constexpr int64_t kBoundsAtOnce = int64_t{1} << 13;
constexpr int64_t kMostSoughtTokens = int64_t{1} << 19;

class TokenReader final : public SplitReader {
 public:
  TokenReader(CatalogPtr catalog, const TokenSplit& split, int64_t first_row, int64_t block_tokens,
              bool gives_tokens, ReadContext context)
      : catalog_(std::move(catalog)),
        file_(*split.file),
        split_(split),
        first_row_(first_row),
        block_tokens_(block_tokens),
        gives_tokens_(gives_tokens),
        context_(std::move(context)) {
    if (file_.cut == TokenFile::Cut::kAtSeparators) {
      unsearched_ = file_.TokensIn(split.begin, split.end);
    } else {
      row_ = first_row / kBoundsAtOnce * kBoundsAtOnce;
    }
  }

  Result<std::optional<SourceBlock>> Next() override {
    if (!file_.damage.ok()) {
      ARROW_RETURN_NOT_OK(context_.tolerate(file_.damage));
      return std::nullopt;
    }
    while (true) {
      ARROW_RETURN_NOT_OK(context_.cancellation->Check());
      if (block_.empty()) {
        const Result<bool> found =
            file_.cut == TokenFile::Cut::kAtSeparators ? SearchForBlock() : LookUpBlock();
        if (IsDataError(found.status())) {
          ARROW_RETURN_NOT_OK(context_.tolerate(found.status()));
          return std::nullopt;
        }
        ARROW_RETURN_NOT_OK(found.status());
        if (!*found) return std::nullopt;
        Pass(std::clamp<int64_t>(first_row_ - row_, 0, std::ssize(block_)));
        continue;
      }
      const int64_t first = row_;
      ARROW_ASSIGN_OR_RAISE(BatchPtr rows, TakeSoundRows());
      if (rows) return SourceBlock{std::move(rows), first};
    }
  }

  int64_t HeldBytes() const override {
    return (stored_ ? stored_->size() : 0) +
           static_cast<int64_t>(documents_.capacity() * sizeof(Stretch));
  }

 private:
  void Pass(int64_t rows) {
    block_ = block_.subspan(rows);
    row_ += rows;
    if (block_.empty()) stored_.reset();
  }

  /// The block up to its first bad document. Null if that comes first, and has been skipped.
  Result<BatchPtr> TakeSoundRows() {
    Status failure;
    int64_t count = 0;
    while (count < std::ssize(block_) && failure.ok()) {
      failure = catalog_->CheckLength(file_, block_[count]);
      count += failure.ok() ? 1 : 0;
    }
    BatchPtr rows = BareRows(count);
    if (count > 0 && gives_tokens_) {
      const Stretch all{block_[0].begin, block_[count - 1].end};
      if (!stored_ || all.end > held_.end) ARROW_RETURN_NOT_OK(Load(all));
      ARROW_ASSIGN_OR_RAISE(auto batch, DocumentBatch::Make(*catalog_, block_.first(count)));
      for (int64_t row = 0; row < count; ++row) {
        const uint8_t* tokens = stored_->data() + (block_[row].begin - held_.begin) * width();
        if (batch.Fill(row, file_, tokens)) continue;
        failure = MisfitError(*catalog_, file_, block_[row], tokens);
        count = row;
      }
      rows = batch.Finish(count);
    }
    Pass(std::max<int64_t>(1, count));
    if (count > 0) return rows;
    ARROW_RETURN_NOT_OK(context_.tolerate(failure));
    return nullptr;
  }

  Result<bool> LookUpBlock() {
    if (looked_up_.empty()) {
      if (first_row_ >= split_.end - split_.begin) return false;
      const int64_t count = std::min(kBoundsAtOnce, split_.end - split_.begin - row_);
      if (count <= 0) return false;
      ARROW_ASSIGN_OR_RAISE(const auto bounds, catalog_->Bounds(file_, split_.begin + row_, count,
                                                                context_.io, index_));
      documents_.clear();
      for (int64_t i = 0; i < count; ++i) documents_.push_back({bounds[i], bounds[i + 1]});
      looked_up_ = documents_;
    }
    // What is not much more than a block is not cut in two.
    const int64_t begin = looked_up_[0].begin;
    size_t count = looked_up_.size();
    if (looked_up_.back().end - begin > block_tokens_ * 3 / 2) {
      count = std::ranges::upper_bound(looked_up_, begin + block_tokens_, {}, &Stretch::end) -
              looked_up_.begin();
    }
    block_ = looked_up_.first(std::max<size_t>(1, count));
    looked_up_ = looked_up_.subspan(block_.size());
    return true;
  }

  /// Finds the documents that lie in the next `block_tokens_`, which may be none.
  Result<bool> SearchForBlock() {
    if (unsearched_.size() == 0) return false;
    const Stretch part{unsearched_.begin,
                       std::min(unsearched_.end, unsearched_.begin + block_tokens_)};
    unsearched_.begin = part.end;
    ARROW_RETURN_NOT_OK(Load({part.begin, std::min(file_.tokens, part.end + overhang())}));
    std::vector<uint32_t> places;
    FindToken(file_.type, stored_->data(), held_.size(), *catalog_->separator, 0, places);
    documents_.clear();
    std::optional<int64_t> begin;  // Of the document whose end is to come.
    if (part.begin == 0 && (places.empty() || places[0] != 0)) begin = 0;
    for (const uint32_t each : places) {
      const int64_t place = part.begin + each;
      if (begin) documents_.push_back({*std::exchange(begin, std::nullopt), place});
      if (place >= part.end) break;
      if (place + 1 < file_.tokens) begin = place + 1;
    }
    if (begin) {
      ARROW_ASSIGN_OR_RAISE(const int64_t end, SeekEnd(*begin));
      documents_.push_back({*begin, end});
    }
    block_ = documents_;
    return true;
  }

  /// Of a document that goes on past what is held. It gives up where that is too long.
  Result<int64_t> SeekEnd(int64_t begin) {
    std::vector<uint32_t> places;
    for (int64_t step = overhang();; step = std::min(2 * step, kMostSoughtTokens)) {
      const int64_t at = held_.end;
      if (at == file_.tokens || !catalog_->CheckLength(file_, {begin, at}).ok()) return at;
      ARROW_RETURN_NOT_OK(context_.cancellation->Check());
      const int64_t count = std::min(step, file_.tokens - at);
      const int64_t bytes = (held_.size() + count) * width();
      if (bytes > stored_->capacity()) ARROW_RETURN_NOT_OK(stored_->Reserve(bytes * 3 / 2));
      ARROW_RETURN_NOT_OK(stored_->Resize(bytes, /*shrink_to_fit=*/false));
      uint8_t* more = stored_->mutable_data() + held_.size() * width();
      ARROW_RETURN_NOT_OK(Read({at, at + count}, more));
      held_.end += count;
      FindToken(file_.type, more, count, *catalog_->separator, 0, places);
      if (!places.empty()) return at + places[0];
    }
  }

  Status Load(Stretch tokens) {
    held_ = tokens;
    ARROW_ASSIGN_OR_RAISE(stored_,
                          arrow::AllocateResizableBuffer(tokens.size() * width(), BufferPool()));
    return Read(tokens, stored_->mutable_data());
  }

  Status Read(Stretch tokens, uint8_t* out) {
    if (!handle_) {
      ARROW_ASSIGN_OR_RAISE(handle_, catalog_->Open(file_.entry, context_.io));
    }
    // A remote file is fetched in larger requests than small blocks would make.
    if (tokens.end > announced_end_) {
      const bool is_separated = file_.cut == TokenFile::Cut::kAtSeparators;
      announced_end_ =
          std::max(tokens.end, is_separated ? unsearched_.end + overhang() : documents_.back().end);
      ARROW_RETURN_NOT_OK(handle_->WillNeed(
          {{file_.OffsetOf(tokens.begin), (announced_end_ - tokens.begin) * width()}}));
    }
    return handle_->ReadAt(file_.OffsetOf(tokens.begin), tokens.size() * width(), false, out)
        .status();
  }

  /// What is read beyond a block's part of a flat file, in the hope that its last document ends
  /// there.
  int64_t overhang() const { return std::clamp<int64_t>(block_tokens_ / 16, 1024, 8192); }

  int64_t width() const { return file_.type.width; }

  CatalogPtr catalog_;
  const TokenFile& file_;
  TokenSplit split_;
  int64_t first_row_;
  int64_t block_tokens_;
  bool gives_tokens_;
  ReadContext context_;
  FilePtr handle_;
  int64_t announced_end_ = 0;
  FilePtr index_;

  Stretch unsearched_;
  std::vector<Stretch> documents_;
  std::span<const Stretch> looked_up_;  ///< Those of them that follow the block.
  std::span<const Stretch> block_;      ///< What is left of it.
  int64_t row_ = 0;                     ///< The first of those.
  std::unique_ptr<arrow::ResizableBuffer> stored_;
  Stretch held_;  ///< In `stored_`.
};

}  // namespace

std::unique_ptr<SplitReader> ReadTokenSplit(CatalogPtr catalog, const TokenSplit& split,
                                            int64_t first_row, int64_t block_tokens,
                                            bool gives_tokens, const ReadContext& context) {
  return std::make_unique<TokenReader>(std::move(catalog), split, first_row, block_tokens,
                                       gives_tokens, context);
}

}  // namespace feedrail::internal::tok
