#include "feedrail/formats/zarr/column.h"

#include <arrow/array.h>
#include <arrow/buffer_builder.h>
#include <arrow/extension/fixed_shape_tensor.h>
#include <arrow/util/bitmap_generate.h>
#include <arrow/util/float16.h>
#include <arrow/util/key_value_metadata.h>
#include <arrow/util/ubsan.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <limits>
#include <map>
#include <string_view>
#include <utility>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/marks.h"
#include "feedrail/core/nesting.h"
#include "feedrail/core/strings.h"
#include "feedrail/core/thread_pool.h"

namespace feedrail::internal::zarr {
namespace {

using arrow::ArrayData;
using arrow::TimeUnit;
using arrow::util::Float16;

constexpr int64_t kNotATime = std::numeric_limits<int64_t>::min();

/// Calls `work(first, end)` for slices of [0, count), on all free cores.
Status InSlices(int64_t count, const std::function<void(int64_t, int64_t)>& work) {
  constexpr int64_t kSlice = int64_t{1} << 18;
  return ThreadPool::Spread((count + kSlice - 1) / kSlice, [&](int64_t slice) {
    work(slice * kSlice, std::min(count, (slice + 1) * kSlice));
    return Status();
  });
}

template <typename Bit>
Result<Bytes> MakeBitmap(int64_t count, const Bit& bit) {
  ARROW_ASSIGN_OR_RAISE(Bytes bitmap, arrow::AllocateEmptyBitmap(count, BufferPool()));
  int64_t next = 0;
  arrow::internal::GenerateBitsUnrolled(bitmap->mutable_data(), 0, count,
                                        [&] { return bit(next++); });
  return bitmap;
}

TypePtr NumberType(ElementKind kind, int64_t size) {
  const int rank = std::countr_zero(static_cast<uint64_t>(size));
  if (kind == ElementKind::kInt) return arrow::SignedIntTypes()[rank];
  if (kind == ElementKind::kUInt) return arrow::UnsignedIntTypes()[rank];
  return size == 2 ? arrow::float16() : size == 4 ? arrow::float32() : arrow::float64();
}

Result<Bytes> WidenSmallFloats(const SmallFloat& format, const arrow::Buffer& elements,
                               int64_t count) {
  ARROW_ASSIGN_OR_RAISE(Bytes floats, NewBuffer(count * sizeof(float)));
  ARROW_RETURN_NOT_OK(InSlices(count, [&](int64_t first, int64_t end) {
    format.Widen(elements.data() + first * format.size(), end - first,
                 floats->mutable_data_as<float>() + first);
  }));
  return floats;
}

// Times.

struct Clock {
  TimeUnit::type unit = TimeUnit::SECOND;
  int64_t factor = 1;  ///< Of `unit`, or of months, in one stored unit.
  bool in_months = false;
};

/// Nothing for the units that Arrow cannot hold exactly.
std::optional<Clock> ClockOf(const DataType& type) {
  static const std::map<std::string_view, Clock> kClocks = {
      {"Y", {TimeUnit::SECOND, 12, true}}, {"M", {TimeUnit::SECOND, 1, true}},
      {"W", {TimeUnit::SECOND, 604800}},   {"D", {TimeUnit::SECOND, 86400}},
      {"h", {TimeUnit::SECOND, 3600}},     {"m", {TimeUnit::SECOND, 60}},
      {"s", {TimeUnit::SECOND}},           {"ms", {TimeUnit::MILLI}},
      {"us", {TimeUnit::MICRO}},           {"ns", {TimeUnit::NANO}}};
  const auto found = kClocks.find(type.unit);
  if (found == kClocks.end() || (found->second.in_months && type.kind == ElementKind::kTimeDelta)) {
    return std::nullopt;
  }
  return found->second;
}

/// The seconds from 1970 to the start of a month counted from then, if they fit.
bool MonthsToSeconds(int64_t& time) {
  // The calendar repeats every 400 years.
  constexpr int64_t kEraMonths = 4800;
  constexpr int64_t kEraSeconds = int64_t{146097} * 86400;
  const std::chrono::sys_days day =
      std::chrono::year(1970) / 1 / 1 + std::chrono::months(time % kEraMonths);
  return !__builtin_mul_overflow(time / kEraMonths, kEraSeconds, &time) &&
         !__builtin_add_overflow(time, int64_t{86400} * day.time_since_epoch().count(), &time);
}

Result<ArrayDataPtr> ConvertTimes(const DataType& stored, const TypePtr& type,
                                  const Bytes& elements, int64_t count) {
  const std::optional<Clock> clock = ClockOf(stored);
  if (!clock) return ArrayData::Make(type, count, {nullptr, elements}, 0);
  auto* times = elements->mutable_data_as<int64_t>();
  int64_t nulls = 0;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t tick = times[i];
    if (tick == kNotATime) {
      ++nulls;
    } else if (__builtin_mul_overflow(__int128_t{tick} * clock->factor, stored.scale, &times[i]) ||
               (clock->in_months && !MonthsToSeconds(times[i]))) {
      return DataError("the ", stored.ToString(), " value ", tick, " does not fit ", *type, ".");
    }
  }
  Bytes validity;
  if (nulls > 0) {
    ARROW_ASSIGN_OR_RAISE(validity,
                          MakeBitmap(count, [&](int64_t i) { return times[i] != kNotATime; }));
  }
  return ArrayData::Make(type, count, {validity, elements}, nulls);
}

// Strings and bytes.

Status AppendUtf8(std::string_view wide, arrow::BufferBuilder& text) {
  ARROW_RETURN_NOT_OK(text.Reserve(std::ssize(wide)));
  for (size_t at = 0; at < wide.size(); at += 4) {
    const auto point =
        arrow::util::SafeLoadAs<uint32_t>(reinterpret_cast<const uint8_t*>(wide.data() + at));
    if (point > 0x10FFFF || (point >= 0xD800 && point < 0xE000)) {
      return DataError("a string holds ", point, ", which is no Unicode character.");
    }
    EncodeUtf8(point, [&](char byte) { text.UnsafeAppend(&byte, 1); });
  }
  return {};
}

Result<ArrayDataPtr> Strings(const DataType& stored, const TypePtr& type, const Bytes& elements,
                             int64_t count) {
  ARROW_ASSIGN_OR_RAISE(const Bytes offsets, NewBuffer(8 * (count + 1)));
  auto* ends = offsets->mutable_data_as<int64_t>();
  *ends = 0;
  arrow::BufferBuilder text(BufferPool());
  ARROW_RETURN_NOT_OK(text.Reserve(1));
  for (int64_t i = 0; i < count; ++i) {
    std::string_view value;
    if (stored.is_variable()) {
      value = elements->data_as<std::string_view>()[i];
    } else {
      value = {elements->data_as<char>() + i * stored.size, static_cast<size_t>(stored.size)};
      const size_t word = stored.word_size();
      value = value.substr(0, (value.find_last_not_of('\0') + word) / word * word);
    }
    ARROW_RETURN_NOT_OK(stored.kind == ElementKind::kUtf32 ? AppendUtf8(value, text)
                                                           : text.Append(value));
    *++ends = text.length();
  }
  ARROW_ASSIGN_OR_RAISE(const Bytes data, text.Finish());
  return ArrayData::Make(type, count, {nullptr, offsets, data}, 0);
}

// The CF conventions.

bool Unpacks(const Packing& packing) {
  return packing.scale || packing.offset || !packing.missing.empty();
}

template <typename Stored, typename Real>
Status UnpackScaled(const Packing& packing, const arrow::Buffer& elements, int64_t count,
                    Real* out) {
  std::vector<Stored> missing;
  missing.reserve(packing.missing.size());
  for (const std::string& value : packing.missing) {
    missing.push_back(
        arrow::util::SafeLoadAs<Stored>(reinterpret_cast<const uint8_t*>(value.data())));
  }
  const auto* in = elements.data_as<Stored>();
  // One pass each: they vectorise, and round as NumPy does, where a fused multiply-add would not.
  return InSlices(count, [&](int64_t first, int64_t end) {
    for (int64_t i = first; i < end; ++i) out[i] = static_cast<Real>(in[i]);
    for (const Stored none : missing) {
      for (int64_t i = first; i < end; ++i) {
        out[i] = in[i] == none ? std::numeric_limits<Real>::quiet_NaN() : out[i];
      }
    }
    if (const auto scale = packing.scale) {
      for (int64_t i = first; i < end; ++i) out[i] *= *scale;
    }
    if (const auto offset = packing.offset) {
      for (int64_t i = first; i < end; ++i) out[i] += *offset;
    }
  });
}

template <typename Real>
Result<Bytes> UnpackAs(const DataType& type, const Packing& packing, const arrow::Buffer& elements,
                       int64_t count) {
  ARROW_ASSIGN_OR_RAISE(Bytes reals, NewBuffer(count * sizeof(Real)));
  const auto from = [&]<typename... Choices>() {
    Status status;
    std::ignore =
        ((sizeof(Choices) == type.size &&
          (status = UnpackScaled<Choices>(packing, elements, count, reals->mutable_data_as<Real>()),
           true)) ||
         ...);
    return status;
  };
  if (type.kind == ElementKind::kInt) {
    ARROW_RETURN_NOT_OK((from.template operator()<int8_t, int16_t, int32_t, int64_t>()));
  } else if (type.kind == ElementKind::kUInt) {
    ARROW_RETURN_NOT_OK((from.template operator()<uint8_t, uint16_t, uint32_t, uint64_t>()));
  } else {
    ARROW_RETURN_NOT_OK((from.template operator()<Float16, float, double>()));
  }
  return reals;
}

TypePtr ValueType(const DataType& type, const Packing& packing) {
  if (Unpacks(packing)) {
    // As xarray chooses.
    const bool narrow = type.size <= (type.kind == ElementKind::kFloat ? 4 : 2);
    return narrow && !packing.scale && !packing.offset ? arrow::float32() : arrow::float64();
  }
  if (type.small_float != nullptr) return arrow::float32();
  switch (type.kind) {
    case ElementKind::kBool:
      return arrow::boolean();
    case ElementKind::kComplex:
      return NumberType(ElementKind::kFloat, type.size / 2);
    case ElementKind::kDateTime:
    case ElementKind::kTimeDelta: {
      const std::optional<Clock> clock = ClockOf(type);
      if (!clock) return arrow::int64();
      return type.kind == ElementKind::kDateTime ? arrow::timestamp(clock->unit)
                                                 : arrow::duration(clock->unit);
    }
    case ElementKind::kUtf32:
    case ElementKind::kString:
      return arrow::large_utf8();
    case ElementKind::kPaddedBytes:
    case ElementKind::kBytes:
      return arrow::large_binary();
    case ElementKind::kRaw:
      return arrow::fixed_size_binary(static_cast<int32_t>(type.size));
    default:
      return NumberType(type.kind, type.size);
  }
}

/// Wraps values in the lists and the tensor type of `type`.
ArrayDataPtr Nest(const TypePtr& type, int64_t length, const ArrayDataPtr& values) {
  const TypePtr storage = StorageOf(type);
  if (storage->id() != arrow::Type::FIXED_SIZE_LIST) return values;
  const auto& list = static_cast<const arrow::FixedSizeListType&>(*storage);
  return ArrayData::Make(type, length, {nullptr},
                         {Nest(list.value_type(), length * list.list_size(), values)}, 0);
}

}  // namespace

Result<ColumnType> ColumnType::Make(const std::string& name, const ArrayMetadata& array,
                                    Shape row_shape, bool decode_cf) {
  ColumnType column;
  column.stored_ = array.stored.type;
  std::map<std::string, std::string> attributes = array.attributes;
  if (decode_cf && column.stored_.is_real()) {
    ARROW_ASSIGN_OR_RAISE(column.packing_, array.packing);
    if (const auto is_unsigned = column.packing_.is_unsigned) {
      column.stored_.kind = *is_unsigned ? ElementKind::kUInt : ElementKind::kInt;
    }
    for (const char* applied :
         {"scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned"}) {
      attributes.erase(applied);
    }
  }
  attributes.erase(std::string(kDtypeMark));
  if (const SmallFloat* format = column.stored_.small_float) {
    // They are compared with the elements once those are widened.
    for (std::string& missing : column.packing_.missing) {
      float value = 0;
      format->Widen(reinterpret_cast<const uint8_t*>(missing.data()), 1, &value);
      missing.assign(reinterpret_cast<const char*>(&value), sizeof value);
    }
    if (format->is_bfloat16() && !column.packing_.scale && !column.packing_.offset) {
      attributes[std::string(kDtypeMark)] = format->name;
    }
  }
  TypePtr type = column.value_type_ = ValueType(column.stored_, column.packing_);

  constexpr int64_t kLongestRow = std::numeric_limits<int32_t>::max();
  const bool is_complex = column.stored_.kind == ElementKind::kComplex;
  int64_t bound = is_complex ? 2 : 1;
  for (const int64_t length : row_shape) {
    if (__builtin_mul_overflow(bound, std::max<int64_t>(length, 1), &bound) ||
        bound > kLongestRow) {
      return Status::Invalid("a row has more than ", kLongestRow, " elements. Select a part.");
    }
    column.row_elements_ *= length;
  }
  if (is_complex) row_shape.push_back(2);
  if (arrow::is_primitive(type->id()) && !row_shape.empty()) {
    ARROW_ASSIGN_OR_RAISE(type, arrow::extension::FixedShapeTensorType::Make(type, row_shape));
  } else {
    for (size_t i = row_shape.size(); i-- > 0;) {
      type = arrow::fixed_size_list(type, static_cast<int32_t>(row_shape[i]));
    }
  }

  attributes["zarr:dtype"] = array.stored.type.ToString();
  const auto metadata = std::make_shared<arrow::KeyValueMetadata>();
  for (const auto& [key, value] : attributes) {
    if (!key.starts_with("ARROW:")) metadata->Append(key, value);  // Those would change the type.
  }
  column.field_ = arrow::field(name, type, true, metadata);
  return column;
}

Result<ArrayDataPtr> ColumnType::Values(Bytes elements, int64_t count) const {
  if (stored_.big_endian && stored_.word_size() > 1) {
    ARROW_RETURN_NOT_OK(InSlices(count, [&](int64_t first, int64_t end) {
      SwapBytes(elements->mutable_data() + first * stored_.size, (end - first) * stored_.size,
                stored_.word_size());
    }));
  }
  if (stored_.small_float != nullptr) {
    ARROW_ASSIGN_OR_RAISE(elements, WidenSmallFloats(*stored_.small_float, *elements, count));
  }
  if (Unpacks(packing_)) {
    const DataType packed =
        stored_.small_float != nullptr ? DataType{.kind = ElementKind::kFloat, .size = 4} : stored_;
    const auto unpack =
        value_type_->id() == arrow::Type::FLOAT ? UnpackAs<float> : UnpackAs<double>;
    ARROW_ASSIGN_OR_RAISE(elements, unpack(packed, packing_, *elements, count));
  } else if (stored_.kind == ElementKind::kBool) {
    const uint8_t* flags = elements->data();
    ARROW_ASSIGN_OR_RAISE(elements, MakeBitmap(count, [&](int64_t i) { return flags[i] != 0; }));
  } else if (stored_.kind == ElementKind::kComplex) {
    count *= 2;
  } else if (stored_.kind == ElementKind::kDateTime || stored_.kind == ElementKind::kTimeDelta) {
    return ConvertTimes(stored_, value_type_, elements, count);
  } else if (arrow::is_large_binary_like(value_type_->id())) {
    return Strings(stored_, value_type_, elements, count);
  }
  return ArrayData::Make(value_type_, count, {nullptr, std::move(elements)}, 0);
}

Result<ArrayPtr> ColumnType::Finish(Bytes elements, int64_t rows) const {
  ARROW_ASSIGN_OR_RAISE(const auto values, Values(std::move(elements), rows * row_elements_));
  return arrow::MakeArray(Nest(field_->type(), rows, values));
}

}  // namespace feedrail::internal::zarr
