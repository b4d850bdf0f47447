#include "core/ipc/descriptor_passing.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace nccl_gate {

bool SendMessage(int socket, std::span<const std::byte> message, int fd) {
  iovec data{const_cast<std::byte*>(message.data()), message.size()};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {};
  msghdr header{.msg_iov = &data, .msg_iovlen = 1};
  if (fd >= 0) {
    header.msg_control = control;
    header.msg_controllen = sizeof control;
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof fd);
    std::memcpy(CMSG_DATA(rights), &fd, sizeof fd);
  }
  return TEMP_FAILURE_RETRY(sendmsg(socket, &header, MSG_NOSIGNAL)) == std::ssize(message);
}

bool ReceiveMessage(int socket, std::span<std::byte> message, UniqueFd* fd) {
  iovec data{message.data(), message.size()};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  // CMSG_LEN leaves no padding, in which a sender could otherwise slip a second descriptor.
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control,
                .msg_controllen = CMSG_LEN(sizeof(int))};
  const auto receive = [&] {
    return TEMP_FAILURE_RETRY(recvmsg(socket, &header, MSG_CMSG_CLOEXEC));
  };
  ssize_t count = receive();
  // A peer that closes with our message unread causes one reset, ahead of what it had sent.
  if (count < 0 && errno == ECONNRESET) count = receive();
  if (count < 0) return false;
  UniqueFd received;
  const cmsghdr* rights = CMSG_FIRSTHDR(&header);
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS &&
      rights->cmsg_len == CMSG_LEN(sizeof(int))) {
    int raw = -1;
    std::memcpy(&raw, CMSG_DATA(rights), sizeof raw);
    received.Reset(raw);
  }
  if (count != std::ssize(message) || (header.msg_flags & MSG_TRUNC) != 0) return false;
  if (fd != nullptr) *fd = std::move(received);
  return true;
}

}  // namespace nccl_gate
