#include "feedrail/formats/parquet/page_parts.h"

#include <arrow/buffer.h>
#include <arrow/util/ubsan.h>
#include <parquet/encoding.h>
#include <parquet/visit_type_inline.h>

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <string>
#include <type_traits>

#include "feedrail/core/batches.h"
#include "feedrail/core/capped_pool.h"

namespace feedrail::internal::pq {
namespace {

using parquet::Encoding;
using PageBytes = std::span<const uint8_t>;

constexpr int64_t kValuesAtOnce = 1024;
/// Strings that share prefixes are made whole in order to be read, and each may be large.
constexpr int64_t kPrefixedValuesAtOnce = 16;

int64_t ValuesAtOnce(Encoding::type encoding) {
  return encoding == Encoding::DELTA_BYTE_ARRAY ? kPrefixedValuesAtOnce : kValuesAtOnce;
}

/// Removes `size` bytes from the front of `rest`.
Result<PageBytes> TakeLevelBytes(PageBytes& rest, int64_t size) {
  if (size < 0 || size > std::ssize(rest)) {
    return Status::Invalid("a page's levels reach past its end");
  }
  return std::exchange(rest, rest.subspan(size)).first(size);
}

int BitsOfLevels(int16_t most) { return std::bit_width(static_cast<uint16_t>(most)); }

Result<Runs> TakeV1Levels(PageBytes& rest, Encoding::type encoding, int16_t most, int64_t count) {
  if (most == 0) return Runs::Zeros();
  const int bits = BitsOfLevels(most);
  if (encoding == Encoding::BIT_PACKED) {
    ARROW_ASSIGN_OR_RAISE(const PageBytes packed, TakeLevelBytes(rest, (count * bits + 7) / 8));
    return Runs::OfPacked(packed, bits);
  }
  if (encoding != Encoding::RLE) return Status::Invalid("a page's levels have an unknown encoding");
  ARROW_ASSIGN_OR_RAISE(const PageBytes size, TakeLevelBytes(rest, kLengthBytes));
  ARROW_ASSIGN_OR_RAISE(const PageBytes runs,
                        TakeLevelBytes(rest, arrow::util::SafeLoadAs<uint32_t>(size.data())));
  return Runs(runs, bits);
}

Result<Runs> TakeV2Levels(PageBytes& rest, int64_t size, int16_t most) {
  ARROW_ASSIGN_OR_RAISE(const PageBytes runs, TakeLevelBytes(rest, size));
  return most == 0 ? Runs::Zeros() : Runs(runs, BitsOfLevels(most));
}

Result<int64_t> CountLevels(Runs& levels, int64_t count, int16_t level) {
  const std::optional<int64_t> found = levels.Count(count, level);
  if (!found) return DamagedLevels();
  return *found;
}

/// How many of the next `most` repetition levels come before the start of the `row`th row.
Result<int64_t> LevelsBeforeRow(Runs levels, int64_t most, int64_t row) {
  int64_t passed = 0;
  for (int64_t step = 4096; passed < most && step > 0;) {
    Runs ahead = levels;
    const int64_t count = std::min(step, most - passed);
    ARROW_ASSIGN_OR_RAISE(const int64_t begun, CountLevels(ahead, count, 0));
    if (begun > row) {
      step /= 16;
      continue;
    }
    levels = ahead;
    passed += count;
    row -= begun;
  }
  return passed;
}

/// Removes `count` plain values of whole bytes from the front of `rest`.
Result<PageBytes> TakePlainValues(PageBytes& rest, const parquet::ColumnDescriptor& column,
                                  int64_t count) {
  const PageBytes all = rest;
  if (column.physical_type() == parquet::Type::BYTE_ARRAY) {
    for (int64_t i = 0; i < count; ++i) {
      if (TakePlainString(rest) < 0) return TooFewValues();
    }
  } else {
    if (count * StoredWidth(column) > std::ssize(rest)) return TooFewValues();
    rest = rest.subspan(count * StoredWidth(column));
  }
  return all.first(all.size() - rest.size());
}

template <typename Type>
auto OpenDecoder(const parquet::DataPage& page, const parquet::ColumnDescriptor& column,
                 PageBytes values) {
  auto decoder = parquet::MakeTypedDecoder<Type>(page.encoding(), &column, CappedPool());
  decoder->SetData(page.num_values(), values.data(), static_cast<int>(values.size()));
  return decoder;
}

/// For the encodings that cannot be cut as they are: `count` values after the first `passed`.
template <typename Type>
Result<BufferPtr> EncodeAgain(const parquet::DataPage& page,
                              const parquet::ColumnDescriptor& column, PageBytes values,
                              int64_t passed, int64_t count, Encoding::type encoding) {
  const auto decoder = OpenDecoder<Type>(page, column, values);
  const auto encoder = parquet::MakeTypedEncoder<Type>(encoding, false, &column, CappedPool());
  std::array<typename Type::c_type, kValuesAtOnce> decoded{};
  for (int64_t at = 0; at < passed + count;) {
    const auto step = static_cast<int>(
        std::min(ValuesAtOnce(page.encoding()), (at < passed ? passed : passed + count) - at));
    if (decoder->Decode(decoded.data(), step) != step) return TooFewValues();
    if (at >= passed) encoder->Put(decoded.data(), step);
    at += step;
  }
  return encoder->FlushValues();
}

/// The lengths of a page's strings, a few at a time.
class StringLengths {
 public:
  Status Open(const parquet::DataPage& page, const parquet::ColumnDescriptor& column,
              const PageParts& parts, std::span<const uint32_t> dictionary) {
    encoding_ = page.encoding();
    plain_ = parts.values;
    dictionary_ = {reinterpret_cast<const uint8_t*>(dictionary.data()),
                   static_cast<uint32_t>(dictionary.size()), kLengthBytes};
    if (IsIndexed(encoding_)) return parts.Indices().Value(&indices_);
    if (encoding_ != Encoding::PLAIN) {
      decoder_ = OpenDecoder<parquet::ByteArrayType>(page, column, parts.values);
    }
    return {};
  }

  Status Read(std::span<uint32_t> lengths) {
    if (IsIndexed(encoding_)) {
      auto* out = reinterpret_cast<uint8_t*>(lengths.data());
      return LookUp(indices_, std::ssize(lengths), dictionary_, FastestKernels(), out)
                 ? Status()
                 : DamagedIndices();
    }
    for (uint32_t& length : lengths) {
      parquet::ByteArray value;
      const int64_t found = !decoder_                          ? TakePlainString(plain_)
                            : decoder_->Decode(&value, 1) == 1 ? int64_t{value.len}
                                                               : -1;
      if (found < 0) return TooFewValues();
      length = static_cast<uint32_t>(found);
    }
    return {};
  }

 private:
  Encoding::type encoding_ = Encoding::PLAIN;
  PageBytes plain_;
  Runs indices_;
  Dictionary dictionary_;
  std::unique_ptr<parquet::TypedDecoder<parquet::ByteArrayType>> decoder_;
};

/// Joins consecutive values into stretches.
class StretchMaker {
 public:
  StretchMaker(int64_t first_row, int64_t grain) : row_(first_row), grain_(grain) {}

  /// The next values, among which `begun` rows begin.
  void Add(int64_t begun, int64_t bytes) {
    const int64_t first = begun > 0 ? row_ : row_ - 1;
    row_ += begun;
    if (stretches_.empty() || stretches_.back().bytes + bytes > grain_) {
      stretches_.push_back({first, row_, bytes});
    } else {
      stretches_.back().end = row_;
      stretches_.back().bytes += bytes;
    }
  }

  std::vector<Stretch> Take() { return std::move(stretches_); }

 private:
  int64_t row_;
  int64_t grain_;
  std::vector<Stretch> stretches_;
};

Status MeasureStrings(const parquet::DataPage& page, const parquet::ColumnDescriptor& column,
                      PageParts parts, int64_t grain, std::span<const uint32_t> dictionary,
                      StretchMaker& maker) {
  StringLengths strings;
  ARROW_RETURN_NOT_OK(strings.Open(page, column, parts, dictionary));
  std::array<uint32_t, kValuesAtOnce> room{};
  for (int64_t left = page.num_values(); left > 0; left -= kValuesAtOnce) {
    const int64_t count = std::min(left, kValuesAtOnce);
    PageParts again = parts;
    ARROW_ASSIGN_OR_RAISE(const int64_t begun, CountLevels(parts.repetitions, count, 0));
    ARROW_ASSIGN_OR_RAISE(const int64_t present,
                          CountLevels(parts.definitions, count, column.max_definition_level()));
    const std::span lengths = std::span(room).first(present);
    ARROW_RETURN_NOT_OK(strings.Read(lengths));
    const int64_t bytes = std::accumulate(lengths.begin(), lengths.end(), count * kLengthBytes);
    if (bytes <= grain) {
      maker.Add(begun, bytes);
      continue;
    }
    for (int64_t i = 0, value = 0; i < count; ++i) {
      const bool is_present = again.definitions.Count(1, column.max_definition_level()) == 1;
      maker.Add(*again.repetitions.Count(1, 0), kLengthBytes + (is_present ? lengths[value++] : 0));
    }
  }
  return {};
}

}  // namespace

Status DamagedLevels() { return Status::Invalid("a page's levels are damaged"); }
Status DamagedIndices() { return Status::Invalid("a page's dictionary indices are damaged"); }
Status TooFewValues() { return Status::Invalid("a page has too few values"); }

int StoredWidth(const parquet::ColumnDescriptor& column) {
  return column.physical_type() == parquet::Type::FIXED_LEN_BYTE_ARRAY
             ? column.type_length()
             : parquet::GetTypeByteSize(column.physical_type());
}

Result<Runs> PageParts::Indices() const {
  // A page of nulls may lack even the width.
  if (values.empty()) return Runs();
  const int bits = values.front();
  if (bits > 32) return Status::Invalid("a page has dictionary indices of ", bits, " bits");
  return Runs(values.subspan(1), bits);
}

Result<PageParts> PartsOf(const parquet::DataPage& page, const parquet::ColumnDescriptor& column) {
  PageParts parts{.values = {page.data(), static_cast<size_t>(page.size())}};
  const int16_t deepest = column.max_repetition_level();
  const int16_t defined = column.max_definition_level();
  if (page.type() == parquet::PageType::DATA_PAGE_V2) {
    const auto& header = static_cast<const parquet::DataPageV2&>(page);
    ARROW_ASSIGN_OR_RAISE(
        parts.repetitions,
        TakeV2Levels(parts.values, header.repetition_levels_byte_length(), deepest));
    ARROW_ASSIGN_OR_RAISE(
        parts.definitions,
        TakeV2Levels(parts.values, header.definition_levels_byte_length(), defined));
    return parts;
  }
  const auto& header = static_cast<const parquet::DataPageV1&>(page);
  ARROW_ASSIGN_OR_RAISE(
      parts.repetitions,
      TakeV1Levels(parts.values, header.repetition_level_encoding(), deepest, page.num_values()));
  ARROW_ASSIGN_OR_RAISE(
      parts.definitions,
      TakeV1Levels(parts.values, header.definition_level_encoding(), defined, page.num_values()));
  return parts;
}

Result<PageRows> CountPageRows(const parquet::DataPage& page,
                               const parquet::ColumnDescriptor& column) {
  if (page.num_values() < 0) return Status::Invalid("a page claims ", page.num_values(), " values");
  if (column.max_repetition_level() == 0 || page.num_values() == 0) {
    return PageRows{page.num_values()};
  }
  ARROW_ASSIGN_OR_RAISE(PageParts parts, PartsOf(page, column));
  ARROW_ASSIGN_OR_RAISE(const int64_t first, CountLevels(parts.repetitions, 1, 0));
  ARROW_ASSIGN_OR_RAISE(const int64_t later,
                        CountLevels(parts.repetitions, page.num_values() - 1, 0));
  return PageRows{first + later, first == 0};
}

Result<DataPagePtr> SlicePage(const parquet::DataPage& page,
                              const parquet::ColumnDescriptor& column, int64_t first, int64_t end,
                              bool may_overwrite) {
  ARROW_ASSIGN_OR_RAISE(PageParts parts, PartsOf(page, column));
  const int16_t defined = column.max_definition_level();
  ARROW_ASSIGN_OR_RAISE(const int64_t before,
                        LevelsBeforeRow(parts.repetitions, page.num_values(), first));
  if (!parts.repetitions.Skip(before)) return DamagedLevels();
  ARROW_ASSIGN_OR_RAISE(const int64_t passed, CountLevels(parts.definitions, before, defined));
  ARROW_ASSIGN_OR_RAISE(
      const int64_t levels,
      LevelsBeforeRow(parts.repetitions, page.num_values() - before, end - first));
  Runs definitions = parts.definitions;
  ARROW_ASSIGN_OR_RAISE(const int64_t present, CountLevels(definitions, levels, defined));

  std::string runs;
  if (column.max_repetition_level() > 0) parts.repetitions.Copy(levels, runs);
  const auto repetition_bytes = static_cast<int32_t>(runs.size());
  if (defined > 0) parts.definitions.Copy(levels, runs);
  const auto definition_bytes = static_cast<int32_t>(runs.size()) - repetition_bytes;

  Encoding::type encoding = page.encoding();
  PageBytes values;
  BufferPtr encoded;
  if (IsIndexed(encoding)) {
    ARROW_ASSIGN_OR_RAISE(Runs indices, parts.Indices());
    runs.reserve(runs.size() + std::min<int64_t>(std::ssize(parts.values), 4 * present));
    runs.push_back(static_cast<char>(indices.bits()));
    if (!indices.Skip(passed) || !indices.Copy(present, runs)) return DamagedIndices();
  } else if (present == 0) {
    encoding = Encoding::PLAIN;
  } else if (encoding == Encoding::PLAIN && column.physical_type() != parquet::Type::BOOLEAN) {
    ARROW_RETURN_NOT_OK(TakePlainValues(parts.values, column, passed));
    ARROW_ASSIGN_OR_RAISE(values, TakePlainValues(parts.values, column, present));
  } else {
    if (encoding != Encoding::DELTA_BYTE_ARRAY) encoding = Encoding::PLAIN;
    const auto encode = [&]<typename Type>(const Type* /*tag*/) {
      return EncodeAgain<Type>(page, column, parts.values, passed, present, encoding);
    };
    ARROW_ASSIGN_OR_RAISE(encoded, parquet::VisitType(column.physical_type(), encode));
    values = {encoded->data(), static_cast<size_t>(encoded->size())};
  }
  const int64_t size = std::ssize(runs) + std::ssize(values);
  if (size > INT32_MAX) return Status::Invalid("a page's values take ", size, " bytes");
  const int64_t room = encoded || values.empty() ? -1 : values.data() - page.data();
  BufferPtr bytes;
  if (may_overwrite && room >= std::ssize(runs)) {
    bytes = arrow::SliceBuffer(page.buffer(), room - std::ssize(runs), size);
  } else {
    ARROW_ASSIGN_OR_RAISE(bytes, arrow::AllocateBuffer(size, CappedPool()));
    std::copy_n(values.data(), values.size(), bytes->mutable_data() + runs.size());
  }
  std::copy_n(runs.data(), runs.size(), const_cast<char*>(bytes->data_as<char>()));
  return std::make_shared<parquet::DataPageV2>(bytes, levels, levels - present, end - first,
                                               encoding, definition_bytes, repetition_bytes, size);
}

Result<std::vector<Stretch>> MeasurePage(const parquet::DataPage& page,
                                         const parquet::ColumnDescriptor& column, int64_t first_row,
                                         int64_t grain, std::span<const uint32_t> lengths) {
  ARROW_ASSIGN_OR_RAISE(PageParts parts, PartsOf(page, column));
  StretchMaker maker(first_row, grain);
  if (column.physical_type() == parquet::Type::BYTE_ARRAY) {
    ARROW_RETURN_NOT_OK(MeasureStrings(page, column, parts, grain, lengths, maker));
    return maker.Take();
  }
  const int64_t width = std::max(1, StoredWidth(column));
  const int64_t step = std::max<int64_t>(1, grain / width);
  for (int64_t left = page.num_values(); left > 0; left -= step) {
    const int64_t count = std::min(left, step);
    ARROW_ASSIGN_OR_RAISE(const int64_t begun, CountLevels(parts.repetitions, count, 0));
    maker.Add(begun, count * width);
  }
  return maker.Take();
}

Result<Dictionary> ValuesInDictionary(const parquet::DictionaryPage& page, int width) {
  if (page.encoding() != Encoding::PLAIN && page.encoding() != Encoding::PLAIN_DICTIONARY) {
    return Status::NotImplemented("the dictionary's encoding");
  }
  if (page.num_values() < 0 || int64_t{page.num_values()} * width > page.size()) {
    return Status::Invalid("a dictionary page cannot hold its ", page.num_values(), " values");
  }
  return Dictionary{page.data(), static_cast<uint32_t>(page.num_values()), width};
}

Result<std::vector<uint32_t>> LengthsInDictionary(const parquet::DictionaryPage& page) {
  PageBytes rest(page.data(), page.size());
  if (page.num_values() < 0 || page.num_values() > page.size() / kLengthBytes) {
    return Status::Invalid("a dictionary page cannot hold its ", page.num_values(), " values");
  }
  std::vector<uint32_t> lengths(page.num_values());
  for (uint32_t& length : lengths) {
    const int64_t found = TakePlainString(rest);
    if (found < 0) return TooFewValues();
    length = static_cast<uint32_t>(found);
  }
  return lengths;
}

}  // namespace feedrail::internal::pq
