#pragma once

#include <cstdint>

namespace feedrail::internal {

/// Every size that decides the order of rows: how sources are cut into splits and blocks, and how
/// streams interleave, shuffle and mix them.
///
/// A loader state names the version that it was saved under, and its epoch is compiled with that
/// policy. So the defaults below, which are version 1, never change. Another order is another
/// version in ordering.cc. The generators of random.h and the layouts of cursors are common to all
/// versions.
struct OrderingPolicy {
  int version = 1;

  /// The decoded size that a block aims for.
  int64_t block_bytes = int64_t{4} << 20;

  struct Shuffle {
    int64_t default_window_bytes = int64_t{128} << 20;
    int64_t most_default_window_rows = int64_t{1} << 20;
    /// The splits that a shuffle reads at once, and so the fewest places that a window draws from.
    /// Each holds a block, so there are more only where the window has room for a block of each.
    int64_t fewest_interleaved = 16;
    int64_t most_interleaved = 64;
    int64_t fewest_interleaved_if_wide = 4;
    /// The places that a window draws from where the source can be cut anywhere. Data sorted by
    /// label needs several for each label. A piece has at least these rows or these bytes, to be
    /// worth a task.
    int64_t pieces_in_window = 512;
    int64_t piece_rows = 1024;
    int64_t piece_bytes = int64_t{256} << 10;
    /// A sharded source that can be cut anywhere gets this many splits to permute, so that a
    /// rank's rows change from epoch to epoch.
    int64_t splits_for_ranks = 256;
    /// The most inputs of a union that take turns at once. Further ones wait for one to end.
    int64_t most_open_inputs = 16;
    /// A chunk of storage stays one block up to this size, so that its batches need no second copy.
    int64_t largest_chunk_block = int64_t{64} << 20;
  } shuffle;

  /// The rows that a mix draws at a time.
  int64_t mix_round_rows = 1024;

  struct Functions {
    /// A small dataset is cut into this many blocks for a function, so that all threads get some.
    int64_t fewest_blocks = 64;
    /// The rows that are worth a call of a function which names no batch size.
    int64_t usual_rows = 1024;
    /// A filter's blocks hold this many of a later function's batches, lest those all be short.
    int64_t batches_before_filter = 4;
    /// The most results that are joined into one block.
    int64_t most_joined_results = 1024;
  } functions;
};

/// The policy of every epoch that starts afresh.
const OrderingPolicy& CurrentOrdering();

/// Null for a version that this release does not know.
const OrderingPolicy* FindOrdering(int64_t version);

}  // namespace feedrail::internal
