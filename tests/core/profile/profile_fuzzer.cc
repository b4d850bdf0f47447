#include <cstdlib>

#include "core/profile/profile_json.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace nccl_gate::tuner;
  const auto profile = ParseProfile({reinterpret_cast<const char*>(data), size});
  if (!profile.ok() || !profile->measured_under) return 0;
  const auto again = ParseProfile(ProfileToJson(*profile));
  if (!again.ok() || *again != *profile) std::abort();
  return 0;
}
