#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace nccl_gate {

struct UserSetting {
  std::string value;
  std::string source;  // "the environment", or "/etc/nccl.conf line 3".
  bool is_from_environment = false;
};

// The NCCL_* values that NCCL will see without the gate.
struct UserSettings {
  std::map<std::string, UserSetting, std::less<>> values;
  // Lines of nccl.conf that NCCL ignores or misreads, each as a sentence for `doctor`.
  std::vector<std::string> file_problems;

  const UserSetting* Find(std::string_view name) const;
  // As it was given. Empty when unset.
  std::string Value(std::string_view name) const;
  // The number as NCCL parses it; nothing where NCCL would use its default.
  std::optional<int64_t> Integer(std::string_view name) const;
  // One spelling for all values on which NCCL acts alike. Empty where it acts as if unset.
  std::string Effective(std::string_view name) const;
};

// The file from which NCCL takes the machine's topology, if it is there.
std::string TopologyFile(const UserSettings& settings);

}  // namespace nccl_gate
