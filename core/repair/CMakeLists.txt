gate_library(gate_repair
  SOURCES apply.cc block_allocator.cc device_heap.cc driver_table.cc module.cc pools.cc
          segment_server.cc settings.cc shared_memory.cc
  DEPS gate_policy gate_nccl)
