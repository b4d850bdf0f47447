#include "core/profile/profile.h"

#include <fcntl.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "core/base/file.h"
#include "core/base/text.h"
#include "core/base/unique_fd.h"
#include "core/profile/csv_rules.h"
#include "core/profile/profile_json.h"

namespace nccl_gate::tuner {

absl::StatusOr<Profile> ParseProfile(std::string_view contents) {
  const std::string text = DecodeSavedText(std::string(contents));
  const std::string_view start = absl::StripLeadingAsciiWhitespace(text);
  if (start.starts_with('{') || start.starts_with("//") || start.starts_with("/*")) {
    return ProfileFromJson(text);
  }
  absl::StatusOr<std::vector<Rule>> rules = ParseCsvRules(text);
  if (!rules.ok()) return rules.status();
  return Profile{.rules = *std::move(rules)};
}

absl::StatusOr<std::string> ReadProfileBytes(const std::string& path, Purpose purpose) {
  // Opening a pipe that nobody writes to would otherwise hang the job's init.
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!fd || fcntl(fd.get(), F_SETFL, 0) != 0) return ErrnoError(path);
  if (purpose == Purpose::kFollow) {
    if (absl::Status owner = CheckOnlyOwnerWrites(fd.get(), path); !owner.ok()) return owner;
  }
  return ReadAll(fd.get(), path, kMaxProfileBytes);
}

absl::StatusOr<Profile> ParseProfileFile(const std::string& path, std::string_view contents) {
  absl::StatusOr<Profile> profile = ParseProfile(contents);
  if (profile.ok()) return profile;
  return absl::InvalidArgumentError(absl::StrCat(path, ": ", profile.status().message()));
}

absl::StatusOr<Profile> ReadProfile(const std::string& path, Purpose purpose) {
  const absl::StatusOr<std::string> contents = ReadProfileBytes(path, purpose);
  if (!contents.ok()) return contents.status();
  return ParseProfileFile(path, *contents);
}

}  // namespace nccl_gate::tuner
