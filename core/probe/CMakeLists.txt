gate_library(gate_facts SOURCES facts.cc facts_json.cc DEPS gate_json)

gate_library(gate_probe
  SOURCES host.cc inventory.cc local_trials.cc prober.cc record.cc trial.cc verdict.cc
          virtual_memory.cc
  DEPS gate_facts gate_nccl)

# What runs only in the helper.
gate_library(gate_survey
  SOURCES child.cc job.cc link_trials.cc nvml.cc referee.cc sharing_trials.cc survey.cc worker.cc
  DEPS gate_probe)

gate_program(nccl-gate-helper DESTINATION libexec SOURCES helper_main.cc DEPS gate_survey)
