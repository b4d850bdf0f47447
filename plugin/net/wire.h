// Everything that one end of a connection reads from the other. All records have a fixed size.
//
// A connection carries messages one way, over several streams: a control stream, with a header for
// each message and the bytes of small ones, and lanes, over which large ones are striped. Each is
// a ring in shared memory or a TCP socket. One more socket, the lifeline, stays idle and so tells
// a dead peer from a slow one.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "plugin/net/address.h"

namespace nccl_gate::net {

static_assert(std::endian::native == std::endian::little, "records are sent as laid out");

inline constexpr size_t kHandleBytes = 128;  // Set by NCCL.
inline constexpr int kMaxRequests = 32;      // Likewise.
inline constexpr int kMaxLanes = 16;

using Token = std::array<uint8_t, 16>;

// How to reach a listener. NCCL carries it to the peer.
struct Handle {
  static absl::StatusOr<Handle> Parse(std::span<const std::byte, kHandleBytes> bytes);
  void Write(std::span<std::byte, kHandleBytes> bytes) const;

  bool operator==(const Handle&) const = default;

  Address address;
  uint64_t local_name = 0;  // Names the Unix sockets, and so is no secret.
  Token token{};
};

// The first bytes on every socket. With shared memory there is one socket, the lifeline, and the
// memory's descriptor comes with these bytes.
struct Hello {
  static constexpr uint8_t kLifeline = 0;
  static constexpr uint8_t kControl = 1;
  static constexpr uint8_t kFirstLane = 2;

  bool IsValidFor(const Token& expected) const;
  size_t TcpSockets() const { return size_t{kFirstLane} + lanes; }

  Token token{};
  uint8_t attempt = 0;  // The sockets of a later attempt replace those of an earlier one.
  uint8_t lanes = 0;
  uint8_t role = kLifeline;
  uint8_t unused = 0;
};

// The listener's only reply, on the lifeline.
inline constexpr char kWelcome = 'G';

struct MessageHeader {
  // Against the connection, and the buffer that the receiver has posted.
  absl::Status Check(size_t lanes, size_t capacity) const;
  // Piece `index` of `message`. It travels on lane (first_lane + index) % lanes.
  std::span<std::byte> Piece(std::span<std::byte> message, size_t index) const;

  uint32_t size = 0;
  uint16_t pieces = 0;  // With none, the bytes follow on the control stream.
  uint16_t first_lane = 0;
};

}  // namespace nccl_gate::net
