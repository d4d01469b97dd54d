#include "feedrail/formats/zarr/copy.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <span>

namespace feedrail::internal::zarr {
namespace {

using CopyLoop = BoxCopy::Loop;

constexpr int64_t kShortestStreamedRun = 64;

/// Runs the loops. `kRun` is the run's size if that is known when compiling, else 0.
template <int64_t kRun>
void CopyRuns(std::span<const CopyLoop> loops, const uint8_t* source, uint8_t* target,
              int64_t run) {
  const int64_t size = kRun > 0 ? kRun : run;
  const CopyLoop outer = loops.front();
  if (loops.size() == 1) {
    for (int64_t i = 0; i < outer.count; ++i) {
      std::memcpy(target + i * outer.target_step, source + i * outer.source_step, size);
    }
  } else if (const CopyLoop inner = loops[1];
             loops.size() == 2 && std::abs(outer.source_step) < std::abs(inner.source_step)) {
    // A transposition, in strips, so that each cache line of the source is loaded once.
    constexpr int64_t kStrip = 16;
    for (int64_t first = 0; first < inner.count; first += kStrip) {
      const int64_t end = std::min(inner.count, first + kStrip);
      for (int64_t i = 0; i < outer.count; ++i) {
        for (int64_t j = first; j < end; ++j) {
          std::memcpy(target + i * outer.target_step + j * inner.target_step,
                      source + i * outer.source_step + j * inner.source_step, size);
        }
      }
    }
  } else {
    for (int64_t i = 0; i < outer.count; ++i) {
      CopyRuns<kRun>(loops.subspan(1), source + i * outer.source_step,
                     target + i * outer.target_step, run);
    }
  }
}

void CopyLoops(std::span<const CopyLoop> loops, const uint8_t* source, uint8_t* target,
               int64_t run) {
  if (loops.empty()) {
    std::memcpy(target, source, run);
    return;
  }
  const auto copy = run == 1   ? CopyRuns<1>
                    : run == 2 ? CopyRuns<2>
                    : run == 4 ? CopyRuns<4>
                    : run == 8 ? CopyRuns<8>
                               : CopyRuns<0>;
  copy(loops, source, target, run);
}

}  // namespace

Shape StridesOf(const Shape& shape, int64_t element_size, const std::vector<int>& order) {
  Shape strides(shape.size());
  for (size_t i = shape.size(); i-- > 0;) {
    const size_t axis = order.empty() ? i : order[i];
    strides[axis] = element_size;
    element_size *= shape[axis];
  }
  return strides;
}

BoxCopy::BoxCopy(const std::vector<Range>& box, const Shape& source_strides,
                 const Shape& target_strides, int64_t element_size)
    : run_(element_size), element_size_(element_size) {
  for (size_t axis = box.size(); axis-- > 0;) {
    starts_[0].source += box[axis].start * source_strides[axis];
    if (box[axis].count == 1) continue;
    const CopyLoop loop{box[axis].count, box[axis].step * source_strides[axis],
                        target_strides[axis]};
    if (loops_.empty() && loop.source_step == run_ && loop.target_step == run_) {
      run_ *= loop.count;
    } else {
      loops_.insert(loops_.begin(), loop);
    }
  }
  // The source's fastest axis goes next to the target's, for CopyRuns to tile the two.
  const auto fastest = std::ranges::min_element(
      loops_, {}, [](const CopyLoop& loop) { return std::abs(loop.source_step); });
  if (loops_.end() - fastest > 2) std::rotate(fastest, fastest + 1, loops_.end() - 1);
}

BoxCopy BoxCopy::Scattering(std::vector<Range> box, const Shape& source_strides,
                            const Shape& target_strides, int64_t element_size, int axis,
                            std::span<const int64_t> places) {
  box[axis].count = 1;
  BoxCopy copy(box, source_strides, target_strides, element_size);
  int64_t source = copy.starts_[0].source;
  copy.starts_.clear();
  for (const int64_t place : places) {
    copy.starts_.push_back({source, place * target_strides[axis]});
    source += box[axis].step * source_strides[axis];
  }
  if (box[axis].step < 0) std::ranges::reverse(copy.starts_);
  return copy;
}

void BoxCopy::Run(const uint8_t* source, uint8_t* target) const {
  for (const Start start : starts_)
    CopyLoops(loops_, source + start.source, target + start.target, run_);
}

void BoxCopy::Fill(const uint8_t* element, uint8_t* target) const {
  for (const Start start : starts_) FillOnce(element, target + start.target);
}

void BoxCopy::FillOnce(const uint8_t* element, uint8_t* target) const {
  // The first run is filled by doubling, and the others are copies of it.
  std::memcpy(target, element, element_size_);
  for (int64_t done = element_size_; done < run_; done *= 2) {
    std::memcpy(target + done, target, std::min(done, run_ - done));
  }
  std::vector<CopyLoop> loops = loops_;
  for (CopyLoop& loop : loops) loop.source_step = 0;
  for (size_t i = loops.size(); i-- > 0;) {
    --loops[i].count;
    CopyLoops(std::span(loops).subspan(i), target, target + loops[i].target_step, run_);
    ++loops[i].count;
  }
}

bool BoxCopy::streams() const {
  int64_t extent = run_;
  for (size_t i = loops_.size(); i-- > 0;) {
    if (loops_[i].source_step < extent) return false;
    extent += (loops_[i].count - 1) * loops_[i].source_step;
  }
  return run_ >= kShortestStreamedRun;
}

template <typename Visit>
bool BoxCopy::VisitRuns(size_t loop, int64_t from, int64_t to, int64_t begin, int64_t end,
                        const Visit& visit) const {
  if (loop == loops_.size()) return from >= end || from + run_ <= begin || visit(from, to);
  // All that lies inside one turn of a loop comes before its next turn.
  const auto [count, source_step, target_step] = loops_[loop];
  for (int64_t i = std::max<int64_t>(0, (begin - from) / source_step);
       i < count && from + i * source_step < end; ++i) {
    if (!VisitRuns(loop + 1, from + i * source_step, to + i * target_step, begin, end, visit)) {
      return false;
    }
  }
  return true;
}

std::span<const BoxCopy::Start> BoxCopy::StartsNear(int64_t begin, int64_t end) const {
  int64_t extent = run_;
  for (const CopyLoop& loop : loops_) extent += (loop.count - 1) * loop.source_step;
  return {std::ranges::upper_bound(starts_, begin - extent, {}, &Start::source),
          std::ranges::lower_bound(starts_, end, {}, &Start::source)};
}

bool BoxCopy::Touches(int64_t offset, int64_t size) const {
  return std::ranges::any_of(StartsNear(offset, offset + size), [&](Start start) {
    return !VisitRuns(0, start.source, 0, offset, offset + size,
                      [](int64_t, int64_t) { return false; });
  });
}

void BoxCopy::RunPiece(int64_t offset, const uint8_t* piece, int64_t size, uint8_t* target) const {
  const auto copy = [&](int64_t from, int64_t to) {
    const int64_t first = std::max(from, offset);
    std::memcpy(target + to + (first - from), piece + (first - offset),
                std::min(from + run_, offset + size) - first);
    return true;
  };
  for (const Start start : StartsNear(offset, offset + size)) {
    VisitRuns(0, start.source, start.target, offset, offset + size, copy);
  }
}

}  // namespace feedrail::internal::zarr
