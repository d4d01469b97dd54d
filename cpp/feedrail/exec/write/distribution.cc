#include "feedrail/exec/write/distribution.h"

#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "feedrail/exec/write/partitions.h"

namespace feedrail::internal {
namespace {

/// What an array costs beside its values, which matters when many partitions each get a few rows.
constexpr int64_t kArrayOverhead = 512;

/// A partition's rows wait until they fill a file, or until memory is short and they are the most.
/// So any number of partitions needs no more open files than there are threads.
class Distributor {
 public:
  Distributor(const Distribution& options, Run& run, FileWriters& writers)
      : options_(options),
        run_(run),
        writers_(writers),
        is_bounded_(options.target_file_bytes > 0 || options.most_file_rows > 0),
        is_partitioned_(!options.partition_columns.empty()) {}

  Status DistributeAll() {
    SchemaKeeper keeper(options_.schema);
    bool has_rows = false;
    while (true) {
      ARROW_RETURN_NOT_OK(writers_.Await(/*all=*/false));
      ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, options_.next());
      if (!block) break;
      has_rows = true;
      ARROW_RETURN_NOT_OK(Admit(keeper, *block));
      ARROW_RETURN_NOT_OK(is_partitioned_ ? Scatter(*block) : Append({}, *std::move(block)));
    }
    while (!open_.empty()) ARROW_RETURN_NOT_OK(Close(open_.begin()));
    // Even without rows there is a file, which keeps the columns where the format can.
    if (!has_rows) writers_.Add(writers_.Begin(options_.empty_schema()), {});
    return writers_.Await(/*all=*/true);
  }

 private:
  struct OpenFile {
    std::shared_ptr<FileWriters::File> file;
    std::shared_ptr<const Origin> origin;
    int64_t rows = 0;
    double bytes = 0;  ///< As forecast, if there is a target.
    int64_t plain_bytes = 0;
    std::vector<BatchPtr> waiting;
    std::shared_ptr<Reservation> memory;
  };
  using OpenFiles = std::map<PartitionName, OpenFile>;

  Status Scatter(const Block& block) {
    ARROW_ASSIGN_OR_RAISE(auto parts, SplitByPartition(block.rows, options_.partition_columns));
    for (PartitionRows& part : parts) {
      ARROW_RETURN_NOT_OK(Append(part.name, {.rows = std::move(part.rows)}));
    }
    while (waiting_bytes_ > run_.budget->limit() / 2) {
      ARROW_RETURN_NOT_OK(Close(std::ranges::max_element(
          open_, {}, [](const auto& entry) { return entry.second.memory->bytes(); })));
    }
    return {};
  }

  /// How many of the block's rows, of `row_bytes` each, the file still takes.
  int64_t Room(const OpenFile& open, const Block& block, double row_bytes) const {
    if (!open.file->schema->Equals(*block.schema()) || open.plain_bytes >= options_.most_bytes)
      return 0;
    if (!is_bounded_) {
      const bool by_split = options_.by_split && block.origin;
      const bool full =
          by_split ? block.origin != open.origin : open.plain_bytes >= options_.usual_bytes;
      return full ? 0 : block.num_rows();
    }
    auto room = static_cast<double>(block.num_rows());
    if (options_.most_file_rows > 0)
      room = std::min<double>(room, options_.most_file_rows - open.rows);
    if (options_.target_file_bytes > 0) {
      room = std::min(room, std::ceil((options_.target_file_bytes - open.bytes) / row_bytes));
    }
    return static_cast<int64_t>(std::max(room, 0.0));
  }

  Status Append(const PartitionName& partition, Block block) {
    double row_bytes = static_cast<double>(block.bytes()) / block.num_rows();
    if (options_.target_file_bytes > 0) {
      ARROW_ASSIGN_OR_RAISE(row_bytes, options_.forecast(block));
    }
    for (int64_t left = block.num_rows(); left > 0;) {
      const auto [entry, fresh] = open_.try_emplace(partition);
      OpenFile& open = entry->second;
      if (fresh) {
        open = {.file = writers_.Begin(block.schema(), partition),
                .origin = block.origin,
                .memory = run_.Reserve(options_.op, 0)};
      }
      const int64_t rows = Room(open, block, row_bytes);
      if (rows == 0) {
        ARROW_RETURN_NOT_OK(Close(entry));
        continue;
      }
      left -= rows;
      open.origin = block.origin;
      open.rows += rows;
      open.bytes += row_bytes * static_cast<double>(rows);
      Block part = block.TakeFront(rows);
      open.plain_bytes += part.bytes();
      if (is_partitioned_) {
        const int64_t bytes = BytesOf(*part.rows) + kArrayOverhead * part.rows->num_columns();
        open.memory->Resize(open.memory->bytes() + bytes);
        waiting_bytes_ += bytes;
        open.waiting.push_back(std::move(part.rows));
      } else {
        writers_.Add(open.file, std::move(part));
      }
    }
    return {};
  }

  Status Close(OpenFiles::iterator entry) {
    const OpenFile open = std::move(open_.extract(entry).mapped());
    waiting_bytes_ -= open.memory->bytes();
    for (const BatchPtr& rows : open.waiting) {
      writers_.Add(open.file, {.rows = rows, .memory = open.memory});
    }
    writers_.Add(open.file, {});
    return writers_.Await(/*all=*/false);
  }

  const Distribution& options_;
  Run& run_;
  FileWriters& writers_;
  bool is_bounded_;
  bool is_partitioned_;
  OpenFiles open_;
  int64_t waiting_bytes_ = 0;
};

}  // namespace

Status Distribute(const Distribution& rows, Run& run, FileWriters& writers) {
  return Distributor(rows, run, writers).DistributeAll();
}

}  // namespace feedrail::internal
