#include "feedrail/core/cast_plain.h"

#include <arrow/array.h>
#include <arrow/compute/cast.h>
#include <arrow/compute/exec.h>
#include <arrow/scalar.h>

#include <limits>

#include "feedrail/core/buffer_pool.h"

namespace feedrail::internal {
namespace {

using arrow::Type;
using arrow::compute::CastOptions;

Result<ArrayPtr> ArrowCast(const ArrayPtr& array, const TypePtr& type,
                           const CastOptions& options = CastOptions::Safe()) {
  arrow::compute::ExecContext context(BufferPool());
  return arrow::compute::Cast(*array, type, options, &context);
}

Result<ArrayPtr> CastThrough(const ArrayPtr& array, const TypePtr& between, const TypePtr& type) {
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr values, ArrowCast(array, between));
  return ArrowCast(values, type);
}

std::string ValueText(const arrow::Array& array, int64_t row) {
  const auto value = array.GetScalar(row);
  return value.ok() ? (*value)->ToString() : "a value";
}

bool HasZone(const arrow::DataType& type) {
  return type.id() == Type::TIMESTAMP &&
         !static_cast<const arrow::TimestampType&>(type).timezone().empty();
}

/// Calls `check(row)` for each infinity, until one fails. Floats are compared as their bits.
template <typename Bits, typename Check>
Status CheckInfinities(const arrow::Array& floats, Bits infinity, const Check& check) {
  const Bits* bits = floats.data()->GetValues<Bits>(1);
  const auto is_infinite = [&](int64_t row) {
    return (bits[row] & (std::numeric_limits<Bits>::max() >> 1)) == infinity;
  };
  const int64_t rows = floats.length();
  Bits found = 0;
  for (int64_t row = 0; row < rows; ++row) found |= Bits{is_infinite(row)};
  for (int64_t row = 0; found != 0 && row < rows; ++row) {
    if (is_infinite(row) && floats.IsValid(row)) ARROW_RETURN_NOT_OK(check(row));
  }
  return {};
}

Status CheckNoOverflow(const arrow::Array& from, const arrow::Array& floats) {
  const auto was_infinite = [&](int64_t row) -> Status {
    const std::string text = ValueText(from, row);
    if (text.find_first_of("iI") != std::string::npos) return {};
    return Status::Invalid(text, " would be infinite as ", *floats.type(), ".");
  };
  if (floats.type_id() == Type::HALF_FLOAT) {
    return CheckInfinities<uint16_t>(floats, 0x7C00, was_infinite);
  }
  return floats.type_id() == Type::FLOAT
             ? CheckInfinities<uint32_t>(floats, 0x7F800000, was_infinite)
             : CheckInfinities<uint64_t>(floats, 0x7FF0000000000000, was_infinite);
}

Status CheckNoRounding(const ArrayPtr& integers, const ArrayPtr& floats) {
  if (integers->type()->bit_width() < floats->type()->bit_width()) return {};
  const bool is_signed = arrow::is_signed_integer(integers->type_id());
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr before,
                        ArrowCast(integers, is_signed ? arrow::int64() : arrow::uint64()));
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr after, ArrowCast(floats, arrow::float64()));
  const auto* wanted = before->data()->GetValues<int64_t>(1);
  const auto* found = after->data()->GetValues<double>(1);
  for (int64_t row = 0; row < before->length(); ++row) {
    const double value = found[row];
    const bool is_same =
        is_signed ? value < 0x1p63 && value >= -0x1p63 && static_cast<int64_t>(value) == wanted[row]
                  : value < 0x1p64 && value >= 0 &&
                        static_cast<uint64_t>(value) == static_cast<uint64_t>(wanted[row]);
    if (!is_same && before->IsValid(row)) {
      return Status::Invalid(ValueText(*before, row),
                             " would be rounded. To allow that, use with_column and "
                             "pc.field(name).cast(type, safe=False).");
    }
  }
  return {};
}

Result<ArrayPtr> ToFloats(const ArrayPtr& array, const TypePtr& type, bool integers_may_round) {
  CastOptions options = CastOptions::Safe();
  options.allow_float_truncate = true;
  ARROW_ASSIGN_OR_RAISE(ArrayPtr floats, ArrowCast(array, type, options));
  const Type::type from = array->type_id();
  const bool fits = arrow::is_floating(from)
                        ? array->type()->bit_width() <= type->bit_width()
                        : arrow::is_integer(from) && type->id() != Type::HALF_FLOAT;
  if (!fits) ARROW_RETURN_NOT_OK(CheckNoOverflow(*array, *floats));
  if (arrow::is_integer(from) && !integers_may_round) {
    ARROW_RETURN_NOT_OK(CheckNoRounding(array, floats));
  }
  return floats;
}

/// For the casts in which Arrow drops a part of a value unasked.
Result<ArrayPtr> CastReversibly(const ArrayPtr& array, const TypePtr& type) {
  ARROW_ASSIGN_OR_RAISE(ArrayPtr cast, ArrowCast(array, type));
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr back, ArrowCast(cast, array->type()));
  if (back->Equals(*array)) return cast;
  int64_t row = 0;
  while (back->RangeEquals(*array, row, row + 1, row)) ++row;
  return Status::Invalid(ValueText(*array, row), " would become ", ValueText(*cast, row),
                         ". To allow that, use with_column and pc.field(name).cast(type).");
}

}  // namespace

Result<ArrayPtr> CastPlain(const ArrayPtr& array, const TypePtr& type, bool integers_may_round) {
  if (array->type()->Equals(*type)) return array;
  const Type::type from = array->type_id();
  const Type::type to = type->id();
  if (arrow::is_temporal(from) && arrow::is_temporal(to)) {
    if (HasZone(*array->type()) != HasZone(*type)) {
      return Status::Invalid(
          "only one of them has a time zone. Say which clock is meant, with pc.assume_timezone or "
          "pc.local_timestamp in with_column.");
    }
    if (from == Type::TIMESTAMP && arrow::is_time(to)) {
      return Status::Invalid(
          "that would drop the date. To allow it, use with_column and pc.field(name).cast(type).");
    }
    if (from == Type::TIMESTAMP && arrow::is_date(to)) return CastReversibly(array, type);
  }
  if (from == Type::HALF_FLOAT && to != Type::FLOAT) {
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr floats, ArrowCast(array, arrow::float32()));
    return CastPlain(floats, type, integers_may_round);
  }
  if (arrow::is_floating(to)) return ToFloats(array, type, integers_may_round);
  if (to == Type::BOOL && arrow::is_numeric(from)) return CastReversibly(array, type);
  if (arrow::is_integer(from) && (arrow::is_temporal(to) || to == Type::DURATION)) {
    return CastThrough(array, type->bit_width() == 32 ? arrow::int32() : arrow::int64(), type);
  }
  // By its shortest digits, a number either fits or is refused.
  if (arrow::is_decimal(to) && arrow::is_numeric(from)) {
    return CastThrough(array, arrow::utf8(), type);
  }
  return ArrowCast(array, type);
}

}  // namespace feedrail::internal
