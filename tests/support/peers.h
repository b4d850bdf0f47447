#pragma once

#include "absl/strings/str_cat.h"
#include "core/policy/peer_info.h"

namespace nccl_gate::test {

// Ranks that agree, on the hosts h0, h1 and so on.
inline Peers PeersOfJob(int ranks, int ranks_of_a_host) {
  Peers peers;
  for (int rank = 0; rank < ranks; ++rank) {
    const std::string host = absl::StrCat("h", rank / ranks_of_a_host);
    peers[rank] = {.rank = rank,
                   .ranks = ranks,
                   .process = 100 + rank,
                   .host = host,
                   .host_id = host,
                   .values = {{compared::kRelease, "2.28.9"},
                              {compared::kDriver, "580.95.05"},
                              {"NCCL_CUMEM_ENABLE", "1"},
                              {"NCCL_CUMEM_HOST_ENABLE", "1"}}};
  }
  return peers;
}

}  // namespace nccl_gate::test
