#!/usr/bin/env bash
# usage: [BUILD=DIR] [RESULTS=DIR] [NCCL=LIBNCCL] run.sh [PART...]
# Measures each part into RESULTS/PART.json; the part `page` then writes docs/benchmarks.md.
# Needs a build with the tests. The GPU parts need NCCL 2.30.3 to 2.31, `server`, `vllm` and
# `watched` vLLM 0.26, and `llama` a folder from tests/server/build_llama_cpp.py in
# NCCL_GATE_TEST_LLAMA_CPP. `explain` needs GNU time, and `page` matplotlib.
set -euo pipefail
bench=$(dirname "$(realpath "$0")")
build=$(realpath "${BUILD:-$bench/../build}")
results=${RESULTS:-$bench/results}
export PYTHONPATH=$bench/core${PYTHONPATH:+:$PYTHONPATH} PYTHONDONTWRITEBYTECODE=1
(($#)) || set -- init pools shm switches tuner tuner4 host host4 shapes net server \
  vllm llama llama4 job watch watched decision explain page

cpus() { echo "$(nproc) cores of $(sed -n '/^model name/{s/.*: //p;q}' /proc/cpuinfo)"; }

gpu() {
  local name driver
  IFS=, read -r name driver < <(nvidia-smi --query-gpu=name,driver_version --format=csv,noheader)
  echo "$name, driver$driver, $(grep -aoP -m1 'NCCL version \d+\.\d+\.\d+' "$NCCL" |
    sed 's/ version//;q'), $(cpus)"
}

tuned() { python3 "$bench/tuner/profile_gain.py" "$build" "$NCCL" "$@"; }

whole() {
  NCCL_GATE_TEST_BUILD=$build python3 "$bench/server/whole.py" "$1" "$NCCL" "$results/$2.json"
}

measure() {
  case $1 in
    init | pools | shm | switches) python3 "$bench/core/measure.py" "$build" "$NCCL" "$1" ;;
    tuner) tuned 2 ;;
    tuner4) tuned 4 --collectives allreduce ;;
    host) tuned 2 --collectives allreduce --host-all-reduce --check-time 3 ;;
    host4) tuned 4 --collectives allreduce --host-all-reduce --check-time 3 ;;
    shapes) python3 "$bench/allreduce/shapes.py" "$build" ;;
    server) NCCL_GATE_TEST_BUILD=$build python3 "$bench/server/serving.py" "$NCCL" ;;
    vllm) whole vllm host ;;
    llama) whole llama-cpp host ;;
    llama4) whole llama-cpp host4 ;;
    job) python3 "$bench/job/cost.py" "$build" ;;
    watch) python3 "$bench/watch/on_fakes.py" "$build" ;;
    watched) NCCL_GATE_TEST_BUILD=$build python3 "$bench/watch/on_gpu.py" "$NCCL" ;;
    net) python3 "$bench/net/compare.py" "$build" "$NCCL" ;;
    decision) python3 "$bench/tuner/decision.py" "$build" ;;
    explain) python3 "$bench/explain/speed.py" "$build" ;;
  esac
}

for part in "$@"; do
  case $part in
    page)
      python3 -B "$bench/page/write.py" "$results"
      continue
      ;;
    job | watch | decision | explain) hardware=$(cpus) ;;
    init | pools | shm | switches | tuner | tuner4 | host | host4 | shapes | net | server | \
      watched | vllm | llama | llama4)
      : "${NCCL:?the part $part needs the path of a libnccl.so.2}"
      hardware=$(gpu)
      ;;
    *) echo "run.sh has no part named $part" >&2 && exit 2 ;;
  esac
  figures=$(measure "$part")
  mkdir -p "$results"
  printf '{"hardware": "%s", "figures": %s}\n' "$hardware" "$figures" >"$results/$part.json"
done
