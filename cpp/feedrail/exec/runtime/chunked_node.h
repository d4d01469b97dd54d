#pragma once

#include "feedrail/exec/runtime/stream.h"

namespace feedrail::internal {

/// The rows of a stream that its reader keeps, for statistics. Each use counts them down.
struct RowsToKeep {
  int64_t skip = 0;
  int64_t most = kEndless;
  std::shared_ptr<RowsToKeep> later;  ///< What a later step keeps of those.
};

/// A node whose output comes in chunks that can only be made whole: a function's result for a
/// block, a shuffle window, a round of a mix. A subclass deals with *states*, its cursors between
/// chunks. This class adds the places inside a chunk, which it reaches by making the chunk again.
/// A chunk that was begun under other weights of a mix is finished under those.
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

  /// A state from which `rows` rows come as they do from `state`, and then those of the weights in
  /// force. Null for a node that has to finish its chunk.
  virtual CursorPtr CutShort(const CursorPtr& /*state*/, int64_t /*rows*/) const { return nullptr; }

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
