#!/usr/bin/env bash
# Runs a command with JUROR_TEST_MODEL_URL set to a real llama.cpp server with a tiny model.
set -euo pipefail
# shellcheck source=deploy/local/common.sh
. "$(dirname "$0")/../deploy/local/common.sh"
# shellcheck source=deploy/local/llama.sh
. "$ROOT/deploy/local/llama.sh"

install_llama
model=$(tiny_model)
start_llama "$model"
JUROR_TEST_MODEL_URL=$LLAMA_URL "$@"
