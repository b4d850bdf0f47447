// What the installed vLLM, SGLang and JAX offer, read from their files: importing one takes
// seconds.
#pragma once

#include <optional>
#include <string>

#include "core/policy/framework_plan.h"

namespace nccl_gate::cli {

struct InstalledFramework {
  Framework framework;
  std::string directory;  // The package's own.

  // Whether a server with no arguments, started here, would take that path.
  bool Takes(const FrameworkSwitch& path) const;
};

// In the active Python environment.
std::optional<InstalledFramework> FindFramework(Framework framework);
// In the one that `program` belongs to. Reads hundreds of megabytes if JAX is installed.
JaxWithoutVmm ExamineJax(const std::string& program);

}  // namespace nccl_gate::cli
