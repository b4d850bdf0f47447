#!/usr/bin/env bash
# usage: one_gpu_link.sh BUILD_DIR NCCL shm|socket
# Tunes all-reduce for two ranks of one GPU over that link, and then times the profile against
# NCCL's default in a fresh process. Prints JSON. Needs NCCL 2.30.3 or later.
set -euo pipefail
build=$1 nccl=$2 link=$3
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Between ranks of one GPU, NCCL gives up P2P only without cuMem and legacy IPC.
"$(dirname "$0")/../../tests/fault_layer/install.sh" "$build" "$scratch"
export LD_LIBRARY_PATH=$scratch${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} TEST_FAULTS=no-ipc
export NCCL_CUMEM_ENABLE=0 NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1
export NCCL_GATE_LIBRARY=$nccl NCCL_GATE_CACHE_DIR=$scratch/cache
case $link in
  shm) via=SHM ;;
  socket) via=NET/Socket && export NCCL_SHM_DISABLE=1 ;;
  *) echo "the link is shm or socket" >&2 && exit 2 ;;
esac

"$build/bin/nccl-gate" tune --devices 0,0 --collectives allreduce -o "$scratch/profile.json" >&2
NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT NCCL_DEBUG_FILE=$scratch/log \
  "$build/bench/bin/profile_bench" "$nccl" "$scratch/profile.json" allreduce 64M 11 0 0
if ! grep -q " via $via" "$scratch/log" || grep " via " "$scratch/log" | grep -v " via $via" >&2; then
  echo "NCCL used another link" >&2
  exit 1
fi
