#pragma once

#include <algorithm>
#include <cstdint>

namespace feedrail::internal {

/// A small dataset of rows up to this size, such as a list of images, is cut into finer pieces. The
/// order of shuffled rows depends on it.
constexpr int64_t kShortRowBytes = 256;

/// Every size that decides the order of rows: how sources are cut into splits and blocks, and how
/// streams interleave, shuffle and mix them.
///
/// A loader state names the version that it was saved under, and its epoch is compiled with that
/// policy. So the defaults below, which are version 1, never change. Another order is another
/// version in ordering.cc. The generators of random.h and the layouts of cursors are common to all
/// versions.
struct OrderingPolicy {
  int version = 1;

  /// A shuffle draws from pieces in proportion, and ranks get their shares by arithmetic. The order
  /// of a source's rows then follows from its splits' row counts, never from where blocks end.
  bool draws_pieces = false;
  /// Parquet is entered at pages, and a plain tar file at any sample.
  bool enters_files = false;
  /// train_test_split goes by a row's file and its number there, not by its split.
  bool rows_have_identity = false;
  /// Decoders and functions end a block by the bytes that they have made so far.
  bool cuts_by_bytes = false;
  /// A function gets its `batch_size` in every call but the last.
  bool fills_batches = false;
  /// Under equal shards, repeats take the place of skipped rows.
  bool makes_up_skips = false;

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
    /// The rows in a turn of a user's source, which may be of any size.
    int64_t unknown_turn_rows = 64;
    /// A sharded source that can be cut anywhere gets this many splits to permute, so that a
    /// rank's rows change from epoch to epoch.
    int64_t splits_for_ranks = 256;
    /// Unless a function would get small batches by it, up to this many of these rows or more, so
    /// that each rank's batches mix too.
    int64_t most_splits_for_ranks = 4096;
    int64_t fewest_rows_for_ranks = 32;
    /// The least that a block aims for, however many streams and inputs divide the window.
    int64_t smallest_block = int64_t{64} << 10;
    /// A source up to this size is counted for its ranks, even where estimates would do.
    int64_t most_counted_bytes = int64_t{4} << 20;
    /// A filtered source is shared out by estimates only if each rank gets this many pieces.
    int64_t fewest_filtered_pieces = 8;
    /// The blocks that the streams and inputs which are open at once divide among them.
    int64_t shared_blocks = 8;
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
    /// A function's input is also cut after every so many blocks' rows, as estimated. Any rank can
    /// work those cuts out for another.
    int64_t blocks_in_cell = 8;
    int64_t blocks_in_chosen_cell = 64;
    /// The blocks that a function holds at once, between its result and its reader.
    int64_t blocks_held = 4;
    /// The most results that are joined into one block.
    int64_t most_joined_results = 1024;
  } functions;

  /// Each column of a block has objects of its own. With thousands of columns and few rows, those
  /// take more time and memory than the values, so wide blocks are larger. A source counts all its
  /// columns for this, whichever are selected.
  struct WideRows {
    int64_t column_bytes = int64_t{1} << 10;
    int64_t largest_block = int64_t{64} << 20;
    /// From this many columns on, a block has `fewest_rows`, as far as they fit `most_bytes`.
    int64_t many_columns = 500;
    int64_t fewest_rows = 64;
    int64_t most_bytes = int64_t{16} << 20;
  } wide_rows;

  /// How uncompressed text and TFRecord files are cut into splits.
  struct ByteRanges {
    int64_t smallest_split = int64_t{1} << 20;
    int64_t largest_split = int64_t{16} << 20;
    int64_t enough_splits = 64;  ///< For a shuffle to draw from.
    int64_t fewest_records = 8;
    /// Twice what finding a split's first record reads.
    int64_t smallest_refined_split = int64_t{512} << 10;
    int64_t most_refined_splits = int64_t{1} << 18;
  } byte_ranges;

  /// CSV, JSON and lines. The sample decides the types, and through them the blocks.
  struct Text {
    /// A dataset within both bounds is sampled whole, in about `probes` parts of a bounded size.
    int64_t small_dataset_bytes = int64_t{16} << 20;
    int64_t small_dataset_files = 1024;
    int64_t smallest_part = int64_t{2} << 20;
    int64_t largest_part = int64_t{32} << 20;
    /// A larger one is sampled in this many places.
    int64_t probes = 64;
    int64_t probe_bytes = int64_t{128} << 10;
    /// What a row counts for beyond its columns' fixed sizes, however short its text is.
    int64_t least_row_bytes = 8;
    /// How far a reader looks back for its first row, where rows may span lines. Long rows in the
    /// sample raise it. Refined splits are several times as long.
    int64_t usual_reach = int64_t{128} << 10;
    int64_t longest_reach = int64_t{64} << 20;
    /// The lines that tell JSON Lines, which can be cut, from JSON values that span lines.
    int64_t json_first_lines = 20;
    /// A JSON object with more keys than this uses them as data, and is no struct.
    int64_t json_most_members = 1000;
  } text;

  /// The sample decides the types, and the decoded size that a record's length stands for.
  struct TFRecord {
    /// A dataset within both bounds is sampled whole. The bytes bound its decompressed size too.
    int64_t small_dataset_bytes = int64_t{64} << 20;
    int64_t small_dataset_files = 1024;
    int64_t part_bytes = int64_t{4} << 20;
    /// A larger one is sampled in this many places.
    int64_t probes = 64;
    int64_t probe_bytes = int64_t{256} << 10;
  } tfrecord;

  /// The starts of some shards decide the columns and the estimated size of a row.
  struct Tar {
    int64_t sampled_shards = 32;
    int64_t sampled_bytes = int64_t{16} << 20;  ///< Of all of them together.
  } tar;

  struct Parquet {
    int64_t most_block_rows = int64_t{1} << 17;
    /// With more files, only `sampled_footers` are read at first, and each file is one split.
    int64_t most_footers = 10'000;
    int64_t sampled_footers = 256;
    /// The INT96 values that decide a column's time unit. A row group counts for at least what a
    /// request is worth.
    int64_t sampled_int96_values = int64_t{1} << 23;
    int64_t least_int96_values_in_group = 512;
  } parquet;

  struct Zarr {
    /// Steps grow up to this size in order to end where the chunks of several large arrays do.
    int64_t largest_common_step = int64_t{256} << 20;
    /// An array up to this size does not count for that, since the chunk cache holds all of it.
    int64_t small_array_bytes = int64_t{32} << 20;
    /// Rows are shuffled as they leave the chunks if a chunk has this much of each in one piece.
    int64_t shortest_scattered_row = 1024;
  } zarr;

  /// Sources with a row for each file.
  struct WholeFiles {
    /// The least that a file adds to a block: opening it costs as much as reading this many bytes.
    int64_t least_file_bytes = int64_t{4} << 10;
    /// Stands for a row's path and label, so that its size stays the same if the dataset is moved.
    int64_t other_row_bytes = 256;
  } whole_files;

  /// Sources that can reach any row directly: NumPy files, and rows in memory.
  struct RandomAccess {
    int64_t most_refined_splits = int64_t{1} << 20;
    /// In memory, a block may have this many times the usual bytes. A split that the user made, as
    /// a table, stays one block up to `most_blocks_in_table` times.
    int64_t most_blocks_joined = 2;
    int64_t most_blocks_in_table = 16;
  } random_access;

  struct Images {
    /// The images that are taken to fill a block, if decoding does not resize them.
    int64_t rows_of_unknown_size = 16;
    /// A block of one shape is larger than usual only to keep a later function's batch whole.
    int64_t largest_block = int64_t{64} << 20;
  } images;

  /// What a block of so many columns aims for, where one of a few aims for `usual`. Were blocks all
  /// of one size, ten times the columns would be a hundred times the arrays.
  int64_t BlockBytesOfWidth(int64_t columns, int64_t usual) const {
    return std::max(usual, std::min(columns * wide_rows.column_bytes, wide_rows.largest_block));
  }

  /// The fewest rows in such a block, for a format that cuts by the `row_bytes` that it stores.
  int64_t FewestRowsOfWidth(int64_t columns, int64_t row_bytes) const {
    if (columns < wide_rows.many_columns) return 0;
    return std::min(wide_rows.fewest_rows, wide_rows.most_bytes / std::max<int64_t>(1, row_bytes));
  }
};

/// The policy of every epoch that starts afresh.
const OrderingPolicy& CurrentOrdering();

/// Null for a version that this release does not know.
const OrderingPolicy* FindOrdering(int64_t version);

}  // namespace feedrail::internal
