#!/usr/bin/env bash
# usage: lint.sh BUILD_DIR [FILE...]
# Checks the format, and runs the linters, on the named files or on the whole tree.
set -euo pipefail
cd "$(dirname "$0")/.."
build=$1
shift

tracked() { git ls-files --cached --others --exclude-standard -- "${@}"; }
mapfile -t files < <(tracked "${@:-.}")
matching() { printf '%s\n' "${files[@]}" | grep -E "$1" || true; }

tools=${NCCL_GATE_DEPS_DIR:-.deps}/lint-tools

matching '\.(c|cc|cu|h|hpp)$' | xargs -r clang-format --dry-run --Werror
matching '\.py$' | xargs -r "$tools/bin/ruff" format --check
matching '\.py$' | xargs -r "$tools/bin/ruff" check
matching '^(python|bench|scripts)/.*\.py$' |
  xargs -r "$tools/bin/mypy" --strict --ignore-missing-imports
# GCC 12's own headers use a function that they deprecate. The compiler still checks this code.
matching '\.(c|cc)$' | xargs -r -n 1 -P "${JOBS:-$(nproc)}" "$tools/bin/clang-tidy" \
  --quiet -p "$build" --extra-arg=-Wno-unknown-warning-option --extra-arg=-fno-caret-diagnostics \
  --extra-arg=-Wno-deprecated-declarations
