#!/usr/bin/env bash
# usage: release-test-aarch64.sh TOOLCHAIN BUILD_DIR
# Adds the tests to release.sh's aarch64 build, and runs the GoogleTest programs under qemu.
# The Python tests load the libraries into this machine's interpreter, so they are left out.
set -euo pipefail
cd "$(dirname "$0")/.."
toolchain=$1
build=$2

scripts/install-packages.sh googletest libbenchmark-dev
cmake -S /usr/src/googletest -B "$build/googletest" -G Ninja --log-level=WARNING \
  --toolchain "$toolchain/toolchain.cmake" --install-prefix "$build/googletest/installed"
cmake --build "$build/googletest" --target install >/dev/null

# The benchmarks are configured with this machine's library, and not built.
cmake -S . -B "$build/cmake" -DNCCL_GATE_TESTS=ON \
  -DGTest_DIR="$build/googletest/installed/lib/cmake/GTest" \
  -Dbenchmark_DIR=/usr/lib/x86_64-linux-gnu/cmake/benchmark
cmake --build "$build/cmake" --target product tests/all

export QEMU_LD_PREFIX=$toolchain/aarch64-conda-linux-gnu/sysroot
# Unlike the product, the tests use the compiler's shared runtime.
for library in libstdc++.so.6 libgcc_s.so.1; do
  [[ -e $QEMU_LD_PREFIX/lib64/$library ]] ||
    cp -L "$("$toolchain/bin/aarch64-conda-linux-gnu-g++" -print-file-name=$library)" \
      "$QEMU_LD_PREFIX/lib64"
done
status=0
for program in "$build"/cmake/tests/bin/*_test; do
  echo "${program##*/}"
  # As an ordinary user: the sandbox's root has no other users to become.
  scripts/release-sandbox.sh aarch64 unshare --map-user=1000 \
    timeout 900 "$program" --gtest_brief=1 || status=1
done
exit $status
