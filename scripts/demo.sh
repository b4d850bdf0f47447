#!/usr/bin/env bash
# usage: demo.sh BUILD_DIR
set -euo pipefail
root=$(dirname "$0")/..
gate=$1/bin/nccl-gate

facts=$("$gate" probe 2>/dev/null || true)
if [[ $facts != *'"architecture"'* ]]; then
  echo "There is no GPU here, so this is the plan for a machine described in a bug report."
  echo
  exec "$gate" plan --facts "$root/tests/machines/vmware-h100-no-pools.json"
fi

if [[ $facts == *'"library": null'* ]]; then
  deps=${NCCL_GATE_DEPS_DIR:-$root/.deps}
  "$root/scripts/fetch-deps.sh" "$deps" nccl
  export NCCL_GATE_LIBRARY=$deps/nccl/lib/libnccl.so.2
fi
exec "$gate" doctor
