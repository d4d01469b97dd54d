#pragma once

// Files of each format, whose rows can be checked one by one.

#include <arrow/array.h>
#include <arrow/builder.h>
#include <arrow/io/file.h>
#include <arrow/record_batch.h>
#include <arrow/util/compression.h>

#include <cstdio>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "feedrail/formats/csv/csv.h"
#include "feedrail/formats/json/json.h"
#include "feedrail/formats/numpy/numpy.h"
#include "feedrail/formats/parquet/parquet.h"
#include "feedrail/formats/tar/webdataset.h"
#include "feedrail/formats/tfrecord/tfrecord.h"
#include "feedrail/formats/zarr/zarr.h"
#include "feedrail/plan/read.h"
#include "feedrail/storage/listing.h"
#include "support.h"

namespace feedrail::internal::stress {

using Ids = std::vector<int64_t>;
using StoragePtr = std::shared_ptr<const Storage>;
using Opener = std::function<Result<FileReadOptions>(std::shared_ptr<FileSet>, const ReadOptions&)>;

constexpr int kRowsInFile = 300;
constexpr int kTextBytes = 96;
/// From this id on, rows are so long that a file has several blocks.
constexpr int64_t kFirstLongRow = 1'000'000;

inline int64_t TextBytes(int64_t id) { return id < kFirstLongRow ? kTextBytes : 16'000; }

inline std::string TextOf(int64_t id) {
  std::string text = "row" + std::to_string(id);
  text.resize(TextBytes(id), static_cast<char>('a' + id % 26));
  return text;
}

/// Appends the rows' ids, once each row is found to be intact.
inline void AppendIds(const arrow::RecordBatch& rows, Ids& ids) {
  Must(rows.ValidateFull());
  const auto id = std::dynamic_pointer_cast<arrow::Int64Array>(rows.GetColumnByName("id"));
  const auto text = std::dynamic_pointer_cast<arrow::StringArray>(rows.GetColumnByName("text"));
  REQUIRE(id && text && id->null_count() == 0);
  for (int64_t row = 0; row < rows.num_rows(); ++row) {
    REQUIRE(text->GetView(row) == TextOf(id->Value(row)));
    ids.push_back(id->Value(row));
  }
}

template <typename Given>
Opener OpenerOf(const FileFormat& format, const Given& options) {
  return [&format, options](std::shared_ptr<FileSet> files, const ReadOptions& read) {
    Given all = options;
    all.read = read;
    return FileReadOf(format, std::move(files), all);
  };
}

struct WritableFormat {
  std::shared_ptr<const Sink> sink;
  Opener open;
};

inline std::vector<WritableFormat> WritableFormats() {
  return {{Must(MakeTFRecordSink({})), OpenerOf(kTFRecordFormat, TFRecordOptions())},
          {Must(MakeParquetSink({})), OpenerOf(kParquetFormat, ParquetOptions())},
          {Must(MakeTFRecordSink({.compression = "gzip"})),
           OpenerOf(kTFRecordFormat, TFRecordOptions())},
          {Must(MakeCsvSink({})), OpenerOf(kCsvFormat, CsvOptions())},
          {Must(MakeJsonSink({.compression = "zstd"})), OpenerOf(kJsonFormat, JsonOptions())}};
}

/// A dataset. No two have an id in common.
struct Stored {
  std::string folder;
  Opener open;
  Ids ids;
  std::string id_column = "id";
  std::string text_column = "text";
};

class Corpus {
 public:
  Corpus() {
    const std::vector<WritableFormat> formats = WritableFormats();
    for (const WritableFormat& format : formats) AddWritten(format, NextIds(3));
    AddZarr(NextIds(3));
    AddNumPy(NextIds(2));
    AddTar(NextIds(1));
    next_id_ = kFirstLongRow;
    AddWritten(formats[0], NextIds(1));
    AddWritten(formats[1], NextIds(1));
  }

  const std::vector<Stored>& datasets() const { return datasets_; }
  const std::string& folder() const { return folder_.path(); }

 private:
  static std::string BytesOfId(int64_t id) {
    return {reinterpret_cast<const char*>(&id), sizeof id};
  }

  static std::string TarMember(const std::string& name, std::string content) {
    std::string header(512, '\0');
    const auto put_octal = [&](size_t at, int digits, size_t number) {
      std::snprintf(&header[at], digits + 1, "%0*zo", digits, number);
    };
    header.replace(0, name.size(), name);
    put_octal(124, 11, content.size());
    header.replace(148, 9, "        0");
    header.replace(257, 5, "ustar");
    put_octal(148, 6, std::accumulate(header.begin(), header.end(), 0));
    content.resize((content.size() + 511) / 512 * 512);
    return header + content;
  }

  Ids NextIds(int64_t files) {
    Ids ids(files * kRowsInFile);
    for (int64_t& id : ids) id = next_id_++;
    return ids;
  }

  std::string Write(const std::string& name, const std::string& content) const {
    return folder_.Write(std::to_string(datasets_.size()) + "/" + name, content);
  }

  Stored& Add(Opener open, const Ids& ids) {
    return datasets_.emplace_back(
        Stored{folder() + "/" + std::to_string(datasets_.size()), std::move(open), ids});
  }

  void AddWritten(const WritableFormat& format, const Ids& ids) {
    const auto schema = arrow::schema({{"id", arrow::int64()}, {"text", arrow::utf8()}});
    for (size_t first = 0; first < ids.size(); first += kRowsInFile) {
      arrow::Int64Builder id;
      arrow::StringBuilder text;
      for (size_t row = first; row < first + kRowsInFile; ++row) {
        Must(id.Append(ids[row]) & text.Append(TextOf(ids[row])));
      }
      const auto file = Must(arrow::io::FileOutputStream::Open(
          Write(std::to_string(first) + format.sink->extension(), "")));
      const auto writer = Must(format.sink->Open(file, schema));
      Must(writer->Write(*arrow::RecordBatch::Make(schema, kRowsInFile,
                                                   {Must(id.Finish()), Must(text.Finish())})));
      Must(writer->Finish());
      Must(file->Close());
    }
    Add(format.open, ids);
  }

  void WriteZarrArray(const std::string& name, const std::string& type, size_t chunk_rows,
                      const Ids& ids, std::string (*bytes_of)(int64_t)) const {
    Write(name + "/.zarray",
          arrow::internal::JoinToString(
              R"({"zarr_format": 2, "order": "C", "fill_value": null, "filters": null,)",
              R"("compressor": {"id": "zstd"}, "dtype": ")", type, R"(", "shape": [)", ids.size(),
              R"(], "chunks": [)", chunk_rows, "]}"));
    const auto codec = Must(arrow::util::Codec::Create(arrow::Compression::ZSTD));
    for (size_t first = 0; first < ids.size(); first += chunk_rows) {
      std::string plain;
      for (size_t row = first; row < first + chunk_rows; ++row) plain += bytes_of(ids[row]);
      std::string packed(plain.size() + 1024, '\0');
      packed.resize(
          Must(codec->Compress(std::ssize(plain), reinterpret_cast<uint8_t*>(plain.data()),
                               std::ssize(packed), reinterpret_cast<uint8_t*>(packed.data()))));
      Write(name + "/" + std::to_string(first / chunk_rows), packed);
    }
  }

  /// A chunk of ids spans several steps, so that their readers share it.
  void AddZarr(const Ids& ids) {
    Write(".zgroup", R"({"zarr_format": 2})");
    WriteZarrArray("id", "<i8", kRowsInFile, ids, BytesOfId);
    WriteZarrArray("text", "|S" + std::to_string(kTextBytes), kRowsInFile / 4, ids, TextOf);
    Add(OpenerOf(kZarrFormat, ZarrReadOptions{{.arrays = {{"id"}, {"text"}}}}), ids);
  }

  void AddNumPy(const Ids& ids) {
    std::string header =
        arrow::internal::JoinToString("{'descr': [('id', '<i8'), ('text', '|S", kTextBytes,
                                      "')], 'fortran_order': False, 'shape': (", ids.size(), ",)}");
    header.resize(117, ' ');
    std::string content = std::string("\x93NUMPY\x01\x00\x76\x00", 10) + header + "\n";
    for (const int64_t id : ids) content += BytesOfId(id) + TextOf(id);
    Write("rows.npy", content);
    Add(OpenerOf(kNumPyFormat, NumPyOptions()), ids);
  }

  void AddTar(const Ids& ids) {
    std::string content;
    for (const int64_t id : ids) {
      const std::string key = std::to_string(id);
      content += TarMember(key + ".cls", key) + TarMember(key + ".txt", TextOf(id));
    }
    Write("rows.tar", content + std::string(1024, '\0'));
    Stored& shard = Add(OpenerOf(kWebDatasetFormat, WebDatasetOptions()), ids);
    shard.id_column = "cls";
    shard.text_column = "txt";
  }

  TempFolder folder_;
  int64_t next_id_ = 0;
  std::vector<Stored> datasets_;
};

}  // namespace feedrail::internal::stress
