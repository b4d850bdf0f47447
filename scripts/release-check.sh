#!/usr/bin/env bash
# usage: release-check.sh ARCHITECTURE TOOLCHAIN TARBALL
# Runs a release in a root that holds nothing but glibc 2.28: no libstdc++, no CUDA, no home.
set -euo pipefail
source=$(realpath "$(dirname "$0")/..")

if [[ $1 != --in-root ]]; then
  compiler=$2/bin/$1-conda-linux-gnu-gcc
  root=$(mktemp -d)
  trap 'rm -rf "$root"' EXIT
  mkdir -p "$root"/{gate,lib64,proc,dev,tmp}
  ln -s lib64 "$root/lib"
  cp -a "$2/$1-conda-linux-gnu/sysroot/lib64"/{ld-*,lib{c,m,dl,rt,pthread}{-2.28.so,.so.*}} \
    "$root/lib64"
  tar -xf "$3" -C "$root/gate" --strip-components=1
  deps=${2%/release/*}
  if grep -rlF -e "$source" -e "$deps" "$root/gate"; then
    echo "These files name a directory of the build machine" >&2
    exit 1
  fi
  # qemu's larger pages crash glibc's own loader, so this is as much as can be shown without them.
  if [[ $1 == aarch64 ]] && "${compiler%gcc}readelf" -lW "$root"/gate/{bin/*,libexec/*,lib/*.so} |
    grep LOAD | grep -v ' 0x10000$'; then
    echo "These segments are not aligned for 64 KiB pages" >&2
    exit 1
  fi
  "$compiler" "$source/scripts/release-load.c" -ldl -o "$root/load"
  # The wrapper depends on a library of this name, and on nothing in it.
  "$compiler" -shared -x c /dev/null -o "$root/lib64/libnccl.so.2"
  "$source/scripts/release-sandbox.sh" "$1" "$0" --in-root "$root"
  exit
fi

root=$2
mount --rbind /proc "$root/proc"
mount --rbind /dev "$root/dev"
in_root() { env -u HOME -u LD_LIBRARY_PATH "$(PATH=$PATH:/usr/sbin command -v chroot)" "$root" "$@"; }
expect() {
  local output
  output=$(in_root "${@:2}") || true
  grep -F -m 1 -- "$1" <<<"$output" && return
  printf 'Expected %s from %s, and got:\n%s\n' "$1" "${*:2}" "$output" >&2
  exit 1
}

libraries=("$root"/gate/lib/*.so)
expect "glibc 2.28" /gate/bin/nccl-gate run -- /load "${libraries[@]#"$root"}"
expect no-memory-pools /gate/bin/nccl-gate explain <"$source/tests/cli/explain/logs/pools.log"
# The helper ran, and found that this root has no driver.
expect '"probed_in_process": false' /gate/bin/nccl-gate probe
expect no-driver /gate/bin/nccl-gate plan --json
