#pragma once

// How the pieces of a source give their rows. They are read in groups, whose members take turns
// in proportion to their sizes. A group of small pieces has one member.

#include <memory>
#include <vector>

#include "feedrail/exec/runtime/rounds.h"
#include "feedrail/exec/scan/pieces.h"
#include "feedrail/exec/scan/source_node.h"

namespace feedrail::internal {

/// A member of a group: rows [first, end) of a piece, of which those before `row` are gone.
struct OpenPiece {
  int64_t position = 0;
  int64_t first = 0;
  int64_t row = 0;
  int64_t end = kEndless;
  /// What its turns are in proportion to. By blocks, the row at which its turn ends.
  int64_t size = 0;

  auto fields() { return std::tie(position, first, row, end, size); }

  bool has_ended() const { return row >= end; }
  SequenceRange left() const {
    return end == kEndless ? SequenceRange{position, row, position + 1, 0}
                           : SequenceRange{position, row, position, end};
  }
};

struct PieceCursor {
  bool is_counted = false;  ///< Its share was cut by exact counts, which its groups go by too.
  int64_t round = 0;
  int64_t turn = 0;
  CursorPtr rest;  ///< The SequenceRanges after the group. Null for the whole source.
  std::vector<OpenPiece> group;

  auto fields() { return std::tie(is_counted, round, turn, rest, group); }
};

/// A source's pieces, and the rules by which its node groups them.
struct PieceRules {
  std::shared_ptr<const Pieces> pieces;
  int64_t most_in_group = 1;
  int64_t turn_rows = kEndless;
  BlockShape shape;
  bool has_sizes = true;   ///< False if nothing is known of them, so that all get equal turns.
  bool by_blocks = false;  ///< See SourceInfo::takes_turns_by_blocks.

  SequenceRanges RestOf(const PieceCursor& at) const;

  /// All that a cursor has left, in the order in which it is first read.
  SequenceRanges LeftOf(const PieceCursor& at) const;

  /// Of so many parts, those in the groups before the one that has part `part`. The groups are of
  /// nearly one size, lest the epoch end on a few pieces.
  int64_t GroupStart(int64_t parts, int64_t part) const;

  /// Replaces the cursor's group by the next, which it takes from `rest`. None is left at the end.
  Status NextGroup(PieceCursor& at, SequenceRanges& rest, const PieceOrder& order,
                   const StreamContext& context) const;

  /// By blocks, a turn lasts to the end of the next block, or for `turn_rows` if that is sooner.
  void BeginTurn(OpenPiece& piece) const;

  Rounds RoundsOf(const PieceCursor& at) const;
};

/// For rows that begin where the member whose turn it is stands. If `ends_after` is not negative,
/// that many are its last.
ResumePoint ResumePointInPiece(PieceCursor at, int64_t ends_after);

/// `feed` reads what `at` has left.
StreamPtr StreamPieces(std::unique_ptr<SplitFeed> feed, PieceRules rules, PieceCursor at, int op,
                       StreamContext context);

}  // namespace feedrail::internal
