#!/usr/bin/env bash
# Runs a program, and installs it from conda-forge or Homebrew first if need be.
# Usage: tool.sh PROGRAM [ARGUMENT...]
set -euo pipefail
# shellcheck source=deploy/local/common.sh
. "$(dirname "$0")/common.sh"

PATH=$PATH:$CACHE/$1/bin
install_if_missing() { has "$1" || from_conda_forge "$CACHE/$1" "$1" || from_brew "$1"; }
one_at_a_time install_if_missing "$1" ||
  { say "$1 is not installed. Install it, or micromamba." && exit 1; }
exec "$@"
