#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

namespace feedrail::internal {

struct Cursor;

/// Null stands for the start of a whole, unsharded stream.
using CursorPtr = std::shared_ptr<const Cursor>;

/// The rows that a stream has still to deliver: an immutable tree of integers that mirrors the
/// plan and holds no data. Each kind of stream documents its own layout, which is part of the
/// stored format of loader states.
struct Cursor {
  std::vector<int64_t> values;
  std::vector<CursorPtr> children;
};

inline CursorPtr MakeCursor(std::vector<int64_t> values, std::vector<CursorPtr> children = {}) {
  return std::make_shared<const Cursor>(Cursor{std::move(values), std::move(children)});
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

  /// The mark of the block that begins `rows` rows later.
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
