#include "plugin/net/wire.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "absl/strings/str_cat.h"

namespace nccl_gate::net {
namespace {

constexpr uint32_t kMagic = 0x65746167;  // "gate"
constexpr uint16_t kVersion = 1;
constexpr uint16_t kNoSuchFamily = 4242;
constexpr size_t kPieceAlignment = 128;  // No line of NCCL's LL128 protocol is split over lanes.

// A rank without the plugin takes this for a handle of NCCL's own transports. Where those keep an
// address family it finds one that makes it fail at once, instead of waiting for ever; where they
// keep pointers it finds zeros.
struct HandleRecord {
  uint16_t family = kNoSuchFamily;
  uint16_t version = kVersion;
  uint32_t magic = kMagic;
  uint64_t local_name = 0;
  std::array<uint8_t, 16> address{};
  uint16_t port = 0;
  uint16_t ipv6 = 0;
  std::array<uint8_t, 76> zeros{};
  Token token{};
};

static_assert(sizeof(HandleRecord) == kHandleBytes);
static_assert(std::has_unique_object_representations_v<HandleRecord> &&
              std::has_unique_object_representations_v<Hello> &&
              std::has_unique_object_representations_v<MessageHeader>);

}  // namespace

absl::StatusOr<Handle> Handle::Parse(std::span<const std::byte, kHandleBytes> bytes) {
  HandleRecord record;
  std::memcpy(static_cast<void*>(&record), bytes.data(), sizeof record);
  if (record.family != kNoSuchFamily || record.magic != kMagic) {
    return absl::FailedPreconditionError(
        "a peer uses another network transport. Set NCCL_NET_PLUGIN=gate for every rank or for "
        "none; if only some machines have RDMA, also set NCCL_IB_DISABLE=1 everywhere");
  }
  if (record.version != kVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat("a peer speaks version ", record.version, " of the plugin's protocol, not ",
                     kVersion, ". Install the same nccl-gate release everywhere"));
  }
  if (record.ipv6 > 1 || record.port == 0) {
    return absl::DataLossError("a peer's connection handle is damaged");
  }
  return Handle{.address = {.ipv6 = record.ipv6 == 1, .bytes = record.address, .port = record.port},
                .local_name = record.local_name,
                .token = record.token};
}

void Handle::Write(std::span<std::byte, kHandleBytes> bytes) const {
  const HandleRecord record{.local_name = local_name,
                            .address = address.bytes,
                            .port = address.port,
                            .ipv6 = address.ipv6,
                            .token = token};
  std::memcpy(bytes.data(), &record, sizeof record);
}

bool Hello::IsValidFor(const Token& expected) const {
  // No early exit: the time taken must not say how much of a guess was right.
  unsigned difference = 0;
  for (size_t i = 0; i < token.size(); ++i) difference |= token[i] ^ expected[i];
  return difference == 0 && lanes <= kMaxLanes && role < TcpSockets();
}

absl::Status MessageHeader::Check(size_t lanes, size_t capacity) const {
  if (pieces > lanes || (pieces > 0 && first_lane >= lanes)) {
    return absl::DataLossError("the peer named a stream that does not exist");
  }
  if (size > capacity) {
    return absl::FailedPreconditionError(
        absl::StrCat("the peer sent ", size, " bytes where at most ", capacity,
                     " were expected. Check that all ranks make the same calls, with the same "
                     "sizes and NCCL settings"));
  }
  return absl::OkStatus();
}

std::span<std::byte> MessageHeader::Piece(std::span<std::byte> message, size_t index) const {
  const size_t round = pieces * kPieceAlignment;
  const size_t stride = (size + round - 1) / round * kPieceAlignment;
  const size_t begin = std::min<size_t>(index * stride, size);
  return message.subspan(begin, std::min<size_t>(stride, size - begin));
}

}  // namespace nccl_gate::net
