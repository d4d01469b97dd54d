#pragma once

#include "feedrail/exec/runtime/stream.h"

namespace feedrail::internal {

/// A node whose output comes in chunks that can only be made whole: a function's result for a
/// block, a shuffle window, a round of a mix. A subclass deals with *states*, its cursors between
/// chunks. This class adds the places inside a chunk, which it reaches by making the chunk again.
class ChunkedNode : public Node {
 public:
  Result<StreamPtr> Open(const CursorPtr& cursor, const StreamContext& context) const final;
  Result<Cursors> Reshard(const Cursors& cursors, ShardAssigner& assigner,
                          const StreamContext& context) const final;
  Result<Spot> Find(const CursorPtr& cursor, int64_t row, const StreamContext& context) const final;
  Result<int64_t> Count(const CursorPtr& cursor, const StreamContext& context) const final;
  bool Accepts(const Cursor& cursor) const final;

  /// The resume point for a block that starts `offset` rows into a chunk of `rows` rows (-1 if
  /// unknown).
  static ResumePoint ResumePointIn(CursorPtr from, CursorPtr to, int64_t rows, int64_t offset);

  /// How much of the stream is wanted.
  enum class Extent : uint8_t {
    kAll,
    kAFewChunks,  ///< So do not work ahead.
    kOneChunk,    ///< And end after it. Asked only of nodes whose resume points can have -1 rows.
  };

  virtual Result<StreamPtr> OpenState(const CursorPtr& state, const StreamContext& context,
                                      Extent extent) const = 0;

 protected:
  virtual Result<Cursors> ReshardStates(const Cursors& states, ShardAssigner& assigner,
                                        const StreamContext& context) const = 0;
  /// Its resume point is one of ResumePointIn.
  virtual Result<Spot> FindFrom(const CursorPtr& state, int64_t row,
                                const StreamContext& context) const = 0;
  virtual bool AcceptsState(const Cursor& state) const = 0;
  virtual Result<int64_t> CountState(const CursorPtr& state,
                                     const StreamContext& context) const = 0;
};

}  // namespace feedrail::internal
