#include "feedrail/formats/zarr/metadata.h"

#include <arrow/util/base64.h>
#include <arrow/util/ubsan.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <string_view>
#include <utility>

#include "feedrail/formats/zarr/json.h"

namespace feedrail::internal::zarr {
namespace {

constexpr size_t kMostZarrAxes = 32;
constexpr int64_t kLongestAxis = int64_t{1} << 56;
constexpr int64_t kLargestChunk = int64_t{1} << 40;
constexpr int kDeepestSharding = 8;

Result<Shape> ParseShape(const Json& value, const char* name, int64_t least) {
  Shape shape;
  bool valid = value.is_array() && value.size() <= kMostZarrAxes;
  for (size_t i = 0; valid && i < value.size(); ++i) {
    shape.push_back(AsInteger(value[i]).value_or(-1));
    valid = shape.back() >= least && shape.back() <= kLongestAxis;
  }
  if (!valid) return DataError("'", name, "' is ", Excerpt(value), ", which is no valid shape.");
  return shape;
}

/// A format with no codecs yet, in C order.
Result<ChunkFormat> NewFormat(Shape shape, size_t rank, DataType type, std::string fill,
                              const Limits& limits) {
  if (shape.size() != rank) {
    return DataError("the chunks have ", shape.size(), " axes and the array has ", rank, ".");
  }
  int64_t bytes = type.size;
  for (const int64_t length : shape) {
    if (__builtin_mul_overflow(bytes, length, &bytes) || bytes > kLargestChunk) {
      return DataError("a chunk of shape ", Json(shape).dump(), " is too large to decode.");
    }
  }
  ChunkFormat format{std::move(shape), std::move(type), std::move(fill), std::vector<int>(rank)};
  format.limits = limits;
  std::iota(format.order.begin(), format.order.end(), 0);
  return format;
}

void SetBigEndian(ChunkFormat& format) {
  format.type.big_endian = true;
  SwapBytes(reinterpret_cast<uint8_t*>(format.fill.data()), std::ssize(format.fill),
            format.type.word_size());
}

/// Appends the codec that numcodecs knows as `id`.
Status AddCodec(ChunkFormat& format, const std::string& id, const Json& settings,
                const CodecProvider& provider) {
  if (id == "bitround") return {};  // It rounds when writing and leaves nothing to undo.
  // numcodecs can put this checksum at either end. Version 3 has it at the end.
  const bool built_in = id != "crc32c" || Member(settings, "location") != "start";
  const int64_t element_size = AsInteger(Member(settings, "elementsize")).value_or(4);
  if (auto codec = built_in ? BuiltInCodec(id, element_size) : nullptr) {
    format.codecs.push_back(std::move(codec));
    return {};
  }
  Json request = settings.is_object() ? settings : Json::object();
  request["id"] = id;
  auto supplied = provider ? provider(request.dump()) : DataError("it is not built in.");
  if (IsDataError(supplied.status())) {
    return DataError("the codec ", Excerpt(id), " cannot be used: ", supplied.status().message());
  }
  ARROW_RETURN_NOT_OK(supplied.status());
  format.codecs.push_back(*std::move(supplied));
  return {};
}

Status Transpose(ChunkFormat& format, const Json& order) {
  if (!format.codecs.empty()) return DataError("'transpose' after a filter is not supported.");
  if (order == "F") std::ranges::reverse(format.order);  // Early drafts named the two orders.
  if (order == "F" || order == "C") return {};
  ARROW_ASSIGN_OR_RAISE(const Shape axes, ParseShape(order, "order", 0));
  if (!std::ranges::is_permutation(axes, format.order)) {
    return DataError("the 'transpose' order ", Excerpt(order), " is no permutation of the axes.");
  }
  const std::vector<int> before = format.order;
  for (size_t i = 0; i < axes.size(); ++i) format.order[i] = before[axes[i]];
  return {};
}

Status AddCodecsV3(ChunkFormat& format, const Json& codecs, const CodecProvider& provider);

Status AddSharding(ChunkFormat& format, const Json& settings, const CodecProvider& provider) {
  if (!format.codecs.empty()) return DataError("a filter before sharding is not supported.");
  if (format.depth == kDeepestSharding) {
    return DataError("shards within more than ", kDeepestSharding, " others are not supported.");
  }
  auto shard = std::make_shared<ShardFormat>();
  const size_t rank = format.shape.size();
  ARROW_ASSIGN_OR_RAISE(Shape inner, ParseShape(Member(settings, "chunk_shape"), "chunk_shape", 1));
  ARROW_ASSIGN_OR_RAISE(shard->inner,
                        NewFormat(std::move(inner), rank, format.type, format.fill, format.limits));
  shard->inner.depth = format.depth + 1;
  Shape grid;
  for (size_t i = 0; i < rank; ++i) {
    const int64_t length = format.shape[format.order[i]];
    if (length % shard->inner.shape[i] != 0) {
      return DataError("the inner chunks ", Json(shard->inner.shape).dump(),
                       " do not divide the shards ", Json(format.shape).dump(), ".");
    }
    grid.push_back(length / shard->inner.shape[i]);
  }
  grid.push_back(2);
  ARROW_ASSIGN_OR_RAISE(shard->index,
                        NewFormat(std::move(grid), rank + 1, {.size = 8}, "", format.limits));
  shard->index.depth = format.depth + 1;
  ARROW_RETURN_NOT_OK(format.limits.metadata_bytes.Check(shard->index.bytes(), "a shard's index"));
  ARROW_RETURN_NOT_OK(AddCodecsV3(shard->inner, Member(settings, "codecs"), provider));
  ARROW_RETURN_NOT_OK(AddCodecsV3(shard->index, Member(settings, "index_codecs"), provider));
  if (shard->index.EncodedSize() < 0) {
    return DataError("the 'index_codecs' do not give the shard index a fixed size.");
  }
  const Json& location = Member(settings, "index_location");
  if (!location.is_null() && location != "start" && location != "end") {
    return DataError("the 'index_location' ", Excerpt(location), " is unknown.");
  }
  shard->index_at_end = location != "start";
  format.type = shard->inner.type;
  format.fill = shard->inner.fill;
  format.shard = std::move(shard);
  return {};
}

/// Version 3's filters pass on values, not bytes, so the byte orders in their own settings say
/// nothing. Each gives little-endian elements, and takes those of the codec that follows it.
Json WithByteOrder(const Json& settings, const Json& next_codec) {
  Json request = settings.is_object() ? settings : Json::object();
  const bool is_big = Member(Member(next_codec, "configuration"), "endian") == "big";
  request[kEncodedByteOrder] = is_big ? ">" : "<";
  return request;
}

Status AddCodecsV3(ChunkFormat& format, const Json& codecs, const CodecProvider& provider) {
  constexpr std::string_view kNumcodecs = "numcodecs.";
  if (!codecs.is_array()) return DataError("the codecs are not a list.");
  bool serialised = false;
  for (auto place = codecs.begin(); place != codecs.end(); ++place) {
    const Json& codec = *place;
    const std::string name = NameOf(codec);
    const std::string id = name.starts_with(kNumcodecs) ? name.substr(kNumcodecs.size()) : name;
    const Json& settings = Member(codec, "configuration");
    const bool plain = name == "bytes" || name == "endian";
    const bool variable = name == "vlen-utf8" || name == "vlen-bytes";
    const bool serialises =
        plain || variable || name == "sharding_indexed" || id == "pcodec" || id == "zfpy";
    const bool known = serialises || id != name || name == "transpose" || name == "bitround" ||
                       BuiltInCodec(name) != nullptr;
    if (!known) {
      return DataError("the codec ", Excerpt(name.empty() ? codec : Json(name)), " is unknown.");
    }
    const bool on_elements = serialises || name == "transpose";
    const bool fits = name == "sharding_indexed" || name == "transpose" || serialised ||
                      variable == format.type.is_variable();
    if ((on_elements && serialised) || !fits) {
      return DataError("the codec ", Excerpt(name), " does not fit its place or the data type.");
    }
    serialised |= serialises;
    if (name == "transpose") {
      ARROW_RETURN_NOT_OK(Transpose(format, Member(settings, "order")));
    } else if (name == "sharding_indexed") {
      ARROW_RETURN_NOT_OK(AddSharding(format, settings, provider));
    } else if (plain) {
      const Json& endian = Member(settings, "endian");
      if (!endian.is_null() && endian != "little" && endian != "big") {
        return DataError("the byte order ", Excerpt(endian), " is not supported.");
      }
      if (endian == "big" && format.codecs.empty()) SetBigEndian(format);
    } else if (!serialised) {
      // Rounding leaves nothing to undo, so it takes no part.
      const auto next = std::find_if(std::next(place), codecs.end(), [](const Json& each) {
        return !NameOf(each).ends_with("bitround");
      });
      const Json request = WithByteOrder(settings, next == codecs.end() ? codec : *next);
      ARROW_RETURN_NOT_OK(AddCodec(format, id, request, provider));
    } else if (!variable) {
      ARROW_RETURN_NOT_OK(AddCodec(format, id, settings, provider));
    }
  }
  return serialised ? Status() : DataError("no codec turns the elements into bytes.");
}

Status SetSeparator(ArrayMetadata& array, const Json& separator) {
  if (separator.is_null()) return {};
  if (separator != "." && separator != "/") {
    return DataError("the key separator ", Excerpt(separator), " is unknown.");
  }
  array.key_separator = AsText(separator)[0];
  return {};
}

Status ParseV2(const Json& document, const CodecProvider& provider, const Limits& limits,
               ArrayMetadata& array) {
  ARROW_ASSIGN_OR_RAISE(DataType type, ParseTypeV2(Member(document, "dtype")));
  Json codecs = Member(document, "filters");
  if (codecs.is_null()) codecs = Json::array();
  if (!codecs.is_array()) return DataError("the filters are not a list.");
  if (const Json& last = Member(document, "compressor"); !last.is_null()) codecs.push_back(last);
  if (type.is_variable()) {
    const Json id = codecs.empty() ? Json() : Member(codecs[0], "id");
    if (id != "vlen-utf8" && id != "vlen-bytes") {
      return DataError("objects encoded by ", Excerpt(id),
                       " are not supported. Those by vlen-utf8 and vlen-bytes are.");
    }
    if (id == "vlen-utf8") type.kind = ElementKind::kString;
    codecs.erase(0);
  }
  ARROW_RETURN_NOT_OK(limits.record_bytes.Check(type.size, "an element"));
  ARROW_ASSIGN_OR_RAISE(std::string fill, ParseElement(Member(document, "fill_value"), type));
  ARROW_ASSIGN_OR_RAISE(Shape chunk, ParseShape(Member(document, "chunks"), "chunks", 1));
  ARROW_ASSIGN_OR_RAISE(
      array.stored, NewFormat(std::move(chunk), array.shape.size(), type, std::move(fill), limits));
  if (type.big_endian) SetBigEndian(array.stored);
  if (const Json& order = Member(document, "order"); !order.is_null()) {
    ARROW_RETURN_NOT_OK(Transpose(array.stored, order));
  }
  for (const Json& codec : codecs) {
    ARROW_RETURN_NOT_OK(AddCodec(array.stored, AsText(Member(codec, "id")), codec, provider));
  }
  return SetSeparator(array, Member(document, "dimension_separator"));
}

Status ParseV3(const Json& document, const CodecProvider& provider, const Limits& limits,
               ArrayMetadata& array) {
  constexpr std::array<std::string_view, 11> kKnown = {
      "zarr_format",         "node_type",  "shape",  "data_type",  "chunk_grid",
      "chunk_key_encoding",  "fill_value", "codecs", "attributes", "dimension_names",
      "storage_transformers"};
  for (const auto& [key, value] : document.items()) {
    if (std::ranges::count(kKnown, key) == 0 && Member(value, "must_understand") != false) {
      return DataError("the field ", Excerpt(key), " is unknown and may change how it is read.");
    }
  }
  if (const Json& transformers = Member(document, "storage_transformers"); !transformers.empty()) {
    return DataError("the storage transformers ", Excerpt(transformers), " are not supported.");
  }
  const Json& grid = Member(document, "chunk_grid");
  if (NameOf(grid) != "regular") {
    return DataError("the chunk grid ", Excerpt(NameOf(grid)), " is not supported.");
  }
  ARROW_ASSIGN_OR_RAISE(const DataType type, ParseTypeV3(Member(document, "data_type")));
  ARROW_RETURN_NOT_OK(limits.record_bytes.Check(type.size, "an element"));
  ARROW_ASSIGN_OR_RAISE(std::string fill, ParseElement(Member(document, "fill_value"), type));
  ARROW_ASSIGN_OR_RAISE(
      Shape chunk,
      ParseShape(Member(Member(grid, "configuration"), "chunk_shape"), "chunk_shape", 1));
  ARROW_ASSIGN_OR_RAISE(
      array.stored, NewFormat(std::move(chunk), array.shape.size(), type, std::move(fill), limits));
  ARROW_RETURN_NOT_OK(AddCodecsV3(array.stored, Member(document, "codecs"), provider));

  const Json& keys = Member(document, "chunk_key_encoding");
  if (NameOf(keys) == "default") {
    array.key_prefix = "c";
    array.key_separator = '/';
  } else if (NameOf(keys) != "v2") {
    return DataError("the chunk key encoding ", Excerpt(NameOf(keys)), " is unknown.");
  }
  return SetSeparator(array, Member(Member(keys, "configuration"), "separator"));
}

Result<Packing> ParsePacking(const Json& attributes, const Json& v2_fill, const DataType& type) {
  Packing packing;
  if (!type.is_real()) return packing;
  for (auto [name, number] :
       {std::pair{"scale_factor", &packing.scale}, std::pair{"add_offset", &packing.offset}}) {
    const Json& value = Member(attributes, name);
    *number = AsDouble(value.is_array() && value.size() == 1 ? value[0] : value);
    if (!*number && !value.is_null()) {
      return DataError("its ", name, ", ", Excerpt(value), ", is no number.");
    }
  }
  DataType other_sign = type;
  if (type.kind != ElementKind::kFloat) {
    const Json& flag = Member(attributes, "_Unsigned");
    if (flag == "true" || flag == "false") packing.is_unsigned = flag == "true";
    if (packing.is_unsigned)
      other_sign.kind = *packing.is_unsigned ? ElementKind::kUInt : ElementKind::kInt;
  }
  // In version 2, xarray keeps _FillValue as the array's fill value.
  for (const Json* given :
       {&v2_fill, &Member(attributes, "_FillValue"), &Member(attributes, "missing_value")}) {
    for (Json value : *given) {  // A single value iterates as itself, and null as nothing.
      if (value.is_string() && !AsDouble(value)) {
        // In version 3 it writes a float as the base64 of a double.
        const std::string bytes = arrow::util::base64_decode(AsText(value)).ValueOr("");
        if (bytes.size() != sizeof(double)) {
          return DataError("its missing value, ", Excerpt(value), ", is no number.");
        }
        value = arrow::util::SafeLoadAs<double>(reinterpret_cast<const uint8_t*>(bytes.data()));
      }
      if (value.is_null()) continue;
      auto element = ParseElement(value, type);
      if (!element.ok()) element = ParseElement(value, other_sign);
      // A value that the type cannot hold never occurs.
      if (element.ok()) packing.missing.push_back(*std::move(element));
    }
  }
  return packing;
}

}  // namespace

const ShardFormat* ArrayMetadata::shards() const {
  const bool direct = stored.codecs.empty() && std::ranges::is_sorted(stored.order);
  return direct ? stored.shard.get() : nullptr;
}

std::string ArrayMetadata::KeyOf(const Shape& coordinates) const {
  std::string key = key_prefix;
  for (const int64_t coordinate : coordinates) {
    if (!key.empty()) key += key_separator;
    key += std::to_string(coordinate);
  }
  return key;
}

Result<ArrayMetadata> ParseArray(const Json& document, const Json& v2_attributes,
                                 const CodecProvider& provider, const Limits& limits) {
  const Json& version = Member(document, "zarr_format");
  if (version != 2 && version != 3) {
    return DataError("'zarr_format' is ", Excerpt(version), ". Versions 2 and 3 are supported.");
  }
  ArrayMetadata array;
  ARROW_ASSIGN_OR_RAISE(array.shape, ParseShape(Member(document, "shape"), "shape", 0));
  ARROW_RETURN_NOT_OK((version == 2 ? ParseV2 : ParseV3)(document, provider, limits, array));

  const Json& attributes = version == 2 ? v2_attributes : Member(document, "attributes");
  if (attributes.is_object()) {
    for (const auto& [name, value] : attributes.items()) {
      array.attributes[name] = value.is_string() ? AsText(value) : value.dump();
    }
  }
  if (const Json& names = Member(document, "dimension_names"); !names.is_null()) {
    array.attributes.emplace("dimension_names", names.dump());
  }
  array.packing = ParsePacking(attributes, version == 2 ? Member(document, "fill_value") : Json(),
                               array.stored.type);
  return array;
}

}  // namespace feedrail::internal::zarr
