#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "core/base/boundary.h"

namespace nccl_gate {

// A thread that takes none of the host's signals and lets no exception end the process.
template <typename Body>
std::thread StartQuietThread(Body body) {
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  const absl::Cleanup restore = [&] { pthread_sigmask(SIG_SETMASK, &previous, nullptr); };
  return std::thread([body = std::move(body)]() mutable { AtBoundary(body); });
}

}  // namespace nccl_gate
