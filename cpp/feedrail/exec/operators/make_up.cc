#include "feedrail/exec/operators/make_up.h"

#include <arrow/record_batch.h>

#include <utility>

#include "feedrail/core/wide_rows.h"

namespace feedrail::internal {
namespace {

/// A donor's rows. They have a run of their own, so that no skip or row is counted twice.
class Donation {
 public:
  Donation(Donor donor, CursorPtr next, int op, const StreamContext& context)
      : donor_(std::move(donor)), next_(std::move(next)), op_(op), context_(context) {
    std::vector<OperatorInfo> operators;
    context.run->stats->Update([&](Report& report) {
      for (const OperatorReport& each : report.operators) operators.push_back(each.info);
    });
    context_.run = std::make_shared<Run>(context.run->settings, operators, Now());
    context_.read_ahead = false;
    ++context_.wraps;
  }

  ~Donation() {
    input_.reset();
    context_.run->Close();
  }

  Donation(const Donation&) = delete;
  Donation& operator=(const Donation&) = delete;

  Result<Block> Take(int64_t rows) {
    Timeline waits;
    while (true) {
      if (!input_) ARROW_RETURN_NOT_OK(OpenNext());
      ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, input_->Take(rows, waits));
      if (block) return *std::move(block);
      // A rank's share is taken again and again. One with no rows left borrows from all.
      if (from_ == From::kNext || input_->blocks() == 0) {
        from_ = static_cast<From>(static_cast<int>(from_) + 1);
      }
      input_.reset();
      ++context_.wraps;
    }
  }

 private:
  enum class From : uint8_t { kNext, kShare, kAll, kNowhere };

  Status OpenNext() {
    if (from_ == From::kNowhere) {
      return DataError("every row was skipped, so shard() has none to repeat in their place.");
    }
    CursorPtr start = from_ == From::kNext ? next_ : nullptr;
    if (from_ == From::kShare) {
      ShardAssigner own{context_.place.rank, context_.place.world};
      ARROW_ASSIGN_OR_RAISE(start, donor_.input->ShareOf({nullptr}, own, context_));
    }
    ARROW_ASSIGN_OR_RAISE(StreamPtr stream, donor_.open(start, context_));
    input_.emplace(std::move(stream), start, op_);
    return {};
  }

  Donor donor_;
  CursorPtr next_;
  int op_;
  StreamContext context_;
  From from_ = From::kNext;
  std::optional<Input> input_;
};

class MakingUp final : public Stream {
 public:
  MakingUp(StreamPtr input, Donor donor, int op, StreamContext context)
      : input_(std::move(input)), donor_(std::move(donor)), op_(op), context_(std::move(context)) {}

  Result<std::optional<Block>> Next() override {
    if (owed_ > 0) return NextRepeats();
    ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, input_->Next());
    if (!block) return block;
    given_ += block->num_rows();
    if (block->continued) return block;
    const auto chunk = DecodeCursor<InputChunk>(block->resume_point.After(0));
    owed_ = chunk.rows - std::exchange(given_, 0);
    if (owed_ <= 0) return block;

    last_ = *block;
    block->continued = true;
    block->ends_split = false;
    if (owed_ > block->num_rows()) {
      donation_.emplace(donor_, chunk.to, op_, context_);
    } else {
      own_ = Block(*block).TakeFront(owed_);
      // The loop may change the block's rows.
      if (!own_.remote) ARROW_RETURN_NOT_OK(Copy(own_.rows).Value(&own_.rows));
    }
    return block;
  }

 private:
  Result<std::optional<Block>> NextRepeats() {
    const Nanos begin = Now();
    Block repeats = std::exchange(own_, {});
    if (donation_) ARROW_RETURN_NOT_OK(donation_->Take(owed_).Value(&repeats));
    owed_ -= repeats.num_rows();
    Block block{.rows = repeats.rows,
                .origin = last_.origin,
                .ends_split = owed_ == 0 && last_.ends_split,
                .continued = owed_ > 0,
                .resume_point = last_.resume_point,
                .memory = context_.run->Reserve(op_, repeats.footprint()),
                .remote = repeats.remote};
    if (owed_ == 0) {
      donation_.reset();
      last_ = {};
    }
    block.timeline = {{begin, Now(), Activity::kWork, op_}};
    context_.run->stats->Update(
        [&](Report& report) { report.iterator.rows_repeated += block.num_rows(); });
    return block;
  }

  StreamPtr input_;
  Donor donor_;
  int op_;
  StreamContext context_;
  int64_t given_ = 0;  ///< Of the chunk so far.
  int64_t owed_ = 0;
  Block last_;  ///< Of a chunk that fell short.
  Block own_;
  std::optional<Donation> donation_;
};

}  // namespace

StreamPtr MakeUpSkips(StreamPtr chunks, Donor donor, int op, StreamContext context) {
  return std::make_unique<MakingUp>(std::move(chunks), std::move(donor), op, std::move(context));
}

}  // namespace feedrail::internal
