#include "feedrail/formats/tar/samples.h"

#include <algorithm>
#include <utility>

#include "feedrail/core/random.h"
#include "feedrail/core/strings.h"

namespace feedrail::internal::tar {
namespace {

constexpr int64_t kHeaviestMember = int64_t{1} << 40;
constexpr int64_t kBytesPerKey = 48;

}  // namespace

// Not a DataError: skipping it would let false samples stand.
Status MisledSearch(const std::string& path, int64_t offset) {
  return Status::Invalid(
      path, ", offset ", offset,
      ": a member near here seems to hold a tar archive, whose members a shuffle would take for "
      "samples. Run `feedrail index` on the shards, which tells them apart.");
}

Result<Samples> Samples::Open(const FileList& files, const Split& split, Ceiling record_bytes,
                              std::shared_ptr<IoMeter> meter, const Cancellation& cancellation) {
  const std::string path = files.Show(split.file);
  ARROW_ASSIGN_OR_RAISE(auto file, files.storage->Open(files.files[split.file], std::move(meter)));
  const int64_t usual = files.storage->remote() ? kRemoteRead : kLocalRead;
  auto archive = Archive::Open(std::move(file), split.read_bytes > 0 ? split.read_bytes : usual,
                               split.begin, cancellation);
  if (IsDataError(archive.status())) return WithContext(archive.status(), path);
  ARROW_RETURN_NOT_OK(archive);
  return Samples(*std::move(archive), path, split, record_bytes);
}

Status Samples::CheckPassable(const Member& member) const {
  if (!archive_->is_compressed() || member.size <= record_bytes_.most) return {};
  return record_bytes_.Exceeded("'" + member.name + "'", member.size);
}

Status Samples::Advance() {
  next_.reset();
  while (true) {
    ARROW_ASSIGN_OR_RAISE(std::optional<Member> member, archive_->Next());
    if (!member) return {};
    const std::string& name = member->name;
    const size_t base = name.rfind('/') + 1;
    const size_t dot = name.find('.', base);
    if (dot == std::string::npos || dot == base || dot + 1 == name.size()) {
      ARROW_RETURN_NOT_OK(CheckPassable(*member));
      continue;
    }
    next_ = KeyedMember{*member, name.substr(0, dot), Lowered(name.substr(dot + 1))};
    return {};
  }
}

int64_t Samples::HeldBytes() const {
  return archive_->HeldBytes() + kBytesPerKey * std::ssize(seen_);
}

uint64_t Samples::BitOf(const std::string& suffix) {
  if (const auto found = suffix_bits_.find(suffix); found != suffix_bits_.end()) {
    return found->second;
  }
  const size_t number = suffix_bits_.size();
  if (number == 64) return uint64_t{1} << HashText(suffix) % 64;
  return suffix_bits_[suffix] = uint64_t{1} << number;
}

Status Samples::CheckEnd() const {
  if (!searched_ || !HasEnded() || next_offset() == searched_->next) return {};
  return MisledSearch(path_, end_);
}

Status Samples::StrayError(const Sample& sample) const {
  return DataError(path_, ", offset ", sample.offset, ": the members of sample '", sample.key,
                   "' are not next to each other. Make the archive with `tar --sort=name`.");
}

Result<std::optional<Sample>> Samples::Collect(const Visit& visit) {
  if (!std::exchange(started_, true)) ARROW_RETURN_NOT_OK(Advance());
  ARROW_RETURN_NOT_OK(CheckEnd());
  if (HasEnded()) return std::nullopt;
  Sample sample{next_->key, next_->member.offset};
  uint64_t bits = 0;
  int64_t members = 0;
  for (; next_ && next_->key == sample.key; ++members) {
    bits |= BitOf(next_->suffix);
    sample.weight += std::min(next_->member.size, kHeaviestMember) + kRecordBytes +
                     std::ssize(next_->member.name);
    ARROW_RETURN_NOT_OK(CheckPassable(next_->member));
    ARROW_RETURN_NOT_OK(visit(next_->member, next_->suffix));
    ARROW_RETURN_NOT_OK(Advance());
  }
  ARROW_RETURN_NOT_OK(CheckEnd());
  may_be_half_ = searched_ && members < searched_->usual_members;
  const auto [before, is_new] = seen_.try_emplace(HashText(sample.key), bits);
  sample.is_stray = !is_new && (before->second & bits) == 0;
  return sample;
}

Result<std::optional<Sample>> Samples::Next(const Visit& visit) {
  auto sample = Collect(visit);
  if (std::exchange(may_be_half_, false)) ARROW_RETURN_NOT_OK(searched_->check_shard());
  if (!IsDataError(sample.status())) return sample;
  next_.reset();
  const std::string& cause = sample.status().message();
  return DataError(path_, ", offset ", archive_->offset(),
                   archive_->is_compressed() ? " of its content: " : ": ", cause,
                   cause.ends_with('.') ? "" : ".");
}

Result<std::optional<Sample>> Samples::Pass() {
  return Next([](const Member&, const std::string&) { return Status(); });
}

bool ClosesBlock(int64_t& weight, const Sample& sample, int64_t block_bytes) {
  weight += sample.weight;
  if (weight < block_bytes) return false;
  weight = 0;
  return true;
}

}  // namespace feedrail::internal::tar
