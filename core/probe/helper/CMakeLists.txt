gate_folder(USES core/base core/ipc core/nccl core/facts core/probe EXCEPT main.cc)

gate_program(nccl-gate-helper DESTINATION libexec SOURCES main.cc DEPS gate_core_probe_helper)
