#pragma once

#include <dlfcn.h>
#include <gmock/gmock.h>

#include <cstdlib>
#include <set>

#include "core/base/file.h"
#include "core/base/text.h"
#include "tests/fakes/tuner_host.h"
#include "tests/plugin/tuner/stand_in_core.h"
#include "tests/support/sandbox.h"

namespace nccl_gate::tuner {

inline void PrintTo(const Choice& choice, std::ostream* out) { *out << Describe(choice); }

inline constexpr int kAllReduce = static_cast<int>(Collective::kAllReduce);

// Each test has a copy of the tuner library that has read no profile and logged no line yet.
// The parameter is the ABI version.
class PluginFixture : public testing::TestWithParam<int> {
 protected:
  PluginFixture() : library_(OpenCopy("libnccl-tuner-stand-in.so", "tuner.so")) {
    for (const char* name : {"NCCL_ALGO", "NCCL_PROTO", "NCCL_NET_PLUGIN", "NCCL_GATE_PROFILE"}) {
      unsetenv(name);
    }
    Set("NCCL_MNNVL_ENABLE", "0");
    Set("NCCL_GATE_VENDOR_TUNER", "none");
  }

  ~PluginFixture() override {
    for (const std::string& name : set_variables_) unsetenv(name.c_str());
  }

  void* OpenCopy(const std::string& built, const std::string& name) const {
    const std::string path =
        sandbox_.Write(name, ReadFile(test::BuildPath("tests/tuner/lib/" + built), kGiB).value());
    void* library = dlopen(path.c_str(), RTLD_NOW);
    if (library == nullptr) throw std::runtime_error(dlerror());
    return library;
  }

  void Set(const std::string& name, const std::string& value) {
    set_variables_.insert(name);
    setenv(name.c_str(), value.c_str(), 1);
  }

  void UseProfile(std::string_view text) {
    Set("NCCL_GATE_PROFILE", sandbox_.Write("profile", text));
  }

  static test::StandInCore& CoreOf(void* library) {
    return *reinterpret_cast<decltype(&ncclStandInCore)>(dlsym(library, "ncclStandInCore"))();
  }
  test::StandInCore& core() const { return CoreOf(library_); }

  test::TunerHost Start(size_t ranks = 2, size_t nodes = 1) const {
    return {library_, GetParam(), ranks, nodes};
  }

  // NVLS is cheapest, then ring/ll. CollNet, NVLSTree and PAT are ruled out.
  static test::Costs UsualCosts() {
    return {30, 31, 32, 20, 21, 22, -1, -1, -1, -1, -1, -1, -1, -1, 10, -1, -1, -1, -1, -1, -1};
  }

  static std::string Chosen(const test::TunerHost& host, size_t bytes = kMiB,
                            const test::Costs& costs = UsualCosts()) {
    return Describe(host.Ask({kAllReduce, bytes, 1, 0}, costs).choice.value());
  }

  test::Sandbox sandbox_;
  void* library_;
  std::set<std::string> set_variables_;
};

}  // namespace nccl_gate::tuner
