#!/usr/bin/env bash
# Installs whichever of the named Debian or Ubuntu packages are missing.
set -euo pipefail

if ! command -v dpkg-query >/dev/null; then
  echo "Not Debian or Ubuntu: assuming the equivalents of these are installed: $*" >&2
  exit 0
fi

missing=()
for package in "$@"; do
  [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
    missing+=("$package")
done
((${#missing[@]})) || exit 0

as_root=(env DEBIAN_FRONTEND=noninteractive)
((EUID == 0)) || as_root=(sudo "${as_root[@]}")
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}"
