#pragma once

// The part of the Parquet target that finds, measures and slices pages, and decodes what is fed
// them.

#include <arrow/api.h>
#include <arrow/io/memory.h>
#include <parquet/arrow/schema.h>
#include <parquet/arrow/writer.h>
#include <parquet/column_writer.h>
#include <parquet/file_writer.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "feedrail/core/capped_pool.h"
#include "feedrail/core/random.h"
#include "feedrail/formats/parquet/bounds.h"
#include "feedrail/formats/parquet/fed_column.h"
#include "feedrail/formats/parquet/footer.h"
#include "feedrail/formats/parquet/page_table.h"

namespace feedrail::internal::pq::fuzz {

inline void Expect(bool holds, const std::string& what) {
  if (holds) return;
  std::fprintf(stderr, "Parquet fuzz target: %s\n", what.c_str());
  std::abort();
}

template <typename T>
T Pick(Random& random, const std::vector<T>& choices) {
  return choices[random.Below(choices.size())];
}

/// Strings, numbers or booleans within `depth` lists and structs.
inline FieldPtr RandomField(Random& random, const std::string& name, int depth) {
  using namespace arrow;
  const bool nullable = random.Below(4) > 0;
  if (depth == 0) {
    const std::vector<TypePtr> leaves = {utf8(),  utf8(),  large_binary(), boolean(),
                                         int32(), int64(), uint16(),       int8()};
    return field(name, Pick(random, leaves), nullable);
  }
  const FieldPtr item = RandomField(random, "element", depth - 1);
  const std::vector<TypePtr> types = {
      list(item), list(item), large_list(item),
      fixed_size_list(item, Pick<int32_t>(random, {1, 3, 10})),
      struct_(
          {item->WithNullable(true), RandomField(random, "other", depth - 1)->WithNullable(true)})};
  return field(name, Pick(random, types), nullable);
}

/// With nulls at every level that may have them, in some columns.
inline void AppendRandomValue(Random& random, uint64_t null_odds, const arrow::Field& field,
                              arrow::ArrayBuilder& builder) {
  using arrow::Type;
  const arrow::DataType& type = *field.type();
  const auto append = [&]<typename Builder>(auto... value) {
    Expect(static_cast<Builder&>(builder).Append(value...).ok(), "no room");
  };
  const auto append_items = [&]<typename Builder>(int count) {
    append.template operator()<Builder>();
    arrow::ArrayBuilder& items = *static_cast<Builder&>(builder).value_builder();
    for (int i = 0; i < count; ++i) AppendRandomValue(random, null_odds, *type.field(0), items);
  };
  // Arrow's writer refuses the nulls that its builders put below a null of these types.
  const bool is_padded = type.id() == Type::FIXED_SIZE_LIST || type.id() == Type::STRUCT;
  const bool may_be_null = field.nullable() && !(is_padded && !type.field(0)->nullable());
  if (may_be_null && random.Below(null_odds) == 0)
    return Expect(builder.AppendNull().ok(), "no room");
  const auto length = Pick<int>(random, {0, 0, 1, 2, 2, 19});
  const std::string text(random.Below(40), static_cast<char>('a' + random.Below(5)));
  const auto number = static_cast<int64_t>(random.Below(300)) - 100;
  switch (type.id()) {
    case Type::LIST:
      return append_items.template operator()<arrow::ListBuilder>(length);
    case Type::LARGE_LIST:
      return append_items.template operator()<arrow::LargeListBuilder>(length);
    case Type::FIXED_SIZE_LIST:
      return append_items.template operator()<arrow::FixedSizeListBuilder>(
          static_cast<const arrow::FixedSizeListType&>(type).list_size());
    case Type::STRUCT:
      for (int i = 0; i < type.num_fields(); ++i) {
        AppendRandomValue(random, null_odds, *type.field(i), *builder.child(i));
      }
      return append.template operator()<arrow::StructBuilder>();
    case Type::STRING:
      return append.template operator()<arrow::StringBuilder>(std::string_view(text));
    case Type::LARGE_BINARY:
      return append.template operator()<arrow::LargeBinaryBuilder>(std::string_view(text));
    case Type::BOOL:
      return append.template operator()<arrow::BooleanBuilder>(number > -80);
    case Type::INT8:
      return append.template operator()<arrow::Int8Builder>(static_cast<int8_t>(number));
    case Type::UINT16:
      return append.template operator()<arrow::UInt16Builder>(static_cast<uint16_t>(number));
    case Type::INT32:
      return append.template operator()<arrow::Int32Builder>(static_cast<int32_t>(number));
    default:
      return append.template operator()<arrow::Int64Builder>(number);
  }
}

/// A file of one row group with one such column, written in a random way.
inline std::string RandomNestedFile(Random& random, int64_t most_rows) {
  using parquet::Encoding;
  const auto rows = static_cast<int64_t>(1 + random.Below(most_rows));
  const FieldPtr field = RandomField(random, "x", static_cast<int>(random.Below(3)));
  const auto builder = *arrow::MakeBuilder(field->type());
  const auto null_odds = Pick<uint64_t>(random, {2, 20, UINT64_MAX});
  for (int64_t row = 0; row < rows; ++row) AppendRandomValue(random, null_odds, *field, *builder);
  parquet::WriterProperties::Builder properties;
  if (random.Below(3) == 0) properties.compression(arrow::Compression::SNAPPY);
  properties.data_page_version(random.Below(2) == 0 ? parquet::ParquetDataPageVersion::V1
                                                    : parquet::ParquetDataPageVersion::V2);
  properties.data_pagesize(Pick<int64_t>(random, {50, 3000, 1 << 20}));
  properties.write_batch_size(Pick<int64_t>(random, {7, 1024}));
  properties.dictionary_pagesize_limit(Pick<int64_t>(random, {200, 1 << 20}));
  const TypePtr& leaf =
      (field->type()->id() == arrow::Type::LIST ? field->type()->field(0) : field)->type();
  if (leaf->id() == arrow::Type::STRING) {
    properties.encoding(Pick<Encoding::type>(
        random, {Encoding::PLAIN, Encoding::DELTA_BYTE_ARRAY, Encoding::DELTA_LENGTH_BYTE_ARRAY}));
  }
  if (random.Below(2) == 0) properties.disable_dictionary();
  if (random.Below(2) == 0) properties.disable_write_page_index();
  const auto table = arrow::Table::Make(arrow::schema({field}), {*builder->Finish()});
  const auto stream = *arrow::io::BufferOutputStream::Create();
  const Status written = parquet::arrow::WriteTable(
      *table, arrow::default_memory_pool(), stream, rows, properties.build(),
      parquet::ArrowWriterProperties::Builder().store_schema()->build());
  Expect(written.ok(), "a file could not be written: " + written.ToString());
  return (*stream->Finish())->ToString();
}

/// Writes a page as several of version 1, which end anywhere if its values can be cut.
inline void WriteInParts(const parquet::DataPage& page, const parquet::ColumnDescriptor& column,
                         Random& random, parquet::PageWriter& writer) {
  using parquet::Encoding;
  PageParts parts = *PartsOf(page, column);
  const bool is_indexed = IsIndexed(page.encoding());
  const bool has_whole_bytes =
      page.encoding() == Encoding::PLAIN && column.physical_type() != parquet::Type::BOOLEAN;
  Runs indices = is_indexed ? *parts.Indices() : Runs();
  for (int64_t left = page.num_values(), count = 0; left > 0; left -= count) {
    count = is_indexed || has_whole_bytes ? std::min<int64_t>(left, 1 + random.Below(50)) : left;
    const int64_t present = *Runs(parts.definitions).Count(count, column.max_definition_level());
    std::string bytes;
    for (Runs* levels : {&parts.repetitions, &parts.definitions}) {
      if (levels->bits() == 0) continue;
      std::string runs;
      levels->Copy(count, runs);
      const auto size = static_cast<uint32_t>(runs.size());
      bytes.append(reinterpret_cast<const char*>(&size), sizeof size).append(runs);
    }
    if (is_indexed) {
      bytes.push_back(static_cast<char>(indices.bits()));
      indices.Copy(present, bytes);
    } else {
      const std::span<const uint8_t> all = parts.values;
      if (!has_whole_bytes) {
        parts.values = {};
      } else if (column.physical_type() != parquet::Type::BYTE_ARRAY) {
        parts.values = all.subspan(present * StoredWidth(column));
      } else {
        for (int64_t i = 0; i < present; ++i) TakePlainString(parts.values);
      }
      bytes.append(all.begin(), all.end() - std::ssize(parts.values));
    }
    writer.WriteDataPage(parquet::DataPageV1(arrow::Buffer::FromString(bytes), count,
                                             page.encoding(), Encoding::RLE, Encoding::RLE,
                                             std::ssize(bytes)));
  }
}

/// The same rows in pages that end within them, as older writers' do.
inline std::string WithRowsAcrossPages(const std::string& content, Random& random) {
  const std::shared_ptr file = arrow::io::BufferReader::FromString(content);
  const auto metadata = *ReadMetadata(file, Limits());
  const auto footer =
      parquet::FileMetaDataBuilder::Make(metadata->schema(), parquet::default_writer_properties());
  parquet::RowGroupMetaDataBuilder* group = footer->AppendRowGroup();
  const auto stream = *arrow::io::BufferOutputStream::Create();
  Expect(stream->Write(std::string_view("PAR1")).ok(), "no room");
  for (int leaf = 0; leaf < metadata->num_columns(); ++leaf) {
    ChunkPages pages(*LocateChunk(file, *metadata, *metadata->RowGroup(0), leaf));
    const auto writer = parquet::PageWriter::Open(stream, arrow::Compression::UNCOMPRESSED,
                                                  group->NextColumnChunk());
    const auto dictionary = *pages.Dictionary();
    if (dictionary) writer->WriteDictionaryPage(*dictionary);
    while (const DataPagePtr page = pages.Next()->data) {
      WriteInParts(*page, *pages.chunk().column, random, *writer);
    }
    writer->Close(dictionary != nullptr, /*fallback=*/false);
  }
  group->set_num_rows(metadata->num_rows());
  group->Finish(*stream->Tell());
  parquet::WriteFileMetaData(*footer->Finish(metadata->key_value_metadata()), stream.get());
  return (*stream->Finish())->ToString();
}

inline void TryAsPageTable(std::string_view bytes) {
  const std::optional<PageTable> table = TakePageTable(bytes);
  if (!table) return;
  std::string again;
  AppendPageTable(again, *table);
  bytes = again;
  Expect(TakePageTable(bytes) == table && bytes.empty(), "a table of pages changed");
}

/// Feeds rows [row, end) of a split that begins at `begin`, mostly through a table of pages.
inline Result<LeafFeed> OpenFeed(const Chunk& chunk, std::optional<arrow::io::ReadRange> index,
                                 int64_t begin, int64_t row, int64_t end, Random& random,
                                 bool is_sound) {
  PageTable table;
  ARROW_RETURN_NOT_OK(WalkPages(chunk, random.Below(2) == 0, Cancellation(), table));
  if (index) {
    ARROW_ASSIGN_OR_RAISE(const PageTable stated, ReadOffsetIndex(chunk, *index));
    Expect(!is_sound || stated == table, "a walk differs from the offset index");
    if (random.Below(2) == 0) table = stated;
  }
  ChunkPages pages(chunk);
  if (random.Below(4) > 0) pages.Narrow(std::make_shared<const PageTable>(table), row, end);
  return LeafFeed(std::move(pages), {.begin = begin, .end = end, .grain = 100, .small_page = 1000});
}

/// Reads a random stretch of a file's only column into `parts`, in random steps, now and then
/// parking. FedColumn decodes it with `kernels`, or without those Arrow. If the file `is_sound`,
/// the values must be those that Arrow reads on its own. True if all were read.
inline Result<bool> Enter(std::string_view content, Random random, const Kernels* kernels,
                          bool is_sound, std::vector<ArrayPtr>& parts) {
  // A copy of the exact size, so that the address sanitizer sees a read past the end.
  const auto file = std::make_shared<arrow::io::BufferReader>(
      arrow::Buffer::FromVector(std::vector<uint8_t>(content.begin(), content.end())));
  const AllocationCap cap({Ceiling::kChunk, int64_t{128} << 20}, "the column");
  ARROW_ASSIGN_OR_RAISE(const auto metadata, ReadMetadata(file, Limits()));
  std::map<int, LeafFeed> feeds;
  ARROW_ASSIGN_OR_RAISE(const auto reader, OpenOnFeeds(metadata, feeds));
  const auto& fields = reader->manifest().schema_fields;
  if (metadata->num_row_groups() != 1 || fields.size() != 1) return false;
  const auto group = metadata->RowGroup(0);
  const int64_t rows = group->num_rows();
  if (rows <= 0 || rows > 1 << 20) return false;
  std::shared_ptr<arrow::ChunkedArray> expected;
  if (is_sound) {
    ARROW_ASSIGN_OR_RAISE(const auto own_reader, OpenWithArrow(file, metadata, 1 << 16));
    ARROW_RETURN_NOT_OK(own_reader->ReadColumn(0, &expected));
  }

  const auto begin = static_cast<int64_t>(random.Below(2) * random.Below(rows));
  const auto end = rows - static_cast<int64_t>(random.Below(2) * random.Below(rows - begin));
  auto row = begin + static_cast<int64_t>(random.Below(2) * random.Below(end - begin));
  std::vector<LeafFeed*> all;
  for (int leaf = 0; leaf < metadata->num_columns(); ++leaf) {
    ARROW_ASSIGN_OR_RAISE(const Chunk chunk, LocateChunk(file, *metadata, *group, leaf));
    if (chunk.values > 1 << 22) return false;
    const auto index = OffsetIndexOf(*metadata, *group->ColumnChunk(leaf), leaf);
    ARROW_ASSIGN_OR_RAISE(LeafFeed feed, OpenFeed(chunk, index, begin, row, end, random, is_sound));
    all.push_back(&feeds.emplace(leaf, std::move(feed)).first->second);
  }
  std::unique_ptr<arrow::RecordBatchReader> batches;
  std::unique_ptr<FedColumn> column;
  while (row < end) {
    const bool parks = random.Below(4) == 0 || parts.empty();
    auto reached = std::min<int64_t>(end, row + 1 + random.Below(500));
    for (LeafFeed* feed : all) {
      feed->Advance(row);
      if (parks) feed->Park();
      const int64_t wanted = reached;
      ARROW_ASSIGN_OR_RAISE(reached, feed->LookAhead(wanted, 5000));
      Expect(row < reached && reached <= wanted && feed->BytesUpTo(reached) >= 0,
             "a wrong measure");
    }
    ArrayPtr part;
    if (kernels != nullptr) {
      if (parks) column = FedColumn::Make(fields[0].field, all, *kernels);
      if (!column) return false;
      ARROW_ASSIGN_OR_RAISE(part, column->Read(reached - row));
      // Values are passed on as they are stored, but their layout must be sound.
      const Status valid = part->ValidateFull();
      Expect(valid.ok() || valid.message().find("UTF8") != std::string::npos ||
                 valid.message().find("acceptable range") != std::string::npos,
             valid.ToString());
      Expect(part->length() == reached - row, "a wrong length");
    } else {
      if (parks) ARROW_RETURN_NOT_OK(reader->GetRecordBatchReader({0}).Value(&batches));
      reader->set_batch_size(reached - row);
      ARROW_ASSIGN_OR_RAISE(const BatchPtr batch, batches->Next());
      if (!batch || batch->num_rows() != reached - row || !batch->Validate().ok()) return false;
      part = batch->column(0);
    }
    Expect(!is_sound || part->Equals(expected->chunk(0)->Slice(row, reached - row)),
           "rows from " + std::to_string(row) + " differ from Arrow's");
    parts.push_back(std::move(part));
    row = reached;
  }
  return true;
}

struct Entered {
  bool by_arrow = false;
  bool by_us = false;
};

/// Which decoders read all. What both make of the same pages must be the same.
inline Entered EnterWithBoth(std::string_view content, Random random, bool is_sound = false) {
  const Kernels* kernels = random.Below(2) == 0 ? &FastestKernels() : &PortableKernels();
  std::vector<ArrayPtr> theirs;
  std::vector<ArrayPtr> ours;
  const Entered entered{
      Guarded([&] { return Enter(content, random, nullptr, is_sound, theirs); }).ValueOr(false),
      Guarded([&] { return Enter(content, random, kernels, is_sound, ours); }).ValueOr(false)};
  const auto options = arrow::EqualOptions::Defaults().nans_equal(true);
  for (size_t i = 0; i < std::min(ours.size(), theirs.size()); ++i) {
    Expect(
        ours[i]->Equals(theirs[i], options),
        "part " + std::to_string(i) + " differs from Arrow's, as " + ours[i]->type()->ToString());
  }
  return entered;
}

}  // namespace feedrail::internal::pq::fuzz
