#include "feedrail/exec/operators/concatenate.h"

#include <arrow/record_batch.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "feedrail/core/random.h"
#include "feedrail/exec/runtime/parallel_stage.h"

namespace feedrail::internal {
namespace {

/// The first document of `input`, less the tokens that are `used`.
struct Remnant {
  int64_t used = 0;
  CursorPtr input;
  int64_t weighting = 0;  ///< Under other weights of a mix, another document may be the first.

  auto fields() { return std::tie(used, input, weighting); }
};

/// The `remnants` that other ranks had left come first, then the documents from `next` on.
struct ConcatCursor {
  int64_t key = 0;   ///< With `rows`, the next row's Position.
  int64_t rows = 0;  ///< Since the documents were shared out.
  Remnant next;
  CursorPtr after_next;  ///< Set if `next` is partly used.
  std::vector<Remnant> remnants;

  auto fields() { return std::tie(key, rows, next, after_next, remnants); }
};

/// A block of the input, or one remnant.
struct DocumentRun {
  ResumePoint resume_point;
  std::optional<size_t> remnant;  ///< Its number among those of the stream.
};

/// Where the documents stand after a packed row.
struct RowEnd {
  RowRef document;
  int64_t used = 0;  ///< 0 if all of it is.
};

/// A block of packed rows, before its tokens are copied.
struct ConcatDraft {
  std::vector<BatchPtr> documents;
  std::vector<std::shared_ptr<Reservation>> memory;
  PackLayout layout;
  std::vector<DocumentRun> runs;
  std::vector<RowEnd> ends;
  Timeline waits;
};

/// Reads documents and lays them out.
class Concatenator {
 public:
  Concatenator(NodePtr input, int op, const Packer& packer, int64_t block_rows, ConcatCursor start,
               StreamContext context)
      : node_(std::move(input)),
        op_(op),
        packer_(packer),
        block_rows_(block_rows),
        start_(std::make_shared<const ConcatCursor>(std::move(start))),
        at_(EncodeCursor(*start_)),
        rows_(start_->rows),
        context_(std::move(context)) {}

  /// Up to the end of a block. Without rows at the end of the input.
  Result<ConcatDraft> Next() {
    ConcatDraft draft;
    is_in_draft_ = false;
    const int64_t length = packer_.options().length;
    int64_t filled = 0;
    RowEnd end;
    bool is_due = false;
    while (rows_ % block_rows_ + draft.layout.rows() < block_rows_ && !(is_due && filled == 0)) {
      ARROW_ASSIGN_OR_RAISE(const bool has_tokens, FindTokens(draft.waits));
      if (!has_tokens) break;
      if (!std::exchange(is_in_draft_, true)) {
        is_due = is_due || (filled > 0 && IsTrickle());
        draft.documents.push_back(block_.rows);
        draft.memory.push_back(block_.memory);
        draft.runs.push_back({block_.resume_point, remnant_});
      }
      const RowRef document{static_cast<uint32_t>(draft.runs.size() - 1), row_};
      const int64_t count = std::min(lengths_[row_] - used_, length - filled);
      draft.layout.fragments.push_back({document, used_, count});
      used_ = (used_ + count) % lengths_[row_];
      row_ += used_ == 0 ? 1 : 0;
      end = {document, used_};
      filled = (filled + count) % length;
      if (filled > 0) continue;
      draft.layout.EndRow();
      draft.ends.push_back(end);
    }
    if (filled > 0) {
      draft.layout.EndRow();
      draft.ends.push_back(end);
    }
    return draft;
  }

  /// For the draft that Next gave last.
  ResumePoint ResumePointOf(ConcatDraft& draft) {
    const int64_t rows = draft.layout.rows();
    ResumePoint point([start = start_, before = at_, first = std::exchange(rows_, rows_ + rows),
                       weighting = context_.weighting, runs = std::move(draft.runs),
                       ends = std::move(draft.ends)](int64_t consumed) {
      if (consumed == 0) return before;
      const RowEnd& end = ends[consumed - 1];
      ConcatCursor after = After(*start, runs[end.document.source], end);
      after.key = start->key;
      after.next.weighting = weighting;
      after.rows = first + consumed;
      return EncodeCursor(std::move(after));
    });
    at_ = point.After(rows);
    return point;
  }

  /// The columns of documents that gave no row, or null.
  SchemaPtr schema() const {
    return block_.rows ? block_.rows->schema() : input_ ? input_->empty_schema() : nullptr;
  }

 private:
  static ConcatCursor After(const ConcatCursor& start, const DocumentRun& run, RowEnd end) {
    if (!run.remnant) {
      const CursorPtr after = run.resume_point.After(end.document.row + 1);
      if (end.used == 0) return {.next = {0, after}};
      return {.next = {end.used, run.resume_point.After(end.document.row)}, .after_next = after};
    }
    ConcatCursor at = start;
    const auto done = static_cast<ptrdiff_t>(*run.remnant) + (end.used == 0 ? 1 : 0);
    at.remnants.erase(at.remnants.begin(), at.remnants.begin() + done);
    if (end.used > 0) at.remnants.front().used = end.used;
    return at;
  }

  /// Whether the input's block is so small that a block of rows would wait for many like it. The
  /// row that reaches into it then ends a block, which is so wherever the stream was resumed.
  bool IsTrickle() const {
    return 4 * std::reduce(lengths_.begin(), lengths_.end()) <
           block_rows_ * packer_.options().length;
  }

  /// Moves on to a document that has tokens left. False at the end.
  Result<bool> FindTokens(Timeline& waits) {
    while (true) {
      while (row_ < lengths_.size() && lengths_[row_] == 0) ++row_;
      if (row_ < lengths_.size()) return true;
      ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, TakeBlock(waits));
      const bool has_ended = !block;
      if (block) {
        block_ = *std::move(block);
        is_in_draft_ = false;
        row_ = 0;
        const bool has_file = block_.origin && !block_.origin->path.empty();
        ARROW_RETURN_NOT_OK(WithContext(packer_.Measure(*block_.rows).Value(&lengths_),
                                        has_file ? "pack: " + block_.origin->path : "pack"));
      }
      if (used_ > 0 && (has_ended || used_ >= lengths_[0])) {
        return Status::Invalid(
            "pack cannot resume: the document that it was in is shorter now. A function before "
            "it must give the same rows again, so use fr.rng() for its draws.");
      }
      if (has_ended) return false;
    }
  }

  Result<std::optional<Block>> TakeBlock(Timeline& waits) {
    if (input_) return input_->Take(kEndless, waits);
    const bool is_remnant = remnants_read_ < start_->remnants.size();
    const Remnant& from = is_remnant ? start_->remnants[remnants_read_] : start_->next;
    remnant_ = is_remnant ? std::optional(remnants_read_++) : std::nullopt;
    used_ = from.used;
    StreamContext context = context_;
    context.read_ahead = context.read_ahead && !is_remnant;
    if (is_remnant) context.weighting = from.weighting;
    ARROW_ASSIGN_OR_RAISE(StreamPtr stream, node_->Open(from.input, context));
    Input input(std::move(stream), from.input, op_);
    if (is_remnant) return input.Take(1, waits);
    return input_.emplace(std::move(input)).Take(kEndless, waits);
  }

  NodePtr node_;
  int op_;
  const Packer& packer_;
  int64_t block_rows_;
  std::shared_ptr<const ConcatCursor> start_;
  CursorPtr at_;
  int64_t rows_;
  StreamContext context_;

  size_t remnants_read_ = 0;
  std::optional<Input> input_;  ///< Opened after the last remnant.
  Block block_;
  std::optional<size_t> remnant_;
  std::vector<int64_t> lengths_;
  bool is_in_draft_ = false;
  uint32_t row_ = 0;
  int64_t used_ = 0;
};

class ConcatNode final : public Node {
 public:
  ConcatNode(NodePtr input, int op, std::shared_ptr<const Packer> packer, int64_t block_rows)
      : input_(std::move(input)), op_(op), packer_(std::move(packer)), block_rows_(block_rows) {}

  Result<StreamPtr> Open(const CursorPtr& cursor, const StreamContext& context) const override {
    context.run->stats->Update([&](Report& r) { r.operators[op_].concurrency = r.threads; });
    return ParallelStage::Start(context, {.op = op_},
                                [self = Self<ConcatNode>(), cursor](ParallelStage& stage) {
                                  return self->Feed(DecodeCursor<ConcatCursor>(cursor), stage);
                                });
  }

  Result<Cursors> Reshard(const Cursors& cursors, ShardAssigner& assigner,
                          const StreamContext& context) const override {
    Cursors inputs;
    std::vector<Remnant> remnants;
    uint64_t key = 0;
    for (const CursorPtr& cursor : cursors) {
      const auto at = DecodeCursor<ConcatCursor>(cursor);
      key = Hash(key, at.key, at.rows);
      std::ranges::copy(at.remnants, std::back_inserter(remnants));
      if (at.next.used > 0) remnants.push_back(at.next);
      inputs.push_back(at.next.used > 0 ? at.after_next : at.next.input);
    }
    const std::vector<ShardAssigner::Share> parts = assigner.Assign(std::ssize(remnants));
    ARROW_ASSIGN_OR_RAISE(Cursors shares, input_->Reshard(inputs, assigner, context));
    for (size_t i = 0; i < shares.size(); ++i) {
      shares[i] = EncodeCursor(ConcatCursor{
          .key = static_cast<int64_t>(Hash(key, assigner.rank + i, assigner.world)),
          .next = {0, shares[i]},
          .remnants = {remnants.begin() + parts[i].begin, remnants.begin() + parts[i].end}});
    }
    return shares;
  }

  Result<int64_t> Count(const CursorPtr& cursor, const StreamContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(const int64_t documents,
                          input_->Count(DecodeCursor<ConcatCursor>(cursor).next.input, context));
    return documents == kEndless || context.count == CountKind::kEstimated ? documents
                                                                           : kUnknownCount;
  }

  bool Accepts(const Cursor& cursor) const override {
    const auto at = TryDecodeCursor<ConcatCursor>(cursor);
    const auto is_sound = [&](const Remnant& each) {
      return IsCount(each.used) && IsCount(each.weighting) && input_->Accepts(each.input);
    };
    return at && IsCount(at->rows) && is_sound(at->next) && input_->Accepts(at->after_next) &&
           std::ranges::all_of(at->remnants, is_sound);
  }

 private:
  Status Feed(ConcatCursor start, ParallelStage& stage) const {
    StreamContext context = stage.context();
    context.ordered = true;
    if (start.next.used > 0 && start.next.weighting != context.weighting) {
      start.remnants.push_back(std::exchange(start.next, {0, std::exchange(start.after_next, {})}));
    }
    Concatenator concatenator(input_, op_, *packer_, block_rows_, start, context);
    const uint64_t key = Hash(HashText("pack"), op_, start.key);
    for (int64_t first = start.rows;;) {
      ARROW_RETURN_NOT_OK(stage.AwaitRoom(0));
      ARROW_ASSIGN_OR_RAISE(ConcatDraft draft, concatenator.Next());
      const int64_t rows = draft.layout.rows();
      if (rows == 0)
        return first == start.rows ? SubmitColumns(concatenator.schema(), stage) : Status();
      Block block{.position = {key, std::exchange(first, first + rows)},
                  .resume_point = concatenator.ResumePointOf(draft)};
      Timeline waits = std::exchange(draft.waits, {});
      stage.Submit(
          std::move(waits), rows,
          [block = std::move(block), draft = std::move(draft), rows, op = op_,
           packer = packer_](const auto& /*emit*/) -> Result<Block> {
            const TaskClock::Scope timed(op);
            Block made = block;
            ARROW_RETURN_NOT_OK(WithContext(
                packer->Fill(draft.documents, draft.layout, 0, rows).Value(&made.rows), "pack"));
            TaskClock::Current()->CountOutput(op, rows, BytesOf(*made.rows));
            return made;
          });
    }
  }

  Status SubmitColumns(const SchemaPtr& documents, ParallelStage& stage) const {
    if (!documents) return {};
    ARROW_ASSIGN_OR_RAISE(const SchemaPtr schema, packer_->OutputSchema(*documents));
    ARROW_ASSIGN_OR_RAISE(BatchPtr empty, EmptyBatch(schema));
    stage.Submit({}, 0, [empty](const auto&) -> Result<Block> { return Block{.rows = empty}; });
    return {};
  }

  NodePtr input_;
  int op_;
  std::shared_ptr<const Packer> packer_;
  int64_t block_rows_;
};

}  // namespace

NodePtr MakeConcatNode(NodePtr input, int op, std::shared_ptr<const Packer> packer,
                       int64_t block_rows) {
  return std::make_shared<ConcatNode>(std::move(input), op, std::move(packer), block_rows);
}

}  // namespace feedrail::internal
