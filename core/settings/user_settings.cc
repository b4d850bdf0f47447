#include "core/settings/user_settings.h"

#include <cerrno>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "core/settings/table.h"

namespace nccl_gate {

const UserSetting* UserSettings::Find(std::string_view name) const {
  const auto found = values.find(name);
  return found == values.end() ? nullptr : &found->second;
}

std::string UserSettings::Value(std::string_view name) const {
  const UserSetting* setting = Find(name);
  return setting == nullptr ? "" : setting->value;
}

std::optional<int64_t> UserSettings::Integer(std::string_view name) const {
  const UserSetting* setting = Find(name);
  if (setting == nullptr || setting->value.empty()) return std::nullopt;
  // NCCL checks for overflow and nothing else, so "true" is 0 and "010" is 8.
  errno = 0;
  const int64_t number = std::strtoll(setting->value.c_str(), nullptr, 0);
  if (errno == ERANGE) return std::nullopt;
  return number;
}

std::string UserSettings::Effective(std::string_view name) const {
  const UserSetting* setting = Find(name);
  const SettingEntry* entry = FindSetting(name);
  if (setting == nullptr || entry == nullptr) return Value(name);
  const int64_t number = Integer(name).value_or(entry->default_value);
  if (entry->type == SettingType::kExactlyOne) return number == 1 ? "1" : "";
  if (entry->type == SettingType::kNumber)
    return number == entry->default_value ? "" : std::to_string(number);
  // NCCL takes the words of a text in any case, but not the name of a level.
  return entry->type == SettingType::kText ? absl::AsciiStrToUpper(setting->value) : setting->value;
}

std::string TopologyFile(const UserSettings& settings) {
  const UserSetting* named = settings.Find("NCCL_TOPO_FILE");
  return named != nullptr ? named->value : "/var/run/nvidia-topologyd/virtualTopology.xml";
}

}  // namespace nccl_gate
