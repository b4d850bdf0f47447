#!/usr/bin/env bash
# usage: release-sandbox.sh ARCHITECTURE COMMAND...
# Runs the command as root of its own user and mount namespaces. For aarch64, programs of that
# architecture and their children run there under qemu.
set -euo pipefail

if [[ $1 != --inside ]]; then
  exec unshare --user --map-root-user --mount "$0" --inside "$@"
fi
if [[ $2 == aarch64 ]]; then
  # Since Linux 6.7 this table belongs to the namespace. Before, the mount fails.
  mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
  elf_header='\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00'
  mask='\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff'
  printf '%s' ":aarch64:M::$elf_header:$mask:$(command -v qemu-aarch64-static):F" \
    >/proc/sys/fs/binfmt_misc/register
fi
exec "${@:3}"
