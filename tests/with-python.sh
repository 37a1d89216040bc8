#!/usr/bin/env bash
# Runs a command with JUROR_TEST_PYTHON set to a Python that has these requirements.
# Usage: with-python.sh REQUIREMENTS COMMAND...
set -euo pipefail
# shellcheck source=deploy/local/common.sh
. "$(dirname "$0")/../deploy/local/common.sh"

folder=$CACHE/python-$(basename "$(dirname "$1")")
[[ -d $folder ]] || python3 -m venv "$folder"
"$folder/bin/pip" install --quiet --disable-pip-version-check --requirement "$1"
JUROR_TEST_PYTHON=$folder/bin/python "${@:2}"
