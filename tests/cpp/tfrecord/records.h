#pragma once

#include <arrow/api.h>
#include <arrow/io/memory.h>

#include <string>
#include <vector>

#include "feedrail/formats/tfrecord/framing.h"
#include "feedrail/formats/tfrecord/tfrecord.h"
#include "feedrail/storage/listing.h"
#include "support.h"

namespace feedrail::internal::tfrecord {

inline std::string Framed(const std::string& payload) {
  std::string record = std::string(kHeaderBytes, 0) + payload + std::string(kFooterBytes, 0);
  Frame(reinterpret_cast<uint8_t*>(record.data()), std::ssize(payload));
  return record;
}

inline std::string Framed(const std::vector<std::string>& payloads) {
  std::string file;
  for (const std::string& payload : payloads) file += Framed(payload);
  return file;
}

/// The file that the writer makes of the rows.
inline std::string Written(const arrow::RecordBatch& rows, const std::string& compression = "") {
  const auto stream = Must(arrow::io::BufferOutputStream::Create());
  const auto writer =
      Must(Must(MakeTFRecordSink({.compression = compression}))->Open(stream, rows.schema()));
  Must(writer->Write(rows));
  Must(writer->Finish());
  return Must(stream->Finish())->ToString();
}

/// Reads the files of a folder.
struct Reading {
  Reading(const TempFolder& folder, const TFRecordOptions& options, int64_t splits = 0,
          bool skip = false) {
    auto files = std::make_shared<FileList>(FileList{.storage = Storage::Local()});
    files->files = Must(ListFiles(files->storage, {folder.path()}, {})).files;
    source = Must(OpenTFRecords(files, options, {2, &cancellation, skip, splits}));
    context.tolerate = [this, skip](const Status& failure) {
      skipped.push_back(failure.message());
      return skip ? Status() : failure;
    };
  }

  Result<std::vector<SourceBlock>> Blocks(int64_t split, int64_t first_row = 0) const {
    ARROW_ASSIGN_OR_RAISE(const auto reader, source->Open(split, first_row, context));
    for (std::vector<SourceBlock> blocks;;) {
      ARROW_ASSIGN_OR_RAISE(const auto block, reader->Next());
      if (!block) return blocks;
      Must(block->rows->ValidateFull());
      blocks.push_back(*block);
    }
  }

  Result<std::shared_ptr<arrow::Table>> Table() const {
    arrow::RecordBatchVector batches;
    for (int64_t split = 0; split < source->info().num_splits; ++split) {
      ARROW_ASSIGN_OR_RAISE(const auto blocks, Blocks(split));
      for (const SourceBlock& block : blocks) batches.push_back(block.rows);
    }
    return arrow::Table::FromRecordBatches(source->info().schema, batches);
  }

  /// Of a raw source.
  Result<std::vector<std::string>> Payloads() const {
    ARROW_ASSIGN_OR_RAISE(const auto table, Table());
    std::vector<std::string> payloads;
    for (const auto& chunk : table->column(0)->chunks()) {
      for (const auto value : static_cast<const arrow::BinaryArray&>(*chunk)) {
        payloads.emplace_back(*value);
      }
    }
    return payloads;
  }

  Cancellation cancellation;
  ReadContext context{.cancellation = &cancellation, .io = std::make_shared<IoMeter>()};
  std::shared_ptr<const Source> source;
  std::vector<std::string> skipped;
};

}  // namespace feedrail::internal::tfrecord
