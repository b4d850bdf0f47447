#!/bin/bash
# For Prolog= in slurm.conf. It checks a job's GPUs, and Slurm drains the node if it fails.
# Slurm gives it no search path, and sets CUDA_VISIBLE_DEVICES to the job's GPUs.
set -u
export PATH=${PATH:+$PATH:}/usr/local/bin:/usr/bin:/bin
metrics=${METRICS_DIR:-/var/lib/node_exporter/textfile_collector}/nccl_gate.prom

[[ -n ${SLURM_JOB_GPUS:-} ]] || exit 0
IFS=, read -ra gpus <<<"$SLURM_JOB_GPUS"

nccl-gate doctor --expect-gpus "${#gpus[@]}" --timeout 30 --prometheus "$metrics"
# Any other failure is a mistake in this script's set-up, such as a command that is not on the
# search path, and no reason to drain a node.
(($? != 1))
