#include <cstdlib>

#include "cli/doctor/settings_advice.h"
#include "core/settings/conf_file.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace nccl_gate;
  for (const int version : {22105, 23007}) {
    UserSettings settings;
    ApplyConfFile({reinterpret_cast<const char*>(data), size}, "nccl.conf", version, settings);
    const Facts facts{.library = Library{.version = version}};
    for (const std::string& sentence : SettingsAdvice(settings, facts, {})) {
      // Nothing from the file may reach a terminal as a control character.
      for (const char c : sentence) {
        if (c < ' ' || c > '~') std::abort();
      }
    }
  }
  return 0;
}
