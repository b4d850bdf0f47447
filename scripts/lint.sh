#!/usr/bin/env bash
# usage: lint.sh BUILD_DIR
# Checks the format of the whole tree, and runs the linters.
set -euo pipefail
cd "$(dirname "$0")/.."

mapfile -t files < <(git ls-files --cached --others --exclude-standard)
matching() { printf '%s\n' "${files[@]}" | grep -E "$1"; }

tools=$(realpath "${NCCL_GATE_DEPS_DIR:-.deps}/lint-tools/bin")

matching '\.(c|cc|cu|h|hpp)$' | xargs clang-format --dry-run --Werror
matching '\.py$' | xargs "$tools/ruff" format --check
matching '\.py$' | xargs "$tools/ruff" check
matching '^(python|bench|scripts)/.*\.py$' | xargs "$tools/mypy" --strict --ignore-missing-imports
"$tools/python" scripts/tidy.py "$1" "$tools/clang-tidy"
