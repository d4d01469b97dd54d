#pragma once

// Holds our Parquet decoders to Arrow's. The fuzzer and the C++ tests both use it. An input
// that does not begin as a Parquet file is taken for an annotation in its footer, for a table
// of pages, and for Snappy's data.

#include <arrow/api.h>
#include <arrow/io/memory.h>
#include <arrow/json/from_string.h>
#include <parquet/arrow/writer.h>

#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "feedrail/core/capped_pool.h"
#include "feedrail/core/random.h"
#include "feedrail/formats/parquet/bounds.h"
#include "feedrail/formats/parquet/flat_column.h"
#include "feedrail/formats/parquet/layout.h"
#include "feedrail/formats/parquet/tensors.h"
#include "parquet_pages_target.h"
#include "parquet_snappy_target.h"

namespace feedrail::internal::pq::fuzz {

/// Any bits as values, with stretches of repeats, of new values and of nulls.
inline ArrayPtr RandomColumn(Random& random, const TypePtr& type, int64_t rows, bool nullable) {
  const int width = type->byte_width();
  const std::shared_ptr<arrow::Buffer> values = *arrow::AllocateBuffer(rows * width);
  const auto validity = *arrow::AllocateEmptyBitmap(rows);
  const auto distinct = Pick<uint64_t>(random, {1, 2, 7, 300, 5000, UINT64_MAX});
  const auto null_share = Pick<double>(random, {0, 0, 0.01, 0.5, 0.99, 1});
  const auto stickiness = Pick<double>(random, {0, 0, 0.95});
  uint64_t choice = 0;
  bool valid = true;
  for (int64_t row = 0; row < rows; ++row) {
    if (ToUnit(random.Next()) >= stickiness) {
      choice = random.Below(distinct);
      valid = !nullable || ToUnit(random.Next()) >= null_share;
    }
    for (int byte = 0; byte < width; ++byte) {
      values->mutable_data()[row * width + byte] = static_cast<uint8_t>(Hash(choice, byte));
    }
    arrow::bit_util::SetBitTo(validity->mutable_data(), row, valid);
  }
  return arrow::MakeArray(arrow::ArrayData::Make(type, rows, {validity, values}));
}

/// A file of one row group with one column that FlatColumn handles, written in a random way.
inline std::string RandomFile(Random& random, int64_t most_rows, bool checksums) {
  using namespace arrow;
  const auto type = Pick<TypePtr>(
      random, {int8(), uint8(), int16(), uint16(), int32(), uint32(), int64(), uint64(), float16(),
               float32(), float32(), float64(), float64(), date32(), timestamp(TimeUnit::MICRO),
               duration(TimeUnit::SECOND), fixed_size_binary(3), fixed_size_binary(8)});
  const bool nullable = random.Below(4) > 0;
  const auto rows = static_cast<int64_t>(1 + random.Below(most_rows));
  parquet::WriterProperties::Builder properties;
  properties.compression(Pick<Compression::type>(
      random, {Compression::UNCOMPRESSED, Compression::UNCOMPRESSED, Compression::SNAPPY,
               Compression::ZSTD, Compression::LZ4, Compression::GZIP}));
  properties.data_page_version(random.Below(2) == 0 ? parquet::ParquetDataPageVersion::V1
                                                    : parquet::ParquetDataPageVersion::V2);
  properties.data_pagesize(Pick<int64_t>(random, {50, 3000, 1 << 20}));
  properties.write_batch_size(Pick<int64_t>(random, {37, 1024}));
  properties.dictionary_pagesize_limit(Pick<int64_t>(random, {200, 1 << 20}));
  if (random.Below(4) == 0) properties.disable_dictionary();
  if (checksums) properties.enable_page_checksum();
  const auto table = Table::Make(schema({field("x", type, nullable)}),
                                 {RandomColumn(random, type, rows, nullable)});
  const auto stream = *io::BufferOutputStream::Create();
  Expect(parquet::arrow::WriteTable(*table, default_memory_pool(), stream, rows, properties.build())
             .ok(),
         "a file could not be written");
  return (*stream->Finish())->ToString();
}

/// Compares bits, since NaN equals nothing.
inline bool Identical(const arrow::Array& ours, const arrow::Array& theirs) {
  const TypePtr bits = arrow::fixed_size_binary(ours.type()->byte_width());
  return ours.type()->Equals(theirs.type()) && (*ours.View(bits))->Equals(*theirs.View(bits));
}

/// Reads the first column in random steps, now and then skipping rows or parking. Whatever rows
/// it gives, Arrow's reader must give too, unless that fails. True if both read to the end.
inline Result<bool> Compare(std::string_view content, Random random, const Kernels& kernels) {
  constexpr int64_t kMostRows = 1 << 20;
  // A copy of the exact size, so that the address sanitizer sees a read past the end.
  const auto file = std::make_shared<arrow::io::BufferReader>(
      arrow::Buffer::FromVector(std::vector<uint8_t>(content.begin(), content.end())));
  const AllocationCap cap({Ceiling::kChunk, int64_t{128} << 20}, "the column");
  ARROW_ASSIGN_OR_RAISE(const auto metadata, ReadMetadata(file, Limits()));
  ARROW_ASSIGN_OR_RAISE(const auto reader, OpenWithArrow(file, metadata, 1 << 16));
  SchemaPtr schema;
  ARROW_RETURN_NOT_OK(reader->GetSchema(&schema));
  if (metadata->num_row_groups() != 1 || metadata->num_columns() != 1) return false;
  const auto group = metadata->RowGroup(0);
  const auto chunk = group->ColumnChunk(0);
  const TypePtr& type = schema->field(0)->type();
  const int64_t rows = group->num_rows();
  if (!FlatColumn::Handles(*chunk, *metadata->schema()->Column(0), *type) || rows <= 0 ||
      rows > kMostRows || type->byte_width() > 64) {
    return false;
  }

  ARROW_ASSIGN_OR_RAISE(Chunk located, LocateChunk(file, *metadata, *group, 0));
  FlatColumn column(ChunkPages(std::move(located)), type, kernels);
  std::vector<std::pair<int64_t, ArrayPtr>> parts;
  for (int64_t row = 0; row < rows;) {
    const auto most = Pick<int64_t>(random, {20, 1000, rows});
    const int64_t count = std::min<int64_t>(rows - row, 1 + random.Below(most));
    if (random.Below(8) > 0 || row + count == rows) {
      ARROW_ASSIGN_OR_RAISE(ArrayPtr part, column.Read(row, count));
      Expect(part->length() == count && part->ValidateFull().ok(), "an invalid array");
      parts.emplace_back(row, std::move(part));
    }
    if (random.Below(4) == 0) column.Park();
    row += count;
  }

  std::shared_ptr<arrow::ChunkedArray> chunks;
  ARROW_RETURN_NOT_OK(reader->ReadColumn(0, &chunks));
  if (chunks->num_chunks() != 1 || chunks->length() != rows) return false;
  for (const auto& [row, part] : parts) {
    Expect(Identical(*part, *chunks->chunk(0)->Slice(row, part->length())),
           "rows from " + std::to_string(row) + " differ from Arrow's, as " + type->ToString());
  }
  return true;
}

/// Gives the text to the parser of each foreign tensor type. True if one made tensors by it.
inline bool TryAsTensorType(const std::string& text) {
  using namespace arrow;
  struct Stored {
    const char* hidden_name;
    TypePtr type;
    const char* rows;
  };
  const std::vector<Stored> forms = {
      {"?ay.data.arrow_tensor", list(utf8()), R"([["a", "b"], null])"},
      {"?ay.data.arrow_tensor_v2", large_list(int8()), "[[1, 2], null, [3, 4]]"},
      {"?ay.data.arrow_variable_shaped_tensor",
       struct_({field("data", large_list(int8())), field("shape", list(int64()))}),
       "[[[1, 2], [2, 1]], null]"},
      {"?atasets.features.features.Array2DExtensionType", list(list(int8())),
       "[[[1], [2]], null]"}};
  bool made = false;
  for (const auto& [name, type, rows] : forms) {
    const FieldPtr stored = field(
        "x", type,
        key_value_metadata({"ARROW:extension:name", "ARROW:extension:metadata"}, {name, text}));
    const auto meant = WithArrowTensor(stored);
    const auto tensors = ToArrowTensors(*arrow::json::ArrayFromJSONString(type, rows), *stored);
    if (!tensors.ok()) continue;
    Expect(meant.ok() && (*meant)->type()->Equals((*tensors)->type()), "another type than stated");
    Expect((*tensors)->ValidateFull().ok(), "invalid tensors");
    made = true;
  }
  return made;
}

/// Gives the text to the parsers of pandas', Hugging Face's and Spark's annotations.
inline bool TryAsAnnotation(const std::string& text) {
  const auto pairs = arrow::key_value_metadata(
      {"pandas", "huggingface", "org.apache.spark.version", "org.apache.spark.timeZone"},
      {text, text, text, text});
  const SchemaPtr schema = arrow::schema({arrow::field("x", arrow::list(arrow::int64()))}, pairs);
  const SchemaPtr written = schema->WithMetadata(WithoutStaleAnnotations(*schema));
  Expect(!FindRangeIndex(*written->metadata(), *written, 3, Limits()), "a range is written");

  parquet::SchemaDescriptor no_columns;
  no_columns.Init(parquet::schema::GroupNode::Make("", parquet::Repetition::REQUIRED, {}));
  const auto footer =
      parquet::FileMetaDataBuilder::Make(&no_columns, parquet::default_writer_properties())
          ->Finish(pairs);
  std::vector<int64_t> times = {INT64_MIN, -62135596800000000, 0, INT64_MAX};
  const bool knows_zone = Calendar(*footer).RebaseTimes(times, 1'000'000).ok();
  return knows_zone || FindRangeIndex(*pairs, *schema, 3, Limits()) ||
         !FindClassNames(*pairs, *schema, Limits()).empty();
}

inline std::vector<std::string> AnnotationSeeds() {
  using namespace std::string_literals;
  return {"[2, 1]",
          "2",
          R"([[null, 1], "int8"])",
          "\x80\x05\x95\x07\0\0\0\0\0\0\0K\x02K\x01\x86\x94."s,
          "GMT+08:00",
          "Asia/Tokyo",
          R"({"index_columns": [{"kind": "range", "name": "i", "start": 9, "stop": 3, "step": -2}],
          "columns": [{"field_name": "x", "pandas_type": "int8"}]})",
          R"({"info": {"features": {"x": [{"names": ["a", "b"], "_type": "ClassLabel"}]}}})"};
}

inline bool Run(std::string_view content) {
  if (!content.starts_with("PAR1")) {
    TryAsPageTable(content);
    const bool made_tensors = TryAsTensorType(std::string(content));
    const bool is_snappy = TryAsSnappy(content);
    return TryAsAnnotation(std::string(content)) || made_tensors || is_snappy;
  }
  const Random random(HashText(content));
  const auto run = [&](const Kernels& kernels) {
    return Guarded([&] { return Compare(content, random, kernels); }).ValueOr(false);
  };
  const bool read = run(FastestKernels());
  Expect(read == run(PortableKernels()), "the kernels disagree");
  return EnterWithBoth(content, random).by_arrow || read;
}

/// The files are without checksums, which a mutator cannot keep right.
inline std::vector<std::string> Seeds() {
  Random random(1);
  std::vector<std::string> seeds(60);
  for (std::string& seed : seeds) seed = RandomFile(random, 300, false);
  for (int i = 0; i < 60; ++i) {
    const std::string file = RandomNestedFile(random, 40);
    seeds.push_back(i % 4 == 0 ? WithRowsAcrossPages(file, random) : file);
  }
  for (int i = 0; i < 10; ++i) seeds.push_back(RandomSnappy(random, 6000));
  for (std::string& seed : AnnotationSeeds()) seeds.push_back(std::move(seed));
  return seeds;
}

}  // namespace feedrail::internal::pq::fuzz
