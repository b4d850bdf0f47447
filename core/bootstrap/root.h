#pragma once

#include <netinet/in.h>

#include <map>

#include "core/base/text.h"
#include "core/bootstrap/messages.h"
#include "core/bootstrap/roll.h"
#include "core/ipc/endpoints.h"
#include "core/ipc/socket.h"

namespace nccl_gate::bootstrap {

// The communicators whose ranks meet in this process. They share one TCP listener, which is open
// only while ranks are expected, and one connection to each other process. Needs the loop's lock.
class Root {
 public:
  static Root& Own();

  // No other process's root has it.
  const std::string& name() const { return name_; }

  // Returns the port, or zero. After a failed init, late ranks are still told why for `linger`.
  in_port_t ExpectOverNetwork(const std::string& name, SocketAddress address,
                              Clock::duration linger);
  // Without a listener, only this process's ranks can come.
  void ExpectOnHost(const std::string& name, UniqueFd listener);
  // Whether the ranks of that communicator, and of its children, meet here.
  bool Knows(const std::string& name) const;
  void Revoke(const std::string& name);

  // This process's own ranks need no socket. `answer` gets what the root says to them.
  void HearOwnRank(const Message& message, void (*answer)(const Message&));

 private:
  using CallerId = uint64_t;
  static constexpr CallerId kOwnProcess = 0;

  struct Meeting {
    std::shared_ptr<Listener> listener;
    Clock::duration linger = {};
    std::optional<Roll> roll;
    std::map<int, CallerId> callers;  // By rank.
    std::optional<Clock::time_point> review_at;
    loop::Task review;
    loop::Task expiry;
  };
  struct Caller {
    std::optional<Endpoint> endpoint;
    std::set<std::pair<std::string, int>> ranks;
  };

  Meeting& Open(const std::string& name, Roll::Scope scope);
  std::shared_ptr<Listener> StartListener(UniqueFd socket);
  void Accept(UniqueFd socket);
  void Receive(CallerId id, const std::vector<Message>& messages, bool is_open);
  bool Authenticate(CallerId id, const std::string& name);
  void Hear(CallerId id, const Envelope& envelope);
  void Join(CallerId id, const Envelope& envelope);
  void Leave(CallerId id, const std::string& name, int rank, Roll::Parting parting);
  void Close(CallerId id, Roll::Parting parting);
  void Send(CallerId id, const Message& message);
  void Tend(const std::string& name);

  const std::string name_ = RandomHex(8);
  std::weak_ptr<Listener> network_listener_;
  SocketAddress network_address_;
  in_port_t port_ = 0;
  std::map<std::string, Meeting> meetings_;
  CallerId last_caller_ = kOwnProcess;
  std::map<CallerId, Caller> callers_;
  std::map<CallerId, loop::Task> unauthenticated_;  // The oldest first, each with its time limit.
  void (*answer_own_rank_)(const Message&) = nullptr;
};

}  // namespace nccl_gate::bootstrap
