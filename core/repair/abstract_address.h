#pragma once

#include <string>

#include "absl/strings/str_cat.h"
#include "core/ipc/address.h"

namespace nccl_gate {

// A socket's name that is this user's own, and is seen only within one network namespace.
class AbstractAddress {
 public:
  explicit AbstractAddress(const std::string& path)
      : address_(SocketAddress::Local(absl::StrCat("nccl-gate/", geteuid(), path))) {}

  bool Bind(int socket) const { return bind(socket, address_.get(), address_.size) == 0; }
  bool Connect(int socket) const {
    return TEMP_FAILURE_RETRY(connect(socket, address_.get(), address_.size)) == 0;
  }

 private:
  SocketAddress address_;
};

}  // namespace nccl_gate
