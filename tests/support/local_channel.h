#pragma once

#include <memory>

#include "core/bootstrap/client.h"

namespace nccl_gate::test {

// One rank's channel to the others of this host that give the same name.
inline std::unique_ptr<bootstrap::Client> JoinOnHost(const std::string& name, int rank, int ranks) {
  auto client = std::make_unique<bootstrap::Client>();
  client->Join({name}, {.rank = rank, .ranks = ranks, .process = getpid()});
  return client;
}

}  // namespace nccl_gate::test
