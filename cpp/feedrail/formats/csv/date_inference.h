#pragma once

#include <string>

#include "feedrail/formats/text/dates.h"

namespace feedrail::internal::csv {

/// What the informal dates of one column say about the order of day and month. Each file must show
/// that by itself, since files may come from different countries.
class DateInference {
 public:
  void Observe(const text::InformalDate& date);
  void Merge(const DateInference& later);
  /// See TypeInference::EndFile.
  void EndFile(bool whole);

  bool has_any() const { return any_; }
  bool has_short_years() const { return short_year_; }

  /// Whether they are rather versions or identifiers, in a column of this name.
  bool AreCodes(const std::string& name) const;

  /// Why they have two readings and what to pass. Empty if they have one.
  std::string Doubt() const;

  /// Given that there is no doubt.
  void AddTo(text::DateStyle& style) const;

 private:
  bool any_ = false;
  bool timed_ = false;
  bool unpadded_ = false;
  bool short_year_ = false;
  char mark_ = 0;
  bool mixed_marks_ = false;
  bool day_first_ = false;  ///< Some date has no other reading.
  bool month_first_ = false;
  bool file_shows_order_ = false;  ///< These two are about the file that has not ended.
  bool file_needs_order_ = false;
  bool unproven_ = false;  ///< Some file may need the order and does not show it.
};

}  // namespace feedrail::internal::csv
