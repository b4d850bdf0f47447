#include "core/repair/settings.h"

#include <atomic>
#include <cstdlib>

namespace nccl_gate {
namespace {

// A list that only grows, because NCCL keeps the pointers it is given.
struct Served {
  std::string name;
  std::string value;
  Served* next;
  std::atomic<bool> asked = false;
};

std::atomic<Served*> newest;

Served* Find(std::string_view name) {
  Served* entry = newest.load();
  while (entry != nullptr && entry->name != name) entry = entry->next;
  return entry;
}

}  // namespace

absl::Status ServeSettings(const Module& nccl, const std::map<std::string, std::string>& settings) {
  for (const auto& [name, value] : settings) newest = new Served{name, value, newest.load()};
  return nccl.RedirectImport("getenv", reinterpret_cast<void*>(SettingForNccl));
}

const char* SettingForNccl(const char* name) {
  Served* entry = Find(name);
  if (entry == nullptr) return std::getenv(name);
  entry->asked = true;
  return entry->value.c_str();
}

bool NcclHasAskedFor(const std::string& name) {
  const Served* entry = Find(name);
  return entry != nullptr && entry->asked;
}

}  // namespace nccl_gate
