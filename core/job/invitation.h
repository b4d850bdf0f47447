#pragma once

#include <string>

#include "core/ipc/address.h"
#include "core/nccl/abi.h"

namespace nccl_gate::job {

// Where a job's roll call is held, and the word that admits a rank.
struct Invitation {
  SocketAddress address;
  std::string token;

  bool is_local() const { return address.storage.ss_family == AF_UNIX; }

  // From any rank's copy of the id. An id without the gate's mark gives the place on this host at
  // which its maker would listen, if it had the gate.
  static Invitation In(const ncclUniqueId& id);
};

// Starts listening for the ranks of a new id, on the address that NCCL chose for its own listener,
// and writes the port and a token into bytes of the id that NCCL leaves unused. Where there are
// none, or `may_use_network` is false, the id stays as it is and only this host's ranks can come.
UniqueFd Invite(ncclUniqueId& id, int nccl_version, bool may_use_network, Invitation& invitation);

}  // namespace nccl_gate::job
