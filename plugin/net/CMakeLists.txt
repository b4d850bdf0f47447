gate_library(gate_net_advice SOURCES advice.cc vendor_plugin.cc DEPS gate_nccl)

gate_library(gate_net
  SOURCES address.cc connection.cc cpu_budget.cc device.cc dialer.cc interfaces.cc lane.cc link.cc
          listener.cc network.cc rdma.cc ring.cc settings.cc sockets.cc startup.cc tcp_stream.cc
          wire.cc worker.cc
  DEPS gate_net_advice)

gate_shared_library(nccl-net-gate SOURCES nccl_log.cc plugin_v8.cc DEPS gate_net nccl-gate-core)
