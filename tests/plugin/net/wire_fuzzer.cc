// Reads the input as each of the records that a peer can send.

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "plugin/net/wire.h"

namespace nccl_gate::net {
namespace {

void Require(bool condition) {
  if (!condition) std::abort();
}

template <typename Record>
Record Overlay(Record record, std::span<const uint8_t> input) {
  std::copy_n(input.begin(), std::min(input.size(), sizeof record),
              reinterpret_cast<uint8_t*>(&record));
  return record;
}

void FuzzHandle(std::span<const uint8_t> input) {
  std::array<std::byte, kHandleBytes> bytes{};
  Handle{.address = {.port = 1}}.Write(bytes);
  const absl::StatusOr<Handle> handle = Handle::Parse(Overlay(bytes, input));
  if (!handle.ok()) return;
  Require(!handle->address.ToString().empty());
  handle->Write(bytes);
  Require(Handle::Parse(bytes) == handle);
}

void FuzzHello(std::span<const uint8_t> input) {
  const Hello hello = Overlay(Hello{}, input);
  Token other = hello.token;
  other[hello.attempt % other.size()] ^= 1;
  Require(!hello.IsValidFor(other));
  if (!hello.IsValidFor(hello.token)) return;
  Require(hello.role < hello.TcpSockets() && hello.lanes <= kMaxLanes);
}

// The pieces of an accepted message must tile it exactly.
void FuzzHeader(std::span<const uint8_t> input) {
  static std::vector<std::byte> buffer(1 << 20);
  const MessageHeader header = Overlay(MessageHeader{}, input);
  if (!header.Check(input.size() % (kMaxLanes + 1), buffer.size()).ok()) return;
  const std::byte* end = buffer.data();
  for (size_t index = 0; index < header.pieces; ++index) {
    const std::span<std::byte> piece = header.Piece(buffer, index);
    Require(piece.data() == end);
    end += piece.size();
  }
  Require(header.pieces == 0 || end == buffer.data() + header.size);
}

}  // namespace
}  // namespace nccl_gate::net

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  nccl_gate::net::FuzzHandle({data, size});
  nccl_gate::net::FuzzHello({data, size});
  nccl_gate::net::FuzzHeader({data, size});
  return 0;
}
