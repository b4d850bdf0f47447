#!/usr/bin/env bash
# usage: fetch-deps.sh DIR PART...
# Puts build inputs that no system package offers under DIR. Needs no root.
#   abseil  its source, because Debian's static libraries are not position-independent
#   headers nlohmann/json and CLI11, where they are not installed
#   cuda    the CUDA and NVML headers and the CUDA runtime, from NVIDIA's wheels
#   nccl    a real NCCL with its header, for the tests, the example and the demo
set -euo pipefail

mkdir -p "$1"
deps=$(cd "$1" && pwd)
shift

fetch_wheels() {
  "${PYTHON:-python3}" -m pip download --quiet --no-deps --dest "$work/wheels" "$@"
  for wheel in "$work"/wheels/*.whl; do
    "${PYTHON:-python3}" -m zipfile --extract "$wheel" "$work"
  done
}

# Sets $apt to an apt-get with a private index of the given type (deb or deb-src), so that the
# system's own needs neither an update nor deb-src lines.
private_apt() {
  if ! command -v apt-get >/dev/null; then
    echo "Cannot fetch $part without apt. Install a static abseil, nlohmann/json and CLI11." >&2
    exit 1
  fi
  mkdir -p "$work/lists/partial" "$work/cache"
  {
    cat /etc/apt/sources.list /etc/apt/sources.list.d/*.list 2>/dev/null || true
  } | sed -n "s/^deb /$1 /p" >"$work/sources.list"
  mkdir "$work/parts"
  for file in /etc/apt/sources.list.d/*.sources; do
    [[ -e $file ]] && sed "s/^Types:.*/Types: $1/" "$file" >"$work/parts/${file##*/}"
  done
  apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list"
    -o "Dir::Etc::SourceParts=$work/parts" -o "Dir::State::Lists=$work/lists"
    -o "Dir::Cache=$work/cache" -o "APT::Sandbox::User=$(id -un)")
  # Third-party repositories often have no source index; only the download has to succeed.
  "${apt[@]}" update >/dev/null 2>&1 || true
}

fetch_headers() {
  private_apt deb
  (cd "$work" && "${apt[@]}" download nlohmann-json3-dev libcli11-dev)
  for package in "$work"/*.deb; do dpkg-deb --extract "$package" "$work"; done
  mv "$work/usr" "$work/result"
}

fetch_abseil() {
  private_apt deb-src
  (cd "$work" && "${apt[@]}" source --download-only abseil >/dev/null)
  mkdir "$work/result"
  tar -xf "$work"/abseil_*.orig.tar.?z -C "$work/result" --strip-components=1
}

fetch_cuda() {
  fetch_wheels 'nvidia-cuda-runtime==13.0.*' 'nvidia-cuda-crt==13.0.*' \
    'nvidia-cuda-cccl==13.0.*' 'nvidia-nvml-dev==13.0.*'
  mv "$work/nvidia/cu13" "$work/result"
}

fetch_nccl() {
  fetch_wheels "nvidia-nccl-cu12==2.27.5"
  mv "$work/nvidia/nccl" "$work/result"
}

for part in "$@"; do
  [[ -d $deps/$part ]] && continue
  echo "Fetching $part into $deps"
  work=$(mktemp -d "$deps/.$part.XXXXXX")
  trap 'rm -rf "$work"' EXIT
  "fetch_$part"
  mv "$work/result" "$deps/$part"
  rm -rf "$work"
done
