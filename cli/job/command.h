#pragma once

#include "cli/doctor/command.h"

namespace nccl_gate::cli {

// `doctor --job`, in each process that the launcher starts. Rank 0 prints.
absl::StatusOr<int> DoctorJob(const DoctorOptions& options);

}  // namespace nccl_gate::cli
