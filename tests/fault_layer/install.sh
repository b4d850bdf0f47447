#!/usr/bin/env bash
# usage: install.sh BUILD_DIR DIR
# Puts the fault layer in DIR, in front of the driver that programs here would load.
# Exits with 77 if there is no driver.
set -euo pipefail

driver=$(python3 -c '
import ctypes
ctypes.CDLL("libcuda.so.1")
print(next(line.split()[-1] for line in open("/proc/self/maps") if "/libcuda.so" in line))
' 2>/dev/null) || exit 77
mkdir -p "$2"
cp "$1/tests/fault-layer/libcuda.so.1" "$2"
# Under another name, because the loader takes libcuda.so.1 to be the layer itself.
ln -sf "$driver" "$2/libcuda-real.so"
