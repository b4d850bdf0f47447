#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "plugin/tuner/abi.h"
#include "plugin/tuner/cost_table.h"

namespace nccl_gate::tuner {

// Another tuner, started for one communicator and called as NCCL would have called it.
class Vendor {
 public:
  // Takes the newest version in `library` that this NCCL knows. NotFound when there is none.
  static absl::StatusOr<std::unique_ptr<Vendor>> Start(void* library,
                                                       const abi::Communicator& communicator);

  Vendor(const Vendor&) = delete;
  Vendor& operator=(const Vendor&) = delete;
  ~Vendor();

  const std::string& name() const { return name_; }

  // Undoes an answer that comes with an error or empties the table, and keeps out what was out.
  void Decide(const abi::Call& call, CostTable table, int* channels) const;
  // Only for version 2. Undecided after an error.
  abi::Answer Decide(const abi::Call& call, abi::Support support) const;
  void AdjustChunkSize(int function, size_t bytes, int algorithm, int protocol, int channels,
                       size_t* chunk_size) const;

 private:
  Vendor() = default;
  bool Ask(const abi::Call& call, CostTable table, int* channels) const;

  std::string name_;
  void* context_ = nullptr;
  abi::DecideV2* decide_v2_ = nullptr;
  abi::DecideV3* decide_v3_ = nullptr;
  abi::DecideV4* decide_v4_ = nullptr;
  abi::ChunkSizeV6* chunk_size_ = nullptr;
  abi::Destroy* destroy_ = nullptr;
};

}  // namespace nccl_gate::tuner
