#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "core/ipc/socket.h"

namespace nccl_gate::cli {

// The checked sums stay exact in a float up to here.
inline constexpr int kMostJobRanks = 4096;

// This process's place in the job, as srun, torchrun or mpirun gives it.
struct Placement {
  int rank = 0;
  int size = 0;
  std::string host;  // Where rank 0 listens.
  std::string port;
  std::string job;  // Keeps two jobs that meet at one address apart. It is no secret.

  std::string address() const { return host + ":" + port; }
  absl::StatusOr<SocketAddress> Resolve() const;
};

// `address` is HOST or HOST:PORT, or empty for the launcher's.
absl::StatusOr<Placement> ReadPlacement(const std::string& address);

// The first host in a list of Slurm's, such as "gpu[07-09,12],login".
std::string FirstSlurmHost(std::string_view list);

}  // namespace nccl_gate::cli
