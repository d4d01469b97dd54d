#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <ranges>
#include <tuple>
#include <utility>
#include <vector>

namespace feedrail::internal {

struct Cursor;

/// Null stands for the start of a whole, unsharded stream.
using CursorPtr = std::shared_ptr<const Cursor>;

/// The rows that a stream has still to deliver: an immutable tree of integers that mirrors the
/// plan and holds no data. This is the form in which cursors are passed and stored.
///
/// A node works with a struct of its own, whose `fields()` ties its members: integers, cursors of
/// inputs, such structs, and at the end at most one list of them. Their order is part of the stored
/// format of loader states.
struct Cursor {
  std::vector<int64_t> values;
  std::vector<CursorPtr> children;
};

template <typename Field>
void PutInCursor(Field& field, Cursor& cursor) {
  if constexpr (std::is_integral_v<Field>) {
    cursor.values.push_back(static_cast<int64_t>(field));
  } else if constexpr (std::is_same_v<Field, CursorPtr>) {
    cursor.children.push_back(std::move(field));
  } else if constexpr (std::ranges::range<Field>) {
    for (auto& item : field) PutInCursor(item, cursor);
  } else {
    std::apply([&](auto&... members) { (PutInCursor(members, cursor), ...); }, field.fields());
  }
}

/// Counts on past the cursor's ends, so that the caller can tell a cursor of another layout.
template <typename Field>
void TakeFromCursor(Field& field, const Cursor& cursor, size_t& values, size_t& children) {
  if constexpr (std::is_integral_v<Field>) {
    if (values++ < cursor.values.size()) field = static_cast<Field>(cursor.values[values - 1]);
  } else if constexpr (std::is_same_v<Field, CursorPtr>) {
    if (children++ < cursor.children.size()) field = cursor.children[children - 1];
  } else if constexpr (std::ranges::range<Field>) {
    while (values < cursor.values.size()) {
      TakeFromCursor(field.emplace_back(), cursor, values, children);
    }
  } else {
    std::apply([&](auto&... members) { (TakeFromCursor(members, cursor, values, children), ...); },
               field.fields());
  }
}

template <typename Typed>
CursorPtr EncodeCursor(Typed typed) {
  Cursor cursor;
  PutInCursor(typed, cursor);
  return std::make_shared<const Cursor>(std::move(cursor));
}

/// Nothing if the cursor has another layout.
template <typename Typed>
std::optional<Typed> TryDecodeCursor(const Cursor& cursor) {
  Typed typed;
  size_t values = 0;
  size_t children = 0;
  TakeFromCursor(typed, cursor, values, children);
  if (values != cursor.values.size() || children != cursor.children.size()) return std::nullopt;
  return typed;
}

/// Of a cursor that its node made or has accepted. Null gives `start`.
template <typename Typed>
Typed DecodeCursor(const CursorPtr& cursor, Typed start = {}) {
  return cursor ? TryDecodeCursor<Typed>(*cursor).value() : std::move(start);
}

/// Travels with a block and tells where its stream stands once some of the block's rows are
/// consumed. That is how a checkpoint describes what the loop received, not what was read ahead.
class ResumePoint {
 public:
  using Locate = std::function<CursorPtr(int64_t consumed)>;

  ResumePoint() = default;
  explicit ResumePoint(Locate locate)
      : locate_(std::make_shared<const Locate>(std::move(locate))) {}

  CursorPtr After(int64_t rows) const { return locate_ ? (*locate_)(offset_ + rows) : nullptr; }

  /// The resume point of the block that begins `rows` rows later.
  ResumePoint Advanced(int64_t rows) const {
    ResumePoint advanced = *this;
    advanced.offset_ += rows;
    return advanced;
  }

 private:
  std::shared_ptr<const Locate> locate_;
  int64_t offset_ = 0;
};

}  // namespace feedrail::internal
