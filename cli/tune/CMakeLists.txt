gate_library(gate_tune
  SOURCES chart.cc comparison.cc point.cc progress_bar.cc screening.cc sweep.cc table.cc
          worker_process.cc
  DEPS gate_tuner_profile)

gate_library(gate_cli_tune SOURCES command.cc tune.cc DEPS gate_cli gate_tune)

gate_program(nccl-gate-tune-worker DESTINATION libexec
  SOURCES rank.cc worker_main.cc
  DEPS gate_nccl gate_tuner_profile)
