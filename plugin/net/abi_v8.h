// Version 8 of NCCL's network plugin interface, which every release from 2.21 to 2.32 loads.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/nccl/abi.h"

namespace nccl_gate::net {

inline constexpr int kHostMemory = 1;
// INIT and NET. NCCL_DEBUG=INFO alone shows only the first.
inline constexpr unsigned long kLogSubsystems = 1 | 16;

struct PropertiesV8 {
  const char* name;
  const char* pci_path;
  uint64_t guid;
  int memory_kinds;
  int registration_is_global;
  int speed_mbps;
  int port;
  float latency_us;
  int max_connections;
  int max_grouped_receives;
  int offload_type;
  int offload_version;
};

struct PluginV8 {
  using Result = nccl::Result;

  const char* name;
  Result (*init)(nccl::Logger logger);
  Result (*devices)(int* count);
  Result (*get_properties)(int device, PropertiesV8* properties);
  Result (*listen)(int device, void* handle, void** listener);
  Result (*connect)(int device, void* handle, void** sender, void** offload);
  Result (*accept)(void* listener, void** receiver, void** offload);
  Result (*reg_mr)(void* connection, void* data, size_t size, int kind, void** region);
  Result (*reg_mr_dma_buf)(void* connection, void* data, size_t size, int kind, uint64_t offset,
                           int fd, void** region);
  Result (*dereg_mr)(void* connection, void* region);
  Result (*isend)(void* sender, void* data, int size, int tag, void* region, void** request);
  Result (*irecv)(void* receiver, int count, void** data, int* sizes, int* tags, void** regions,
                  void** request);
  Result (*iflush)(void* receiver, int count, void** data, int* sizes, void** regions,
                   void** request);
  Result (*test)(void* request, int* done, int* size);
  Result (*close_send)(void* sender);
  Result (*close_recv)(void* receiver);
  Result (*close_listen)(void* listener);
  Result (*get_device_mr)(void* connection, void* region, void** device_region);
  Result (*irecv_consumed)(void* receiver, int count, void* request);
};

}  // namespace nccl_gate::net
